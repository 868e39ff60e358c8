"""SQL for "the rows between these two keys", in forms that an index can seek to."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

from django.db.backends.base.base import BaseDatabaseWrapper
from django.db.models import Field, Func, Lookup, OrderBy

from django_continuations.sources.queryset.internals import all_of, any_of

# One value for each term of an ordering.
Values = tuple[Any, ...]
# A resolved part of a WHERE clause.
Condition = Any


class Stored(Func):
    """An expression's value as the database holds it.

    A field's Python value may be unstorable, or rounded so that it no longer equals its own row.
    """

    template = "(%(expressions)s)"
    output_field: "Field[Any, Any]" = Field()

    def as_sqlite(self, compiler: Any, connection: Any, **context: Any) -> Any:
        # The plus hides the column's declared type, by which the driver would parse the value.
        return self.as_sql(compiler, connection, template="+(%(expressions)s)")

    def get_db_converters(self, connection: BaseDatabaseWrapper) -> list[Any]:
        return [lambda value, *_: bytes(value) if type(value) is memoryview else value]


class Comparison(Lookup):
    """Compares an expression with stored values. ``rhs`` is a piece of SQL, then its parameters."""

    prepare_rhs = False

    def as_sql(self, compiler: Any, connection: BaseDatabaseWrapper) -> Any:
        sql, params = compiler.compile(self.lhs)
        test, *values = self.rhs
        if connection.vendor == "postgresql":
            # Text takes the type of the other side, where a number would widen a `real`.
            values = [repr(value) if type(value) is float else value for value in values]
        return f"({sql}) {test}", (*params, *values)


@dataclass(frozen=True)
class Term:
    """One column or expression of an ordering."""

    expression: Any
    name: str
    descending: bool
    nullable: bool
    nulls_last: bool
    connection: BaseDatabaseWrapper
    field: "Field[Any, Any] | None" = None
    """Set if keys hold this field's Python value, and not the stored one."""

    @property
    def moves_nulls(self) -> bool:
        """Whether NULLs go to the other end than the database would put them."""
        return self.nulls_last == (self.descending == self.connection.features.nulls_order_largest)

    def reversed(self) -> "Term":
        return replace(self, descending=not self.descending, nulls_last=not self.nulls_last)

    def selected(self) -> Any:
        return self.expression if self.field else Stored(self.expression)

    def order_by(self) -> OrderBy:
        if not self.nullable or not self.moves_nulls:
            return OrderBy(self.expression, self.descending)
        if self.nulls_last:
            return OrderBy(self.expression, self.descending, nulls_last=True)
        return OrderBy(self.expression, self.descending, nulls_first=True)

    def compare(self, operator: str, value: Any) -> Condition:
        return Comparison(self.expression, (f"{operator} %s", self._parameter(value)))

    def among(self, values: Collection[Any]) -> Condition:
        if set(map(type, values)) == {int}:
            # Whole numbers are safe as text, and the driver takes far longer over parameters.
            listed = ",".join(map(str, values))
            if self.connection.vendor == "postgresql" and len(values) > 1:
                return Comparison(self.expression, (f"= ANY('{{{listed}}}')",))
            return Comparison(self.expression, (f"IN ({listed})",))
        marks = ", ".join(["%s"] * len(values))
        return Comparison(self.expression, (f"IN ({marks})", *map(self._parameter, values)))

    def equal(self, value: Any) -> Condition:
        if value is None:
            return Comparison(self.expression, ("IS NULL",))
        return self.compare("=", value)

    def reaching(self, value: Any) -> Condition:
        """Match ``value`` and the values that follow it, NULL aside."""
        return self.compare("<=" if self.descending else ">=", value)

    def beyond(self, value: Any) -> Iterator[Condition]:
        """Match what follows ``value``, in order."""
        if value is not None:
            yield self.compare("<" if self.descending else ">", value)
            if self.nullable and self.nulls_last:
                yield self.equal(None)
        elif not self.nulls_last:
            yield Comparison(self.expression, ("IS NOT NULL",))

    def _parameter(self, value: Any) -> Any:
        if self.field is None or type(value) is int:
            return value
        return self.field.get_db_prep_value(value, self.connection)


