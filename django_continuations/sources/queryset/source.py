"""A QuerySet, walked a page at a time by key, with no cursor held open."""

from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from itertools import pairwise
from time import monotonic
from typing import Any

from django.db.models import QuerySet

from django_continuations.exceptions import InvalidSourceError, SourceChangedError
from django_continuations.sources.base import Key, NoItem, Plan, Source, Writer
from django_continuations.sources.queryset import internals, related, validation
from django_continuations.sources.queryset.interference import ReadTables
from django_continuations.sources.queryset.keyset import KeyRange
from django_continuations.sources.queryset.locking import Locker, has_stamps
from django_continuations.sources.queryset.movement import MovementCheck
from django_continuations.sources.queryset.ordering import Ordering
from django_continuations.sources.queryset.planning import Planner, Total
from django_continuations.sources.queryset.rows import Reader
from django_continuations.sources.queryset.scanning import Piece, Scan, TimedSize
from django_continuations.sources.queryset.table import Table
from django_continuations.sources.queryset.writing import BulkWriter

FIRST_PAGE = 10
LARGEST_PAGE = 2000
PAGE_SECONDS = 1.0
PAGE_CHARACTERS = 4_000_000
# How long a batch waits to fill up, while few rows match.
FILL_SECONDS = 0.25
ANY_SIZE = 2**31 - 1

NOTHING: Any = NoItem()
Read = Callable[[KeyRange, int], Piece]


