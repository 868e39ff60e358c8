"""Moves the position past finished items: in memory, or in one commit with their writes."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from time import monotonic
from typing import Any

from django.db import Error, connections

from django_continuations import db
from django_continuations.exceptions import ContinuationError, InvalidStepError
from django_continuations.sources.base import Source, Writer
from django_continuations.steps.cursors import LoopFrame, Status
from django_continuations.steps.items.pace import GroupSize, RateLimit
from django_continuations.steps.items.window import Task, Window
from django_continuations.steps.items.work import Work
from django_continuations.steps.run import Move, StepRun
from django_continuations.steps.threads import WRITE

DEADLOCK_TRIES = 5
# With more than 64 in one transaction, PostgreSQL slows down every other connection.
MOST_SAVEPOINTS = 64


class _ItemFailed(Exception):
    """Rolls back the transaction that a bad item shares with others."""


class Commits:
    def __init__(
        self,
        run: StepRun,
        loop: LoopFrame,
        window: Window,
        work: Work,
        source: Source[Any],
        writer: Writer | None,
    ) -> None:
        self.size = GroupSize()
        self._run, self._loop, self._window, self._work = run, loop, window, work
        self._source, self._writer = source, writer
        self._connection = run.continuation.store.connection
        self._deadlocks = 0
        self._in_hand: Task | None = None
        # The transaction has written to rows that other items of it were read from.
        self._may_be_stale = False

    def move(self, tasks: list[Task]) -> Move:
        records = [record for task in tasks for record in task.records]
        return Move(records, loop=self._loop, mark=self._window.mark_past(tasks))

    # save=, without locks while the function runs

    def store(self, tasks: list[Task]) -> None:
        """Write the items whose rows are as they were read, and put the others back."""
        kept: list[Task] = []
        try:
            with self._transaction(kept):
                changed = self._reread(tasks)
                for task in tasks:
                    if task.key in changed:
                        task.start_over(changed[task.key])
                    if task.key not in changed or not task.has_item:
                        kept.append(task)
                    if task.state is not None:
                        self._run.state.restore(task.state)
                self._write(kept)
        except Exception as error:
            if self._is_retried(error):
                return self.store(tasks)
            if len(tasks) > 1:
                # Neither a bulk statement nor a commit says which row it refuses.
                self.store(tasks[: len(tasks) // 2])
                return self.store(tasks[len(tasks) // 2 :])
            if not tasks[0].has_item:
                raise
            tasks[0].error = error
            if self._work.set_aside(tasks[0]):
                self.store(tasks)
        else:
            self._window.put_back([task for task in tasks if task.has_item and task.key in changed])

    # atomic=True

    def run_locked(self, tasks: list[Task], rate: RateLimit | None, *, guarded: bool) -> bool:
        """Run some of these items in one transaction, and tell whether it finished any."""
        done: list[Task] = []
        as_read = [(task, task.item) for task in tasks if task.has_item]
        try:
            with self._transaction(done), self._watching(guarded):
                self._refresh(tasks, always=any(task.calls for task in tasks))
                self._call_each(tasks, done, rate)
                self._write(done)
        except _ItemFailed:
            self._after_bad_item(tasks[len(done)], done)
        except Exception as error:
            if not self._is_retried(error):
                self._after_bad_commit(done, error)
        else:
            self._window.put_back(tasks[len(done) :])
            return bool(done)
        # What was read in the transaction is void too: a row may only have seemed to be gone.
        for task, item in as_read:
            if not task.error:
                task.start_over(item)
        self._window.put_back(tasks)
        return False

    def _call_each(self, tasks: list[Task], done: list[Task], rate: RateLimit | None) -> None:
        continuation, connection = self._run.continuation, self._connection
        first_savepoint = connection.savepoint_state
        for task in tasks:
            # Twice the average so far leaves room for one more item.
            savepoints = connection.savepoint_state - first_savepoint
            is_full = done and savepoints * (1 + 2 / len(done)) > MOST_SAVEPOINTS
            if task.error or (done and continuation.flush_requested) or is_full:
                return
            if self._may_be_stale:
                self._refresh([task])
            if task.has_item:
                if rate and not rate.try_start():
                    return
                self._in_hand = task
                self._work.call(task)
                self._in_hand = None
                if not task.error and connection.needs_rollback:
                    task.error = _broken_transaction(connection.rollback_exc)
                if task.error:
                    raise _ItemFailed
            done.append(task)

    def _after_bad_item(self, bad: Task, done: list[Task]) -> None:
        if db.is_deadlock(bad.error) and self._is_retried(bad.error):
            bad.error = None
        elif done and isinstance(bad.error, Error) and not db.is_transient(bad.error):
            # An earlier item may have broken the transaction, so this one is called again first.
            bad.error = None
            self.size.limit(len(done))

    def _after_bad_commit(self, done: list[Task], error: Exception) -> None:
        if len(done) == 1 and done[0].has_item:
            done[0].error = error
        elif len(done) > 1:
            self.size.limit(len(done) // 2)
        else:
            raise error

    def _refresh(self, tasks: list[Task], *, always: bool = False) -> None:
        changed = self._reread(tasks, always=always)
        for task in tasks if changed else ():
            if task.key in changed and not task.error:
                task.start_over(changed[task.key])

    @contextmanager
    def _watching(self, guarded: bool) -> Iterator[None]:
        self._may_be_stale = False
        with ExitStack() as stack:
            if guarded:
                stack.enter_context(self._run.continuation.threads.block())
            if self._source.alias:
                source_connection = connections[self._source.alias]
                if source_connection is not self._connection:
                    stack.enter_context(db.transaction(source_connection))
                stack.enter_context(source_connection.execute_wrapper(self._note_write))
            yield

    def _note_write(self, execute: Any, sql: Any, params: Any, many: bool, context: Any) -> Any:
        if self._in_hand and WRITE.match(str(sql)):
            if context["connection"] is not self._connection:
                raise other_database(self._run.name, context["connection"].alias)
            self._may_be_stale |= self._source.is_affected_by(sql, params, self._in_hand.item)
        return execute(sql, params, many, context)

    # Both

    @contextmanager
    def _transaction(self, finished: list[Task]) -> Iterator[None]:
        """Commit the block's work together with a move past the tasks that it adds to the list."""
        began, mark = monotonic(), self._loop.mark
        try:
            with self._run.transaction(lambda: self.move(finished), Status.BETWEEN_ITEMS):
                yield
        except Exception as error:
            if self._loop.mark is not mark:
                # An on_commit() hook raised. The items are done, and there is nothing to try again.
                self._run.continuation.halt_with(error)
            raise
        finally:
            if self._loop.mark is not mark:
                self._window.finish(finished)
        self._deadlocks = 0
        self.size.note(len(finished), monotonic() - began)

    def _reread(self, tasks: list[Task], *, always: bool = False) -> dict[Any, Any]:
        entries = [(task.key, task.item) for task in tasks if task.has_item]
        return self._source.reread(entries, always=always) if entries else {}

    def _write(self, tasks: list[Task]) -> None:
        if self._writer and (edited := [task.item for task in tasks if task.is_edited]):
            if dry_run := self._run.continuation.store.dry_run:
                for task in (task for task in tasks if task.is_edited):
                    dry_run.note_changes(
                        self._loop.label(task.key), self._writer.changes(task.item)
                    )
            self._writer.write(edited)

    def _is_retried(self, error: Any) -> bool:
        """Tell a deadlock from an item's own fault, and raise what is neither."""
        if self._run.continuation.halt:
            raise error
        if db.is_deadlock(error) and self._deadlocks < DEADLOCK_TRIES:
            self._deadlocks += 1
            self.size.limit(self.size.items // 2)
            return True
        if db.is_transient(error) or isinstance(error, ContinuationError):
            raise error
        return False


def other_database(step: str, alias: str) -> InvalidStepError:
    return InvalidStepError(
        f"Step {step!r} would write to the database {alias!r}, but its position commits on "
        f"{db.alias()!r}, so that can't be exactly once. Keep the jobs on the same database, or "
        "drop atomic= and save= and make the function safe to repeat."
    )


def _broken_transaction(cause: BaseException | None) -> InvalidStepError:
    error = InvalidStepError(
        "The item left its transaction marked for rollback, by set_rollback(True) or by catching a "
        "database error. Let the error out and name it in skip=, or use an inner atomic block."
    )
    error.__cause__ = cause
    return error