class Keyset:
    """A total order. Its stretches run from just after ``low`` up to and including ``high``."""

    def __init__(self, terms: Sequence[Term]) -> None:
        self._terms = terms
        self._backwards = [term.reversed() for term in terms]
        # MariaDB and MySQL seek through an OR, and would scan from the start of an equal prefix.
        self._prefers_or = terms[0].connection.vendor == "mysql"

    def order_by(self, *, backwards: bool = False) -> list[OrderBy]:
        return [term.order_by() for term in (self._backwards if backwards else self._terms)]

    def between(self, low: Values | None, high: Values) -> list[Condition]:
        """Match a whole stretch."""
        conditions = self._until(low, high)
        if low is not None:
            shared = self._shared(low, high)
            conditions.append(self._any(_runs(self._terms, low, shared), low))
            if self._is_bracketed(low, high):
                conditions.append(self._terms[shared].reaching(low[shared]))
        return conditions

    def seeks(self, low: Values | None, high: Values) -> Iterator[list[Condition]]:
        """Cut a stretch into consecutive index ranges.

        After ``(a, b)`` come the rows ``A = a AND B > b`` and then the rows ``A > a``. Joined by
        OR, they would have SQLite and PostgreSQL read every row that ties on ``A`` for each page.
        """
        if low is None or self._prefers_or:
            yield self.between(low, high)
            return
        shared = self._shared(low, high)
        until = self._until(low, high)
        if len(high) > 1:
            until[shared:] = map(unindexed, until[shared:])
        for run in _runs(self._terms, low, shared):
            yield [*run, *until]

    def _until(self, low: Values | None, high: Values) -> list[Condition]:
        shared = self._shared(low, high)
        conditions = [self._terms[index].equal(high[index]) for index in range(shared)]
        conditions.append(self._any(_runs(self._backwards, high, shared, inclusive=True), high))
        if self._is_bracketed(low, high):
            conditions.append(self._backwards[shared].reaching(high[shared]))
        return conditions

    def _any(self, runs: Iterator[list[Any]], key: Values) -> Condition:
        branches = [all_of(run) for run in runs]
        if self._prefers_or and key[0] is None:
            # A branch that matches nothing stops IS NULL from being taken for an equal prefix.
            never: list[Any] = [self._terms[-1].compare(sign, key[-1]) for sign in "<>"]
            branches.append(all_of(never))
        return any_of(branches)

    def _shared(self, low: Values | None, high: Values) -> int:
        """Count the leading terms, short of the last, that keep one value through a stretch."""
        if low is None or self._prefers_or:
            return 0
        last = len(high) - 1
        return next((index for index in range(last) if low[index] != high[index]), last)

    def _is_bracketed(self, low: Values | None, high: Values) -> bool:
        """Whether a plain bound on the first term that varies holds, and would narrow a scan."""
        index = self._shared(low, high)
        if index == len(high) - 1:
            return False
        if low is None:
            return not self._terms[index].nullable
        return low[index] is not None and high[index] is not None


def unindexed(condition: Condition) -> Condition:
    """Hide a distant bound from SQLite, which takes any range with two ends for a narrow one."""
    return Stored(condition)


def _runs(
    terms: Sequence[Term], key: Values, first: int, *, inclusive: bool = False
) -> Iterator[list[Condition]]:
    """Match what follows ``key`` by the terms from ``first`` on, one run of rows after another."""
    for index in reversed(range(first, len(terms))):
        tied = [terms[earlier].equal(key[earlier]) for earlier in range(first, index)]
        if inclusive and index == len(terms) - 1:
            # The last term is part of the primary key, so it is never NULL.
            yield [*tied, terms[index].reaching(key[index])]
        else:
            yield from ([*tied, condition] for condition in terms[index].beyond(key[index]))
