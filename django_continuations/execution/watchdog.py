"""The threads beside an execution: one paces and watches it, one shows that it is alive."""

import os
import signal
import sqlite3
import sys
import threading
import traceback
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext, suppress
from time import monotonic
from types import FrameType

from django_continuations import conf, forks
from django_continuations.exceptions import Interrupt, StallError
from django_continuations.execution.context import handling, repeating
from django_continuations.execution.lease import LeaseKeeper
from django_continuations.execution.pacing import TICK_SECONDS
from django_continuations.execution.store import ProgressStore
from django_continuations.recovery import db_sessions
from django_continuations.steps.checkpoint import Reason
from django_continuations.steps.continuation import Continuation

# Breaks into hung code. It is ignored by default, and neither RQ nor Django uses it.
# Windows has no such signal.
ABORT_SIGNAL: int = getattr(signal, "SIGURG", 0)
GRACE_SECONDS = 1.0
EXIT_SECONDS = 10.0


class Watchdog:
    def __init__(
        self,
        store: ProgressStore,
        continuation: Continuation,
        abandon: Callable[[BaseException], None],
    ) -> None:
        self._store = store
        self._continuation = continuation
        self._abandon = abandon
        self._context = store.context
        self._lease = LeaseKeeper(store)
        self._pid = os.getpid()
        self._thread_id = threading.get_ident()
        timeout = conf.of(store.job, "stall_timeout")
        self._stall_seconds = None if timeout is None else conf.seconds(timeout)
        self._is_performing = False
        self._replaced_at: float | None = None
        self._abort: BaseException | None = None
        self._abandon_at = float("inf")

    @contextmanager
    def running(self) -> Iterator[None]:
        with (
            forks.in_child(db_sessions.disown_all),
            repeating(TICK_SECONDS, self._tick),
            repeating(TICK_SECONDS, self._lease.keep),
        ):
            yield

    @contextmanager
    def performing(self) -> Iterator[None]:
        """Mark the time in which the job's own code runs, and may be broken into."""
        self._continuation.note_checkpoint()
        with handling(ABORT_SIGNAL, self._raise_abort) if ABORT_SIGNAL else nullcontext():
            self._is_performing = True
            try:
                yield
            finally:
                self._is_performing = False
                if os.getpid() != self._pid:
                    _exit_forked_child()

    def _tick(self) -> None:
        continuation, now = self._continuation, monotonic()
        continuation.request_flush()
        self._context.poll()
        if self._store.is_replaced:
            self._replaced_at = self._replaced_at or now
            # It may be hanging on a connection, and its worker has other jobs to run.
            if self._context.disposable and now > self._replaced_at + EXIT_SECONDS:
                os._exit(1)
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
        if self._replaced_at:
            return Interrupt(Reason.REPLACED) if now > self._replaced_at + GRACE_SECONDS else None
        # Only the first checkpoint after a tick notes the time.
        quiet = now - self._continuation.flushed_at - 2 * TICK_SECONDS
        if self._stall_seconds is not None and quiet > self._stall_seconds:
            return StallError(
                f"No checkpoint was reached within the stall_timeout of {self._stall_seconds:g} s."
            )
        return None

    def _break_in(self) -> None:
        if ABORT_SIGNAL:
            signal.pthread_kill(self._thread_id, ABORT_SIGNAL)
        # A signal's handler would wait for the end of SQLite's query.
        for connection in self._continuation.connections:
            if isinstance(driver := connection.connection, sqlite3.Connection):
                with suppress(sqlite3.ProgrammingError):
                    driver.interrupt()

    def _raise_abort(self, signum: int, frame: FrameType | None) -> None:
        if self._is_performing and self._abort:
            raise self._abort


def _exit_forked_child() -> None:
    """End a child of ``os.fork()`` that left the job's code, before it can record an outcome."""
    error = sys.exception()
    if isinstance(error, SystemExit) and isinstance(error.code, int | None):
        os._exit(error.code or 0)
    traceback.print_exc()
    os._exit(1)
