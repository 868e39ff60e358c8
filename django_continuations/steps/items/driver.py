"""Drives an item step: takes items from the window, has them worked on, and checkpoints."""

from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from functools import partial
from time import sleep
from typing import Any

from django.db import Error
from django.db.models import Manager

from django_continuations import db
from django_continuations.exceptions import Interrupt, InvalidStepError
from django_continuations.sources.base import StaleItem
from django_continuations.steps.checkpoint import Reason, Skip
from django_continuations.steps.cursors import LoopPlace
from django_continuations.steps.definition import Definition
from django_continuations.steps.items.commits import Commits
from django_continuations.steps.items.locked import LockedCalls, other_database
from django_continuations.steps.items.options import ItemOptions
from django_continuations.steps.items.pace import LONGEST_REST_SECONDS, RateLimit
from django_continuations.steps.items.pools import AsyncPool, Pool, ThreadPool
from django_continuations.steps.items.window import Task, Window
from django_continuations.steps.items.work import Work
from django_continuations.steps.loop import ResumableLoop
from django_continuations.steps.run import LARGE_STATE_BYTES, STAY, Move, StepRun
from django_continuations.steps.step import Step, as_source

POLL_SECONDS = 0.05
# A row that the site has changed under this many calls is locked for the next, or it might starve.
UNLOCKED_CALLS = 5


def run_items(run: StepRun, step: Step, definition: Definition, options: ItemOptions) -> None:
    each = options.each
    is_function = callable(each) and not isinstance(each, type | Manager)
    source, writer = as_source(each() if is_function else each), None
    if options.save:
        writer = source.writer(options.save)
        if source.alias != db.alias():
            raise other_database(run.name, str(source.alias))
    reader = ResumableLoop[Any](run, "iterate", source, source.items, None, LoopPlace(None, None))
    if loop := reader.enter():
        if loop.inner:
            raise InvalidStepError(
                f"Step {run.name!r} was stopped in an inner loop, so it can't go on with each=. "
                "Put its loops back and resume, or restart the job."
            )
        with reader.reading(loop) as entries, ExitStack() as stack:
            if not (options.save or options.atomic):
                source.protect_saves()
                stack.callback(source.protect_saves, False)
            window = Window(reader, loop, entries, in_turn=not (options.parallel or options.save))
            Driver(Work(definition, step, window, writer)).drive()


