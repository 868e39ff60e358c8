"""The iterable that ``iterate``, ``batches`` and ``querysets`` return."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from time import monotonic
from typing import Any, Generic, TypeVar

from django_continuations.exceptions import Interrupt, InvalidStepError
from django_continuations.sources.base import Plan, Source
from django_continuations.steps.instruction import Instruction, callers_instruction
from django_continuations.steps.loops import Loop, Site
from django_continuations.steps.tracker import UNCHANGED, Tracker

Item = TypeVar("Item")

# A source's method, which yields (key, item), or (last key, number of items, batch).
Read = Callable[..., Iterator[tuple[Any, ...]]]


@dataclass(frozen=True)
class Walk(Generic[Item]):
    tracker: Tracker
    method: str
    source: Source[Any]
    read: Read
    total: int | None
    site: Site

    def __iter__(self) -> Iterator[Item]:
        return self._items(opened_at=callers_instruction())

    def _items(self, opened_at: Instruction) -> Iterator[Item]:
        # list(), tuple(), set() and their kin open the walk and read it in one instruction.
        if callers_instruction() == opened_at and not opened_at.takes_one_item:
            raise InvalidStepError(
                f"Reading ahead of step.{self.method}() would move the cursor past items before "
                "their work is done. Loop over it directly; for lists of items, use step.batches()."
            )
        tracker, loops = self.tracker, self.tracker.loops
        loop = self._enter()
        if loop is None:
            return
        batched = self.method != "iterate"
        # An inner loop's position holds only if its batch ends where it did before.
        cut = {"first_end": next(iter(loop.inner))} if batched and loop.inner else {}
        entries = self.read(loop.plan, loop.after, **cut)
        try:
            for entry in entries:
                loop.key = entry[0]
                if batched:
                    loop.size = entry[1]
                yield entry[-1]
                tracker.check()
                if not loops.open or loops.open[-1] is not loop:
                    loops.return_to(loop)
                if loop.inner:
                    loop.refuse_unreached()
                passing = None if loop.committed else loop
                loop.committed = False
                loop.loops_reached = 0
                tracker.checkpoint(UNCHANGED, passing)
        except GeneratorExit:
            # A break and an error look alike from here, so neither moves the position.
            if tracker.abandoned_item is None:
                tracker.abandoned_item = loops.item_in_hand()
            raise
        except BaseException as error:
            # The loop is over, and catching its error must not pass for finishing it.
            tracker.continuation.halt_with(error)
            raise
        finally:
            loops.leave(loop)
            # The source may hold a file open.
            getattr(entries, "close", lambda: None)()

    def _enter(self) -> Loop | None:
        tracker, loops = self.tracker, self.tracker.loops
        tracker.check(f"step.{self.method}()")
        if tracker.moved_by_hand or tracker.resumed_by_hand:
            raise tracker.mixed_cursors()
        if tracker.skipping_outside_loops:
            raise InvalidStepError(
                "step.skipping() around a loop would drop every item after the first bad one. "
                "Put it inside the loop."
            )
        outermost = not loops.open
        in_batch = not outermost and loops.open[-1].method != "iterate"
        resumes = loops.has_saved_loop_ahead
        if not resumes:
            tracker.before_loop()
        plan = self._plan if outermost else self._inner_plan
        try:
            loop = loops.enter(self.site, self.source, plan)
        except BaseException as error:
            # The job may deal with a source that won't begin, but not drop a half-walked one.
            if resumes or isinstance(error, Interrupt):
                tracker.continuation.halt_with(error)
            raise
        if loop is None:
            return None
        loop.method = self.method
        tracker.abandoned_item = None
        if outermost and not resumes:
            tracker.reported = None
            tracker.timed_from = monotonic()
        if (outermost or in_batch) and not resumes:
            try:
                # So that the bounds and the count are those of the first start, even after a crash.
                tracker.continuation.save()
            except BaseException:
                loops.leave(loop)
                raise
        return loop

    def _plan(self, number: int) -> Plan:
        continuation = self.tracker.continuation
        if continuation.share:
            plan = continuation.journal.sharing.plan(number, self.source)
            self.source.verify(plan)
            return plan
        plan = self.source.plan(count=self.total is None)
        return plan if self.total is None else plan._replace(total=self.total)

    def _inner_plan(self, number: int) -> Plan:
        return self.source.plan(count=False)
