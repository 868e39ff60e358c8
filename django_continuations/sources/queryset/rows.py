"""Reading a QuerySet's rows together with their keys, and leaving no trace of the keys in them."""

from collections.abc import Sequence
from operator import attrgetter, itemgetter
from typing import Any

from django.db.models import QuerySet
from django.db.models.query import (
    FlatValuesListIterable,
    NamedValuesListIterable,
    ValuesIterable,
    ValuesListIterable,
)
from django.db.models.utils import create_namedtuple_class

from django_continuations.sources.base import Key
from django_continuations.sources.queryset.keyset import Term


class Reader:
    """Holds a QuerySet that selects keys and rows, and one that selects keys alone."""

    def __init__(self, queryset: QuerySet[Any, Any], terms: Sequence[Term]) -> None:
        self._shape = queryset._iterable_class
        self.names = [f"continuations_key_{index}" for index in range(len(terms))]
        self.rows = queryset.all()
        self.rows.query.standard_ordering = True
        keyed = self.rows.all()
        for name, term in zip(self.names, terms, strict=True):
            keyed.query.add_annotation(term.selected(), name)
        self.keys = keyed.prefetch_related(None).values_list(*self.names, flat=len(terms) == 1)

        self.has_instances = queryset._fields is None  # type: ignore[attr-defined]
        self._primary_key = None
        if self.has_instances and len(terms) == 1 and terms[0].field:
            self._primary_key = attrgetter(queryset.model._meta.pk.attname)
        else:
            self.rows = keyed
        if self._shape is FlatValuesListIterable:
            self.rows._iterable_class = ValuesListIterable

    def separate(self, rows: list[Any]) -> tuple[list[Key], list[Any]]:
        """Return the keys of fetched rows, and the rows as the user's QuerySet gives them."""
        if self._primary_key:
            return list(map(self._primary_key, rows)), rows
        if self.has_instances or issubclass(self._shape, ValuesIterable):
            mappings: list[Any] = list(map(vars, rows)) if self.has_instances else rows
            keys = list(map(itemgetter(*self.names), mappings))
            for name in self.names:
                for mapping in mappings:
                    del mapping[name]
            return keys, rows
        width = len(self.names)
        keys = list(map(itemgetter(*range(-width, 0)), rows))
        if self._shape is FlatValuesListIterable:
            return keys, [row[0] for row in rows]
        if self._shape is NamedValuesListIterable and rows:
            named = create_namedtuple_class(*(n for n in rows[0]._fields if n not in self.names))
            return keys, [tuple.__new__(named, row[:-width]) for row in rows]
        return keys, [row[:-width] for row in rows]
