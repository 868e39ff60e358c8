"""The iterable that ``iterate``, ``batches`` and ``querysets`` return."""

import sys
import weakref
from collections.abc import Callable, Generator, Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from time import monotonic
from typing import Any

from django_continuations.exceptions import Interrupt, InvalidStepError
from django_continuations.sources.base import NoItem, Plan, Source
from django_continuations.steps import callers
from django_continuations.steps.checkpoint import Rejection
from django_continuations.steps.cursors import LoopFrame, LoopPlace, Status
from django_continuations.steps.output import Rank, rejected
from django_continuations.steps.run import StepRun
from django_continuations.steps.stoppable import stoppable

# A source's method, which yields (key, item), or (last key, number of items, batch).
Read = Callable[..., Iterator[tuple[Any, ...]]]


@dataclass(frozen=True)
class ResumableLoop[Item]:
    run: StepRun
    method: str
    source: Source[Any]
    read: Read
    total: int | None
    place: LoopPlace

    def __iter__(self) -> Iterator[Item]:
        opener = sys._getframe(1)
        if callers.is_direct(opener):
            return self._items(None)
        opened_by = opener.f_code, opener.f_lasti
        items = self._items(lambda asker: callers.reader_of(itself(), opened_by, asker))
        # Weak, so that a break closes the generator at once.
        itself = weakref.ref(items)
        return items

    def _items(self, find_reader: Callable[[Any], callers.Reader | None] | None) -> Generator[Item]:
        run, is_batched = self.run, self.method != "iterate"
        loop = self.enter()
        if loop is None:
            return
        # An inner loop's position holds only if its batch ends where it did before.
        cut = {"first_end": next(iter(loop.inner))} if is_batched and loop.inner else {}
        with self.reading(loop, **cut) as entries:
            if loop.mark.ahead:
                raise InvalidStepError(
                    f"Step {run.name!r} has items that finished out of turn, which a loop would "
                    "do again. Put its each= back and resume, or restart the job."
                )
            if find_reader:
                loop.read_by(find_reader(sys._getframe(1)))
                first_asker = callers.calling_expression()
                buffers = callers.generator_lists(sys._getframe(1), empty=True)
                if not loop.reader:
                    raise self._reading_ahead()
            for entry in entries:
                item = entry[-1]
                if type(item) is NoItem:
                    loop.take(entry[0], int(item.rejection is not None), None)
                    loop.records.extend(self.rejection(entry[0], item))
                else:
                    loop.take(entry[0], entry[1] if is_batched else 1, item)
                    if entry[0] == loop.counted_key:
                        run.repeat_counted(loop)
                    yield item
                run.check()
                if run.loops.innermost is not loop:
                    run.loops.return_to(loop)
                if find_reader:
                    # A generator that has put the first item in a list is gathering a batch.
                    filled = buffers and callers.generator_lists(sys._getframe(1), empty=False)
                    if buffers & filled or callers.calling_expression() != first_asker:
                        raise self._reading_ahead()
                    buffers.clear()
                run.checkpoint(run.next_move())

    def enter(self) -> LoopFrame | None:
        """Begin or resume the loop. Return None if an earlier execution got past it."""
        run, loops = self.run, self.run.loops
        run.check(f"step.{self.method}()")
        if run.manual.is_used:
            raise run.mixed_cursors()
        run.leave_broken_off()
        is_outermost = not loops.open
        siblings = loops.siblings()
        is_resuming = siblings.has_saved_loop_ahead
        if not is_resuming or loops.abandoned:
            run.before_loop()
        began = monotonic()
        try:
            plan = self._plan if is_outermost else lambda loop_id: self.source.plan(count=False)
            plain_from = 0 if is_outermost else len(loops.innermost.place.around) + 1
            with stoppable(run.continuation) if is_outermost else nullcontext():
                loop = siblings.reach(self.place, plain_from, self.source, self.method, plan)
        except BaseException as error:
            # The job may deal with a source that won't begin, but not drop a half-walked one.
            if is_resuming or isinstance(error, Interrupt):
                run.continuation.halt_with(error)
            raise
        run.take_output_before_loop(is_new=not is_resuming)
        if is_outermost:
            run.hold_lead_in()
            # Or a source that is slow to open would get one item done in each execution.
            run.continuation.store.extend_time_slice(monotonic() - began)
        if loop is None or loop.status is Status.CLOSED:
            return None
        if is_outermost and not is_resuming:
            run.restart_progress()
        if not is_resuming and loops.innermost.method != "iterate":
            # So that the bounds and the count are those of the first start, even after a crash.
            run.continuation.save()
        loops.push(loop)
        return loop

    @contextmanager
    def reading(self, loop: LoopFrame, **options: Any) -> Iterator[Iterator[tuple[Any, ...]]]:
        entries = self.read(loop.plan, loop.mark.last_read, **options)
        try:
            yield entries
        except GeneratorExit:
            raise
        except BaseException as error:
            # The loop is over, and catching its error must not pass for finishing it.
            self.run.continuation.halt_with(error)
            raise
        finally:
            self.run.leave_loop(loop)
            # The source may hold a file open.
            getattr(entries, "close", lambda: None)()

    def rejection(self, key: Any, item: NoItem, rank: Rank | None = None) -> list[Any]:
        """Return the records of a place at which the source had no item to give."""
        if item.rejection is None:
            return []
        skip = Rejection(self.run.name, self.source.label(key), item.rejection)
        rank = rank or (self.run.loops.top_level.reached, 0)
        return [skip, *rejected(skip.step, rank, self.source, key, item.rejection)]

    def _plan(self, loop_id: int | str) -> Plan:
        continuation = self.run.continuation
        if continuation.share:
            plan = continuation.store.sharing.plan(loop_id, self.source)
            self.source.verify(plan)
            return plan
        plan = self.source.plan(count=self.total is None)
        return plan if self.total is None else plan._replace(total=self.total, is_estimate=False)

    def _reading_ahead(self) -> InvalidStepError:
        return InvalidStepError(
            f"Reading ahead of step.{self.method}() would move the cursor past items before their "
            "work is done. Take them one at a time with a single for statement, directly or "
            "through enumerate(), map(), filter() or a generator that keeps none back. Slice or "
            "zip the source, not the loop. For lists of items, use step.batches()."
        )
