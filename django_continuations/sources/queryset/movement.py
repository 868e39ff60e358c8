"""Noticing rows whose keys no longer say where they are, which a loop would repeat or miss."""

from collections import deque
from collections.abc import Iterable, Iterator
from typing import Any, NoReturn

from django_continuations.exceptions import InvalidSourceError, SourceChangedError
from django_continuations.sources.base import Key
from django_continuations.sources.queryset import internals
from django_continuations.sources.queryset.internals import Rows, where
from django_continuations.sources.queryset.keyset import KeyRange
from django_continuations.sources.queryset.ordering import Ordering
from django_continuations.sources.queryset.table import Table

# An item step may still be working on a row that was read this many rows ago.
REMEMBERED_ROWS = 10_000
# A type that sorts one way and compares another, as ENUM does, shows it within a few values.
TRIED_VALUES = 10


class MovementCheck:
    def __init__(self, table: Table, ordering: Ordering) -> None:
        self._table, self._ordering, self._keyset = table, ordering, ordering.keyset
        self._pages: deque[list[Key]] = deque()
        self._recent: dict[Any, Key] = {}
        self._rest: KeyRange | None = None
        self._tried: list[Any] = []

    def hand_out(self, keys: list[Key], rest: KeyRange) -> None:
        """Note a page that was read from the start of ``rest``."""
        if not self._ordering.is_mutable or not keys:
            return
        self._rest = rest
        for key in keys:
            if self._recent.setdefault(self._ordering.primary_key(key), key) is not key:
                self._refuse(key)
        self._pages.append(keys)
        while len(self._recent) - len(self._pages[0]) >= REMEMBERED_ROWS:
            oldest = self._pages.popleft()
            self._check_behind(oldest, rest)
            for key in oldest:
                del self._recent[self._ordering.primary_key(key)]

    def check_finished(self, after: Key | None) -> None:
        if self._rest and after is not None:
            if after in (page := self._pages[-1]):
                self.check_unmoved(page[: page.index(after) + 1])
            self._check_behind(list(self._recent.values()), self._rest._replace(after=after))

    def watch(self, page: Iterable[tuple[Key, Any]]) -> Iterator[tuple[Key, Any]]:
        """Check a changed instance at once, since a stop may come before the page ends."""
        attributes = self._ordering.attributes
        for key, row in page:
            read = vars(row).get
            before = list(map(read, attributes))
            yield key, row
            if before != list(map(read, attributes)):
                self.check_unmoved([key])

    def check_unmoved(self, keys: list[Key]) -> None:
        if not self._ordering.is_mutable:
            return
        matching = self._table.matching
        moved = self._moved(self._table.unfiltered, keys)
        # A row that has left the QuerySet does no harm, unless it took others with it.
        if moved and (not self._ordering.is_joined or matching.query.group_by):
            moved = self._moved(matching, moved)
        if moved:
            self._refuse(moved[0])

    def check_place(self, key: Key) -> None:
        """Refuse a key that doesn't lead back to its row's place. A loop goes on from keys."""
        pairs = list(zip(self._ordering.terms, self._keyset.values(key), strict=True))
        doubtful = [
            index
            for index, (term, value) in enumerate(pairs)
            if not term.field and not isinstance(value, int | None)
        ]
        if not doubtful:
            return
        equal = [term.equal(value) for term, value in pairs]
        table = self._table
        rows = table.matching if table.matching.query.group_by else table.unfiltered
        finds_its_place = self._key_of(where(rows, equal), key) is not None and all(
            self._sorts_as_it_compares(pairs, index) for index in doubtful
        )
        # Unless the row has just been deleted or moved.
        if not finds_its_place and self._key_of(rows, key) == key:
            raise InvalidSourceError(
                f"A loop over {self._ordering.describe()} can't go on from row "
                f"{self._ordering.label(key)!r}: the database doesn't find its place again by the "
                f"values that it gave, {key!r}. That happens with an ENUM, a 4-byte FLOAT, or an "
                "hour that the clocks repeat under USE_TZ=False. Order by a Cast() or by another "
                "column, or drop order_by() to walk by primary key."
            )

    def _sorts_as_it_compares(self, pairs: list[tuple[Any, Any]], index: int) -> bool:
        """Whether the values from this one on, and those up to it, each begin with it."""
        term, value = pairs[index]
        if value in self._tried or len(self._tried) == TRIED_VALUES:
            return True
        self._tried.append(value)
        rows = where(self._table.seekable, [each.equal(tied) for each, tied in pairs[:index]])
        for side in (term, term.reversed()):
            first = self._keyset.first(where(rows, [side.reaching(value)]), [side.order_by()])
            if first is None or self._keyset.values(first)[index] == value:
                continue
            # A collation may take two spellings for one value.
            if self._key_of(where(rows, [term.equal(value)]), first) is None:
                return False
        return True

    def _check_behind(self, keys: list[Key], rest: KeyRange) -> None:
        """Refuse to go on if one of these rows has moved into what is still to be read."""
        matching = self._table.matching
        moved = self._moved(self._table.unfiltered, keys)
        if ahead := moved and self._moved(self._keyset.within(matching, rest), moved):
            self._refuse(ahead[0])

    def _key_of(self, rows: Rows, key: Key) -> Key | None:
        return next(iter(self._keys_now(rows, [key]).values()), None)

    def _keys_now(self, rows: Rows, keys: list[Key]) -> dict[Any, Key]:
        primary_key = self._ordering.primary_key
        return {
            primary_key(key): key
            for among in self._ordering.among(list(map(primary_key, keys)))
            for key in self._keyset.to_keys(internals.fetch(where(rows, [among])))
        }

    def _moved(self, rows: Rows, keys: list[Key]) -> list[Key]:
        """Return those of ``keys`` whose rows now have another key."""
        primary_key, now = self._ordering.primary_key, self._keys_now(rows, keys)
        # As text, NaN equals itself.
        return [
            key
            for key in keys
            if (new := now.get(primary_key(key), key)) != key and f"{new}" != f"{key}"
        ]

    def _refuse(self, key: Key) -> NoReturn:
        raise SourceChangedError(
            f"Row {self._ordering.label(key)!r} changed its place while a loop walked "
            f"{self._ordering.describe()}, so rows could be repeated or missed. Order by "
            "columns that don't change, or drop order_by() to walk by primary key."
        )
