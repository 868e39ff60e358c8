"""Fixing a loop's range of keys, its total and its shares, at a cost that a large table allows."""

from contextlib import suppress
from dataclasses import replace
from typing import Any, NamedTuple

from django.db import DatabaseError

from django_continuations.sources.base import Key
from django_continuations.sources.queryset import internals, statements
from django_continuations.sources.queryset.internals import Rows, all_of, any_of, ordered, where
from django_continuations.sources.queryset.keyset import KeyRange, Term
from django_continuations.sources.queryset.ordering import Ordering
from django_continuations.sources.queryset.statements import StatementTimeout
from django_continuations.sources.queryset.table import Table

# A count that would read more rows, or take longer, is given up.
COUNTED_ROWS = 100_000
COUNT_SECONDS = 0.5
# An estimate tries the filter on this many runs of primary keys, each this long.
STRIPS = 100
STRIP_WIDTH = 100


class Total(NamedTuple):
    rows: int | None
    is_estimate: bool = False


class Sample(NamedTuple):
    """Primary keys from across the table, and those of them that match the filter."""

    tried: list[Any]
    matching: list[Any]
    is_even: bool
    """Whether they are whole numbers, spaced out to stand for all of the table."""


class Planner:
    def __init__(self, table: Table, ordering: Ordering) -> None:
        self._table, self._ordering, self._keyset = table, ordering, ordering.keyset
        self._primary: Term = ordering.terms[ordering.primary[0]]

    def key_range(self) -> KeyRange | None:
        rows = self._table.seekable
        try:
            with statements.catching_timeouts(rows.db):
                return self._range_of(rows)
        except StatementTimeout:
            if not self._table.is_in_index_order:
                raise
            return self._range_of(self._table.all)

    def total(self, whole: KeyRange) -> Total:
        table = self._table
        if not table.is_filtered or table.is_small or table.has_at_most(COUNTED_ROWS):
            # With no filter, the joins and groups of annotations would only slow the count.
            rows = table.primary_keys()[: COUNTED_ROWS + 1]
            if table.is_filtered:
                rows = self._keyset.within(table.matching, whole)
            try:
                if (counted := statements.count(rows, COUNT_SECONDS)) <= COUNTED_ROWS:
                    return Total(counted)
            except StatementTimeout:
                return Total(None)
        # Whatever a view or a missing privilege does to an estimate, the job doesn't need one.
        with suppress(DatabaseError):
            size = max(statements.estimate_rows(table.primary_keys()), COUNTED_ROWS)
            if not table.is_filtered:
                return Total(size, True)
            sample = self._sample()
            if sample.matching:
                return Total(size * len(sample.matching) // max(len(sample.tried), 1), True)
        return Total(None)

    def cuts(self, whole: KeyRange, total: Total, parts: int) -> list[Key | None]:
        """Return the last key of each share but the final one. None stands before the first row."""
        keys = None
        if total.rows is not None and not total.is_estimate:
            with suppress(StatementTimeout), statements.catching_timeouts(self._table.matching.db):
                raws = self._keyset.fetch(self._table.matching, whole, total.rows or 1)
                keys = self._keyset.to_keys(raws)
        if keys is None:
            keys = self._spread_keys(whole, total.rows or 0, parts)
        size, larger = divmod(len(keys), parts)
        return [keys[size * n + min(n, larger) - 1] if keys else None for n in range(1, parts)]

    def _range_of(self, rows: Rows) -> KeyRange | None:
        keyset = self._keyset
        last = keyset.first(rows, keyset.order_by(backwards=True))
        if last is None:
            return None
        ceilings = []
        for index in self._ordering.primary:
            term = self._ordering.terms[index]
            if index or term.descending:
                highest = keyset.first(rows, [term.expression.desc()])
                ceilings.append((index, keyset.values(last if highest is None else highest)[index]))
        return KeyRange(None, last, tuple(ceilings))

    def _spread_keys(self, whole: KeyRange, about: int, parts: int) -> list[Key]:
        """Return keys, in order, with about as many rows between each one and the next."""
        table, keyset = self._table, self._keyset
        if keyset.is_numbered and (sample := self._sample()).is_even:
            keys = sample.matching if len(sample.matching) >= 4 * parts else sample.tried
            if self._primary.descending:
                return sorted((key for key in keys if key >= whole.last), reverse=True)
            return sorted(key for key in keys if key <= whole.last)
        # No arithmetic divides other keys, so step through the index, a bounded way at a time.
        rows = table.indexed if table.is_in_index_order else table.matching
        stride, keys, rest = min(about // (8 * parts) + 1, COUNTED_ROWS), [], whole
        # A key that comes twice doesn't find its place, for which its share will be refused.
        seen: set[Key] = {None}
        while (key := keyset.nth(rows, rest, stride - 1)) not in seen:
            seen.add(key)
            keys.append(key)
            rest = rest._replace(after=key)
            if len(keys) == 16 * parts and stride < COUNTED_ROWS:
                stride, keys = 2 * stride, keys[1::2]
        return keys

    def _sample(self) -> Sample:
        table, term = self._table, self._primary
        keys = ordered(table.primary_keys(), [term.expression.asc()])
        low, high = (_first(each) for each in (keys, ordered(keys, [term.expression.desc()])))
        if term.field and type(low) is type(high) is int:
            step = (high - low) // STRIPS + 1
            width = min(step, STRIP_WIDTH)
            strips = any_of(
                all_of([term.compare(">=", start), term.compare("<", start + width)])
                for start in range(low, high + 1, step)
            )
            sample = self._try_filter(strips)
            # Keys with wide gaps leave most strips empty.
            if len(sample.tried) >= STRIPS * width / 10:
                # Each strip stands for the keys up to the next one.
                tried, matching = (
                    [key + (key - low) % step * (step - width) // width for key in each]
                    for each in (sample.tried, sample.matching)
                )
                return Sample(tried, matching, is_even=True)
        # These values are as the database gave them, so no field prepares them.
        end = _first(keys[STRIPS * STRIP_WIDTH :])
        return self._try_filter(
            replace(term, field=None).compare("<=", high if end is None else end)
        )

    def _try_filter(self, condition: Any) -> Sample:
        table, index = self._table, self._ordering.primary[0]
        tried = [raw[0] for raw in internals.fetch(table.primary_keys([condition]))]
        matching = []
        with suppress(StatementTimeout):
            raws = statements.fetch_within(COUNT_SECONDS, where(table.matching, [condition]))
            matching = [raw[index] for raw in raws]
        return Sample(tried, matching, is_even=False)


def _first(rows: Rows) -> Any:
    return next((raw[0] for raw in internals.fetch(rows[:1])), None)
