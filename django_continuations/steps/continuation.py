"""Takes one execution through a job's steps: which to pass over, which to run, when to stop."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from time import monotonic
from typing import Any, TypeVar
from uuid import UUID

from django.db import Error, connections

from django_continuations import db, serialization
from django_continuations.db import TRANSIENT_ERRORS
from django_continuations.exceptions import ContinuationError, Interrupt
from django_continuations.steps.definition import Definition, refuse_lazy
from django_continuations.steps.order import Order
from django_continuations.steps.position import (
    Moment,
    Point,
    Position,
    ProgressStore,
    Reason,
    Share,
    Skip,
)
from django_continuations.steps.state import State
from django_continuations.steps.step import Step
from django_continuations.steps.tracker import Tracker

Halt = TypeVar("Halt", bound=BaseException)


class Continuation:
    def __init__(
        self,
        journal: ProgressStore,
        saved: Position,
        completed: list[str],
        run_key: UUID,
        share: Share | None,
        observer: Callable[[Point], None] | None,
    ) -> None:
        self.journal = journal
        self.run_key = run_key
        self.share = share
        self.connections = tuple(connections.all())
        self.state = State(saved.state)
        self.tracker: Tracker | None = None
        self.has_completed_step = False
        # The next checkpoint must see whether to save or stop.
        self.due = True
        self.attended_at = monotonic()
        # Raised again at every turn, so that catching it changes nothing.
        self.halt: BaseException | None = None
        # A commit went unanswered or a move was cut short, so only the database knows the position.
        self.in_doubt = False
        self.partitions_wanted = 0
        self._order = Order(completed, saved.step)
        self._outside_steps = saved
        self._observer = observer
        self._ran_isolated = False

    @property
    def advanced(self) -> bool:
        return self.has_completed_step or bool(self.tracker and self.tracker.advanced)

    def position(self) -> Position:
        return self.tracker.position() if self.tracker else self._outside_steps

    def unsaved_skips(self) -> list[Skip]:
        return self.tracker.unsaved_skips if self.tracker else []

    def nudge(self) -> None:
        """Have the next checkpoint look up. Safe in another thread or a signal handler."""
        self.due = True
        if tracker := self.tracker:
            tracker.careful = True

    def halt_with(self, error: Halt) -> Halt:
        self.halt = self.halt or error
        self.nudge()
        return error

    def perform(self, call: Callable[[], object]) -> None:
        """Run the job's code, and return only if all of its work is done."""
        refuse_lazy(call(), "perform()")
        if self.halt:
            raise self.halt
        self._order.finish(self.share and self.share.step)
        self.state.refuse_changes()
        db.refuse_transaction(self.connections, "The end of the job")
        if self._order.completed:
            self.observe(Moment.BEFORE_SUCCESS, self.position())

    def decorator(self, apply: Callable[[Any], bool]) -> Callable[[Any], bool]:
        self._order.expect_decorated()

        def decorate(body: Any) -> bool:
            self._order.decorator_pending = False
            return apply(body)

        return decorate

    def reach(self, step: Definition) -> bool:
        """Run a step unless it is finished, and tell whether it ran."""
        if self.halt:
            raise self.halt
        try:
            is_finished = self._order.reach(step.name)
            # A tenant's alias may have been added since the execution began.
            self.connections = tuple(connections.all())
            db.refuse_transaction(self.connections, f"Step {step.name!r}")
            if is_finished and self.share and self.share.step == step.name:
                raise Interrupt(Reason.SHARE_DONE)
            if is_finished:
                return False
            self.state.refuse_changes()
            if self.has_completed_step:
                self.attend(Moment.BETWEEN_STEPS)
                if step.isolated or self._ran_isolated:
                    raise Interrupt(Reason.ISOLATING)
            self._ran_isolated = step.isolated
            tracker, resumed = self._enter(step)
        except BaseException as error:
            self.halt_with(error)
            raise
        self._run(step, tracker, resumed)
        if self.share:
            raise self.halt_with(Interrupt(Reason.SHARE_DONE))
        return True

    def attend(self, moment: Moment | None = None) -> None:
        """Do what most checkpoints leave out: save if it is time to, and stop if asked to."""
        self.due = self._observer is not None
        self.attended_at = monotonic()
        for connection in self.connections:
            # With DEBUG on, Django keeps thousands of queries, and a batch's can be huge.
            if connection.queries_log and not connection.force_debug_cursor:
                connection.queries_log.clear()
        if moment and self._observer:
            self.observe(moment, self.position())
        if self.journal.save_is_due() or self._observer:
            self.save()
        if reason := self.journal.reason_to_stop(self.advanced):
            raise self.halt_with(Interrupt(reason))

    def save(self) -> None:
        skips = self.unsaved_skips()
        try:
            if skips:
                with self.commit(skips.clear) as about_to_commit:
                    self.journal.save(self.position(), skips)
                    about_to_commit()
            else:
                self.journal.save(self.position(), ())
        except BaseException as error:
            self.halt_with(error)
            raise

    @contextmanager
    def commit(self, committed: Callable[[], None]) -> Iterator[Callable[[], None]]:
        """Run a transaction that stores a position. The block's last act is the call it gets."""
        is_sent = False

        def about_to_commit() -> None:
            nonlocal is_sent
            if self.halt:
                raise self.halt
            is_sent = True

        def answered() -> None:
            nonlocal is_sent
            committed()
            is_sent = False

        try:
            with self.journal.transaction(answered):
                yield about_to_commit
        except BaseException as error:
            # A commit's other errors, such as a deferred constraint's, are a clear refusal.
            if is_sent and (isinstance(error, TRANSIENT_ERRORS) or not isinstance(error, Error)):
                self.in_doubt = True
            is_replaced = isinstance(error, Interrupt) and error.reason == Reason.REPLACED
            if self.in_doubt or is_replaced:
                self.halt_with(error)
            raise

    def observe(self, moment: Moment, position: Position, items_in_hand: int = 0) -> None:
        if self._observer:
            tracker = self.tracker
            step = tracker.name if tracker else self._order.completed[-1]
            items = tracker.items + items_in_hand if tracker else 0
            try:
                self._observer(Point(moment, step, position, items))
            except BaseException as error:
                self.halt_with(error)
                raise

    def _enter(self, step: Definition) -> tuple[Tracker, bool]:
        saved = self._outside_steps
        resumed = saved.step is not None
        start = serialization.copy(step.start)
        if not resumed:
            saved = Position(saved.steps_done, step.name, start, state=saved.state)
        # A parent only waits in a partitioned step: it is the shares that can't be repeated.
        entry = replace(saved, repeatable=step.repeatable or self._shares_out(step, saved))
        self._order.enter(step.name, self.share and self.share.step)
        tracker = Tracker(self, step.name, start, entry)
        self.journal.start_step(tracker.position(), resumed=resumed)
        self.tracker = tracker
        self.attended_at = monotonic()
        return tracker, resumed

    def _shares_out(self, step: Definition, entry: Position) -> bool:
        """Tell whether shares run the step. Once it has begun, the code can't change that."""
        if self.share:
            return False
        began_alone = entry.loops or entry.cursor not in (None, step.start)
        return entry.shared or (step.partitions is not None and not began_alone)

    def _run(self, step: Definition, tracker: Tracker, resumed: bool) -> None:
        def work() -> None:
            if self._shares_out(step, tracker.entry):
                self._await_shares(step, tracker)
            else:
                arguments = [Step(tracker, resumed=resumed)] if step.takes_step else []
                refuse_lazy(step.body(*arguments), f"Step {step.name!r}")

        def completed() -> None:
            self._outside_steps = position
            self.state.accept(position.state)
            self._order.complete()
            self.has_completed_step = True
            self.tracker = None

        end = f"The end of step {step.name!r}"
        self.state.watch(tracker.on_state_change)
        try:
            if not step.atomic:
                work()
                tracker.check(end)
            with self.commit(completed) as about_to_commit:
                if step.atomic:
                    work()
                    db.refuse_transaction(filter(self.journal.is_foreign, self.connections), end)
                position, skips = self._completion(tracker)
                self.journal.complete_step(step.name, position, skips)
                about_to_commit()
        except (Exception, Interrupt) as error:
            # The next execution won't know which rows this one has handled.
            if not isinstance(error, (ContinuationError, *TRANSIENT_ERRORS)):
                with suppress(Error):
                    tracker.loops.check_finished_items()
            raise
        finally:
            tracker.closed = tracker.careful = True
            self._order.leave()
            self.state.watch()

    def _await_shares(self, step: Definition, tracker: Tracker) -> None:
        report = self.journal.sharing.finished(step.name)
        if report is None:
            self.partitions_wanted = step.partitions or 1
            raise self.halt_with(Interrupt(Reason.SHARING))
        tracker.reported = report.done, report.total
        tracker.timed_from = monotonic() - report.seconds

    def _completion(self, tracker: Tracker) -> tuple[Position, list[Skip]]:
        if self.halt:
            raise self.halt
        tracker.loops.root.refuse_unreached()
        last = tracker.position_now()
        self.observe(Moment.BEFORE_COMPLETION, last)
        skips = tracker.unsaved_skips + [skip for _, skip in tracker.skips_in_hand]
        position = Position(
            steps_done=last.steps_done + 1,
            state=last.state,
            skip_count=last.skip_count + len(tracker.skips_in_hand),
            report=last.report,
            advanced=True,
        )
        return position, skips
