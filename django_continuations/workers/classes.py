"""The mixin that changes how RQ's workers wait, fork and stop."""

import json
import logging
import os
import signal
import time
from collections.abc import Callable
from contextlib import suppress
from functools import cached_property
from types import FrameType
from typing import TYPE_CHECKING, Any

import redis
import rq
from django.conf import settings
from redis.exceptions import OutOfMemoryError
from rq.exceptions import StopRequested
from rq.job import Job

from django_continuations import conf, control, db
from django_continuations.broker import messages
from django_continuations.models import BatchJob
from django_continuations.recovery import db_sessions, liveness, takeover
from django_continuations.workers import rq_compat, task
from django_continuations.workers.companion import REDIS_IS_AWAY, Companion, call_quietly, sweep_now

if TYPE_CHECKING:
    Base = rq.Worker
else:
    Base = object

logger = logging.getLogger("django_continuations")

# An idle worker heeds a stop between pops: inside one, it could drop a job that Redis just gave it.
POP_SECONDS = 1.0
# Well within the time after which RQ drops a worker that has sent no heartbeat.
QUIET_SECONDS = 10.0
# A horse's threads run 20 times a second, unless the job's code keeps the GIL.
STARVED_SECONDS = 0.5


class ContinuationsWorkerMixin(Base):
    """Stops jobs at a checkpoint, and runs a companion process that sweeps."""

    # RQ backs off for up to a minute, which would be the time to recover from Redis's restart.
    max_connection_wait_time = 2.0

    # The job whose message is in hand, if it is one of this app's.
    _job_id: int | None = None
    _companion: Companion | None = None
    _horse_is_frozen = False
    # While it waits for a job: until when RQ's record of this worker is fresh enough.
    _quiet_until = 0.0

    def dequeue_job_and_maintain_ttl(self, timeout: Any, max_idle_time: Any = None) -> Any:
        if timeout is None:
            return self._pop_in_burst()
        idle_since = time.monotonic()
        try:
            while max_idle_time is None or time.monotonic() - idle_since < max_idle_time:
                if not self._start_companion():
                    self._sweep_now()
                try:
                    if result := self._pop(min(POP_SECONDS, 4 * conf.sweep_interval())):
                        return result
                    if time.monotonic() > self._quiet_until:
                        rq_compat.register_again(self)
                        self._quiet_until = time.monotonic() + min(conf.lease() / 3, QUIET_SECONDS)
                except (*REDIS_IS_AWAY, OutOfMemoryError):
                    time.sleep(conf.sweep_interval())
            return None
        finally:
            self._quiet_until = 0.0

    def execute_job(self, job: Job, queue: rq.Queue) -> None:
        if (job_id := messages.job_id(job.id)) is None:
            super().execute_job(job, queue)
            return
        task.warm_up(queue.name)
        shared = task.shared_states[self.name] = task.SharedState.allocate()
        shared.stopping = rq_compat.is_stopping(self)
        self._job_id, self._horse_is_frozen = job_id, False
        interval = self.job_monitoring_interval
        self.job_monitoring_interval = min(interval, max(int(conf.lease() / 6), 1))
        try:
            if db.is_in_memory():
                # A horse would work on a copy of the database, and the job would never end.
                rq.SimpleWorker.execute_job(self, job, queue)  # type: ignore[arg-type]
            else:
                super().execute_job(job, queue)
        except (*REDIS_IS_AWAY, OutOfMemoryError):
            # The outcome is in SQL, so RQ's own record of it is not worth a dead worker.
            rq_compat.forget_executions(self)
        finally:
            self._job_id, self.job_monitoring_interval = None, interval
            del task.shared_states[self.name]

    def fork_work_horse(self, job: Job, queue: rq.Queue) -> None:
        # Every horse would share a socket that the worker's own code, or a callback, has opened.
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
        shared = task.shared_states[self.name]
        if not self._horse_is_frozen and time.monotonic() - shared.polled_at > STARVED_SECONDS:
            self._call_for_horse(_extend_lease, wait=0)
        with suppress(redis.RedisError):
            super().maintain_heartbeats(job, *args, **kwargs)

    def handle_work_horse_killed(self, *args: Any, **kwargs: Any) -> None:
        if self._job_id is not None:
            # The wait lets the job get back to the front of its queue before the next pop.
            self._call_for_horse(takeover.recover, wait=1)
        super().handle_work_horse_killed(*args, **kwargs)  # type: ignore[no-untyped-call]

    def handle_payload(self, message: Any) -> None:
        """Pause a job for RQ's stop command. Its horse is killed only if it is slow to stop."""
        command = json.loads(message["data"])
        shared = task.shared_states.get(self.name)
        job_id = messages.job_id(command.get("job_id") or "")
        if shared and job_id and job_id == self._job_id and command["command"] == "stop-job":
            self._call(_pause, job_id, wait=task.patience())
            deadline = time.monotonic() + conf.lease() / 6
            while task.shared_states.get(self.name) is shared and time.monotonic() < deadline:
                time.sleep(0.05)
            if not self.horse_pid:
                return
        super().handle_payload(message)  # type: ignore[no-untyped-call]

    def request_stop(self, signum: int, frame: FrameType | None) -> None:
        # The loop that pops raises it again, at a moment when no job can be dropped.
        with suppress(StopRequested):
            super().request_stop(signum, frame)  # type: ignore[no-untyped-call]

    def handle_warm_shutdown_request(self) -> None:
        rq_compat.set_stopping(self)
        if shared := task.shared_states.get(self.name):
            shared.stopping = True
            if self.horse_pid:
                with suppress(ProcessLookupError):
                    os.kill(self.horse_pid, signal.SIGTERM)
        super().handle_warm_shutdown_request()  # type: ignore[no-untyped-call]

    def set_shutdown_requested_date(self) -> None:
        with suppress(*REDIS_IS_AWAY, OutOfMemoryError):
            super().set_shutdown_requested_date()  # type: ignore[no-untyped-call]

    def set_state(self, *args: Any, **kwargs: Any) -> None:
        if time.monotonic() > self._quiet_until:
            super().set_state(*args, **kwargs)

    def heartbeat(self, *args: Any, **kwargs: Any) -> None:
        try:
            if time.monotonic() > self._quiet_until or rq_compat.is_stopping(self):
                super().heartbeat(*args, **kwargs)
        except REDIS_IS_AWAY:
            # The one way out of the loop in which RQ waits for Redis.
            if rq_compat.is_stopping(self):
                raise StopRequested from None

    def check_for_suspension(self, burst: bool) -> None:
        with suppress(*REDIS_IS_AWAY):
            super().check_for_suspension(burst)

    def run_maintenance_tasks(self) -> None:
        with suppress(*REDIS_IS_AWAY):
            super().run_maintenance_tasks()  # type: ignore[no-untyped-call]

    def teardown(self) -> None:
        if self._companion and not self.is_horse:
            self._companion.close()
            self._companion = None
        with suppress(*REDIS_IS_AWAY):
            super().teardown()  # type: ignore[no-untyped-call]

    def unsubscribe(self) -> None:
        rq_compat.stop_command_thread(self)

    def _pop_in_burst(self) -> Any:
        self._start_companion()
        if result := self._pop(None):
            return result
        self._sweep_now()
        return self._pop(None)

    def _pop(self, seconds: Any) -> Any:
        result = None
        if not rq_compat.is_stopping(self):
            result = super().dequeue_job_and_maintain_ttl(seconds, seconds)
        if not rq_compat.is_stopping(self):
            return result
        if result:
            rq_compat.put_back(*result)
        raise StopRequested

    @cached_property
    def _swept_queue(self) -> str | None:
        return next((name for name in self.queue_names() if name in settings.RQ_QUEUES), None)

    def _start_companion(self) -> bool:
        """Return False where another process could not see the jobs, as in a project's tests."""
        if self._companion and self._companion.has_died:
            self._companion.close()
            self._companion = None
        is_private = db.is_in_memory() or db.connection().in_atomic_block
        if self._swept_queue and not self._companion and not is_private and hasattr(os, "fork"):
            try:
                self._companion = Companion(self._swept_queue)
            except OSError as error:
                logger.warning("This worker can't start the process that sweeps: %s", error)
        return self._companion is not None

    def _sweep_now(self) -> None:
        if self._swept_queue:
            self._call(sweep_now, self._swept_queue, wait=task.patience())

    def _call_for_horse(self, function: Callable[[int, str], object], *, wait: float) -> None:
        if token := task.shared_states[self.name].token.decode():
            self._call(function, self._job_id, token, wait=wait)

    def _call(self, function: Callable[..., object], *args: Any, wait: float) -> None:
        if self._companion:
            self._companion.call(function, *args, wait=wait)
        else:
            call_quietly(function, *args)


class Worker(ContinuationsWorkerMixin, rq.Worker):
    pass


class SimpleWorker(ContinuationsWorkerMixin, rq.SimpleWorker):
    pass


def _extend_lease(job_id: int, token: str) -> None:
    for job in liveness.running([job_id]):
        liveness.strategy().extend_lease(job_id, token, job.presence_run)


def _pause(job_id: int) -> None:
    job = BatchJob.objects.get(pk=job_id)
    # A share or a child is paused with its whole family.
    while job.parent_job:
        job = job.parent_job
    control.pause(job, "RQ's stop command")
