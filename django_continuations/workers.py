"""RQ worker classes that also recover jobs and end waits. ``Worker`` is the default."""

import logging
import os
import signal
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cached_property
from typing import TYPE_CHECKING, Any

import rq
from django.conf import settings
from django.db import connections
from redis import RedisError
from rq import worker_registration
from rq.exceptions import DeserializationError, StopRequested
from rq.job import Job

# delivery is imported here so that each horse doesn't have to.
from django_continuations.queues import delivery, messages, presence, sweep  # noqa: F401
from django_continuations.running import recovery

if TYPE_CHECKING:
    Base = rq.Worker
else:
    Base = object

logger = logging.getLogger("django_continuations")


class ContinuationsWorkerMixin(Base):
    """Sweeps between short pops and between jobs. It keeps no thread, so forks stay safe."""

    # RQ backs off for up to a minute, which would be the time to recover from Redis's restart.
    max_connection_wait_time = 2.0

    # The job whose message is in hand, if it is one of this app's.
    _job_id: int | None = None
    _horse_is_frozen = False
    _last_trouble = ""

    def dequeue_job_and_maintain_ttl(self, timeout: Any, max_idle_time: Any = None) -> Any:
        dequeue: Any = super().dequeue_job_and_maintain_ttl
        if timeout is None:
            if not (result := dequeue(None)):
                with self._sweeping():
                    if self._sweeper:
                        self._sweeper.sweep_now()
            return result or dequeue(None)
        idle_since = time.monotonic()
        while max_idle_time is None or time.monotonic() - idle_since < max_idle_time:
            with self._sweeping():
                self._register_again()
                if self._sweeper:
                    self._sweeper.take_turn()
            if result := dequeue(sweep.TURN_SECONDS, sweep.TURN_SECONDS):
                return result
        return None

    def execute_job(self, job: Job, queue: rq.Queue) -> None:
        with suppress(DeserializationError):
            self._job_id = job.args[0] if job.func_name == messages.FUNCTION else None
        if self._job_id is None:
            return super().execute_job(job, queue)
        interval = self.job_monitoring_interval
        self.job_monitoring_interval = min(interval, presence.VOUCH_EVERY_SECONDS)
        try:
            super().execute_job(job, queue)
        except RedisError:
            # The outcome is in SQL, so RQ's own record of it is not worth a dead worker.
            self._wait_for_redis()
        finally:
            self._job_id, self.job_monitoring_interval = None, interval

    def fork_work_horse(self, job: Job, queue: rq.Queue) -> None:
        self._close_database()
        if self._job_id is None:
            return super().fork_work_horse(job, queue)
        # The horse unblocks it once its handler is in, so an early SIGTERM waits for that.
        mask = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGTERM])
        try:
            super().fork_work_horse(job, queue)
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, mask)

    def wait_for_horse(self) -> tuple[Any, Any, Any]:
        if self._job_id is None:
            return super().wait_for_horse()
        with suppress(ChildProcessError):
            while True:
                pid, status, usage = os.wait4(self.horse_pid, os.WUNTRACED | os.WCONTINUED)
                self._horse_is_frozen = os.WIFSTOPPED(status)
                if os.WIFEXITED(status) or os.WIFSIGNALED(status):
                    return pid, status, usage
        return None, None, None

    def maintain_heartbeats(self, job: Job, *args: Any, **kwargs: Any) -> None:
        if self._job_id is None:
            return super().maintain_heartbeats(job, *args, **kwargs)
        with suppress(RedisError):
            if not self._horse_is_frozen:
                presence.vouch(job.origin, self._job_id)
            super().maintain_heartbeats(job, *args, **kwargs)

    def handle_work_horse_killed(self, *args: Any, **kwargs: Any) -> None:
        if self._job_id is not None:
            with self._sweeping():
                recovery.recover_worker(self._job_id, self.name)
        super().handle_work_horse_killed(*args, **kwargs)  # type: ignore[no-untyped-call]

    def handle_warm_shutdown_request(self) -> None:
        self._stop_requested = True
        if self._job_id is not None and self.horse_pid:
            with suppress(ProcessLookupError):
                os.kill(self.horse_pid, signal.SIGTERM)
        super().handle_warm_shutdown_request()  # type: ignore[no-untyped-call]

    def set_shutdown_requested_date(self) -> None:
        with suppress(RedisError):
            super().set_shutdown_requested_date()  # type: ignore[no-untyped-call]

    def unsubscribe(self) -> None:
        # RQ wakes the thread and then stops it. Woken first, it can go back to a 60 s wait.
        if running := getattr(self.pubsub_thread, "_running", None):
            running.clear()
        super().unsubscribe()  # type: ignore[no-untyped-call]

    @cached_property
    def _sweeper(self) -> sweep.Sweeper | None:
        known = [name for name in self.queue_names() if name in settings.RQ_QUEUES]
        return sweep.Sweeper(known[0]) if known else None

    @contextmanager
    def _sweeping(self) -> Iterator[None]:
        """Keep the worker going, and its plain jobs running, whatever goes wrong in the block."""
        try:
            yield
        except (StopRequested, RedisError):
            pass
        except Exception as error:
            if self._last_trouble != repr(error):
                self._last_trouble = repr(error)
                logger.warning("Can't look for jobs to recover; trying on.", exc_info=True)
            self._close_database()
        # A stop that arrives here raises an Exception, which the block may have swallowed.
        if self._stop_requested and self._job_id is None:
            raise StopRequested

    def _close_database(self) -> None:
        """Close what a sweep opened, or every horse would share its socket."""
        for connection in connections.all(initialized_only=True):
            if not connection.in_atomic_block:
                connection.close()
                if connection.settings_dict["OPTIONS"].get("pool"):
                    connection.close_pool()  # type: ignore[attr-defined]

    def _register_again(self) -> None:
        """Return to RQ's list of workers after Redis has lost it."""
        if not self.connection.sismember(self.redis_workers_keys, self.key):
            self.connection.hset(self.key, mapping=self.serialize())
            worker_registration.register(self)

    def _wait_for_redis(self) -> None:
        while not self._stop_requested:
            with suppress(RedisError):
                self.connection.ping()
                return
            time.sleep(sweep.TURN_SECONDS)


class Worker(ContinuationsWorkerMixin, rq.Worker):
    pass


class SimpleWorker(ContinuationsWorkerMixin, rq.SimpleWorker):
    pass
