"""Takes one execution through a job's steps: which to pass over, which to run, when to stop."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from time import monotonic, sleep
from uuid import UUID

from django.db import Error, connections

from django_continuations import db, serialization
from django_continuations.exceptions import (
    ContinuationError,
    Interrupt,
    InvalidStepError,
    SkipLimitError,
)
from django_continuations.steps.callers import call_step
from django_continuations.steps.checkpoint import Checkpoint, Count, Reason, Share, Store
from django_continuations.steps.definition import Definition, refuse_lazy
from django_continuations.steps.items.driver import run_items
from django_continuations.steps.order import Order
from django_continuations.steps.run import StepRun
from django_continuations.steps.state import State
from django_continuations.steps.step import Step
from django_continuations.steps.threads import ThreadGuard
from django_continuations.steps.waits import Child

# How long a resting job sleeps before it looks for a stop again.
NAP_SECONDS = 0.05


class Continuation:
    run_class = StepRun

    def __init__(
        self,
        store: Store,
        saved: Checkpoint,
        completed: list[str],
        run_key: UUID,
        share: Share | None,
        execution_context: Callable[[], AbstractContextManager[object]],
    ) -> None:
        self.execution_context = execution_context
        self.store = store
        self.run_key = run_key
        self.share = share
        self.connections = tuple(connections.all())
        self.state = State(saved.state)
        self.order = Order(completed, saved.step)
        self.run: StepRun | None = None
        self.has_completed_step = False
        # The next checkpoint must see whether to save or stop.
        self.flush_requested = True
        self.flushed_at = monotonic()
        # Raised again at every checkpoint, so that catching it changes nothing.
        self.halt: BaseException | None = None
        # A commit went unanswered or a move was cut short, so only the database knows the position.
        self.in_doubt = False
        self.partitions_wanted = 0
        self._outside_steps = saved
        self._ran_isolated = False
        self.threads = ThreadGuard(store.connection, self.halt_with)

    @property
    def advanced(self) -> bool:
        return self.has_completed_step or bool(self.run and self.run.advanced)

    def latest(self) -> Checkpoint:
        return self.run.latest() if self.run else self._outside_steps

    def request_flush(self) -> None:
        """Have the next checkpoint call ``flush``. Safe in another thread or a signal handler."""
        self.flush_requested = True
        if run := self.run:
            run.leave_fast_path()

    def note_checkpoint(self) -> None:
        self.flushed_at = monotonic()

    def halt_with[Halt: BaseException](self, error: Halt) -> Halt:
        self.halt = self.halt or error
        self.request_flush()
        return error

    @property
    def is_stopping_in_order(self) -> bool:
        """Whether work that has been done may still commit before the execution ends."""
        halt = self.halt
        is_orderly = isinstance(halt, Interrupt) and halt.reason != Reason.REPLACED
        return not self.in_doubt and (halt is None or is_orderly or type(halt) is SkipLimitError)

    @contextmanager
    def halt_put_off(self) -> Iterator[None]:
        halt, self.halt = self.halt, None
        try:
            yield
        finally:
            self.halt = self.halt or halt

    def distrust_memory(self) -> None:
        self.in_doubt = True

    # The steps

    def perform(self, call: Callable[[], object]) -> None:
        """Run the job's code, and return only if all of its work is done."""
        refuse_lazy(call(), "perform()")
        if self.halt:
            raise self.halt
        self.order.finish(self.share and self.share.step)
        self.state.refuse_changes()
        db.refuse_transaction(self.connections, "The end of the job")

    def reach(self, step: Definition) -> bool:
        """Run a step unless it is finished, and tell whether it ran."""
        if self.halt:
            raise self.halt
        with self._halting():
            is_finished = self.order.reach(step.name)
            # A tenant's alias may have been added since the execution began.
            self.connections = tuple(connections.all())
            db.refuse_transaction(self.connections, f"Step {step.name!r}")
            if is_finished and self.share and self.share.step == step.name:
                raise Interrupt(Reason.SHARE_DONE)
            if is_finished:
                return False
            self.state.refuse_changes()
            if self.has_completed_step:
                self.flush()
                if step.isolated or self._ran_isolated:
                    raise Interrupt(Reason.ISOLATING)
            elif self._rest_left():
                self.flush()
            self._ran_isolated = step.isolated
            resumed = self._outside_steps.step is not None
            run = self._enter(step, resumed)
        self._run(step, run, resumed)
        if self.share:
            raise self.halt_with(Interrupt(Reason.SHARE_DONE))
        return True

    def _enter(self, step: Definition, resumed: bool) -> StepRun:
        entry, start = self._outside_steps, serialization.copy(step.start)
        if not resumed:
            entry = Checkpoint(entry.steps_done, step.name, start, state=entry.state)
        # A parent only waits in a partitioned step: it is the shares that can't be repeated.
        only_waits = self._shares_out(step, entry) or self.store.family.is_joining(entry.steps_done)
        entry = entry._replace(repeatable=step.repeatable or only_waits)
        self.order.enter(step.name, self.share and self.share.step)
        run = self.run_class(self, entry, start)
        with self.commit(lambda: None) as about_to_commit:
            self.store.start_step(run.latest(), resumed=resumed)
            about_to_commit()
        self.run = run
        self.note_checkpoint()
        return run

    def _run(self, step: Definition, run: StepRun, resumed: bool) -> None:
        def completed() -> None:
            self._outside_steps = after._replace(records=())
            self.state.accept(after.state)
            if after.step is None:
                self.order.complete()
            self.has_completed_step = True
            self.run = None

        end = f"The end of step {step.name!r}"
        self.state.watch(run.before_state_change)
        try:
            if not step.is_one_transaction:
                self._work(step, run, resumed)
                run.check(end)
            with self.commit(completed) as about_to_commit:
                if step.is_one_transaction:
                    with self.threads.block():
                        self._work(step, run, resumed)
                    own = self.store.connection
                    db.refuse_transaction(
                        (each for each in self.connections if each is not own), end
                    )
                if self.halt:
                    raise self.halt
                after = self._store_end(run.completion())
                about_to_commit()
        except (Exception, Interrupt) as error:
            if not isinstance(error, Interrupt) or error.reason in (
                Reason.WAITING,
                Reason.AWAITING_EVENT,
            ):
                run.reopen_loop()
            # The next execution won't know which rows this one has handled.
            if not (isinstance(error, ContinuationError) or db.is_transient(error)):
                with suppress(Error):
                    run.loops.check_finished_items()
            raise
        finally:
            run.end()
            self.order.leave()
            self.state.watch()
        if after.step is not None:
            raise self.halt_with(Interrupt(Reason.JOINING))

    def _store_end(self, last: Checkpoint) -> Checkpoint:
        """Store that a step is complete or, while it has unfinished children, that its code is."""
        self._refuse_rollback()
        family, index = self.store.family, last.steps_done
        last = last._replace(repeatable=True, advanced=True)
        if Child in map(type, last.records) or family.has_unfinished_children(index):
            self.store.save(last)
            family.begin_joining(index)
            return last
        after = last._replace(
            steps_done=index + 1, step=None, cursor=None, loops=None, shared=False
        )
        self.store.complete_step(after)
        return after

    def _work(self, step: Definition, run: StepRun, resumed: bool) -> None:
        if self.store.family.is_joining(run.entry.steps_done):
            return
        if self._shares_out(step, run.entry):
            self._await_shares(step, run)
        elif step.items:
            run_items(run, Step(run, resumed=resumed), step, step.items)
        else:
            arguments = [Step(run, resumed=resumed)] if step.takes_step else []
            refuse_lazy(call_step(step.body, *arguments), f"Step {step.name!r}")

    def _shares_out(self, step: Definition, entry: Checkpoint) -> bool:
        """Tell whether shares run the step. Once it has begun, the code can't change that."""
        if self.share:
            return False
        began_alone = entry.loops or entry.cursor not in (None, step.start)
        return entry.shared or (step.partitions is not None and not began_alone)

    def _await_shares(self, step: Definition, run: StepRun) -> None:
        finished = self.store.sharing.finished(step.name)
        if finished is None:
            self.partitions_wanted = step.partitions or 1
            raise self.halt_with(Interrupt(Reason.SHARING))
        progress, counts = finished
        run.report(progress.done, progress.total, progress.seconds)
        for name, amount in counts.items():
            run.add(Count(name, amount))

    # Saving

    def flush(self) -> None:
        """Do what most checkpoints leave out: save if it is time to, rest, and stop if asked to."""
        while rest := self._flush_once():
            sleep(min(rest, NAP_SECONDS))

    def _flush_once(self) -> float:
        """Return how much longer to rest in this process."""
        self.flush_requested = False
        self.note_checkpoint()
        for connection in self.connections:
            # With DEBUG on, Django keeps thousands of queries, and a batch's can be huge.
            if connection.queries_log and not connection.force_debug_cursor:
                connection.queries_log.clear()
        with self._halting():
            self.store.log.write()
        if self.store.save_is_due():
            self.save()
        reason = self.store.reason_to_stop(self.advanced)
        # A time slice waits for the rest, or else a job with slow items would never take one.
        rest = self._rest_left() if reason in (None, Reason.TIME_SLICE) else 0.0
        if reason and not rest:
            raise self.halt_with(Interrupt(reason))
        return rest

    def _rest_left(self) -> float:
        with self._halting():
            rest = self.store.rests.seconds_left()
            # Leaving before any progress would bring the next execution to the same point.
            if rest > self.store.rests.longest and (self.advanced or not self.run):
                raise Interrupt(Reason.RESTING, rest)
        return rest

    def save(self) -> None:
        """Store the latest checkpoint."""
        checkpoint, run = self.latest(), self.run

        def saved() -> None:
            if run:
                run.mark_saved(checkpoint)

        with self._halting():
            # The counts are totals, so unlike records they may be written twice.
            if not checkpoint.records:
                self.store.save(checkpoint)
                return saved()
            with self.commit(saved) as about_to_commit:
                self.store.save(checkpoint)
                about_to_commit()

    def save_with_work(self, checkpoint: Checkpoint) -> None:
        """Store a checkpoint in the transaction that holds the work which leads up to it."""
        self._refuse_rollback()
        self.store.save(checkpoint)

    @contextmanager
    def commit(self, committed: Callable[[], None]) -> Iterator[Callable[[], None]]:
        """Run a transaction that stores a position. The block's last act is the call it gets."""
        database = self.store.connection
        # The driver's connection, from when the commit is sent on it until it is answered.
        sent_on = None

        def about_to_commit() -> None:
            nonlocal sent_on
            if self.halt:
                raise self.halt
            sent_on = database.connection

        def answered() -> None:
            nonlocal sent_on
            committed()
            sent_on = None

        self.threads.refuse_event_loop()
        database.rollback_exc = None
        try:
            with self.store.transaction(answered):
                yield about_to_commit
        except BaseException as error:
            # A deferred constraint refuses clearly. After a drop, the error may be a reconnect's.
            is_refusal = isinstance(error, Error) and not db.is_transient(error)
            if sent_on is not None and not (is_refusal and database.connection is sent_on):
                self.in_doubt = True
            is_replaced = isinstance(error, Interrupt) and error.reason == Reason.REPLACED
            if self.in_doubt or is_replaced:
                self.halt_with(error)
            raise

    def _refuse_rollback(self) -> None:
        # After a swallowed database error, Django's own complaint names that error as its cause.
        connection = self.store.connection
        if connection.needs_rollback and connection.rollback_exc is None:
            raise InvalidStepError(
                "The step's transaction was marked for rollback, as by set_rollback(True), so its "
                "position can't be saved. To undo the work and go on, raise an error in the block "
                "and catch it outside, or call set_rollback() in an inner transaction.atomic()."
            )

    @contextmanager
    def _halting(self) -> Iterator[None]:
        try:
            yield
        except BaseException as error:
            self.halt_with(error)
            raise
