"""SQL for "the rows between these two keys", in forms that an index can seek to."""

from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, replace
from operator import itemgetter
from typing import Any, NamedTuple

from django.db.backends.base.base import BaseDatabaseWrapper
from django.db.models import Field, Func, IntegerField, Lookup, OrderBy

from django_continuations.serialization import SCALARS
from django_continuations.sources.base import Key
from django_continuations.sources.queryset import internals, statements
from django_continuations.sources.queryset.internals import (
    Raw,
    Rows,
    all_of,
    any_of,
    ordered,
    where,
)

# One value for each term of an ordering.
Values = tuple[Any, ...]
# A resolved part of a WHERE clause.
Condition = Any


class Stored(Func):
    """An expression's value as the database holds it.

    A field's Python value may be unstorable, or rounded so that it no longer equals its own row.
    """

    template = "(%(expressions)s)"
    output_field: Field[Any, Any] = Field()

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
    field: Field[Any, Any] | None = None
    """Set if keys hold this field's Python value, and not the stored one."""

    @property
    def moves_nulls(self) -> bool:
        """Whether NULLs go to the other end than the database would put them."""
        return self.nulls_last == (self.descending == self.connection.features.nulls_order_largest)

    def reversed(self) -> Term:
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
        return Comparison(self.expression, (f"{operator} %s", self.parameter(value)))

    def among(self, values: Collection[Any]) -> Condition:
        if set(map(type, values)) == {int}:
            # Whole numbers are safe as text, and the driver takes far longer over parameters.
            listed = ",".join(map(str, values))
            if self.connection.vendor == "postgresql":
                return Comparison(self.expression, (f"= ANY('{{{listed}}}')",))
            return Comparison(self.expression, (f"IN ({listed})",))
        marks = ", ".join(["%s"] * len(values))
        return Comparison(self.expression, (f"IN ({marks})", *map(self.parameter, values)))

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

    def to_python(self, stored: Any) -> Any:
        """Turn a stored value into the field's own, unless that could not be stored."""
        if self.field:
            return stored
        [(value,)] = internals.converter([self.expression], self.connection.alias)([(stored,)])
        return value if type(value) in SCALARS else stored

    def parameter(self, value: Any) -> Any:
        if self.field is None or type(value) is int:
            return value
        return self.field.get_db_prep_value(value, self.connection)


class KeyRange(NamedTuple):
    """The rows from just after one key up to and including another. A plan stores it as a tuple."""

    after: Key | None
    last: Key
    ceilings: tuple[tuple[int, Any], ...]
    """The highest value of each primary key column, by its place in a key.

    They keep out new rows that sort before the last one.
    """

    def beyond(self, key: Key) -> KeyRange | None:
        return None if key == self.last else self._replace(after=key)


class Keyset:
    """A total order, and the queries for ranges of it."""

    def __init__(self, terms: Sequence[Term], primary_key: Callable[[Key], Any]) -> None:
        self._terms, self.primary_key = terms, primary_key
        self._backwards = [term.reversed() for term in terms]
        # MariaDB and MySQL seek through an OR, and would scan from the start of an equal prefix.
        self._prefers_or = terms[0].connection.vendor == "mysql"
        self.selected = {f"continuations_key_{n}": term.selected() for n, term in enumerate(terms)}
        """The annotations that hold a row's key."""
        self._convert = internals.converter(list(self.selected.values()), terms[0].connection.alias)
        field = terms[0].field if len(terms) == 1 else None
        self.is_numbered = isinstance(field, IntegerField)
        """Whether each key is one whole number."""

    def values(self, key: Key) -> Values:
        return (key,) if len(self._terms) == 1 else tuple(key)

    def to_keys(self, raws: list[Raw], start: int = 0) -> list[Key]:
        """Return the keys that raw rows hold from the column ``start`` on."""
        keys = self._convert(map(itemgetter(slice(start, start + len(self._terms))), raws))
        return list(map(itemgetter(0), keys) if len(self._terms) == 1 else keys)

    def within(self, rows: Rows, key_range: KeyRange) -> Rows:
        return where(rows, [*self._between(*self._ends(key_range)), *self._under(key_range)])

    def fetch(self, rows: Rows, key_range: KeyRange, size: int) -> list[Raw]:
        found: list[Raw] = []
        for run in self._in_runs(rows, key_range):
            found += internals.fetch(run[: size - len(found)])
            if len(found) == size:
                break
        return found

    def first(self, keys: Rows, order: list[OrderBy]) -> Key | None:
        return next(iter(self.to_keys(internals.fetch(ordered(keys, order)[:1]))), None)

    def nth(self, keys: Rows, key_range: KeyRange, index: int) -> Key | None:
        """Return the key that has ``index`` others before it in a range, if there is one."""
        runs = list(self._in_runs(keys, key_range))
        for run in runs:
            if found := internals.fetch(run[index : index + 1]):
                return self.to_keys(found)[0]
            if index and run is not runs[-1]:
                index = max(0, index - statements.count(run[:index]))
        return None

    def sum_up(self, keys: Rows, key_range: KeyRange, size: int) -> tuple[Key | None, int]:
        """Return the last of a range's first ``size`` numbered keys, and how many there are."""
        [run], [name] = self._in_runs(keys, key_range), self.selected
        end = "MIN" if self._terms[0].descending else "MAX"
        found = internals.fetch(run[:size], f"SELECT {end}({name}), COUNT(*) FROM ({{}}) page")
        last, count = found[0] if found else (None, 0)
        return last, count

    def order_by(self, *, backwards: bool = False) -> list[OrderBy]:
        return [term.order_by() for term in (self._backwards if backwards else self._terms)]

    def _in_runs(self, rows: Rows, key_range: KeyRange) -> Iterator[Rows]:
        in_order = ordered(rows, self.order_by())
        for conditions in self._seeks(*self._ends(key_range)):
            yield where(in_order, [*conditions, *self._under(key_range)])

    def _ends(self, key_range: KeyRange) -> tuple[Values | None, Values]:
        low = None if key_range.after is None else self.values(key_range.after)
        return low, self.values(key_range.last)

    def _under(self, key_range: KeyRange) -> list[Condition]:
        terms, ceilings = self._terms, key_range.ceilings
        return [_unindexed(terms[index].compare("<=", value)) for index, value in ceilings]

    def _between(self, low: Values | None, high: Values) -> list[Condition]:
        """Match a whole range."""
        conditions = self._until(low, high)
        if low is not None:
            shared = self._shared(low, high)
            conditions.append(self._any(_runs(self._terms, low, shared), low))
            if self._is_bracketed(low, high):
                conditions.append(self._terms[shared].reaching(low[shared]))
        return conditions

    def _seeks(self, low: Values | None, high: Values) -> Iterator[list[Condition]]:
        """Cut a range into consecutive index ranges.

        After ``(a, b)`` come the rows ``A = a AND B > b`` and then the rows ``A > a``. Joined by
        OR, they would have SQLite and PostgreSQL read every row that ties on ``A`` for each page.
        """
        if low is None or self._prefers_or:
            yield self._between(low, high)
            return
        shared = self._shared(low, high)
        until = self._until(low, high)
        if len(high) > 1:
            until[shared:] = map(_unindexed, until[shared:])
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
        """Count the leading terms, short of the last, that keep one value through a range."""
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


def _unindexed(condition: Condition) -> Condition:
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
