"""Calls an item step's function, and decides what becomes of an item that raises."""

from copy import copy
from typing import Any

from asgiref.sync import async_to_sync, sync_to_async

from django_continuations import db
from django_continuations.exceptions import Interrupt, InvalidStepError, SkipLimitError
from django_continuations.sources.base import Source, StaleItem, Writer
from django_continuations.steps.checkpoint import Reason
from django_continuations.steps.cursors import LoopFrame
from django_continuations.steps.definition import Definition, refuse_lazy
from django_continuations.steps.items.options import ItemOptions
from django_continuations.steps.items.step import ItemStep
from django_continuations.steps.items.window import Task, Window
from django_continuations.steps.output import rejected
from django_continuations.steps.run import StepRun
from django_continuations.steps.step import Step


class Work:
    def __init__(
        self,
        run: StepRun,
        step: Step,
        definition: Definition,
        options: ItemOptions,
        loop: LoopFrame,
        window: Window,
        source: Source[Any],
        writer: Writer | None,
    ) -> None:
        self._run, self._step, self._options = run, step, options
        self._function: Any = definition.body
        self._takes_step = definition.takes_step
        self._loop, self._window, self._source, self._writer = loop, window, source, writer
        self._dry_run = run.continuation.store.dry_run
        # Items that end the execution, by an error or a wait.
        self.stopped: list[Task] = []

    @property
    def must_stop(self) -> bool:
        """Whether no more items may start. One that waits for an event only keeps its place."""
        if not self.stopped:
            return False
        only_wait = all(task.wait and task.wait.events for task in self.stopped)
        return not only_wait or len(self.stopped) >= (self._options.parallel or 1)

    def call(self, task: Task) -> None:
        """Call the function, and leave what it raised on the task."""
        if self._options.is_async:
            return async_to_sync(self.acall)(task)
        try:
            self._returned(task, self._function(*self._arguments(task)))
        except (Exception, Interrupt, StaleItem) as error:
            task.error = _error_of(task, error)
        task.error = task.wait or task.error
        if self._dry_run:
            self._dry_run.roll_back()

    async def acall(self, task: Task) -> None:
        try:
            self._returned(task, await self._function(*self._arguments(task)))
        except (Exception, Interrupt, StaleItem) as error:
            task.error = _error_of(task, error)
        task.error = task.wait or task.error
        if self._dry_run:
            await sync_to_async(self._dry_run.roll_back)()

    def set_aside(self, task: Task) -> bool:
        """Deal with a task that has an error or a wait. Tell whether it is skipped."""
        error, options, skips = task.error, self._options, self._step._skips
        if error and skips.covers(error, options.skip):
            try:
                label = self._loop.label(task.key)
                skip = skips.record(error, label, options.skip_limit)
            except SkipLimitError as limit:
                task.error = limit
            else:
                task.start_over(None)
                task.records = [
                    skip,
                    *rejected(
                        skip.step, self._window.rank(task), self._source, task.key, skip.message
                    ),
                ]
                db.mend_test_case(self._run.continuation.connections)
                return True
        self.stopped.append(task)
        return False

    def raise_error(self) -> None:
        """Raise the first error that an item has left."""
        for task in sorted(self.stopped, key=lambda task: task.ordinal):
            error = task.error
            if isinstance(error, Interrupt) and error not in (
                task.wait,
                self._run.continuation.halt,
            ):
                error = InvalidStepError("Only a checkpoint may raise Interrupt. Use step.wait().")
            if error and not task.wait:
                self._loop.take(task.key, 1, None)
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

    def _arguments(self, task: Task) -> tuple[Any, ...]:
        task.calls += 1
        item = task.item
        if self._options.atomic and type(item) in (dict, list):
            # After a rollback, the function gets the item as the source gave it.
            item = copy(item)
        return (
            (item, ItemStep(self._step, self._loop, self._window, task))
            if self._takes_step
            else (item,)
        )

    def _returned(self, task: Task, result: object) -> None:
        if result is not None:
            refuse_lazy(result, f"Step {self._run.name!r}")
        if self._writer:
            task.is_edited = self._writer.is_edited(task.item)


def _error_of(task: Task, error: BaseException) -> BaseException:
    if isinstance(error, StaleItem) and error.item is not task.item:
        return InvalidStepError(
            f"Saving {error.item!r}, which an earlier item left behind, would undo a change that "
            "was made to its row since. Save each row while it is the item in hand."
        )
    return error
