"""The threads beside an execution: one paces and watches it, one shows that it is alive."""

import signal
import sqlite3
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from time import monotonic
from types import FrameType

from django.db import Error, connections

from django_continuations import conf, db
from django_continuations.db import Clock
from django_continuations.exceptions import Interrupt, StallError
from django_continuations.execution.context import handling, repeating
from django_continuations.execution.pacing import TICK_SECONDS
from django_continuations.execution.store import ProgressStore
from django_continuations.models import BatchJob
from django_continuations.recovery import lockfile
from django_continuations.recovery.liveness import HEARTBEAT_SECONDS
from django_continuations.steps.continuation import Continuation
from django_continuations.steps.position import Reason

# Breaks into hung code. It is ignored by default, and neither RQ nor Django uses it.
ABORT_SIGNAL = signal.SIGURG
GRACE_SECONDS = 1.0


class Monitor:
    def __init__(
        self,
        journal: ProgressStore,
        continuation: Continuation,
        abandon: Callable[[BaseException], None],
    ) -> None:
        self._journal = journal
        self._continuation = continuation
        self._abandon = abandon
        self._thread_id = threading.get_ident()
        timeout = conf.of(journal.job, "stall_timeout")
        self._stall_seconds = None if timeout is None else conf.seconds(timeout)
        self._is_performing = False
        self._replaced_at: float | None = None
        self._abort: BaseException | None = None
        self._abandon_at = float("inf")

    @contextmanager
    def running(self) -> Iterator[None]:
        with ExitStack() as stack:
            stack.enter_context(repeating(TICK_SECONDS, self._tick, then=connections.close_all))
            if lockfile.is_sole_witness():
                stack.enter_context(repeating(HEARTBEAT_SECONDS, self._touch))
            # Another connection can't see a job that a TestCase has not committed.
            elif not db.in_test_case(self._journal.connection):
                beating = repeating(HEARTBEAT_SECONDS / 2, self._beat, then=connections.close_all)
                stack.enter_context(beating)
            yield

    @contextmanager
    def performing(self) -> Iterator[None]:
        """Mark the time in which the job's own code runs, and may be broken into."""
        self._continuation.attended_at = monotonic()
        with handling(ABORT_SIGNAL, self._raise_abort):
            self._is_performing = True
            try:
                yield
            finally:
                self._is_performing = False

    def _tick(self) -> None:
        continuation, now = self._continuation, monotonic()
        continuation.nudge()
        if not self._is_performing:
            return
        if self._abort is None:
            self._abort = self._reason_to_abort(now)
            if self._abort:
                continuation.halt_with(self._abort)
                self._abandon_at = now + 2 * GRACE_SECONDS
                self._break_in()
        elif now > self._abandon_at:
            self._abandon_at = float("inf")
            self._abandon(self._abort)

    def _reason_to_abort(self, now: float) -> BaseException | None:
        if self._journal.is_replaced:
            self._replaced_at = self._replaced_at or now
            return Interrupt(Reason.REPLACED) if now > self._replaced_at + GRACE_SECONDS else None
        # Only the first checkpoint after a tick notes the time.
        quiet = now - self._continuation.attended_at - 2 * TICK_SECONDS
        if self._stall_seconds is not None and quiet > self._stall_seconds:
            return StallError(
                f"No checkpoint was reached within the stall_timeout of {self._stall_seconds:g} s."
            )
        return None

    def _break_in(self) -> None:
        signal.pthread_kill(self._thread_id, ABORT_SIGNAL)
        # A signal's handler would wait for the end of SQLite's query.
        for connection in self._continuation.connections:
            if isinstance(driver := connection.connection, sqlite3.Connection):
                with suppress(sqlite3.ProgrammingError):
                    driver.interrupt()

    def _raise_abort(self, signum: int, frame: FrameType | None) -> None:
        if self._is_performing and self._abort:
            raise self._abort

    def _touch(self) -> None:
        if not lockfile.touch(self._journal.token):
            self._journal.is_replaced = True

    def _beat(self) -> None:
        journal = self._journal
        # Saves count as beats, so a job that checkpoints often needs no second connection.
        if monotonic() - journal.beat_at < HEARTBEAT_SECONDS:
            return
        if not journal.row_lock.acquire(blocking=False):
            return
        try:
            journal.beat_at = monotonic() - HEARTBEAT_SECONDS / 4
            owned = BatchJob.objects.filter(pk=journal.job.pk, execution_token=journal.token)
            if not owned.update(heartbeat_at=Clock(), presence_run=journal.host.presence_run):
                journal.is_replaced = True
        except Error:
            connections.close_all()
        finally:
            journal.row_lock.release()
