"""Jobs for the tests of real workers. A test steers them with flags, which need no database."""

import ctypes
import multiprocessing
import os
import signal
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from datetime import timedelta

from django.conf import settings
from django.db import OperationalError, connection, transaction
from django.db.models import F

from django_continuations import ContinuableJob, Csv
from django_continuations.broker import messages
from django_continuations.models import BatchJob
from tests.testapp.models import Row, Trace
from tests.testapp.models.referrers import JobReferrer


class Flag:
    def __init__(self, name):
        self.path = settings.DIRECTORY / f"{name}.flag"

    def __bool__(self):
        return self.path.exists()

    def set(self):
        self.path.touch()

    def take(self):
        """Clear it, and tell whether it was set."""
        with suppress(FileNotFoundError):
            self.path.unlink()
            return True
        return False

    def wait(self, meanwhile=lambda: None):
        while not self:
            meanwhile()
            time.sleep(0.02)


FINISH = Flag("finish")
FAULT = Flag("fault")
ARRIVED = Flag("arrived")


def hit(value):
    Row.objects.filter(value=value).update(hits=F("hits") + 1)


def dawdle():
    """Keep a job going for as long as its test needs it."""
    # Even in a hurry, SQLite's readers need a gap between commits.
    time.sleep(0.003 if FINISH else 0.1)


class FleetBackfill(ContinuableJob, BatchJob):
    """Has no transaction, so only a clean stop keeps it from repeating a row."""

    steps = ["rows"]
    resume_wait = 0.1

    class Meta:
        proxy = True

    def rows(self, step):
        for row in step.iterate(Row.objects.all()):
            self.handle(step, row.value)
            dawdle()

    def handle(self, step, value):
        hit(value)


class FleetAtomicBackfill(FleetBackfill):
    class Meta:
        proxy = True

    def handle(self, step, value):
        with step.atomic():
            hit(value)


class FleetSlicedBackfill(FleetBackfill):
    max_runtime = 0.2

    class Meta:
        proxy = True


class FleetFreezer(FleetBackfill):
    """Freezes its own process at the fourth row, inside the transaction or before it."""

    class Meta:
        proxy = True

    def perform(self, inside):
        self.step("rows")

    def handle(self, step, value):
        freezes = value == 3 and FAULT.take()
        if freezes and not self.arguments["inside"]:
            os.kill(os.getpid(), signal.SIGSTOP)
        with step.atomic():
            hit(value)
            if freezes and self.arguments["inside"]:
                os.kill(os.getpid(), signal.SIGSTOP)


class FleetPoisoned(FleetAtomicBackfill):
    class Meta:
        proxy = True

    def handle(self, step, value):
        if value == 3 and FAULT:
            os.kill(os.getpid(), signal.SIGKILL)
        super().handle(step, value)


class FleetUnanswered(FleetBackfill):
    """The fourth row's commit succeeds, and the connection breaks before its answer."""

    class Meta:
        proxy = True

    def handle(self, step, value):
        def commit_and_break():
            del connection._commit
            connection._commit()
            raise OperationalError("server closed the connection unexpectedly")

        with step.atomic():
            hit(value)
            if value == 3 and FAULT.take():
                connection._commit = commit_and_break


class FleetEagerCheckpoint(ContinuableJob, BatchJob):
    """Checkpoints before any work, and is always past its slice."""

    steps = ["rows"]
    max_runtime = timedelta(microseconds=1)

    class Meta:
        proxy = True

    def rows(self, step):
        step.checkpoint()
        for value in step.iterate(range(3)):
            hit(value)


class FleetNote(ContinuableJob, BatchJob):
    class Meta:
        proxy = True

    def perform(self, label="note"):
        self.step(lambda: Trace.objects.create(label=label), name="note")


class FleetHolder(ContinuableJob, BatchJob):
    """Runs until it is told to finish."""

    steps = ["hold"]

    class Meta:
        proxy = True

    def hold(self, step):
        Trace.objects.create(label="entered", number=self.pk)
        FINISH.wait(step.checkpoint)
        Trace.objects.create(label="left", number=self.pk)


class FleetSingleHolder(FleetHolder):
    concurrency = 1

    class Meta:
        proxy = True


class FleetPairHolder(FleetHolder):
    concurrency = 2

    class Meta:
        proxy = True


class FleetUnrepeatable(FleetHolder):
    class Meta:
        proxy = True

    def perform(self):
        self.step("hold", repeatable=False)


class FleetWaiter(ContinuableJob, BatchJob):
    class Meta:
        proxy = True

    def perform(self, seconds):
        @self.step
        def poll(step):
            Trace.objects.create(label="entered", number=time.time_ns())
            if not step.resumed:
                step.wait(timedelta(seconds=seconds))


