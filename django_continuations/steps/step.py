"""The object that a step's code is given."""

import math
import sys
from collections.abc import Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager
from functools import partial
from typing import Any, NoReturn, TypeVar

from django.db.models import Model, QuerySet

from django_continuations import db, serialization
from django_continuations.conf import Duration, seconds
from django_continuations.db import TRANSIENT_ERRORS
from django_continuations.exceptions import (
    ContinuationError,
    Interrupt,
    InvalidSourceError,
    InvalidStepError,
    InvalidValueError,
    SkipLimitError,
    UnadvanceableCursorError,
    describe,
)
from django_continuations.sources.base import Source
from django_continuations.sources.queryset.source import QuerySetSource
from django_continuations.sources.sequence import SequenceSource
from django_continuations.steps.instruction import callers_instruction
from django_continuations.steps.keys import Keys
from django_continuations.steps.loops import Site
from django_continuations.steps.position import Reason, Skip
from django_continuations.steps.tracker import UNCHANGED, Tracker
from django_continuations.steps.walk import Read, Walk

Item = TypeVar("Item")
Row = TypeVar("Row", bound=Model)

MAX_COUNT = 2**63 - 1
MAX_WAIT_SECONDS = 100 * 365 * 86400


class Step:
    def __init__(self, tracker: Tracker, *, resumed: bool) -> None:
        self._tracker = tracker
        self._connections = tracker.connections
        # The cursor that was last shown, and the step's copy of it.
        self._lent: tuple[Any, Any] = (None, None)
        self._keys = Keys(tracker)
        share = tracker.continuation.share
        self.name = tracker.name
        self.resumed = resumed
        self.partition = share.number if share else 0
        self.partitions = share.of if share else 1

    def __repr__(self) -> str:
        return f"<Step {self.name!r}>"

    @property
    def cursor(self) -> Any:
        cursor = self._tracker.shown_cursor()
        # The step gets a copy, which it may change in place and pass to set().
        if cursor is not self._lent[0]:
            self._lent = cursor, serialization.copy(cursor)
        return self._lent[1]

    @property
    def advanced(self) -> bool:
        """Whether the cursor has moved in this execution."""
        return self._tracker.advanced

    @property
    def idempotency_key(self) -> str:
        """Text that names this item to an outside API, the same in every execution."""
        return self._keys.read(callers_instruction())

    def set(self, value: Any) -> None:
        """Move the cursor, then checkpoint."""
        tracker = self._tracker
        if tracker.continuation.halt:
            # Shown but never saved, so that a loop which swallows the interrupt still ends.
            self._lent = tracker.cursor, value
        tracker.check()
        tracker.checkpoint(tracker.own_cursor(value))

    def advance(self, from_: int | None = None) -> None:
        """Move the cursor to one past itself, or past ``from_``, then checkpoint."""
        # The guard's first test is repeated here, since a call would cost as much as the rest.
        for connection in self._connections:
            if not connection.autocommit and connection.connection is not None:
                db.refuse_transaction(self._connections)
        tracker = self._tracker
        if not tracker.careful:
            if from_ is None:
                tracker.cursor += 1
                return
            if type(from_) is int:
                tracker.cursor = from_ + 1
                return
        cursor = self.cursor if from_ is None else from_
        if tracker.loops.outermost:
            raise tracker.mixed_cursors()
        if not isinstance(cursor, int) or isinstance(cursor, bool):
            raise UnadvanceableCursorError(
                f"Step {self.name!r} can't advance from a {type(cursor).__name__}, only from an "
                "integer. Give the step start=0, or use step.set()."
            )
        self.set(cursor + 1)

    def checkpoint(self) -> None:
        """Save or stop if it is time to, with the cursor where it is."""
        self._tracker.check()
        if self._tracker.loops.open:
            self._tracker.checkpoint_in_item()
        elif self._is_changed_in_place():
            self.set(self.cursor)
        else:
            self._tracker.checkpoint()

    def atomic(self, cursor: Any = UNCHANGED) -> AbstractContextManager[None]:
        """Commit the block's work together with ``cursor``, or in a loop with its item."""
        return self._tracker.atomic(cursor)

    def wait(self, duration: Duration) -> NoReturn:
        """Give up the worker, and enter the step again from its cursor after that long."""
        tracker = self._tracker
        tracker.check("step.wait()")
        wait = seconds(duration)
        if math.isnan(wait) or wait > MAX_WAIT_SECONDS:
            raise InvalidValueError(f"step.wait() takes at most 100 years, not {duration!r}.")
        tracker.before_wait()
        raise tracker.continuation.halt_with(Interrupt(Reason.WAITING, max(wait, 0.0)))

    def progress(self, done: int, total: int | None = None) -> None:
        """Report how far a step with a cursor of its own has got."""
        self._tracker.reported = _count("done", done), _total(total)

    def iterate(
        self,
        source: "Source[Item] | QuerySet[Any, Item] | Sequence[Item]",
        *,
        total: int | None = None,
    ) -> Iterable[Item]:
        """Yield each item, with a checkpoint when the loop asks for the next one."""
        walked = _source(source)
        return self._walk("iterate", walked, walked.items, total)

    def batches(
        self,
        source: "Source[Item] | QuerySet[Any, Item] | Sequence[Item]",
        size: int = 1000,
        *,
        total: int | None = None,
    ) -> Iterable[list[Item]]:
        """Yield lists of up to ``size`` items."""
        walked = _source(source)
        read = partial(walked.batches, size=_count("size", size, least=1))
        return self._walk("batches", walked, read, total)

    def querysets(
        self, queryset: "QuerySet[Row]", size: int = 10_000, *, total: int | None = None
    ) -> "Iterable[QuerySet[Row]]":
        """Yield lazy key ranges of up to ``size`` rows, for ``update()`` and ``delete()``."""
        walked = _source(queryset)
        if not isinstance(walked, QuerySetSource):
            raise InvalidSourceError("step.querysets() takes a QuerySet. Use step.batches().")
        read = partial(walked.ranges, size=_count("size", size, least=1))
        return self._walk("querysets", walked, read, total)

    @contextmanager
    def skipping(self, *errors: type[Exception], limit: int | None = 100) -> Iterator[None]:
        """Record the item as skipped, and go on, if the block raises one of ``errors``."""
        tracker = self._tracker
        if not errors or not all(isinstance(each, type | tuple) for each in errors):
            raise InvalidStepError(
                f"step.skipping() takes the exception classes to skip, and limit= by name, "
                f"not {errors!r}."
            )
        # Inside a transaction, it would commit half of a bad item's work.
        tracker.check("step.skipping()")
        was_outside = tracker.skipping_outside_loops
        tracker.skipping_outside_loops = not tracker.loops.open
        try:
            yield
        except (ContinuationError, *TRANSIENT_ERRORS):
            raise
        except Exception as error:
            if tracker.continuation.halt or not isinstance(error, errors):
                raise
            db.mend_test_case(self._connections)
            self._skip(error, limit)
        finally:
            tracker.skipping_outside_loops = was_outside

    def _is_changed_in_place(self) -> bool:
        shown, copy = self._lent
        return shown is not copy and shown is self._tracker.cursor and shown != copy

    def _walk(self, method: str, source: Source[Any], read: Read, total: int | None) -> Walk[Any]:
        site = Site.of(sys._getframe(2))
        return Walk(self._tracker, method, source, read, _total(total), site)

    def _skip(self, error: Exception, limit: int | None) -> None:
        tracker, loops = self._tracker, self._tracker.loops
        count = tracker.skip_count + len(tracker.skips_in_hand)
        if (
            limit is not None
            and count + tracker.continuation.journal.sharing.skips_of_others() >= limit
        ):
            raise tracker.continuation.halt_with(
                SkipLimitError(
                    f"Step {self.name!r} has more than {limit} bad items, its limit. "
                    f"The latest: {type(error).__name__}: {describe(error)}"
                )
            ) from error
        key = loops.item_in_hand() if loops.open else tracker.cursor
        message = describe(error) or type(error).__name__
        tracker.skips_in_hand.append((len(loops.open), Skip(self.name, key, message)))
        tracker.careful = True


def _source(source: Any) -> Source[Any]:
    if isinstance(source, Source):
        return source
    return QuerySetSource(source) if isinstance(source, QuerySet) else SequenceSource(source)


def _total(total: int | None) -> int | None:
    return None if total is None else _count("total", total)


def _count(name: str, value: int, least: int = 0) -> int:
    if not isinstance(value, int) or not least <= value <= MAX_COUNT:
        raise InvalidValueError(f"{name} must be a whole number from {least} up, not {value!r}.")
    return int(value)
