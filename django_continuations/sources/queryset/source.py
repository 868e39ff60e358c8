"""A QuerySet, walked a page at a time by key: no OFFSET, and no cursor held open."""

from collections.abc import Iterable, Iterator, Sequence
from time import monotonic
from typing import Any, NamedTuple

from django.db.models import Count, Max, Min, OrderBy, QuerySet

from django_continuations.exceptions import InvalidSourceError, SourceChangedError
from django_continuations.serialization import SCALARS
from django_continuations.sources.base import Item, Key, Plan, Source, Writer
from django_continuations.sources.queryset import internals, validation
from django_continuations.sources.queryset.internals import Rows, ordered, where
from django_continuations.sources.queryset.keyset import Condition, Keyset, Values, unindexed
from django_continuations.sources.queryset.locking import Locker, has_stamps
from django_continuations.sources.queryset.ordering import Ordering
from django_continuations.sources.queryset.rows import Reader
from django_continuations.sources.queryset.writing import BulkWriter

FIRST_PAGE = 10
LARGEST_PAGE = 1000
PAGE_SECONDS = 1.0
ANY_SIZE = 2**31 - 1


class Stretch(NamedTuple):
    """A plan's bounds. They are stored as a plain tuple, or as None if there are no rows."""

    after: Key | None
    last: Key
    ceilings: tuple[tuple[int, Any], ...]
    """The highest value of each primary key column, by its place in a key.

    They keep out new rows that sort before the last one.
    """


