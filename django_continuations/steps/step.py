"""The object that a step's code is given."""

import logging
import math
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from functools import cached_property, partial
from typing import Any, NoReturn

from django.db.models import Model, QuerySet

from django_continuations import db, serialization
from django_continuations.conf import Duration, seconds
from django_continuations.exceptions import (
    Interrupt,
    InvalidSourceError,
    InvalidStepError,
    InvalidValueError,
    SkipLimitError,
    UnadvanceableCursorError,
)
from django_continuations.sources.base import Source
from django_continuations.sources.queryset.listed import InstanceList, holds_instances
from django_continuations.sources.queryset.source import QuerySetSource
from django_continuations.sources.sequence import SequenceSource
from django_continuations.steps import callers
from django_continuations.steps.atomic import atomic
from django_continuations.steps.checkpoint import Count, Reason, Record
from django_continuations.steps.cursors import LoopPlace
from django_continuations.steps.definition import check_name
from django_continuations.steps.family import FamilyCalls
from django_continuations.steps.keys import Keys
from django_continuations.steps.log import StepLog
from django_continuations.steps.loop import Read, ResumableLoop
from django_continuations.steps.output import Output, Rank, open_target, reject_item_in_hand
from django_continuations.steps.run import UNCHANGED, StepRun
from django_continuations.steps.skips import Skips, check_errors

MAX_COUNT = 2**63 - 1
MAX_WAIT_SECONDS = 100 * 365 * 86400


