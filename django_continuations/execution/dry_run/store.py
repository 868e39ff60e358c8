"""The store of a dry run. Before each of its own writes, it rolls back those of the job."""

import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, ExitStack, contextmanager, nullcontext
from functools import partial
from typing import Any

from django.db import connections
from django.utils.text import Truncator

from django_continuations import db, masking, serialization
from django_continuations.execution.context import WorkerContext
from django_continuations.execution.dry_run.connection import Uncommitted
from django_continuations.execution.dry_run.reports import Change, Report
from django_continuations.execution.dry_run.threads import refusing_writes
from django_continuations.execution.log import JobLog
from django_continuations.execution.store import ProgressStore
from django_continuations.models import BatchJob
from django_continuations.serialization import storable
from django_continuations.steps.checkpoint import Checkpoint
from django_continuations.steps.continuation import Continuation
from django_continuations.transitions.executions import Claim

VALUE_LENGTH = 200


class _ThreadState(threading.local):
    # Empty while this thread's writes are real.
    connections: tuple[Uncommitted, ...] = ()
    # Inside a step's transaction, the app's writes that are to follow its rollback.
    postponed: list[Callable[[], object]] | None = None


class DryRunStore(ProgressStore):
    def __init__(self, claim: Claim, context: WorkerContext) -> None:
        super().__init__(claim, context)
        self._report = Report().add_stored(self.job.dry_run_report)
        self._report_lock = threading.Lock()
        self._thread = _ThreadState()
        self._request_flush: Callable[[], None] = lambda: None
        self._has_writes = False
        # A line that was written at once would undo the item in hand.
        self.log = JobLog(self.job, self.owning, is_eager=False)
        self.dry_run = self
        # Every way in which an execution writes to the app's tables. The first four can come
        # in a step's transaction, which is rolled back.
        family, sharing = self.family, self.sharing
        for owner, name in [
            (self, "save"),
            (self, "start_step"),
            (self, "complete_step"),
            (family, "begin_joining"),
        ]:
            setattr(owner, name, partial(self._write_after_rollback, getattr(owner, name)))
        for owner, name in [(family, "answer"), (sharing, "plan"), (sharing, "book_starts")]:
            setattr(owner, name, self.own_writes()(getattr(owner, name)))

    @contextmanager
    def performing(self, continuation: Continuation) -> Iterator[None]:
        jobs_own = continuation.execution_context

        @contextmanager
        def in_item_thread() -> Iterator[None]:
            with self._rolling_back(), jobs_own():
                yield

        continuation.execution_context = in_item_thread
        self._request_flush = continuation.request_flush
        with refusing_writes(continuation.halt_with), self._rolling_back():
            yield

    def roll_back(self) -> None:
        if any(each.holds_changes for each in self._thread.connections):
            with self.own_writes():
                pass

    def note_changes(self, item: Any, changes: dict[str, tuple[Any, Any]]) -> None:
        if self._report.has_full_sample:
            return

        def text(name: str, value: Any) -> str:
            shown = str(masking.masked(self.job, {name: value}).popitem()[1])
            return storable(Truncator(masking.scrubbed(self.job, shown)).chars(VALUE_LENGTH))

        for name, (old, new) in changes.items():
            change = Change(str(self._step), text("", item), name, text(name, old), text(name, new))
            self._write_after_rollback(self._report.add_change, change)

    @contextmanager
    def _rolling_back(self) -> Iterator[None]:
        """Keep this thread's connections from committing."""
        own = tuple(Uncommitted(each, self._note_write) for each in connections.all())
        with ExitStack() as stack:
            for each in own:
                each.connection.in_dry_run = True
                stack.callback(delattr, each.connection, "in_dry_run")
            stack.callback(self._stop, own)
            # Before that, since the blocks that the job's code left open must end as they began.
            stack.callback(db.roll_back, [each.connection for each in own])
            self._start(own)
            yield

    @contextmanager
    def own_writes(self) -> Iterator[None]:
        """Roll back what the job has written, and let the block commit. Not in a transaction."""
        own = self._thread.connections
        if any(db.in_transaction(each.connection) for each in own):
            yield
            return
        try:
            self._stop(own)
            yield
        finally:
            self._start(own)

    @contextmanager
    def transaction(self, committed: Callable[[], None]) -> Iterator[None]:
        thread = self._thread
        postponed: list[Callable[[], object]] = []
        is_real = not thread.connections
        if not is_real:
            thread.postponed = postponed
            try:
                with self._write_lock, db.transaction(self.connection):
                    yield
            finally:
                thread.postponed = None
        with self.own_writes(), super().transaction(committed):
            if is_real:
                yield
            for write in postponed:
                write()

    @contextmanager
    def owning(self) -> Iterator[None]:
        with self.own_writes(), super().owning():
            yield

    def save_is_due(self) -> bool:
        return self._has_writes or super().save_is_due()

    def _write_after_rollback(self, write: Callable[..., Any], *args: Any, **kwargs: Any) -> None:
        if (postponed := self._thread.postponed) is not None:
            postponed.append(partial(write, *args, **kwargs))
            return
        with self.own_writes():
            write(*args, **kwargs)

    def _changed_columns(self, checkpoint: Checkpoint, timed: bool) -> dict[str, Any]:
        columns = super()._changed_columns(checkpoint, timed)
        self._has_writes = False
        with self._report_lock:
            report = serialization.values.dumps(self._report.stored())
        if report != self._stored.get("dry_run_report"):
            columns["dry_run_report"] = report
        return columns

    def _note_write(self) -> None:
        """Have the next checkpoint save, and so roll back and free the locks."""
        self._has_writes = True
        self._request_flush()

    def _start(self, own: tuple[Uncommitted, ...]) -> None:
        self._thread.connections = own
        # All of them first: if one can't begin its transaction, the others must still not commit.
        for each in own:
            each.start()
        for each in own:
            each.begin_early()

    def _stop(self, own: tuple[Uncommitted, ...]) -> None:
        self._thread.connections = ()
        with ExitStack() as stack:
            for each in own:
                stack.callback(self._stop_one, each)

    def _stop_one(self, connection: Uncommitted) -> None:
        written = connection.stop()
        with self._report_lock:
            self._report.written.update(written)


def own_writes(job: BatchJob) -> AbstractContextManager[None]:
    """Let the app commit its records from inside a job's code, even in a dry run."""
    store = job._continuation and job._continuation.store
    return store.own_writes() if isinstance(store, DryRunStore) else nullcontext()
