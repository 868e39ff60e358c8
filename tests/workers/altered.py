"""Worker classes for `--worker-class`, each with one thing about its process changed."""

import os
import signal
import time
from datetime import timedelta

from django.conf import settings
from django.db.backends.signals import connection_created
from django.utils import timezone
from rq import Queue

from django_continuations import registry, workers
from django_continuations.broker import presence
from django_continuations.recovery import liveness
from tests.testapp.jobs.fleet import FAULT

SHORT_LEASE_SECONDS = 4
QUERY_LOG = settings.DIRECTORY / "queries.log"


class ShortLeaseMixin:
    def work(self, **options):
        liveness.LEASE_SECONDS = SHORT_LEASE_SECONDS
        presence.VOUCH_EVERY_SECONDS = 1
        presence.VOUCH_SECONDS = SHORT_LEASE_SECONDS - 1
        return super().work(**options)


class ShortLease(ShortLeaseMixin, workers.Worker):
    pass


class SimpleShortLease(ShortLeaseMixin, workers.SimpleWorker):
    pass


class WrongClock(ShortLease):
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
    def prepare_execution(self, job):
        self.connection.hset(self.key, "shutdown_requested_date", "2000-01-01T00:00:00.000000Z")
        return super().prepare_execution(job)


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
