"""Runs jobs so that a test can stop or crash them at every point where a real fault could."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from enum import StrEnum
from math import inf
from typing import Any, NamedTuple
from unittest import mock

from django_continuations import db
from django_continuations.execution import runner as runner_module
from django_continuations.execution.runner import Runner
from django_continuations.recovery import takeover
from django_continuations.steps.checkpoint import Checkpoint
from django_continuations.steps.continuation import Continuation
from django_continuations.steps.cursors import Status
from django_continuations.steps.run import Move, StepRun
from django_continuations.steps.threads import WRITE


class Moment(StrEnum):
    CHECKPOINT = "checkpoint"
    BEFORE_COMMIT = "before_commit"
    AFTER_COMMIT = "after_commit"
    BEFORE_COMPLETION = "before_completion"
    BETWEEN_STEPS = "between_steps"
    BEFORE_SUCCESS = "before_success"


class Point(NamedTuple):
    moment: Moment
    step: str
    position: Checkpoint
    items: int
    """How many items the step's loops, at any depth, have finished in this execution."""


class SimulatedCrash(BaseException):
    """Raised by an observer. As after SIGKILL, nothing more is saved."""


observers: list[Callable[[Runner, Point], None]] = []
# Steps that save as seldom as they may on a fast worker, with the moment that a crash will come at.
unsaved_steps: dict[str, Moment] = {}


@contextmanager
def observing(observer: Callable[[Runner, Point], None]) -> Iterator[None]:
    """Call ``observer`` at each point of each execution that begins in the block."""
    observers.append(observer)
    try:
        with mock.patch.object(runner_module, "Runner", ObservedRunner):
            yield
    finally:
        observers.remove(observer)


def stop(runner: Runner) -> None:
    runner.context.stop()


def crash(runner: Runner) -> None:
    _refuse_writes_while_unwinding(runner)
    raise SimulatedCrash


class ObservedRun(StepRun):
    continuation: ObservedContinuation

    def __init__(self, continuation: Continuation, entry: Checkpoint, start: Any) -> None:
        super().__init__(continuation, entry, start)
        continuation.flush_requested = unsaved_steps.get(self.name) != Moment.BEFORE_COMMIT

    @contextmanager
    def transaction(self, move: Callable[[], Move], status: Status) -> Iterator[None]:
        with super().transaction(move, status):
            yield
        self.continuation.observe(Moment.AFTER_COMMIT, self.latest())

    def save_in_transaction(self, checkpoint: Checkpoint, move: Move) -> None:
        passing = move.mark.done - move.loop.mark.done if move.loop else 0
        self.continuation.observe(Moment.BEFORE_COMMIT, checkpoint, passing)
        super().save_in_transaction(checkpoint, move)

    def completion(self) -> Checkpoint:
        checkpoint = super().completion()
        self.continuation.observe(Moment.BEFORE_COMPLETION, checkpoint)
        return checkpoint


class ObservedContinuation(Continuation):
    """Every checkpoint is flushed and saved, except in ``unsaved_steps``."""

    run_class = ObservedRun
    runner: Runner

    def perform(self, call: Callable[[], object]) -> None:
        super().perform(call)
        if self.order.completed:
            self.observe(Moment.BEFORE_SUCCESS, self.latest())

    def flush(self) -> None:
        if self.run or self.has_completed_step:
            self.observe(Moment.CHECKPOINT if self.run else Moment.BETWEEN_STEPS, self.latest())
        self.runner.store.saved_at = inf if self.run and self.run.name in unsaved_steps else -inf
        super().flush()
        self.request_flush()

    def request_flush(self) -> None:
        super().request_flush()
        # An item step puts several items in a transaction only while no flush is due.
        if self.run and unsaved_steps.get(self.run.name) == Moment.BEFORE_COMMIT:
            self.flush_requested = bool(self.halt)

    def observe(self, moment: Moment, position: Checkpoint, items_in_hand: int = 0) -> None:
        step = self.run.name if self.run else self.order.completed[-1]
        items = self.run.items_finished + items_in_hand if self.run else 0
        with self._halting():
            for observer in tuple(observers):
                observer(self.runner, Point(moment, step, position, items))


class ObservedRunner(Runner):
    continuation_class = ObservedContinuation
    continuation: ObservedContinuation

    def __init__(self, *args: Any) -> None:
        super().__init__(*args)
        self.continuation.runner = self

    def end_after(self, error: BaseException) -> None:
        if isinstance(error, SimulatedCrash):
            takeover.recover(self.job.pk, self.store.token)
        else:
            super().end_after(error)


def _refuse_writes_while_unwinding(runner: Runner) -> None:
    """Keep the job's ``finally`` blocks from the database, since a killed process runs none."""
    connections = runner.continuation.connections

    def refuse(execute: Callable[..., Any], sql: Any, params: Any, many: bool, context: Any) -> Any:
        if runner.job._continuation is None:
            # The job's code has ended, so this query is the recovery's first.
            for connection in connections:
                connection.execute_wrappers.remove(refuse)
        elif WRITE.match(str(sql)):
            raise SimulatedCrash
        return execute(sql, params, many, context)

    for connection in connections:
        db.add_execute_wrapper(connection, refuse)
