"""What a message runs: one execution, which stops when its worker does, of whatever class."""

import ctypes
import gc
import logging
import mmap
import os
import signal
import tempfile
import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, closing, contextmanager, suppress
from functools import cache
from math import ceil
from time import monotonic
from types import FrameType
from typing import Self

from django.utils.module_loading import import_string
from redis import RedisError
from rq import get_current_job

from django_continuations import conf, db, forks
from django_continuations.broker import messages
from django_continuations.broker.presence import Presence
from django_continuations.db import TRANSIENT_ERRORS
from django_continuations.execution import runner
from django_continuations.execution.context import WorkerContext, handling, repeating
from django_continuations.models import BatchJob
from django_continuations.recovery import db_sessions
from django_continuations.transitions import executions
from django_continuations.workers import rq_compat

logger = logging.getLogger("django_continuations")


class SharedState(ctypes.Structure):
    """Memory that a worker shares with its work horse."""

    _fields_ = [
        ("stopping", ctypes.c_bool),
        ("token", ctypes.c_char * 32),
        # When the horse's background threads last ran, by monotonic().
        ("polled_at", ctypes.c_double),
    ]

    @classmethod
    def allocate(cls) -> Self:
        return cls.from_buffer(mmap.mmap(-1, ctypes.sizeof(cls)))


# By name, for each of this process's workers that has the mixin and one of the app's messages.
shared_states: dict[str, SharedState] = {}


def deliver(job_id: int) -> None:
    message = get_current_job()
    assert message is not None, "deliver() runs only as an RQ job."
    # Only forking workers set this variable, and they run the job in the horse.
    context = WorkerContext(
        message.worker_name or "", disposable=os.environ.get("RQ_JOB_ID") == message.id
    )
    if context.disposable:
        # A collection would visit, and so copy, the memory that the horse shares with its worker.
        gc.freeze()
        if db.connection().vendor in ("postgresql", "mysql"):
            options = db.connection().settings_dict["OPTIONS"]
            options.setdefault("connect_timeout", ceil(conf.lease()))
    with _stopping_on_signals(context):
        try:
            _execute(job_id, context, message.origin)
            if context.worker_name not in shared_states:
                _warn_if_waiting(job_id)
        except TRANSIENT_ERRORS as error:
            # Under SimpleWorker, the next job would get the broken connection.
            db_sessions.close_all()
            # An error that won't pass fails the message, and after a few tries the job.
            if not db.is_transient(error):
                raise
            logger.warning("Job %s is left for a sweep, as the database failed: %s", job_id, error)
    if context.disposable:
        # The horse leaves by os._exit(), which the database would log as a broken connection.
        db_sessions.close_all()


@cache
def warm_up(queue_name: str) -> None:
    """Do once, in the worker, what each of its horses would otherwise do for itself."""
    import_string(messages.FUNCTION)
    with suppress(RedisError):
        messages.queue(queue_name)
    with suppress(OSError):
        tempfile.gettempdir()
    for model in BatchJob._meta.app_config.get_models():
        for field in model._meta.concrete_fields:
            field.get_col(model._meta.db_table)


def _execute(job_id: int, context: WorkerContext, queue_name: str) -> None:
    with (
        runner.new_token() as token,
        closing(Presence(queue_name, token)) as context.presence,
        forks.in_child(context.presence.close),
        ExitStack() as stack,
    ):
        _watch_worker(context, queue_name, token)
        # Before the claim, so that even an early death is seen from other machines.
        context.presence.subscribe()
        with _giving_up_on_the_database():
            db_sessions.close_dropped()
            stack.enter_context(db_sessions.marked(token, reused=not context.disposable))
            try:
                claim = executions.claim(
                    job_id, token, context.worker_name, presence_run=context.presence_run
                )
            except TRANSIENT_ERRORS:
                # Its session may live on at the server, with the job's row locked.
                db.connection().close()
                db_sessions.end(token)
                raise
        if claim:
            runner.Runner(claim, context).run()


def _giving_up_on_the_database() -> AbstractContextManager[None]:
    """Bound the wait for a claim: the message has no timeout, and other jobs wait behind it."""
    connection, thread_id = db.connection(), threading.get_ident()

    def give_up() -> None:
        if db_sessions.open_call(connection, thread_id):
            db_sessions.sever(connection)

    return repeating(patience(), give_up)


def patience() -> float:
    """Return how many seconds the database may take over a piece of the worker's own work."""
    return max(conf.lease() / 3, 3)


def _watch_worker(context: WorkerContext, queue_name: str, token: str) -> None:
    """Have the execution notice a stop that was sent only to the horse's parent, or its death."""
    parent_pid = os.getppid()
    shared = shared_states.get(context.worker_name) or SharedState()
    shared.token = token.encode()

    def poll() -> None:
        shared.polled_at = monotonic()
        if shared.stopping or (context.disposable and os.getppid() != parent_pid):
            context.stop()

    def poll_redis() -> None:
        with suppress(RedisError):
            redis = messages.queue(queue_name).connection
            if rq_compat.has_noted_stop(redis, context.worker_name):
                context.stop()

    context.poll = poll
    if context.worker_name not in shared_states:
        context.poll_redis = poll_redis
    context.poll()
    context.poll_redis()


def _warn_if_waiting(job_id: int) -> None:
    # No system check can see a class that was given as --worker-class.
    if BatchJob.objects.filter(pk=job_id, wake_at__isnull=False).exists():
        logger.warning(
            "Job %s is now waiting, and this worker's class can't end a wait. Run a worker with "
            "django_continuations.workers.Worker or SimpleWorker, or with their mixin.",
            job_id,
        )


@contextmanager
def _stopping_on_signals(context: WorkerContext) -> Iterator[None]:
    workers_own = {int(signum): signal.getsignal(signum) for signum in forks.STOP_SIGNALS}

    def stop(signum: int, frame: FrameType | None) -> None:
        context.stop()
        if callable(handler := workers_own[signum]):
            # It tells Redis. If Redis is down, that is no error of the job's.
            with suppress(RedisError):
                handler(signum, frame)

    with ExitStack() as stack:
        if context.disposable:
            # What stays behind: a SIGTERM must not kill the horse while RQ records its result.
            signal.signal(signal.SIGTERM, lambda signum, frame: context.stop())
            stack.enter_context(handling(signal.SIGTERM, stop))
            signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGTERM])
        else:
            for signum in workers_own:
                stack.enter_context(handling(signum, stop))
        yield