class FleetFlaky(ContinuableJob, BatchJob):
    steps = ["call"]
    retry_on = (TimeoutError,)
    max_retries = 2
    resume_wait = 0.3

    class Meta:
        proxy = True

    def call(self):
        Trace.objects.create(label="entered", number=time.time_ns())
        if FAULT:
            raise TimeoutError


class FleetPatientlyFlaky(FleetFlaky):
    resume_wait = timedelta(hours=1)

    class Meta:
        proxy = True


class FleetStuck(ContinuableJob, BatchJob):
    """Reaches no checkpoint, in one of several ways."""

    class Meta:
        proxy = True

    def perform(self, how, seconds=600):
        self.seconds = seconds
        self.step(getattr(self, how), name="stuck")

    def sleep(self):
        ARRIVED.set()
        time.sleep(self.seconds)

    def hold_gil(self):
        ARRIVED.set()
        ctypes.PyDLL(None).sleep(self.seconds)

    def hold_locks(self):
        with transaction.atomic():
            hit(0)
            self.sleep()

    def hold_locks_in_thread(self):
        with ThreadPoolExecutor() as pool:
            pool.submit(self.hold_locks).result()

    def swallow(self):
        while True:
            with suppress(BaseException):
                self.sleep()

    def query(self):
        endless = {
            "postgresql": "SELECT pg_sleep(600)",
            "mysql": "SELECT SLEEP(600)",
            "sqlite": (
                "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n)"
                " SELECT count(*) FROM n"
            ),
        }
        with transaction.atomic(), connection.cursor() as cursor:
            hit(0)
            ARRIVED.set()
            cursor.execute(endless[connection.vendor])


class FleetWatchedStuck(FleetStuck):
    stall_timeout = timedelta(seconds=1)

    class Meta:
        proxy = True


class FleetWatchedHolder(FleetHolder):
    stall_timeout = timedelta(seconds=2)

    class Meta:
        proxy = True


class FleetLinker(ContinuableJob, BatchJob):
    """Each of its transactions begins by adding a row that refers to the job."""

    class Meta:
        proxy = True

    def perform(self, count, seconds):
        @self.step
        def link(step):
            for _ in step.iterate(range(count)):
                with step.atomic():
                    JobReferrer.objects.create(cascading_id=self.pk)
                    ARRIVED.set()
                    time.sleep(seconds)


class FleetInterrupter(ContinuableJob, BatchJob):
    steps = ["interrupt"]

    class Meta:
        proxy = True

    def interrupt(self):
        raise KeyboardInterrupt


class FleetSubprocess(ContinuableJob, BatchJob):
    steps = ["call"]
    resume_wait = 0.1

    class Meta:
        proxy = True

    def call(self):
        if not FINISH:
            script = f"touch {ARRIVED.path}; exec sleep 600"
            subprocess.run(["sh", "-c", script], check=True)


class FleetForker(ContinuableJob, BatchJob):
    steps = ["fork"]

    class Meta:
        proxy = True

    def fork(self):
        def linger():
            ARRIVED.set()
            time.sleep(600)

        child = multiprocessing.get_context("fork").Process(target=linger)
        child.start()
        FINISH.wait()
        ARRIVED.wait()
        child.terminate()
        child.join()
        self.state["exit_code"] = child.exitcode


class FleetPartitioned(ContinuableJob, BatchJob):
    resume_errors_after_advancing = False

    class Meta:
        proxy = True

    def perform(self, partitions, source="queryset"):
        @self.step(partitions=int(os.environ.get("PARTITIONS", partitions)))
        def rows(step):
            for value in self.values(step, source):
                with step.atomic():
                    if value == 0 and FAULT:
                        raise ValueError("A bad row.")
                    hit(value)
                    self.state["count"] = self.state.get("count", 0) + 1
                dawdle()

        @self.step
        def report():
            count = sum(share.state.get("count", 0) for share in self.shares("rows"))
            Trace.objects.create(label="report", number=count)

    def values(self, step, source):
        if source == "queryset":
            return (row.value for row in step.iterate(Row.objects.all()))
        if source == "sequence":
            return step.iterate(range(Row.objects.count()))
        return (int(row["value"]) for row in step.iterate(Csv(source)))


class FleetPhotoFinish(ContinuableJob, BatchJob):
    """Its two shares end together. With FAULT, the last dies before it can wake the parent."""

    class Meta:
        proxy = True

    def perform(self):
        self.step("race", partitions=2)
        self.step(lambda: Trace.objects.create(label="report"), name="report")

    def race(self, step):
        for _ in step.iterate(range(2)):
            Trace.objects.create(label="entered")
            FINISH.wait()
        if FAULT:
            messages.send = lambda *args, **kwargs: os.kill(os.getpid(), signal.SIGKILL)


def add(left, right):
    return left + right


def divide(left, right):
    return left / right


def nap(seconds):
    ARRIVED.set()
    time.sleep(seconds)
    return "rested"


def has_database_connection():
    return connection.connection is not None
