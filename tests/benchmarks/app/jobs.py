import random
import resource
import time
import timeit

from django.db import connections

from django_continuations import ContinuableJob, Csv
from django_continuations.models import BatchJob

# Workers look for job types only in this module.
from tests.benchmarks.app import feature_jobs, file_jobs, item_jobs  # noqa: F401
from tests.benchmarks.app.models import Row, tick, touch, update


class Backfill(ContinuableJob, BatchJob):
    class Meta:
        proxy = True

    def perform(self, atomic: bool = False, pause: float = 0.0):
        @self.step
        def rows(step):
            if atomic:
                for row in step.iterate(Row.objects.all()):
                    with step.atomic():
                        touch(row.pk, pause)
            else:
                for row in step.iterate(Row.objects.all()):
                    touch(row.pk, pause)


class BatchBackfill(ContinuableJob, BatchJob):
    steps = ["rows"]

    class Meta:
        proxy = True

    def rows(self, step):
        for batch in step.batches(Row.objects.all(), size=100):
            with step.atomic():
                for row in batch:
                    touch(row.pk)


class RangeBackfill(ContinuableJob, BatchJob):
    steps = ["rows"]

    class Meta:
        proxy = True

    def rows(self, step):
        for rows in step.querysets(Row.objects.all()):
            update(rows)


class SharedBackfill(ContinuableJob, BatchJob):
    class Meta:
        proxy = True

    def perform(self, partitions, pause=0.0, sums=0):
        @self.step(partitions=partitions)
        def rows(step):
            for row in step.iterate(Row.objects.all()):
                sum(range(sums))
                touch(row.pk, pause)


class Ticks(ContinuableJob, BatchJob):
    class Meta:
        proxy = True

    def perform(self, count, atomic):
        @self.step(start=0)
        def items(step):
            for number in range(step.cursor, count):
                if atomic:
                    with step.atomic(cursor=number + 1):
                        tick(number, count)
                else:
                    tick(number, count)
                    step.advance()


class BareStep:
    def __init__(self):
        self.connections = connections.all()
        self.cursor = 0

    def advance(self):
        for connection in self.connections:
            if not connection.autocommit and connection.connection is not None:
                raise RuntimeError("A transaction is open.")
        self.cursor += 1


class Advances(ContinuableJob, BatchJob):
    class Meta:
        proxy = True

    def perform(self, count, bare):
        @self.step(start=0)
        def calls(step):
            subject = BareStep() if bare else step
            seconds = timeit.timeit("step.advance()", number=count, globals={"step": subject})
            seconds -= timeit.timeit(number=count)
            self.state.update(seconds=seconds / count, cursor=subject.cursor)


class Read(ContinuableJob, BatchJob):
    """Reads the table or a file, and notes its peak memory and the time of each `lap` items."""

    class Meta:
        proxy = True

    def perform(self, lap, path=None):
        @self.step
        def items(step):
            count, marks = 0, []
            for count, _ in enumerate(step.iterate(Csv(path) if path else Row.objects.all()), 1):
                if count % lap == 1:
                    marks.append(time.perf_counter())
            peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
            first, last = marks[1] - marks[0], marks[-1] - marks[-2]
            self.state.update(count=count, peak=peak, first=first, last=last)


class Steps(ContinuableJob, BatchJob):
    class Meta:
        proxy = True

    def perform(self, count=3, fail=False):
        for number in range(count):
            self.step(lambda: 1 / (not fail), name=f"step {number}")


class Waits(ContinuableJob, BatchJob):
    class Meta:
        proxy = True

    def perform(self, count):
        @self.step
        def wait(step):
            late = self.state.setdefault("late", [])
            if step.resumed:
                late.append(time.time() - self.state["due"])
            if len(late) < count:
                # Uneven, so as not to fall in with the workers' own rhythm.
                seconds = random.uniform(0.1, 0.35)
                self.state["due"] = time.time() + seconds
                step.wait(seconds)


class Approval(ContinuableJob, BatchJob):
    class Meta:
        proxy = True

    def perform(self):
        self.step(lambda step: step.wait_for_event("approval"), name="ask")


class Single(Steps):
    concurrency = 1

    class Meta:
        proxy = True


class Parent(ContinuableJob, BatchJob):
    """Starts children, and notes its time and peak memory."""

    class Meta:
        proxy = True

    def perform(self, count):
        @self.step
        def start(step):
            began = time.perf_counter()
            for _ in step.iterate(range(count)):
                step.enqueue(Steps, 1)
            peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
            self.state.update(seconds=time.perf_counter() - began, peak=peak)


class Shared(ContinuableJob, BatchJob):
    class Meta:
        proxy = True

    def perform(self, partitions, ids):
        self.step(lambda: self.state.update(ids=list(range(ids))), name="gather")
        self.step(lambda step: None, name="work", partitions=partitions)
