"""Calls an item step's function, and decides what becomes of an item that raises."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import ContextVar
from copy import deepcopy
from typing import Any

from asgiref.sync import async_to_sync, sync_to_async
from django.db import connections
from django.db.models import Model

from django_continuations import db
from django_continuations.exceptions import Interrupt, InvalidStepError, SkipLimitError
from django_continuations.sources.base import StaleItem, Writer
from django_continuations.sources.sequence import SequenceSource
from django_continuations.steps.checkpoint import Reason
from django_continuations.steps.definition import Definition, refuse_lazy
from django_continuations.steps.items.step import ItemStep
from django_continuations.steps.items.window import PASSED_OVER, Task, Window
from django_continuations.steps.output import rejected
from django_continuations.steps.step import Step

_in_hand: ContextVar[Task | None] = ContextVar("in_hand", default=None)


class Work:
    def __init__(
        self, definition: Definition, step: Step, window: Window, writer: Writer | None
    ) -> None:
        assert definition.items is not None
        self.run, self.options = step._run, definition.items
        self.window, self.writer = window, writer
        # Items that end the execution, by an error or a wait.
        self.stopped: list[Task] = []
        self._function: Any = definition.body
        self._step = step if definition.takes_step else None
        self._skips = step._skips
        self._dry_run = self.run.continuation.store.dry_run
        # After a rollback a source gives new objects, unless they are a sequence's and no rows.
        self._copies = definition.atomic and isinstance(window.source, SequenceSource)

    @property
    def must_stop(self) -> bool:
        """Whether no more items may start. One that waits for an event only keeps its place."""
        if not self.stopped:
            return False
        only_wait = all(task.wait and task.wait.events for task in self.stopped)
        return not only_wait or len(self.stopped) >= (self.options.parallel or 1)

    def call(self, task: Task) -> None:
        """Call the function, and leave what it raised on the task."""
        if self.options.is_async:
            return async_to_sync(self.acall)(task)
        try:
            self._returned(task, self._start(task))
        except (Exception, Interrupt, StaleItem) as error:
            task.error = task.wait or _error_of(task, error)
        _in_hand.set(None)
        if self._dry_run:
            self._dry_run.roll_back()

    async def acall(self, task: Task) -> None:
        try:
            self._returned(task, await self._start(task))
        except (Exception, Interrupt, StaleItem) as error:
            task.error = task.wait or _error_of(task, error)
        _in_hand.set(None)
        if self._dry_run:
            await sync_to_async(self._dry_run.roll_back)()

    def watching_writes(self) -> AbstractContextManager[None]:
        """Note on each task whether its call, in this thread, rivals ``save=``."""

        def note(execute: Any, sql: Any, *args: Any) -> Any:
            if (task := _in_hand.get()) and self.writer and self.writer.is_rivalled_by(str(sql)):
                task.wrote_to_table = True
            return execute(sql, *args)

        return connections[db.alias()].execute_wrapper(note) if self.writer else nullcontext()

    @contextmanager
    def thread_context(self) -> Iterator[None]:
        with self.run.continuation.execution_context(), self.watching_writes():
            yield

    def call_again(self, task: Task, item: Any) -> None:
        """Put back a task whose row changed under its call. With None, the row is gone."""
        task.start_over(PASSED_OVER if item is None else item)
        if task.has_item and not self.run.entry.repeatable:
            task.error = InvalidStepError(
                f"The item's row changed while step {self.run.name!r} worked on it, and with "
                "repeatable=False it can't be done again unasked. Resume the job to do that, or "
                "use atomic=True, which locks the row."
            )
            self.stopped.append(task)
        else:
            self.window.put_back([task])

    def set_aside(self, task: Task) -> bool:
        """Deal with a task that has an error or a wait. Tell whether it is skipped."""
        error, options, window = task.error, self.options, self.window
        if error and self._skips.covers(error, options.skip):
            try:
                skip = self._skips.record(error, window.loop.label(task.key), options.skip_limit)
            except SkipLimitError as limit:
                task.error = limit
            else:
                task.start_over(PASSED_OVER)
                rows = rejected(skip.step, window.rank(task), window.source, task.key, skip.message)
                task.records = [skip, *rows]
                db.mend_test_case(self.run.continuation.connections)
                return True
        self.stopped.append(task)
        return False

    def raise_error(self) -> None:
        """Raise the first error that an item has left."""
        for task in sorted(self.stopped, key=lambda task: task.ordinal):
            error = task.error
            if isinstance(error, Interrupt) and error not in (
                task.wait,
                self.run.continuation.halt,
            ):
                error = InvalidStepError("Only a checkpoint may raise Interrupt. Use step.wait().")
            if error and not task.wait:
                self.window.loop.take(task.key, 1, None)
                raise error

    def raise_wait(self) -> None:
        """Give up the worker until any of the items that wait can go on."""
        if waits := [task.wait for task in self.stopped if task.wait]:
            events = tuple(event for wait in waits for event in wait.events)
            children = tuple(child for wait in waits for child in wait.children)
            timed = [wait.wait for wait in waits if not wait.events]
            seconds = max(min(timed), 0.001 if events else 0.0) if timed else 0.0
            reason = Reason.AWAITING_EVENT if events else Reason.WAITING
            raise Interrupt(reason, seconds, events=events, children=children)

    def _start(self, task: Task) -> Any:
        task.calls += 1
        _in_hand.set(task)
        item = task.item
        if self._copies and not (self.window.source.alias and _is_stored(item)):
            item = _own_copy(item)
        if self._step:
            return self._function(item, ItemStep(self._step, self.window, task))
        return self._function(item)

    def _returned(self, task: Task, result: object) -> None:
        if task.wait:
            raise task.wait
        if result is not None:
            refuse_lazy(result, f"Step {self.run.name!r}")
        if self.writer:
            task.is_edited = self.writer.is_edited(task.item)


def _own_copy(item: Any) -> Any:
    """Return what a call may change although it is rolled back, with its instances up to date."""
    copies: dict[int, Any] = {}
    try:
        item = deepcopy(item, copies)
    except TypeError as error:
        raise InvalidStepError(
            f"With atomic=True each call gets a copy of its item, and this one can't be copied: "
            f"{error}. Use plain values, such as names or keys, and look the rest up."
        ) from error
    for instance in filter(_is_stored, copies.values()):
        instance.refresh_from_db()
    return item


def _is_stored(value: Any) -> bool:
    return isinstance(value, Model) and not value._state.adding


def _error_of(task: Task, error: BaseException) -> BaseException:
    if isinstance(error, StaleItem) and error.item is not task.item:
        return InvalidStepError(
            f"Saving {error.item!r}, which an earlier item left behind, would undo a change that "
            "was made to its row since. Save each row while it is the item in hand."
        )
    return error