class Driver:
    def __init__(self, work: Work) -> None:
        self._work, self._window = work, work.window
        self._run, self._options = work.run, work.options
        self._continuation = work.run.continuation
        book = partial(self._continuation.store.sharing.book_starts, work.run.name)
        is_shared = bool(self._continuation.share or work.options.parallel)
        self._rate = work.options.rate and RateLimit(work.options.rate, book, is_shared=is_shared)
        self._commits = Commits(work)
        self._locked = LockedCalls(work, self._commits, self._rate)
        # Items whose call has ended well, and that the position is not yet past.
        self._finished: list[Task] = []

    def drive(self) -> None:
        options = self._options
        if options.parallel:
            self._run.state.watch(self._refuse_state_change)
        # Another thread's connection would not see a test's transaction or its database in memory.
        is_alone = db.in_test_case(self._continuation.store.connection) or db.is_in_memory()
        if options.atomic:
            self._run_in_transactions()
        elif not options.parallel or is_alone:
            with self._work.watching_writes(), self._winding_down(None):
                self._run_one_by_one()
        else:
            context = self._work.thread_context
            pool: Pool = (
                AsyncPool(self._work.acall, context)
                if options.is_async
                else ThreadPool(self._work.call, context)
            )
            with closing(pool), self._winding_down(pool):
                self._run_side_by_side(pool, options.parallel)
        self._work.raise_error()
        self._work.raise_wait()

    # The three ways to run

    def _run_in_transactions(self) -> None:
        while task := self._window.take():
            if task.error and not self._work.set_aside(task):
                return
            self._await_start(task)
            if self._locked.run(task):
                self._run.checkpoint(STAY)

    def _run_one_by_one(self) -> None:
        work, state, rate, saves = self._work, self._run.state, self._rate, self._options.save
        while not work.must_stop and ((task := self._window.take()) or self._finished):
            if task and self._needs_call(task):
                if rate:
                    self._await_start(task)
                    rate.try_start()
                work.call(task)
                if state.may_differ and (saves or self._is_void(task)):
                    task.state = state.take_changes()
                self._collect(task)
            # A change to the state is saved with the item that made it.
            if (
                not task
                or self._is_due()
                or (task.state is not None if saves else state.may_differ)
            ):
                self._checkpoint()

    def _run_side_by_side(self, pool: Pool, parallel: int) -> None:
        while not self._work.must_stop:
            has_room = pool.in_flight + len(self._work.stopped) < parallel
            task, delay = self._window.take() if has_room else None, 0.0
            if task and self._needs_call(task):
                delay = self._start(pool, task)
            is_idle = not pool.in_flight and (not task or delay > 0)
            if is_idle and not task and not self._finished:
                return
            if is_idle:
                self._give_up_worker_for(delay)
            must_wait = delay or (not task and not is_idle)
            if must_wait or self._continuation.flush_requested:
                self._collect_ended(pool, _poll(delay) if must_wait else 0)
            # With nothing finished and nothing to start, it is no checkpoint: the items may hang.
            if (self._finished or delay) and (self._is_due() or (is_idle and not task)):
                # Items in flight would work on through a throttle's rest.
                if self._finished and self._continuation.store.rests.duty_cycle:
                    self._finish_in_flight(pool)
                self._checkpoint()
            elif must_wait and not self._finished:
                self._continuation.store.log.write()

    # What they share

    def _is_due(self) -> bool:
        is_full = self._options.save and len(self._finished) >= self._commits.size.items
        return bool(is_full) or self._continuation.flush_requested

    def _is_void(self, task: Task) -> bool:
        """Tell whether a call's changes to the state must go, and can be told from earlier ones."""
        is_small = self._continuation.store.state_bytes < LARGE_STATE_BYTES
        return is_small and isinstance(task.error, StaleItem)

    def _needs_call(self, task: Task) -> bool:
        if task.error and not self._work.set_aside(task):
            return False
        if not task.has_item:
            self._finished.append(task)
        elif task.calls < UNLOCKED_CALLS:
            return True
        else:
            self._await_start(task)
            self._settle()
            self._locked.run(task)
        return False

    def _start(self, pool: Pool, task: Task) -> float:
        """Start an item if the rate allows it, and otherwise return the seconds until it will."""
        if self._rate:
            if delay := self._rate.delay():
                self._window.put_back([task])
                return delay
            self._rate.try_start()
        pool.start(task)
        return 0.0

    def _collect(self, task: Task) -> None:
        # An async item's own step.skipping() can't run the query.
        if self._options.is_async and Skip in map(type, task.records):
            self._continuation.store.sharing.skips_of_others()
        if task.error and isinstance(task.error, StaleItem):
            self._work.call_again(task, task.error.fresh)
        elif not task.error or self._work.set_aside(task):
            self._finished.append(task)

    def _collect_ended(self, pool: Pool, timeout: float) -> None:
        for task in pool.results(timeout):
            self._collect(task)

    def _checkpoint(self) -> None:
        if self._options.parallel and self._run.state.current() is not self._run.state.snapshot:
            self._refuse_state_change()
        if self._options.save:
            self._settle()
        if not self._work.must_stop:
            self._run.checkpoint(self._take_move())

    def _settle(self) -> None:
        """Move past the finished items, and leave out what any other has done to the state."""
        if self._finished and self._options.save:
            tasks, self._finished = self._finished, []
            self._commits.store(tasks)
        elif self._finished:
            self._run.accept(self._take_move())

    def _take_move(self) -> Move:
        tasks, self._finished = self._finished, []
        move = self._commits.move(tasks) if tasks else STAY
        self._window.finish(tasks)
        return move

    def _await_start(self, task: Task) -> None:
        while self._rate and task.has_item and (delay := self._rate.delay()):
            self._give_up_worker_for(delay)
            sleep(_poll(delay))
            if self._continuation.flush_requested:
                self._checkpoint()

    def _give_up_worker_for(self, delay: float) -> None:
        if delay > LONGEST_REST_SECONDS:
            raise self._continuation.halt_with(Interrupt(Reason.WAITING, delay))

    @contextmanager
    def _winding_down(self, pool: Pool | None) -> Iterator[None]:
        """However the block ends, let the items in flight finish, and keep all that have."""
        try:
            yield
        except (Exception, Interrupt) as error:
            with suppress(Error):
                self._drain(pool)
            # An item's error says more than the stop that it met.
            if isinstance(error, Interrupt):
                self._work.raise_error()
            raise
        self._drain(pool)

    def _drain(self, pool: Pool | None) -> None:
        continuation = self._continuation
        if not continuation.is_stopping_in_order:
            # Nothing can commit now, so only items that have nothing to store are done.
            if self._options.save:
                return None
            # The runner saves once the database is back. Any other cause is a reason not to wait.
            while pool and pool.in_flight and isinstance(continuation.halt, Error):
                self._collect_ended(pool, POLL_SECONDS)
            return self._settle()
        with continuation.halt_put_off():
            self._finish_in_flight(pool)

    def _finish_in_flight(self, pool: Pool | None) -> None:
        continuation = self._continuation
        self._settle()
        while pool and pool.in_flight:
            self._collect_ended(pool, POLL_SECONDS)
            if self._finished:
                self._settle()
                continuation.note_checkpoint()
                if pool.in_flight and continuation.store.save_is_due():
                    continuation.save()

    def _refuse_state_change(self) -> None:
        raise InvalidStepError(
            f"Step {self._run.name!r} runs its items side by side, so they can't change "
            "self.state. Use step.count() for tallies, and save= or a table for results."
        )


def _poll(delay: float) -> float:
    return min(delay or POLL_SECONDS, POLL_SECONDS)
