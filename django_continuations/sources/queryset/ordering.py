"""The total order that a QuerySet is walked in, and the description that recognises it."""

from collections.abc import Callable, Iterator, Sequence
from datetime import date, datetime
from itertools import groupby
from operator import itemgetter
from typing import Any
from uuid import UUID

from django.core.exceptions import EmptyResultSet, FullResultSet
from django.db import connections
from django.db.models import OrderBy, QuerySet
from django.db.models.functions import Left
from django.db.models.lookups import Exact

from django_continuations.sources.base import Key
from django_continuations.sources.queryset import internals, validation
from django_continuations.sources.queryset.internals import Col
from django_continuations.sources.queryset.keyset import Condition, Keyset, Term

# MariaDB and MySQL sort long values by their start alone (max_sort_length), yet compare them whole.
_SORTED_CHARACTERS = 255
# From 1,000, MariaDB turns a list into a join, and SQLite may refuse it.
LISTED_VALUES = 900
# Values whose text is the same in every process.
_NAMEABLE = (int, str, UUID, date)


class Ordering:
    """A QuerySet's explicit ordering, completed by its primary key.

    The terms refer to tables that this joins to ``queryset``, which must be a private copy.
    """

    def __init__(self, queryset: QuerySet[Any, Any]) -> None:
        self._query = query = queryset.query
        self._connection = connections[queryset.db]
        self._compiler = internals.compiler_for(queryset)
        alias = query.get_initial_alias()
        self._primary = [field.get_col(alias) for field in queryset.model._meta.pk_fields]

        orders = list(self._explicit())
        # Ties run the way of the last term, so that one scan of an index serves both.
        descending = orders[-1].descending if orders else not query.standard_ordering
        orders += [OrderBy(column, descending) for column in self._primary]

        self.terms: list[Term] = []
        places: dict[Any, int] = {}
        for order in orders:
            expression = self._own(order.expression)
            if expression not in places and not all(key in places for key in self._primary):
                places[expression] = len(self.terms)
                self.terms.append(self._term(expression, order))
        self.primary = [places[column] for column in self._primary]
        """Where the columns of the primary key are among the terms."""

        read = [column for term in self.terms for column in internals.columns(term.expression)]
        own = [column for column in read if not internals.relations(query, column.alias)]
        self.attributes = [column.target.attname for column in own if column not in self._primary]
        """The attributes of an instance that, if changed, move it."""
        self.is_joined = len(own) < len(read)
        self.is_mutable = len(self.terms) > len(self.primary)
        self.primary_key: Callable[[Key], Any] = (
            itemgetter(*self.primary) if len(self.terms) > 1 else lambda key: key
        )
        """Picks the primary key out of a key."""
        self.keyset = Keyset(self.terms, self.primary_key)

    def label(self, key: Key) -> Any:
        """Return the primary key as the model has it, unless that could not be stored."""
        values = (key,) if len(self.terms) == 1 else key
        parts = [self.terms[index].to_python(values[index]) for index in self.primary]
        return parts[0] if len(parts) == 1 else tuple(parts)

    def among(self, primary_keys: Sequence[Any]) -> Iterator[Condition]:
        """Match the rows with these primary keys, as many at a time as one statement should."""
        terms = [self.terms[index] for index in self.primary]
        size = LISTED_VALUES // len(terms)
        for start in range(0, len(primary_keys), size):
            keys = primary_keys[start : start + size]
            if len(terms) == 1:
                yield terms[0].among(keys)
            else:
                # The planner's time grows with the number of alternatives.
                yield internals.any_of(
                    internals.all_of(
                        [
                            *map(Term.equal, terms[:-1], start, strict=True),
                            terms[-1].among([key[-1] for key in rest]),
                        ]
                    )
                    for start, rest in groupby(keys, lambda key: key[:-1])
                )

    def describe(self) -> str:
        """Name the model and the order."""
        order = ", ".join(
            f"{'-' * term.descending}{term.name}"
            + (f" (nulls {'last' if term.nulls_last else 'first'})" if term.nullable else "")
            for term in self.terms
        )
        return f"{self._query.get_meta().label} ordered by {order}"

    def identity(self) -> tuple[str, ...]:
        """Return the description, the place and the filter's equalities.

        Other parts of the filter may hold ``now()``.
        """
        places = [f"in the schema {name}" for name in self._schemas()]
        places.append(f"in the database {self._connection.alias!r}")
        return self.describe(), *places, *sorted(set(self._equalities()))

    def _schemas(self) -> list[str]:
        """Return PostgreSQL's current schema, and the one in which it finds the model's table."""
        connection = self._connection
        if connection.vendor != "postgresql":
            return []
        found = "SELECT relnamespace::regnamespace::text FROM pg_class WHERE oid = to_regclass(%s)"
        sql = f"SELECT quote_ident(current_schema()), ({found})"
        table = connection.ops.quote_name(self._query.get_meta().db_table)
        [names] = internals.execute(connection.alias, sql, [table])
        return list(dict.fromkeys(filter(None, names)))

    def _explicit(self) -> Iterator[OrderBy]:
        if not self._query.order_by:
            return
        try:
            orders = self._compiler.get_order_by()
        except EmptyResultSet, FullResultSet:
            validation.refuse(
                self._query,
                "is ordered by a value that is the same for every row, such as an empty Subquery",
                "Leave it out of order_by().",
            )
        for order, _ in orders:
            if hasattr(order.expression, "get_cols"):
                yield from (OrderBy(col, order.descending) for col in order.expression.get_cols())
            else:
                validation.check_term(self._query, order.expression)
                yield order

    def _own(self, expression: Any) -> Any:
        """Give one spelling to a primary key column, which has several if it's a relation."""
        if isinstance(expression, Col):
            for column in self._primary:
                if (column.alias, column.target) == (expression.alias, expression.target):
                    return column
        return expression

    def _term(self, expression: Any, order: OrderBy) -> Term:
        primary = expression in self._primary
        nulls_last = order.descending != self._connection.features.nulls_order_largest
        return Term(
            expression=expression if primary else self._sortable(expression),
            name=self._name(expression),
            descending=order.descending,
            nullable=not primary and self._is_nullable(expression),
            nulls_last=bool(order.nulls_last or (nulls_last and not order.nulls_first)),
            connection=self._connection,
            field=_plain_field(expression.target) if primary else None,
        )

    def _name(self, expression: Any) -> str:
        if isinstance(expression, Col):
            return internals.path(self._query, expression)
        sql, params = self._compiler.compile(expression)
        return str(sql % tuple(map(str, params)))

    def _is_nullable(self, expression: Any) -> bool:
        if not isinstance(expression, Col):
            return True
        outer = internals.is_outer_joined(self._query, expression)
        return outer or expression.target.null or expression.target.generated

    def _sortable(self, expression: Any) -> Any:
        text = validation.internal_type(expression) in ("CharField", "TextField", "BinaryField")
        if text and self._connection.vendor == "mysql":
            length = expression.output_field.max_length
            if not length or length > _SORTED_CHARACTERS:
                return Left(expression, _SORTED_CHARACTERS)
        return expression

    def _equalities(self) -> Iterator[str]:
        for node in internals.required_conditions(self._query.where):
            if isinstance(node, Exact) and node.rhs_is_direct_value():
                columns, value = internals.columns(node.lhs), node.rhs
                # A datetime's text depends on its time zone.
                if columns and isinstance(value, _NAMEABLE) and not isinstance(value, datetime):
                    yield f"{', '.join(map(self._name, columns))}={value}"


def _plain_field(field: Any) -> Any:
    """Return the field behind a key column, if its Python values are storable and exact."""
    while field.is_relation:
        field = field.target_field
    built_in = type(field).__module__ == "django.db.models.fields"
    kinds = ("AutoField", "IntegerField", "CharField", "SlugField", "UUIDField", "DateField")
    return field if built_in and field.get_internal_type().endswith(kinds) else None
