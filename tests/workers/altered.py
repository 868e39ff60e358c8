"""Worker classes for `--worker-class`, each with one thing about its process changed."""

import os
import signal
import tempfile
import time
from datetime import timedelta

from django.conf import settings
from django.db import connection
from django.db.backends.signals import connection_created
from django.utils import timezone
from rq import Queue

from django_continuations import registry, workers
from django_continuations.execution import runner
from django_continuations.transitions import executions
from django_continuations.workers import task
from tests.testapp.jobs.fleet import FAULT

QUERY_LOG = settings.DIRECTORY / "queries.log"


class WrongClock(workers.Worker):
    def work(self, **options):
        skew = int(os.environ["SKEW_SECONDS"])
        real_time, real_now = time.time, timezone.now
        time.time = lambda: real_time() + skew
        timezone.now = lambda: real_now() + timedelta(seconds=skew)
        return super().work(**options)


class OldCode(workers.Worker):
    def work(self, **options):
        registry.find = lambda job_type: None
        return super().work(**options)


class AlwaysStopping(workers.Worker):
    """Each of its horses starts as if the worker had been asked to stop."""

    def fork_work_horse(self, job, queue):
        task.shared_states[self.name].stopping = True
        super().fork_work_horse(job, queue)


class StoppedAtPop(workers.Worker):
    """Gets SIGTERM when Redis has just handed it a message."""

    def work(self, **options):
        dequeue = Queue.dequeue_any

        def dequeue_and_stop(*args, **kwargs):
            result = dequeue(*args, **kwargs)
            signal.raise_signal(signal.SIGTERM)
            return result

        Queue.dequeue_any = dequeue_and_stop
        return super().work(**options)


class StoppedAfterPop(workers.Worker):
    """Gets SIGTERM with a message in hand, while RQ still counts it as idle."""

    def prepare_execution(self, job):
        signal.raise_signal(signal.SIGTERM)
        return super().prepare_execution(job)


class StoppedAtFork(workers.Worker):
    """Its horse gets SIGTERM before the job can have a handler."""

    def prepare_job_execution(self, *args):
        if FAULT.take():
            signal.raise_signal(signal.SIGTERM)
        super().prepare_job_execution(*args)


class KilledAtPop(workers.Worker):
    def prepare_execution(self, job):
        signal.raise_signal(signal.SIGKILL)


class RefusedAtClaim(workers.Worker):
    """The database answers each claim with an `OperationalError` that will never pass."""

    def work(self, **options):
        executions.claim = lambda *args, **kwargs: connection.cursor().execute("SELECT missing")
        return super().work(**options)


class KilledAfterClaim(workers.Worker):
    def work(self, **options):
        def kill_both(*args):
            os.kill(os.getppid(), signal.SIGKILL)
            signal.raise_signal(signal.SIGKILL)

        runner.Runner = kill_both
        return super().work(**options)


class QueryLogging(workers.Worker):
    def work(self, **options):
        def log(execute, *args):
            with QUERY_LOG.open("a") as file:
                print(time.monotonic(), file=file)
            return execute(*args)

        def watch(connection, **kwargs):
            connection.execute_wrappers[:] = [log]

        connection_created.connect(watch)
        return super().work(**options)


class NoTemporaryDirectory(workers.Worker):
    def work(self, **options):
        # What tempfile finds in a container whose root is read-only.
        tempfile.tempdir, tempfile._candidate_tempdir_list = None, list
        return super().work(**options)
