"""What a message runs: one execution, which stops when its worker does. Any worker class will do."""

import os
import signal
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from types import FrameType

from django.db import connections
from redis import Redis, RedisError
from rq import Worker, get_current_job

from django_continuations.queues import messages
from django_continuations.queues.presence import Presence
from django_continuations.running import lockfile, runner, sessions
from django_continuations.running.host import Host, handling, repeating

POLL_SECONDS = 0.05


def deliver(job_id: int) -> None:
    message = get_current_job()
    assert message is not None, "deliver() runs only as an RQ job."
    # Only forking workers set this variable, and they run the job in the horse.
    host = Host(message.worker_name or "", disposable=os.environ.get("RQ_JOB_ID") == message.id)
    with _stopping_on_signals(host), runner.new_token() as token:
        _close_dropped_connections()
        watch = _WorkerWatch(host, message.origin, token)
        watch.look_for_shutdown(message.connection)
        with (
            sessions.marked(token, reused=not host.disposable),
            repeating(POLL_SECONDS, watch.poll, then=watch.presence.close),
        ):
            runner.execute(job_id, host, token)
    if host.disposable:
        # The horse leaves by os._exit(), which the database would log as a broken connection.
        connections.close_all()


class _WorkerWatch:
    """Notices a stop that was sent only to the horse's parent, and keeps up the presence."""

    def __init__(self, host: Host, queue_name: str, token: str) -> None:
        self.presence = Presence(queue_name, token)
        self._host = host
        self._queue_name = queue_name
        self._parent_pid = os.getppid()
        self._needs_presence = not lockfile.is_sole_witness()

    def poll(self) -> None:
        if self._host.disposable and os.getppid() != self._parent_pid:
            self._host.stop()
        with suppress(RedisError):
            self.look_for_shutdown(messages.queue(self._queue_name).connection)
        if self._needs_presence:
            self._host.presence_run = self.presence.renew()

    def look_for_shutdown(self, redis: Redis) -> None:
        key = Worker.redis_worker_namespace_prefix + self._host.worker_name
        with suppress(RedisError):
            if redis.hexists(key, "shutdown_requested_date"):
                self._host.stop()


@contextmanager
def _stopping_on_signals(host: Host) -> Iterator[None]:
    if host.disposable:
        # Never put back: a SIGTERM must not kill the horse while RQ records its result, either.
        signal.signal(signal.SIGTERM, lambda signum, frame: host.stop())
        signal.pthread_sigmask(signal.SIG_UNBLOCK, [signal.SIGTERM])
        yield
        return
    workers_own = {signum: signal.getsignal(signum) for signum in (signal.SIGINT, signal.SIGTERM)}

    def stop(signum: int, frame: FrameType | None) -> None:
        host.stop()
        if callable(handler := workers_own[signal.Signals(signum)]):
            # It tells Redis. If Redis is down, that is no error of the job's.
            with suppress(RedisError):
                handler(signum, frame)

    with ExitStack() as stack:
        for signum in workers_own:
            stack.enter_context(handling(signum, stop))
        yield


def _close_dropped_connections() -> None:
    for connection in connections.all(initialized_only=True):
        if connection.connection and not connection.in_atomic_block and not connection.is_usable():
            connection.close()
