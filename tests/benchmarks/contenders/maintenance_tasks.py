"""On django-tasks-db, the backend of its own example project."""

from django.core.management import call_command
from maintenance_tasks import MaintenanceTask, runner

from tests.benchmarks.app.models import Row, tick, touch


class Work(MaintenanceTask):
    def __init__(self, arguments=None):
        super().__init__(arguments)
        if self.arguments.get("each"):
            self.batch_size = 1

    def collection(self):
        return range(count) if (count := self.arguments["count"]) else Row.objects.all()

    def process(self, item):
        if count := self.arguments["count"]:
            tick(item, count)
        else:
            touch(item.pk, self.arguments["pause"])


def serve(work):
    if work:
        runner.start(Work.name, work)
    call_command("db_worker", "--no-startup-delay")