class Step:
    def __init__(self, run: StepRun, *, resumed: bool) -> None:
        self._run = run
        self._connections = run.continuation.connections
        # The cursor that was last shown, and the step's copy of it.
        self._lent: tuple[Any, Any] = (None, None)
        self._has_used_cursor = False
        self._keys = Keys(run)
        self._skips = Skips(run)
        self._is_skipping_outside_loops = False
        share = run.continuation.share
        self.name = run.name
        self.resumed = resumed
        self.partition = share.number if share else 0
        self.partitions = share.of if share else 1

    def __repr__(self) -> str:
        return f"<Step {self.name!r}>"

    @property
    def cursor(self) -> Any:
        cursor, self._has_used_cursor = self._run.cursor(), True
        # The step gets a copy, which it may change in place and pass to set().
        if cursor is not self._lent[0]:
            self._lent = cursor, serialization.copy(cursor)
        return self._lent[1]

    @property
    def advanced(self) -> bool:
        """Whether the cursor has moved in this execution."""
        return self._run.advanced

    @property
    def idempotency_key(self) -> str:
        """Text that names this item to an outside API, the same in every execution."""
        self._run.leave_broken_off()
        return self._keys.read(callers.calling_expression())

    @property
    def log(self) -> logging.LoggerAdapter[logging.Logger]:
        """A logger whose lines are also stored with the job, its step and the item in hand."""
        return StepLog(self._run, self._item_label)

    def set(self, value: Any) -> None:
        """Move the cursor, then checkpoint."""
        run, self._has_used_cursor = self._run, True
        if run.continuation.halt:
            # Shown but never saved, so that a loop which swallows the interrupt still ends.
            self._lent = run.manual.value, value
        run.check()
        run.checkpoint(run.next_move(run.own_cursor(value)))

    def advance(self, from_: int | None = None) -> None:
        """Move the cursor to one past itself, or past ``from_``, then checkpoint."""
        # This much is written out here, since a call would cost as much as all the rest.
        for connection in self._connections:
            if not connection.autocommit and connection.connection is not None:
                db.refuse_transaction(self._connections)
        run = self._run
        if not run.needs_slow_path:
            if from_ is None:
                run.manual.value += 1
                return
            if type(from_) is int:
                run.manual.value = from_ + 1
                return
        cursor = self.cursor if from_ is None else from_
        if run.loops.outermost:
            raise run.mixed_cursors()
        if not isinstance(cursor, int) or isinstance(cursor, bool):
            raise UnadvanceableCursorError(
                f"Step {self.name!r} can't advance from a {type(cursor).__name__}, only from an "
                "integer. Give the step start=0, or use step.set()."
            )
        self.set(cursor + 1)

    def checkpoint(self) -> None:
        """Save or stop if it is time to, with the cursor where it is."""
        run = self._run
        self._check("A checkpoint")
        shown, copy = self._lent
        if run.loops.open:
            run.checkpoint_in_item()
        elif shown is not copy and shown is run.manual.value and shown != copy:
            self.set(copy)
        else:
            run.close_abandoned_loop()
            if run.loops.top_level.has_saved_loop_ahead:
                run.take_output_before_loop(is_new=False)
            run.checkpoint(run.next_move())

    def atomic(self, cursor: Any = UNCHANGED) -> AbstractContextManager[None]:
        """Commit the block's work together with ``cursor``, or in a loop with its item."""
        self._has_used_cursor |= cursor is not UNCHANGED
        return atomic(self._run, cursor)

    def wait(self, duration: Duration) -> NoReturn:
        """Give up the worker, and enter the step again from its cursor after that long."""
        wait, children = _wait_seconds("step.wait()", duration), self._family.children()
        self._interrupt(Interrupt(Reason.WAITING, wait, children=children), "step.wait()")

    def wait_for_event(self, name: str, timeout: Duration | None = None) -> Any:
        """Return the value that ``send_event()`` gives, holding no worker until there is one."""
        limit = None if timeout is None else _wait_seconds("timeout", timeout)
        return self._family.wait_for_event(name, limit)

    def enqueue(self, job_type: Any, /, *args: Any, **kwargs: Any) -> None:
        """Start a child job, exactly once. The step finishes when its children have succeeded."""
        self._family.enqueue(job_type, args, kwargs)

    def progress(self, done: int, total: int | None = None) -> None:
        """Report how far a step with a cursor of its own has got."""
        self._run.report(_whole("done", done), _total(total))

    def count(self, name: str, n: int = 1) -> None:
        """Add to a tally. It is saved with the item, so it is exact after any fault."""
        self._add(Count(check_name(name, "A count"), _whole("n", n, least=-MAX_COUNT)))

    def output(self, name: str, columns: Sequence[object] | None = None) -> Output:
        """Return a file that the job builds. Each item's part is in it once, and in order."""
        target = self._run.outputs.get(name)
        if target is None or target.titles != columns:
            target = open_target(self, name, columns)
        return Output(target, self)

    def iterate[Item](
        self,
        source: Source[Item] | QuerySet[Any, Item] | Sequence[Item],
        *,
        total: int | None = None,
        name: str | None = None,
    ) -> Iterable[Item]:
        """Yield each item, with a checkpoint when the loop asks for the next one."""
        walked = as_source(source)
        return self._loop("iterate", walked, walked.items, total, name)

    def batches[Item](
        self,
        source: Source[Item] | QuerySet[Any, Item] | Sequence[Item],
        size: int = 1000,
        *,
        total: int | None = None,
        name: str | None = None,
    ) -> Iterable[list[Item]]:
        """Yield lists of up to ``size`` items."""
        walked = as_source(source)
        read = partial(walked.batches, size=_whole("size", size, least=1))
        return self._loop("batches", walked, read, total, name)

    def querysets[Row: Model](
        self,
        queryset: QuerySet[Row],
        size: int = 10_000,
        *,
        total: int | None = None,
        name: str | None = None,
    ) -> Iterable[QuerySet[Row]]:
        """Yield lazy key ranges of up to ``size`` rows, for ``update()`` and ``delete()``."""
        walked = as_source(queryset)
        if not isinstance(walked, QuerySetSource):
            raise InvalidSourceError("step.querysets() takes a QuerySet. Use step.batches().")
        read = partial(walked.ranges, size=_whole("size", size, least=1))
        return self._loop("querysets", walked, read, total, name)

    @contextmanager
    def skipping(
        self, *errors: type[Exception], limit: int | None = 100, item: Any = None
    ) -> Iterator[None]:
        """Record the item as skipped, and go on, if the block raises one of ``errors``.

        In a batch, ``item`` names the one that the block is about.
        """
        check_errors(
            errors, "step.skipping() takes the exception classes to skip, and limit= by name"
        )
        # Inside a transaction, it would commit half of a bad item's work.
        self._check("step.skipping()")
        # Read now, since deleting an instance clears its key.
        key = item.pk if isinstance(item, Model) else item
        serialization.check(key)
        was_outside = self._is_skipping_outside_loops
        self._is_skipping_outside_loops = not self._run.loops.open
        try:
            yield
        except Exception as error:
            if not self._skips.covers(error, errors):
                raise
            db.mend_test_case(self._connections)
            label = self._item_label() if key is None else serialization.copy(key)
            try:
                skip = self._skips.record(error, label, limit)
            except SkipLimitError as too_many:
                raise self._run.continuation.halt_with(too_many) from error
            self._add(skip)
            self._add_rejection(skip.message, item)
        finally:
            self._is_skipping_outside_loops = was_outside

    @cached_property
    def _family(self) -> FamilyCalls:
        return FamilyCalls(self, self._run)

    # An item step's Step has its own way to do these.

    def _check(self, what: str) -> None:
        self._run.check(what)
        self._run.leave_broken_off()

    def _add_rejection(self, reason: str, item: Any) -> None:
        reject_item_in_hand(self, reason, item)

    def _add(self, record: Record) -> None:
        self._run.add(record)

    def _item_label(self) -> Any:
        loops = self._run.loops
        return loops.item_label() if loops.open or loops.outermost else self._run.manual.value

    def _rank(self) -> Rank:
        """Return where the item's part goes in an output. Equal ranks keep their order."""
        return self._run.loops.top_level.reached, 0

    def _place(self) -> list[tuple[Any, Any, int]]:
        """Return the loop's id, the item's id and its ordinal, for each item in hand."""
        self._run.leave_broken_off()
        return [(loop.id, loop.item_id, loop.mark.done) for loop in self._run.loops.open]

    def _interrupt(self, interrupt: Interrupt, what: str | None) -> NoReturn:
        """Give up the worker. The item in hand is done again.

        ``what`` names a call that is refused in a transaction. With None, that is rolled back.
        """
        run = self._run
        if what:
            self._check(what)
            run.before_wait()
        raise run.continuation.halt_with(interrupt)

    def _loop(
        self, method: str, source: Source[Any], read: Read, total: int | None, name: str | None
    ) -> ResumableLoop[Any]:
        if self._is_skipping_outside_loops:
            raise InvalidStepError(
                "step.skipping() around a loop would drop every item after the first bad one. "
                "Put it inside the loop."
            )
        if name is not None:
            name = check_name(name, "A loop")
        # Now, since its first item may be asked for by the statement that broke the last one off.
        self._run.leave_broken_off()
        caller = sys._getframe(2)
        is_fixed = name in caller.f_code.co_consts
        place = LoopPlace(name, callers.site_of(caller), is_fixed, callers.values_around(caller))
        return ResumableLoop(self._run, method, source, read, _total(total), place)


def as_source(source: Any) -> Source[Any]:
    if isinstance(source, Source):
        return source
    if isinstance(source, QuerySet):
        return QuerySetSource(source)
    return InstanceList(source) if holds_instances(source) else SequenceSource(source)


def _wait_seconds(what: str, duration: Duration) -> float:
    wait = seconds(duration)
    if math.isnan(wait) or wait > MAX_WAIT_SECONDS:
        raise InvalidValueError(f"{what} takes at most 100 years, not {duration!r}.")
    return max(wait, 0.0)


def _total(total: int | None) -> int | None:
    return None if total is None else _whole("total", total)


def _whole(name: str, value: int, least: int = 0) -> int:
    if not isinstance(value, int) or not least <= value <= MAX_COUNT:
        bound = f" from {least} up" if least >= 0 else ""
        raise InvalidValueError(f"{name} must be a whole number{bound}, not {value!r}.")
    return int(value)
