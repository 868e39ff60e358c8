"""What a message runs: one execution, which stops when its worker does, of whatever class."""

import logging
import os
import signal
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from types import FrameType

from redis import RedisError
from rq import Worker, get_current_job

from django_continuations.broker import messages
from django_continuations.broker.presence import Presence
from django_continuations.db import TRANSIENT_ERRORS
from django_continuations.execution import runner
from django_continuations.execution.context import WorkerContext, handling, repeating
from django_continuations.models import BatchJob
from django_continuations.recovery import db_sessions, lockfile

logger = logging.getLogger("django_continuations")

POLL_SECONDS = 0.05

# The names of this process's workers that have the mixin.
sweeping_workers: set[str] = set()


def deliver(job_id: int) -> None:
    message = get_current_job()
    assert message is not None, "deliver() runs only as an RQ job."
    # Only forking workers set this variable, and they run the job in the horse.
    host = WorkerContext(
        message.worker_name or "", disposable=os.environ.get("RQ_JOB_ID") == message.id
    )
    with _stopping_on_signals(host):
        try:
            _execute(job_id, host, message.origin)
            if host.worker_name not in sweeping_workers:
                _warn_if_waiting(job_id)
        except TRANSIENT_ERRORS as error:
            logger.warning("Job %s is left for a sweep, as the database failed: %s", job_id, error)
    if host.disposable:
        # The horse leaves by os._exit(), which the database would log as a broken connection.
        db_sessions.close_all()


def _execute(job_id: int, host: WorkerContext, queue_name: str) -> None:
    db_sessions.close_dropped()
    with runner.new_token() as token:
        watch = _WorkerWatch(host, queue_name, token)
        # Before the claim, so that even an early death is seen from other hosts.
        watch.poll()
        with (
            repeating(POLL_SECONDS, watch.poll, then=watch.presence.close),
            db_sessions.marked(token, reused=not host.disposable),
        ):
            runner.execute(job_id, host, token)


def _warn_if_waiting(job_id: int) -> None:
    # No system check can see a class that was given as --worker-class.
    if BatchJob.objects.filter(pk=job_id, wake_at__isnull=False).exists():
        logger.warning(
            "Job %s is now waiting, and this worker's class can't end a wait. Run a worker with "
            "django_continuations.workers.Worker or SimpleWorker, or with their mixin.",
            job_id,
        )


class _WorkerWatch:
    """Notices a stop that was sent only to the horse's parent, and keeps up the presence."""

    def __init__(self, host: WorkerContext, queue_name: str, token: str) -> None:
        self.presence = Presence(queue_name, token)
        self._host = host
        self._queue_name = queue_name
        self._parent_pid = os.getppid()
        self._needs_presence = not lockfile.is_sole_witness()

    def poll(self) -> None:
        if self._is_orphaned() or self._is_shutting_down():
            self._host.stop()
        if self._needs_presence:
            self._host.presence_run = self.presence.renew()

    def _is_orphaned(self) -> bool:
        return self._host.disposable and os.getppid() != self._parent_pid

    def _is_shutting_down(self) -> bool:
        key = Worker.redis_worker_namespace_prefix + self._host.worker_name
        with suppress(RedisError):
            redis = messages.queue(self._queue_name).connection
            return bool(redis.hexists(key, "shutdown_requested_date"))
        return False


@contextmanager
def _stopping_on_signals(host: WorkerContext) -> Iterator[None]:
    pid = os.getpid()
    workers_own: dict[int, object] = {
        signum: signal.getsignal(signum) for signum in (signal.SIGINT, signal.SIGTERM)
    }

    def stop(signum: int, frame: FrameType | None) -> None:
        if os.getpid() != pid:
            # A process that the job has forked inherits this, and terminate() must still end it.
            signal.signal(signum, signal.SIG_DFL)
            signal.raise_signal(signum)
        host.stop()
        if callable(handler := workers_own[signum]):
            # It tells Redis. If Redis is down, that is no error of the job's.
            with suppress(RedisError):
                handler(signum, frame)

    with ExitStack() as stack:
        if host.disposable:
            # Never put back: a SIGTERM must not kill the horse while RQ records its result, either.
            signal.signal(signal.SIGTERM, stop)
            signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGTERM])
        else:
            for signum in workers_own:
                stack.enter_context(handling(signum, stop))
        yield
