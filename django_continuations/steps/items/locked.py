"""``atomic=True``: calls the function for a few items in one transaction, on locked rows."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from django.db import Error, connections

from django_continuations import db
from django_continuations.exceptions import InvalidStepError
from django_continuations.sources.base import StaleItem
from django_continuations.steps.items.commits import Commits
from django_continuations.steps.items.pace import RateLimit
from django_continuations.steps.items.window import Task
from django_continuations.steps.items.work import Work
from django_continuations.steps.threads import WRITE

# With more than 64 in one transaction, PostgreSQL slows down every other connection.
MOST_SAVEPOINTS = 64


class _ItemFailed(Exception):
    """Rolls back the transaction that a bad item shares with others."""


class _MissedWrites(Exception):
    """An item used the table while the ``save=`` fields of earlier items were yet to be written."""


class LockedCalls:
    def __init__(self, work: Work, commits: Commits, rate: RateLimit | None) -> None:
        self._work, self._commits, self._rate = work, commits, rate
        self._run, self._window, self._source = work.run, work.window, work.window.source
        self._connection = self._run.continuation.store.connection
        self._in_hand: Task | None = None
        # The transaction has written to rows that other items of it were read from.
        self._may_be_stale = False
        # Items see one another's rows, so each one's save= fields are written before the next.
        self._writes_each = bool(work.writer and self._source.reads_other_items)

    def run(self, first: Task) -> bool:
        """Run an item and some that follow it in one transaction. Tell whether it finished any."""
        # Sharing a transaction would let one item's error have the others called again.
        is_shared = self._work.options.atomic and self._run.entry.repeatable
        tasks, most = [first], self._commits.size.items if is_shared else 1
        # Rows are locked in one statement. Other items are read only when their turn comes.
        while self._source.alias and len(tasks) < most and (task := self._window.take()):
            tasks.append(task)
        done: list[Task] = []
        as_read = [(task, task.item) for task in tasks if task.has_item]
        try:
            with self._commits.transaction(done), self._watching():
                self._refresh(tasks, always=any(task.calls for task in tasks))
                self._call_each(self._in_turn(tasks, most), done)
                self._commits.write(done)
        except _MissedWrites:
            pass
        except _ItemFailed:
            self._after_bad_item(tasks[len(done)], done)
        except Exception as error:
            if not self._commits.is_retried(error):
                self._after_bad_commit(done, error)
        else:
            self._window.put_back(tasks[len(done) :])
            return bool(done)
        # What was read in the transaction is void too: a row may only have seemed to be gone.
        for task, item in as_read:
            if not task.error:
                task.start_over(item)
        self._window.put_back(tasks)
        if not self._source.alias:
            self._window.read_again()
        return False

    def _in_turn(self, tasks: list[Task], most: int) -> Iterator[Task]:
        """Yield the tasks, and then add more to the list, one at a time."""
        yield from tasks
        try:
            while len(tasks) < most and (task := self._window.take()):
                tasks.append(task)
                yield task
        except Exception as error:
            # It is the source's, so no item may be blamed for it.
            self._run.continuation.halt_with(error)
            raise

    def _call_each(self, tasks: Iterator[Task], done: list[Task]) -> None:
        first_savepoint = self._connection.savepoint_state
        for task in tasks:
            if task.error:
                return
            if self._may_be_stale:
                self._refresh([task])
            if task.has_item:
                if self._rate and not self._rate.try_start():
                    return
                self._call(task, done)
            done.append(task)
            if self._writes_each and task.is_edited:
                self._commits.write([task])
                task.is_edited = False
                self._may_be_stale |= self._source.reads_other_items
            # Twice the average so far leaves room for one more item.
            savepoints = self._connection.savepoint_state - first_savepoint
            is_full = savepoints * (1 + 2 / len(done)) > MOST_SAVEPOINTS
            if is_full or self._run.continuation.flush_requested:
                return

    def _call(self, task: Task, done: list[Task]) -> None:
        wrote_each, self._in_hand = self._writes_each, task
        self._work.call(task)
        self._in_hand = None
        if self._writes_each and not wrote_each and any(each.is_edited for each in done):
            task.error = None
            raise _MissedWrites
        if isinstance(task.error, StaleItem):
            task.error = InvalidStepError(
                f"Step {self._run.name!r} changes its item's row in the database, and then save() "
                "would undo that. Call refresh_from_db() in between, or add atomic=True."
            )
        if not task.error and self._connection.needs_rollback:
            task.error = _broken_transaction(self._connection.rollback_exc)
        if task.error:
            raise _ItemFailed

    def _after_bad_item(self, bad: Task, done: list[Task]) -> None:
        if db.is_deadlock(bad.error) and self._commits.is_retried(bad.error):
            bad.error = None
        elif done and isinstance(bad.error, Error) and not db.is_transient(bad.error):
            # An earlier item may have broken the transaction, so this one is called again first.
            bad.error = None
            self._commits.size.limit(len(done))

    def _after_bad_commit(self, done: list[Task], error: Exception) -> None:
        if len(done) == 1 and done[0].has_item:
            done[0].error = error
        elif len(done) > 1:
            self._commits.size.limit(len(done) // 2)
        else:
            raise error

    def _refresh(self, tasks: list[Task], *, always: bool = False) -> None:
        changed = self._commits.reread(tasks, always=always)
        for task in tasks if changed else ():
            if task.key in changed and not task.error:
                task.start_over(changed[task.key])

    @contextmanager
    def _watching(self) -> Iterator[None]:
        self._may_be_stale = False
        with ExitStack() as stack:
            if self._work.options.atomic:
                stack.enter_context(self._run.continuation.threads.block())
            if self._source.alias:
                source_connection = connections[self._source.alias]
                if source_connection is not self._connection:
                    stack.enter_context(db.transaction(source_connection))
                stack.enter_context(source_connection.execute_wrapper(self._note_statement))
            yield

    def _note_statement(self, execute: Any, sql: Any, params: Any, many: bool, context: Any) -> Any:
        if task := self._in_hand:
            is_write, writer = WRITE.match(str(sql)), self._work.writer
            if is_write and context["connection"] is not self._connection:
                raise other_database(self._run.name, context["connection"].alias)
            if (is_write or writer) and self._source.is_affected_by(str(sql), params, task.item):
                self._may_be_stale |= bool(is_write)
                self._writes_each = bool(writer)
        return execute(sql, params, many, context)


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
