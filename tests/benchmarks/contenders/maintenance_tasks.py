"""On django-tasks-db, the backend of its own example project."""

import time

from django.core.management import call_command
from maintenance_tasks import MaintenanceTask, runner

from tests.benchmarks.app.models import PAGE_ROWS, Row, stamp, stamp_page, tick, touch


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


class StampRows(MaintenanceTask):
    batch_size = 500

    def collection(self):
        return Row.objects.all()

    def process(self, row):
        stamp(row)
        row.save(update_fields=["touched_at"])


class StampPages(MaintenanceTask):
    def collection(self):
        return range(0, Row.objects.latest("pk").pk, PAGE_ROWS)

    def process(self, after):
        stamp_page(after)


class Fetch(MaintenanceTask):
    def collection(self):
        return range(self.arguments["count"])

    def process(self, number):
        if number == 0:
            touch(1)
        time.sleep(self.arguments["pause"])
        if number == self.arguments["count"] - 1:
            touch(2)


def serve(work):
    if work:
        stamping = StampRows if work["each"] else StampPages
        task = {"touch": Work, "tick": Work, "stamp": stamping, "fetch": Fetch}[work["kind"]]
        runner.start(task.name, work)
    call_command("db_worker", "--no-startup-delay")