class QuerySetSource(Source[Item]):
    """Its keys are primary keys, or tuples of the ordering's values and the primary key's."""

    def __init__(self, queryset: QuerySet[Any, Item], *, page_size: int = LARGEST_PAGE) -> None:
        validation.check_rows(queryset)
        # A replica may lag, and then rows would be missed.
        self.alias = internals.write_alias(queryset)
        self._queryset = queryset.using(self.alias)
        self._ordering = Ordering(self._queryset)
        self._terms = self._ordering.terms
        self._keyset = Keyset(self._terms)
        self._reader = Reader(self._queryset, self._terms)
        self._repeats = internals.repeats_rows(self._queryset.query)
        keys = self._reader.keys.order_by()
        self._keys = keys.distinct() if self._repeats else keys
        self._locker = Locker(self._reader, self._ordering)
        self._page_size = page_size
        # The keys of the rows last handed out, until the loop is through with them.
        self._unchecked: list[Key] = []

    def plan(self, *, count: bool) -> Plan:
        identity = self._ordering.identity()
        last = self._first_key(self._keyset.order_by(backwards=True))
        if last is None:
            return Plan(identity, None, 0)
        stretch = Stretch(None, last, tuple(self._ceilings(last)))
        total = self._within(self._keys, stretch).count() if count else None
        return Plan(identity, tuple(stretch), total)

    def split(self, parts: int) -> list[Plan]:
        whole = self.plan(count=True)
        if whole.bounds is None:
            return [whole] * parts
        rest = Stretch(*whole.bounds)
        size, larger = divmod(whole.total or 0, parts)
        plans = []
        for index in range(parts - 1):
            share, total = rest._replace(last=rest.after), 0
            wanted = size + (index < larger)
            while total < wanted:
                last, found = self._stride(rest, min(wanted - total, 100 * LARGEST_PAGE))
                if not found:
                    break
                share, total = share._replace(last=last), total + found
                rest = rest._replace(after=last)
            plans.append(Plan(whole.identity, tuple(share) if total else None, total))
        # The last share runs to the end, whatever has been added or deleted since the count.
        return [*plans, Plan(whole.identity, tuple(rest), size)]

    def verify(self, plan: Plan) -> None:
        found = self._ordering.identity()
        # A fix may add a filter, as the saved position still holds for the rows that are left.
        if not set(plan.identity) <= set(found):
            now, saved = map(_spelled, (found, plan.identity))
            raise SourceChangedError(
                f"This loop now walks {now}, but its saved position is in {saved}. "
                "Put the QuerySet back as it was, or restart the job. If a plain loop goes around "
                "this one, make that a step.iterate() too."
            )

    def label(self, key: Key) -> Any:
        values = self._ordering.values(key)
        parts = [self._primary_value(index, values[index]) for index in self._ordering.primary]
        return parts[0] if len(parts) == 1 else tuple(parts)

    def items(self, plan: Plan, after: Key | None) -> Iterator[tuple[Key, Item]]:
        size = min(FIRST_PAGE, self._page_size)
        watched = self._ordering.attributes if self._reader.has_instances else []
        rest = self._resume(plan, after)
        while rest:
            began = monotonic()
            keys, rows = self._page(rest, size)
            fetched = monotonic()
            page = zip(keys, rows, strict=True)
            yield from self._watch(page, watched) if watched else page
            size = min(_next_size(size, fetched - began, monotonic() - fetched), self._page_size)
            rest = self._advance(rest, keys)

    def batches(
        self, plan: Plan, after: Key | None, size: int, first_end: Key | None = None
    ) -> Iterator[tuple[Key, int, list[Item]]]:
        rest = self._resume(plan, after)
        if rest and first_end is not None:
            keys, rows = self._page(rest._replace(last=first_end), ANY_SIZE)
            yield first_end, len(keys), rows
            rest = self._advance(rest, [*keys, first_end])
        while rest:
            keys, rows = self._page(rest, size)
            if keys:
                yield keys[-1], len(keys), rows
            rest = self._advance(rest, keys)

    def ranges(
        self, plan: Plan, after: Key | None, size: int, first_end: Key | None = None
    ) -> Iterator[tuple[Key, int, QuerySet[Any, Item]]]:
        """Yield lazy QuerySets of up to ``size`` rows, each after its last key and its length."""
        # update() refuses a QuerySet that is ordered by an aggregate.
        rows = self._queryset.order_by() if self._queryset.query.group_by else self._queryset
        rest = self._resume(plan, after)
        if rest and first_end is not None:
            first = rest._replace(last=first_end)
            keys = self._unchecked = self._fetch_keys(first, ANY_SIZE)
            yield first_end, len(keys), self._within(rows, first)
            rest = self._advance(rest, [*keys, first_end])
        while rest:
            if self._ordering.is_mutable:
                keys = self._unchecked = self._fetch_keys(rest, size)
                found = len(keys)
            else:
                last, found = self._stride(rest, size)
                keys = [last] if found else []
            if keys:
                yield keys[-1], found, self._within(rows, rest._replace(last=keys[-1]))
            rest = self._advance(rest, keys)

    def check_finished(self, after: Key | None) -> None:
        if after in self._unchecked:
            self._check_unmoved(self._unchecked[: self._unchecked.index(after) + 1])

    def refresh(self, items: Sequence[Item]) -> list[Item]:
        return self._locker.refresh(items)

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
        self._reader = Reader(rows, self._terms, stamped=has_stamps(rows))
        self._locker = Locker(self._reader, self._ordering)
        if not self._locker.can_lock:
            raise InvalidSourceError(
                f"save= must lock the rows of {self._queryset.model._meta.label}, which the "
                f"database {self.alias!r} doesn't allow. Walk a table that the job may write to."
            )
        return BulkWriter(saved, self._queryset.db, self._reader.builder.related)

    # Moving along

    def _resume(self, plan: Plan, after: Key | None) -> Stretch | None:
        if plan.bounds is None:
            return None
        stretch = Stretch(*plan.bounds)
        return stretch if after is None else self._advance(stretch, [after])

    def _advance(self, stretch: Stretch, done: list[Key]) -> Stretch | None:
        """Return what is left of a stretch once the loop is through with these rows."""
        self._unchecked = []
        self._check_unmoved(done)
        if not done or done[-1] == stretch.last:
            return None
        return stretch._replace(after=done[-1])

    def _page(self, stretch: Stretch, size: int) -> tuple[list[Key], list[Item]]:
        page = self._reader.separate(self._fetch(self._reader.rows, stretch, size))
        if self._repeats:
            page = page.pick({key: index for index, key in enumerate(page.keys)}.values())
        self._unchecked = page.keys
        return page.keys, self._reader.build(page)

    def _fetch_keys(self, stretch: Stretch, size: int) -> list[Key]:
        return self._reader.to_keys(self._fetch(self._keys, stretch, size))

    def _stride(self, stretch: Stretch, size: int) -> tuple[Key | None, int]:
        """Find the last key of a stretch's first ``size`` rows, and how many there are."""
        if type(stretch.last) is not int:
            keys = self._fetch_keys(stretch, size)
            return keys[-1] if keys else None, len(keys)
        # The database can sum up integers itself, which saves fetching them.
        page = ordered(self._within(self._keys, stretch), self._keyset.order_by())[:size]
        end = Min if self._terms[0].descending else Max
        found = page.aggregate(last=end(self._reader.names[0]), count=Count("*"))
        return found["last"], found["count"]

    # Queries

    def _fetch(self, queryset: Rows, stretch: Stretch, size: int) -> list[Any]:
        in_order = ordered(queryset, self._keyset.order_by())
        found: list[Any] = []
        for conditions in self._keyset.seeks(*self._ends(stretch)):
            run = where(in_order, [*conditions, *self._under(stretch)])
            found += internals.fetch(run[: size - len(found)])
            if len(found) == size:
                break
        return found

    def _within(self, queryset: Rows, stretch: Stretch) -> Rows:
        return where(queryset, [*self._keyset.between(*self._ends(stretch)), *self._under(stretch)])

    def _under(self, stretch: Stretch) -> list[Condition]:
        return [
            unindexed(self._terms[index].compare("<=", value)) for index, value in stretch.ceilings
        ]

    def _ceilings(self, last: Key) -> Iterator[tuple[int, Any]]:
        for index in self._ordering.primary:
            term = self._terms[index]
            if index or term.descending:
                highest = self._first_key([term.expression.desc()])
                yield index, self._ordering.values(last if highest is None else highest)[index]

    def _first_key(self, order: list[OrderBy]) -> Key | None:
        first = internals.fetch(ordered(self._reader.keys, order)[:1])
        return next(iter(self._reader.to_keys(first)), None)

    # Rows that move

    def _watch(
        self, page: Iterable[tuple[Key, Item]], attributes: list[str]
    ) -> Iterator[tuple[Key, Item]]:
        """Check a changed instance at once, since a stop may come before the page ends."""
        for key, row in page:
            read = vars(row).get
            before = list(map(read, attributes))
            yield key, row
            if before != list(map(read, attributes)):
                self._check_unmoved([key])

    def _check_unmoved(self, keys: list[Key]) -> None:
        if not self._ordering.is_mutable:
            return
        # Without its filters, the query is sure to go by the primary key's index.
        unfiltered = internals.unfiltered(self._keys)
        moved = self._moved(unfiltered, keys)
        # A row that has left the QuerySet does no harm, unless it took others with it.
        if moved and (not self._ordering.is_joined or self._keys.query.group_by):
            moved = self._moved(self._keys, moved)
        if moved:
            raise SourceChangedError(
                f"Row {self.label(moved[0])!r} changed its place while a loop walked "
                f"{self._ordering.describe()}, so rows could be repeated or missed. Order by "
                "columns that don't change, or drop order_by() to walk by primary key."
            )

    def _moved(self, queryset: Rows, keys: list[Key]) -> list[Key]:
        """Return those of ``keys`` whose rows now have another key."""
        primary = self._ordering.primary_key
        now = {
            primary(key): key
            for among in self._ordering.among(list(map(primary, keys)))
            for key in self._reader.to_keys(internals.fetch(where(queryset, [among])))
        }
        # As text, NaN equals itself.
        return [
            key
            for key in keys
            if (new := now.get(primary(key), key)) != key and f"{new}" != f"{key}"
        ]

    # Keys

    def _ends(self, stretch: Stretch) -> tuple[Values | None, Values]:
        low = None if stretch.after is None else self._ordering.values(stretch.after)
        return low, self._ordering.values(stretch.last)

    def _primary_value(self, index: int, stored: Any) -> Any:
        """Turn a stored value into the field's own, unless that could not be stored."""
        term, value = self._terms[index], stored
        if term.field is None:
            column, connection = term.expression, term.connection
            for convert in (
                *connection.ops.get_db_converters(column),
                *column.get_db_converters(connection),
            ):
                value = convert(value, column, connection)
        return value if type(value) in SCALARS else stored


def _spelled(identity: tuple[Any, ...]) -> str:
    description, *equalities = identity
    if " ordered by " not in str(description):
        return "another kind of source"
    return f"{description}{' where ' * bool(equalities)}{' and '.join(equalities)}"


def _next_size(size: int, fetching: float, working: float) -> int:
    """Aim for pages that are done before they go stale, yet are worth their query."""
    budget = max(PAGE_SECONDS, 10 * fetching)
    return 4 * size if 4 * working <= budget else max(2, int(size * budget / working))
