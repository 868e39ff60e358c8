"""Reading a QuerySet's rows together with their keys, and leaving no trace of the keys in them."""

from collections.abc import Sequence
from copy import deepcopy
from functools import cached_property
from operator import itemgetter
from typing import Any

from django_continuations.exceptions import InvalidSourceError
from django_continuations.sources.base import Key
from django_continuations.sources.queryset import internals, snapshots, validation
from django_continuations.sources.queryset.internals import Raw, Rows
from django_continuations.sources.queryset.keyset import Term


class Reader:
    """Holds a QuerySet that selects rows with their keys, and one that selects keys alone."""

    def __init__(self, queryset: Rows, terms: Sequence[Term]) -> None:
        self._queryset = queryset
        selected = {f"continuations_key_{n}": term.selected() for n, term in enumerate(terms)}
        self.names = list(selected)
        self.rows = internals.annotated(queryset, selected)
        self.keys = self.rows.prefetch_related(None).values_list(*self.names)
        self.has_instances = internals.has_instances(queryset)
        self._convert = internals.converter(list(selected.values()), queryset.db)

    @cached_property
    def builder(self) -> internals.Builder:
        return internals.Builder(self._queryset)

    def to_keys(self, raws: list[Raw], start: int = 0) -> list[Key]:
        """Return the keys that raw rows hold from the column ``start`` on."""
        keys = self._convert(map(itemgetter(slice(start, start + len(self.names))), raws))
        return list(map(itemgetter(0), keys) if len(self.names) == 1 else keys)

    def separate(self, raws: list[Raw]) -> tuple[list[Key], list[Raw]]:
        """Split what ``rows`` gave into keys, and raw rows of the user's QuerySet."""
        start, skip = self.builder.end_of_annotations, len(self.names)
        width = len(self.builder.columns)
        if start == width:
            rest = [raw[:start] for raw in raws]
        else:
            rest = [raw[:start] + raw[start + skip : width + skip] for raw in raws]
        return self.to_keys(raws, start), rest

    def build(self, keys: list[Key], raws: list[Raw], *, prefetch: bool = True) -> list[Any]:
        """Return the items that the user's QuerySet would. Instances get a snapshot."""
        items = self.builder.build(raws)
        if len(items) != len(raws):
            raise InvalidSourceError(
                f"{type(self._queryset).__name__} made {len(items)} items of {len(raws)} rows, so "
                "they can't be matched with their keys. Walk the model's plain QuerySet."
            )
        if self.has_instances:
            model, related = self._queryset.model, self.builder.related
            snapshots.take(model, items, keys, self.versions(raws), related)
        if prefetch:
            self.builder.prefetch(items)
        return items

    def versions(self, raws: list[Raw]) -> list[Raw]:
        """Return values that are equal for two reads of a row, unless it changed in between."""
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
