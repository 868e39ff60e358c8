"""Reading a QuerySet's rows together with their keys, and leaving no trace of the keys in them."""

from collections.abc import Collection
from copy import deepcopy
from functools import cached_property
from typing import Any, NamedTuple

from django.db.models import Func, TextField

from django_continuations.exceptions import InvalidSourceError
from django_continuations.sources.base import Key
from django_continuations.sources.queryset import internals, related, snapshots, validation
from django_continuations.sources.queryset.internals import Raw, Rows
from django_continuations.sources.queryset.keyset import Keyset


class Page(NamedTuple):
    keys: list[Key]
    raws: list[Raw]
    """The rows as the user's QuerySet selects them."""
    versions: list[Any]
    """Each is equal for two reads of a row, unless the row changed in between."""

    def pick(self, indexes: Collection[int]) -> Page:
        return Page(*([column[index] for index in indexes] for column in self))

    def characters_a_row(self) -> int:
        """Tell about how wide the rows are, from some of them."""
        some = self.raws[:: len(self.raws) // 20 + 1]
        return 1 + sum(length(value) for raw in some for value in raw) // len(some)


def length(value: Any) -> int:
    """Return about how many characters a value takes up in a statement or a result."""
    return len(value if isinstance(value, (str, bytes, memoryview)) else str(value))


class RowStamp(Func):
    """Names one version of a PostgreSQL row. Comparing it spares reading the row twice."""

    output_field = TextField()

    def as_sql(self, compiler: Any, connection: Any, *args: Any, **kwargs: Any) -> Any:
        table = connection.ops.quote_name(compiler.query.base_table)
        return f"concat({table}.xmin, {table}.ctid)", []


class Reader:
    """Holds a QuerySet that selects rows with their keys, and one that selects keys alone."""

    def __init__(self, queryset: Rows, keyset: Keyset, *, stamped: bool = False) -> None:
        self._queryset = queryset
        self.keyset, selected = keyset, dict(keyset.selected)
        if stamped:
            selected["continuations_stamp"] = RowStamp()
        self.rows = internals.annotated(queryset, selected)
        self.keys = self.rows.prefetch_related(None).values_list(*keyset.selected)
        self.stamps = self.rows.prefetch_related(None).values_list(*selected) if stamped else None
        self.save_guard: Any = None
        self.has_instances = internals.has_instances(queryset)
        is_joined, is_prefetched = queryset.query.select_related, internals.has_prefetches(queryset)
        self.has_related = self.has_instances and bool(is_joined or is_prefetched)

    @cached_property
    def builder(self) -> internals.Builder:
        return internals.Builder(self._queryset)

    def separate(self, raws: list[Raw]) -> Page:
        """Take apart what ``rows`` gave."""
        start, skip = self.builder.end_of_annotations, len(self.keyset.selected)
        width = len(self.builder.columns)
        if start == width:
            rest = [raw[:start] for raw in raws]
        else:
            rest = [raw[:start] + raw[start + skip : width + skip] for raw in raws]
        versions = self._versions(rest) if self.stamps is None else [raw[-1] for raw in raws]
        return Page(self.keyset.to_keys(raws, start), rest, versions)

    def build(self, page: Page, *, prefetch: bool = True) -> list[Any]:
        """Return the items that the user's QuerySet would. Instances get a snapshot."""
        items = self.builder.build(page.raws) if page.raws else []
        if len(items) != len(page.raws):
            raise InvalidSourceError(
                f"{type(self._queryset).__name__} made {len(items)} items of {len(page.raws)} "
                "rows, so they can't be matched with their keys. Walk a plain QuerySet."
            )
        if self.has_instances:
            keys = map(self.keyset.primary_key, page.keys)
            snapshots.take(self._queryset.model, items, keys, page.versions)
            if self.save_guard:
                for item in items:
                    item._state.snapshot.guard = self.save_guard
            if joins := self.builder.related:
                joined = [
                    each for item in items for each in snapshots.related_instances(item, joins)
                ]
                self._follow(joined)
        if prefetch and items:
            self._prefetch(items)
        return items

    def _prefetch(self, items: list[Any]) -> None:
        if not (self.has_instances and internals.has_prefetches(self._queryset)):
            return self.builder.prefetch(items)
        # A related manager's QuerySet gives each item the job's own instance, which isn't new.
        earlier = internals.instances_beneath(items).keys() | set(map(id, items))
        self.builder.prefetch(items)
        held = internals.instances_beneath(items)
        self._follow([held[each] for each in held.keys() - earlier])

    def _follow(self, instances: list[Any]) -> None:
        related.follow(instances, self.rows.db, always=bool(self.save_guard))

    def _versions(self, raws: list[Raw]) -> list[Raw]:
        volatile, mutable = self._odd_columns
        if not volatile and not mutable:
            return raws
        versions = list(map(list, raws))
        for version in versions:
            for index in volatile:
                version[index] = None
            for index in mutable:
                # An instance shares the driver's list or dict, and the job may change it in place.
                if isinstance(version[index], list | dict):
                    version[index] = deepcopy(version[index])
        return list(map(tuple, versions))

    @cached_property
    def _odd_columns(self) -> tuple[list[int], list[int]]:
        columns = list(enumerate(self.builder.columns))
        return (
            [n for n, column in columns if validation.is_volatile(column)],
            [n for n, column in columns if not snapshots.is_plain(getattr(column, "target", None))],
        )
