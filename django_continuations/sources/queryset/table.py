"""The rows around a QuerySet that an index can reach, which bound what a statement may cost."""

from collections.abc import Iterator
from contextlib import suppress
from functools import cached_property
from typing import Any

from django.db.models import UniqueConstraint

from django_continuations.sources.queryset import internals, statements
from django_continuations.sources.queryset.internals import Col, Rows
from django_continuations.sources.queryset.ordering import Ordering
from django_continuations.sources.queryset.rows import Reader

# This many rows are read by one statement, whatever the filter.
FEW_ROWS = 1000
_SEEKING_LOOKUPS = {"exact", "in", "gt", "gte", "lt", "lte", "range", "isnull"}


class Table:
    """Holds three QuerySets of keys, each within the next: matching, indexed and all."""

    def __init__(self, keys: Rows, ordering: Ordering) -> None:
        query = keys.query
        self.repeats_rows = internals.repeats_rows(query)
        self.matching = keys.order_by().distinct() if self.repeats_rows else keys.order_by()
        self._terms, self._keyset = ordering.terms, ordering.keyset
        conditions = list(internals.required_conditions(query.where))
        self._indexed = [each for each in conditions if _has_index(query, each)]
        self.is_filtered = bool(conditions or query.extra_tables)
        self.needs_scan = len(self._indexed) < len(conditions)
        """Whether part of the filter must be tried on each row, since no known index serves it."""
        sorted_by = [term.expression for term in self._terms]
        self.is_in_index_order = (
            all(isinstance(each, Col) for each in sorted_by)
            and not ordering.is_joined
            and (ordering.primary[0] == 0 or _leads_index(sorted_by[0].target))
        )
        """If not, the database sorts the rows for each page, and no window would spare it that."""

    @cached_property
    def all(self) -> Rows:
        return self._keys_where([])

    @cached_property
    def indexed(self) -> Rows:
        """The rows that meet the parts of the filter that an index serves."""
        return self._keys_where(self._indexed)

    @cached_property
    def unfiltered(self) -> Rows:
        """Keys by which a row is sure to be looked up in the primary key's index."""
        return self.all if self.is_in_index_order else internals.unfiltered(self.matching)

    @cached_property
    def is_small(self) -> bool:
        return self.has_at_most(FEW_ROWS)

    @property
    def needs_windows(self) -> bool:
        return self.is_filtered and self.is_in_index_order and not self.is_small

    @property
    def seekable(self) -> Rows:
        """Keys, the matching ones among them, of which the first or last is quickly found."""
        return self.all if self.needs_windows else self.matching

    def has_at_most(self, rows: int) -> bool:
        with suppress(statements.StatementTimeout), statements.catching_timeouts(self.matching.db):
            return not internals.fetch(self.primary_keys(self._indexed)[rows : rows + 1])
        return False

    def primary_keys(self, conditions: Any = ()) -> Rows:
        meta = self.matching.model._meta
        rows = internals.reduced(self.matching, conditions, [])
        return rows.values_list(meta.pk_fields[0].attname)

    def _keys_where(self, conditions: list[Any]) -> Rows:
        sorted_by = [term.expression for term in self._terms]
        return Reader(internals.reduced(self.matching, conditions, sorted_by), self._keyset).keys


def _has_index(query: Any, condition: Any) -> bool:
    column = getattr(condition, "lhs", None)
    return (
        isinstance(column, Col)
        and condition.lookup_name in _SEEKING_LOOKUPS
        and condition.rhs_is_direct_value()
        and internals.is_plainly_joined(query, column)
        and _leads_index(column.target)
    )


def _leads_index(field: Any) -> bool:
    return bool(field.db_index or field.unique) or any(
        names[0].lstrip("-") in (field.name, field.attname)
        for names in _indexes(field.model._meta)
        if names
    )


def _indexes(meta: Any) -> Iterator[Any]:
    yield [field.name for field in meta.pk_fields]
    yield from meta.unique_together
    for index in (*meta.indexes, *meta.constraints):
        is_index = index in meta.indexes or isinstance(index, UniqueConstraint)
        if is_index and index.condition is None:
            yield index.fields
