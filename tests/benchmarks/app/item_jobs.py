import asyncio
import resource
import time

from django.db import connection

from django_continuations import ContinuableJob
from django_continuations.models import BatchJob
from tests.benchmarks.app.models import Row, stamp, touch


def shout(row):
    row.text = row.text.upper() + "!"


def shout_and_save(row):
    shout(row)
    row.save(update_fields=["text"])


class Shout(ContinuableJob, BatchJob):
    """Changes one column of every row, and notes its peak memory."""

    class Meta:
        proxy = True

    def perform(self, how):
        rows = Row.objects.all()
        if how == "save":
            self.step(shout, each=rows, save=["text"])
        elif how == "atomic":
            self.step(shout_and_save, each=rows, atomic=True)
        else:
            self.step(shout_and_save, each=rows)

        @self.step
        def measure():
            self.state["peak"] = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss


class Stamp(ContinuableJob, BatchJob):
    class Meta:
        proxy = True

    def perform(self):
        self.step(stamp, each=Row.objects.all(), save=["touched_at"])


class Fetch(ContinuableJob, BatchJob):
    """Items that wait for an outside service."""

    class Meta:
        proxy = True

    def perform(self, count, seconds, parallel, is_async):
        async def in_a_task(number):
            await asyncio.sleep(seconds)

        def in_a_thread(number):
            time.sleep(seconds)

        self.step(in_a_task if is_async else in_a_thread, each=range(count), parallel=parallel)


class FetchBetweenMarks(Fetch):
    class Meta:
        proxy = True

    def perform(self, count, seconds, parallel, is_async):
        self.step(lambda: touch(1), name="begin")
        super().perform(count, seconds, parallel, is_async)
        self.step(lambda: touch(2), name="end")


class SkipAll(ContinuableJob, BatchJob):
    """Skips item after item, on a database that takes 2 ms to answer."""

    class Meta:
        proxy = True

    def execution_context(self):
        def slowly(execute, *args):
            time.sleep(0.002)
            return execute(*args)

        # Never taken off, so that the execution's last statements are slow too.
        connection.execute_wrappers.append(slowly)
        return super().execution_context()

    def perform(self):
        self.step(
            lambda number: 1 / 0,
            name="skip",
            each=range(10**9),
            skip=ZeroDivisionError,
            skip_limit=None,
        )
