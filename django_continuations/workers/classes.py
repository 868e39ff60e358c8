"""RQ worker classes that also recover jobs and end waits. ``Worker`` is the default."""

import logging
import os
import signal
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cached_property
from types import FrameType
from typing import TYPE_CHECKING, Any

import redis
import rq
from django.conf import settings
from rq import worker_registration
from rq.exceptions import StopRequested
from rq.job import Job

from django_continuations import db
from django_continuations.broker import messages, presence
from django_continuations.recovery import db_sessions, takeover
from django_continuations.workers import sweeper, task

if TYPE_CHECKING:
    Base = rq.Worker
else:
    Base = object

logger = logging.getLogger("django_continuations")

_REDIS_IS_AWAY = (redis.ConnectionError, redis.TimeoutError)


class ContinuationsWorkerMixin(Base):
    """Sweeps between short pops and between jobs. It keeps no thread, so forks stay safe."""

    # RQ backs off for up to a minute, which would be the time to recover from Redis's restart.
    max_connection_wait_time = 2.0

    # The job whose message is in hand, if it is one of this app's.
    _job_id: int | None = None
    _horse_is_frozen = False
    _is_sweeping = False
    _last_trouble = ""

    def dequeue_job_and_maintain_ttl(self, timeout: Any, max_idle_time: Any = None) -> Any:
        if timeout is None:
            return self._pop_in_burst()
        idle_since = time.monotonic()
        while max_idle_time is None or time.monotonic() - idle_since < max_idle_time:
            with self._sweeping():
                if self._sweeper:
                    self._sweeper.take_turn()
            try:
                if result := self._pop(sweeper.TURN_SECONDS):
                    return result
            except _REDIS_IS_AWAY:
                time.sleep(sweeper.TURN_SECONDS)
        return None

    def prepare_execution(self, job: Job) -> Any:
        execution = super().prepare_execution(job)
        # RQ notes a stop, for the job to read, only from now on.
        if self._stop_requested:
            self.set_shutdown_requested_date()
        return execution

    def execute_job(self, job: Job, queue: rq.Queue) -> None:
        self._job_id = messages.job_id(job.id)
        if self._job_id is None:
            super().execute_job(job, queue)
            return
        task.sweeping_workers.add(self.name)
        interval = self.job_monitoring_interval
        self.job_monitoring_interval = min(interval, presence.VOUCH_EVERY_SECONDS)
        try:
            if db.is_in_memory():
                # A horse would work on a copy of the database, and the job would never end.
                rq.SimpleWorker.execute_job(self, job, queue)  # type: ignore[arg-type]
            else:
                super().execute_job(job, queue)
        except _REDIS_IS_AWAY:
            # The outcome is in SQL, so RQ's own record of it is not worth a dead worker.
            self.executions.clear()
        finally:
            self._job_id, self.job_monitoring_interval = None, interval

    def fork_work_horse(self, job: Job, queue: rq.Queue) -> None:
        # Every horse would share the socket that a sweep has opened.
        db_sessions.close_all()
        if self._job_id is None:
            super().fork_work_horse(job, queue)
            return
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
            super().maintain_heartbeats(job, *args, **kwargs)
            return
        with suppress(redis.RedisError):
            if not self._horse_is_frozen:
                presence.vouch(job.origin, self._job_id)
            super().maintain_heartbeats(job, *args, **kwargs)

    def handle_work_horse_killed(self, *args: Any, **kwargs: Any) -> None:
        if self._job_id is not None:
            with self._sweeping():
                takeover.recover_worker(self._job_id, self.name)
        super().handle_work_horse_killed(*args, **kwargs)  # type: ignore[no-untyped-call]

    def request_stop(self, signum: int, frame: FrameType | None) -> None:
        try:
            super().request_stop(signum, frame)  # type: ignore[no-untyped-call]
        except StopRequested:
            # Anywhere else, it could drop a message that Redis has just handed over.
            if self._is_sweeping:
                raise

    def handle_warm_shutdown_request(self) -> None:
        self._stop_requested = True
        if self._job_id is not None and self.horse_pid:
            with suppress(ProcessLookupError):
                os.kill(self.horse_pid, signal.SIGTERM)
        super().handle_warm_shutdown_request()  # type: ignore[no-untyped-call]

    def set_shutdown_requested_date(self) -> None:
        with suppress(*_REDIS_IS_AWAY):
            super().set_shutdown_requested_date()  # type: ignore[no-untyped-call]

    def heartbeat(self, *args: Any, **kwargs: Any) -> None:
        try:
            super().heartbeat(*args, **kwargs)
        except _REDIS_IS_AWAY:
            # The one way out of the loop in which RQ waits for Redis.
            if self._stop_requested:
                raise StopRequested from None

    def check_for_suspension(self, burst: bool) -> None:
        with suppress(*_REDIS_IS_AWAY):
            super().check_for_suspension(burst)

    def run_maintenance_tasks(self) -> None:
        with suppress(*_REDIS_IS_AWAY):
            super().run_maintenance_tasks()  # type: ignore[no-untyped-call]

    def teardown(self) -> None:
        with suppress(*_REDIS_IS_AWAY):
            super().teardown()  # type: ignore[no-untyped-call]

    def unsubscribe(self) -> None:
        # RQ wakes the thread and then stops it. Woken first, it can go back to a 60 s wait.
        if running := getattr(self.pubsub_thread, "_running", None):
            running.clear()
        super().unsubscribe()  # type: ignore[no-untyped-call]

    def _pop_in_burst(self) -> Any:
        if result := self._pop(None):
            return result
        with self._sweeping():
            if self._sweeper:
                self._sweeper.sweep_now()
        return self._pop(None)

    def _pop(self, seconds: Any) -> Any:
        result = None
        if not self._stop_requested:
            self._register_again()
            result = super().dequeue_job_and_maintain_ttl(seconds, seconds)
        if not self._stop_requested:
            return result
        if result:
            job, queue = result
            with self.connection.pipeline() as pipeline:
                pipeline.lrem(queue.intermediate_queue_key, 1, job.id)
                queue.push_job_id(job.id, pipeline, at_front=True)
                pipeline.execute()
        raise StopRequested

    @cached_property
    def _sweeper(self) -> sweeper.Sweeper | None:
        known = [name for name in self.queue_names() if name in settings.RQ_QUEUES]
        return sweeper.Sweeper(known[0]) if known else None

    @contextmanager
    def _sweeping(self) -> Iterator[None]:
        """Keep the worker going, and its plain jobs running, whatever goes wrong in the block."""
        try:
            self._is_sweeping = True
            yield
        except (StopRequested, *_REDIS_IS_AWAY):
            pass
        except Exception as error:
            if self._last_trouble != repr(error):
                self._last_trouble = repr(error)
                logger.warning("Can't look for jobs to recover; trying on.", exc_info=True)
            db_sessions.close_all()
        finally:
            self._is_sweeping = False

    def _register_again(self) -> None:
        """Return to RQ's list of workers after Redis has lost it."""
        if not self.connection.sismember(self.redis_workers_keys, self.key):
            self.connection.hset(self.key, mapping=self.serialize())
            worker_registration.register(self)


class Worker(ContinuationsWorkerMixin, rq.Worker):
    pass


class SimpleWorker(ContinuationsWorkerMixin, rq.SimpleWorker):
    pass
