"""Moves the position past finished items: in memory, or in one commit with their writes."""

from collections.abc import Iterator
from contextlib import contextmanager
from time import monotonic
from typing import Any

from django_continuations import db
from django_continuations.exceptions import ContinuationError, InvalidStepError
from django_continuations.steps.cursors import Status
from django_continuations.steps.items.pace import GroupSize
from django_continuations.steps.items.window import PASSED_OVER, Task
from django_continuations.steps.items.work import Work
from django_continuations.steps.run import Move

DEADLOCK_TRIES = 5


class Commits:
    def __init__(self, work: Work) -> None:
        self.size = GroupSize()
        self._work, self._run, self._window = work, work.run, work.window
        self._deadlocks = 0

    def move(self, tasks: list[Task]) -> Move:
        records = [record for task in tasks if task.records for record in task.records]
        return Move(records, loop=self._window.loop, mark=self._window.mark_past(tasks))

    def store(self, tasks: list[Task]) -> None:
        """Write the ``save=`` fields of the rows that are as they were read. Put others back."""
        kept: list[Task] = []
        outdated: list[Task] = []
        try:
            with self.transaction(kept):
                changed = self.reread(tasks)
                for task in tasks:
                    if changed and task.key in changed and not self._removed_itself(task, changed):
                        # Left as it is until the commit, or another try would take it for done.
                        if changed[task.key] is not PASSED_OVER:
                            outdated.append(task)
                            continue
                        task.start_over(PASSED_OVER)
                    elif task.state is not None:
                        self._run.state.restore(task.state)
                    kept.append(task)
                self.write(kept)
        except Exception as error:
            if self.is_retried(error):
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
            for task in reversed(outdated):
                self._work.call_again(task, changed[task.key])

    def _removed_itself(self, task: Task, changed: dict[Any, Any]) -> bool:
        """Tell whether a call took its own row out of the source, which leaves nothing to store.

        Raise if its own writes would have it called again and again, or lose its fields.
        """
        has_left = changed[task.key] is PASSED_OVER
        if not task.wrote_to_table or (not has_left and task.calls == 1):
            return False
        if has_left and (not task.is_edited or self._window.source.refresh([task.item])):
            return True
        raise InvalidStepError(
            f"Step {self._run.name!r} updates its item's row itself, which save= can't tell from "
            "a change by the site. Set the field on the item and add it to save=, or add "
            "atomic=True."
        )

    @contextmanager
    def transaction(self, finished: list[Task]) -> Iterator[None]:
        """Commit the block's work together with a move past the tasks that it adds to the list."""
        loop = self._window.loop
        began, mark = monotonic(), loop.mark
        try:
            with self._run.transaction(lambda: self.move(finished), Status.BETWEEN_ITEMS):
                yield
                work_ended = monotonic()
        except Exception as error:
            if loop.mark is not mark:
                # An on_commit() hook raised. The items are done, and there is nothing to try again.
                self._run.continuation.halt_with(error)
            raise
        finally:
            if loop.mark is not mark:
                self._window.finish(finished)
        self._deadlocks = 0
        self.size.note(len(finished), monotonic() - began, monotonic() - work_ended)

    def reread(self, tasks: list[Task], *, always: bool = False) -> dict[Any, Any]:
        """Lock the tasks' rows. Return, by key, a new item for each that has changed."""
        entries = [(task.key, task.item) for task in tasks if task.has_item]
        changed = self._window.source.reread(entries, always=always) if entries else {}
        return {key: PASSED_OVER if item is None else item for key, item in changed.items()}

    def write(self, tasks: list[Task]) -> None:
        writer = self._work.writer
        if writer and (edited := [task.item for task in tasks if task.is_edited]):
            if dry_run := self._run.continuation.store.dry_run:
                for task in (task for task in tasks if task.is_edited):
                    label = self._window.loop.label(task.key)
                    dry_run.note_changes(label, writer.changes(task.item))
            writer.write(edited)

    def is_retried(self, error: Any) -> bool:
        """Tell a deadlock from an item's own fault, and raise what is neither."""
        if self._run.continuation.halt:
            raise error
        is_allowed = self._run.entry.repeatable and self._deadlocks < DEADLOCK_TRIES
        if is_allowed and db.is_deadlock(error):
            self._deadlocks += 1
            self.size.limit(self.size.items // 2)
            return True
        if db.is_transient(error) or isinstance(error, ContinuationError):
            raise error
        return False
