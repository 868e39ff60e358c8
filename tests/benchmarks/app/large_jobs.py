import time

from django_continuations import ContinuableJob
from django_continuations.models import BatchJob
from tests.benchmarks.app.models import Row, update


class FirstItem(ContinuableJob, BatchJob):
    steps = ["rows"]

    class Meta:
        proxy = True

    def rows(self, step):
        for _ in step.iterate(Row.objects.all()):
            self.state["reached_at"] = time.time()
            break


class Matching(ContinuableJob, BatchJob):
    class Meta:
        proxy = True

    def perform(self, **conditions):
        @self.step
        def rows(step):
            for _ in step.iterate(Row.objects.filter(**conditions)):
                self.state["found"] = self.state.get("found", 0) + 1


class Ranges(ContinuableJob, BatchJob):
    class Meta:
        proxy = True

    def perform(self, last):
        @self.step
        def rows(step):
            for rows in step.querysets(Row.objects.filter(pk__lte=last)):
                update(rows)