class QuerySetSource[Item](Source[Item]):
    """Its keys are primary keys, or tuples of the ordering's values and the primary key's."""

    def __init__(self, queryset: QuerySet[Any, Item], *, page_size: int = LARGEST_PAGE) -> None:
        validation.check_rows(queryset)
        # A replica may lag, and then rows would be missed.
        self.alias = internals.write_alias(queryset)
        self._queryset = queryset.using(self.alias)
        self._ordering = ordering = Ordering(self._queryset)
        self._keyset = keyset = ordering.keyset
        self._reader = Reader(self._queryset, keyset)
        self._locker = Locker(self._reader, ordering)
        self._table = Table(self._reader.keys, ordering)
        self._planner = Planner(self._table, ordering)
        self._movement = MovementCheck(self._table, ordering)
        self._page_size = page_size

    def plan(self, *, count: bool) -> Plan:
        identity, whole = self._ordering.identity(), self._planner.key_range()
        if whole is None:
            return Plan(identity, None, 0)
        self._movement.check_place(whole.last)
        total = self._planner.total(whole) if count else Total(None)
        return Plan(identity, tuple(whole), *total)

    def split(self, parts: int) -> list[Plan]:
        plan = self.plan(count=True)
        if plan.bounds is None:
            return [plan] * parts
        whole = KeyRange(*plan.bounds)
        cuts = self._planner.cuts(whole, Total(plan.total, plan.is_estimate), parts)
        size, larger = divmod(plan.total or 0, parts)
        shares = []
        # The last share runs to the end, whatever has been added or deleted since the count.
        for index, (after, last) in enumerate(pairwise([None, *cuts, whole.last])):
            if after == last:
                shares.append(Plan(plan.identity, None, 0))
                continue
            self._movement.check_place(last)
            total = None if plan.total is None else size + (index < larger)
            shares.append(plan._replace(bounds=(after, last, whole.ceilings), total=total))
        return shares

    def verify(self, plan: Plan) -> None:
        found = self._ordering.identity()
        # A fix may add a filter, as the saved position still holds for the rows that are left.
        if not set(plan.identity) <= set(found):
            now, saved = _spelled(found, plan.identity), _spelled(plan.identity, found)
            raise SourceChangedError(
                f"This loop now walks {now}, but its saved position is in {saved}. "
                "Put the QuerySet back as it was, or restart the job. If a plain loop goes around "
                "this one, make that a step.iterate() too."
            )

    def label(self, key: Key) -> Any:
        return self._ordering.label(key)

    def items(self, plan: Plan, after: Key | None) -> Iterator[tuple[Key, Item]]:
        size = min(FIRST_PAGE, self._page_size)
        is_watched = self._ordering.attributes and self._reader.has_instances
        scan = self._resume(plan, after)
        while scan.rest:
            began = monotonic()
            piece = self._read(scan, self._read_page, size)
            if not piece.size:
                if scan.rest:
                    yield scan.rest.after, NOTHING
                continue
            entries = zip(piece.keys, self._reader.build(piece.content), strict=True)
            fetched = monotonic()
            yield from self._movement.watch(entries) if is_watched else entries
            size = _next_size(size, piece.size, fetched - began, monotonic() - fetched)
            fitting = PAGE_CHARACTERS // piece.content.characters_a_row()
            size = min(max(2, min(size, fitting)), self._page_size)
            self._movement.check_unmoved(piece.keys)

    def batches(
        self, plan: Plan, after: Key | None, size: int, first_end: Key | None = None
    ) -> Iterator[tuple[Key, int, list[Item]]]:
        scan = self._resume(plan, after)
        if scan.rest and first_end is not None:
            pieces = self._read_up_to(first_end, scan, self._read_page)
            yield from self._batch(pieces, first_end)
        while scan.rest:
            pieces = [self._read(scan, self._read_page, size)]
            found, deadline = pieces[0].size, monotonic() + FILL_SECONDS
            while scan.rest and 0 < found < size and monotonic() < deadline:
                pieces.append(self._read(scan, self._read_page, size - found))
                found += pieces[-1].size
            if found:
                yield from self._batch(pieces, [each for each in pieces if each.size][-1].keys[-1])
            elif scan.rest:
                yield scan.rest.after, 0, NOTHING

    def ranges(
        self, plan: Plan, after: Key | None, size: int, first_end: Key | None = None
    ) -> Iterator[tuple[Key, int, QuerySet[Any, Item]]]:
        """Yield lazy QuerySets of up to ``size`` rows, each after its last key and its length.

        They start small and are sized by time, so that an ``update()`` holds its locks briefly.
        """
        scan, timed = self._resume(plan, after), TimedSize(FIRST_PAGE, size, growth=4)
        if (rest := scan.rest) and first_end is not None:
            pieces = self._read_up_to(first_end, scan, self._read_keys)
            yield from self._range(pieces, rest._replace(last=first_end))
        while rest := scan.rest:
            piece = self._read(scan, self._read_keys, timed.value)
            if piece.size:
                began = monotonic()
                yield from self._range([piece], rest._replace(last=piece.keys[-1]))
                timed.adjust(monotonic() - began, may_grow=piece.is_full)
            elif scan.rest:
                yield scan.rest.after, 0, NOTHING

    def narrow(self, plan: Plan, last: Key) -> Plan:
        if plan.bounds is None:
            return plan
        return plan._replace(bounds=tuple(KeyRange(*plan.bounds)._replace(last=last)))

    def is_affected_by(self, sql: str, params: Any, item: Item) -> bool:
        return self._read_tables.are_affected_by(sql, params, item)

    @property
    def reads_other_items(self) -> bool:
        return self._read_tables.include_other_items

    @cached_property
    def _read_tables(self) -> ReadTables:
        return ReadTables(self._reader.rows)

    def protect_saves(self, is_on: bool = True) -> None:
        self._locker.protect_saves(is_on)

    def check_finished(self, after: Key | None) -> None:
        self._movement.check_finished(after)

    def refresh(self, items: Sequence[Item]) -> list[Item]:
        return self._locker.refresh(items)

    def note_stored(self, items: Sequence[Item]) -> None:
        self._locker.note_stored(items)

    def reread(
        self, entries: Sequence[tuple[Key, Item]], *, always: bool = False
    ) -> dict[Key, Item | None]:
        return self._locker.reread(entries, always=always)

    def writer(self, fields: Sequence[str]) -> Writer:
        saved = validation.fields_to_save(self._queryset, fields)
        if moving := [field.name for field in saved if field.attname in self._ordering.attributes]:
            raise InvalidSourceError(
                f"save= can't store {moving[0]!r} in a walk of {self._ordering.describe()}: "
                "rows would be repeated or missed. Drop order_by() to walk by primary key."
            )
        # Their old values tell whether they have changed, and each table's key finds its row.
        keys = [field for field in self._queryset.model._meta.concrete_fields if field.primary_key]
        rows = internals.undeferred(self._queryset, [*saved, *keys])
        self._reader = Reader(rows, self._keyset, stamped=has_stamps(rows))
        self._locker = Locker(self._reader, self._ordering)
        if not self._locker.can_lock:
            raise InvalidSourceError(
                f"save= must lock the rows of {self._queryset.model._meta.label}, which the "
                f"database {self.alias!r} doesn't allow. Walk a table that the job may write to."
            )
        return BulkWriter(saved, self._queryset.db, self._reader.builder.related)

    def _resume(self, plan: Plan, after: Key | None) -> Scan:
        self._movement = MovementCheck(self._table, self._ordering)
        rest = None if plan.bounds is None else KeyRange(*plan.bounds)
        if rest and after is not None:
            self._movement.check_unmoved([after])
            self._movement.check_place(after)
            rest = rest.beyond(after)
        return Scan(self._table, self._keyset, rest)

    def _read(self, scan: Scan, read: Read, size: int) -> Piece:
        rest, piece = scan.rest, scan.read(read, size)
        assert rest is not None
        if scan.rest:
            self._movement.check_place(scan.rest.after)
        self._movement.hand_out(piece.keys, rest)
        return piece

    def _read_up_to(self, last: Key, scan: Scan, read: Read) -> list[Piece]:
        rest, pieces = scan.rest, []
        assert rest is not None
        part = Scan(self._table, self._keyset, rest._replace(last=last))
        while part.rest:
            pieces.append(self._read(part, read, ANY_SIZE))
        scan.skip_to(last)
        return pieces

    def _read_page(self, window: KeyRange, size: int) -> Piece:
        raws = self._keyset.fetch(self._reader.rows, window, size)
        page = self._reader.separate(raws)
        if self._table.repeats_rows:
            page = page.pick({key: index for index, key in enumerate(page.keys)}.values())
        return Piece(page.keys, len(page.keys), len(raws) == size, page)

    def _read_keys(self, window: KeyRange, size: int) -> Piece:
        rows = self._table.matching
        if self._keyset.is_numbered:
            last, found = self._keyset.sum_up(rows, window, size)
            return Piece([last] if found else [], found, found == size)
        keys = self._keyset.to_keys(self._keyset.fetch(rows, window, size))
        return Piece(keys, len(keys), len(keys) == size)

    def _batch(self, pieces: list[Piece], last: Key) -> Iterator[tuple[Key, int, list[Item]]]:
        items = [item for piece in pieces for item in self._reader.build(piece.content)]
        if self._reader.has_related:
            related.lock_together(items)
        yield last, len(items), items
        self._movement.check_unmoved([key for piece in pieces for key in piece.keys])

    def _range(self, pieces: list[Piece], key_range: KeyRange) -> Iterator[tuple[Key, int, Any]]:
        # update() refuses a QuerySet that is ordered by an aggregate.
        rows = self._queryset.order_by() if self._queryset.query.group_by else self._queryset
        found = sum(piece.size for piece in pieces)
        yield key_range.last, found, self._keyset.within(rows, key_range)
        self._movement.check_unmoved([key for piece in pieces for key in piece.keys])


def _spelled(identity: tuple[Any, ...], other: tuple[Any, ...]) -> str:
    description, *rest = identity
    if " ordered by " not in str(description):
        return "another kind of source"
    places = [each for each in rest if each.startswith("in the ")]
    equalities = " and ".join(each for each in rest if each not in places)
    differing = [each for each in places if each not in other]
    return " ".join([description, *differing]) + f" where {equalities}" * bool(equalities)


def _next_size(size: int, found: int, fetching: float, working: float) -> int:
    """Aim for pages that are done before they go stale, yet are worth their query."""
    budget = max(PAGE_SECONDS, 10 * fetching)
    return min(4 * size, int(found * budget / max(working, 1e-9)))
