"""Queries whose cost doesn't grow with the tables."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, Self

from django.db.models import F, Model, OrderBy, Q, QuerySet

from django_continuations import db, display

COUNT_LIMIT = 1000
LARGEST_ID = 2**63 - 1


@dataclass(frozen=True)
class Page[Row: Model]:
    """Part of a history, newest first."""

    rows: list[Row]
    parameter: str
    is_first: bool
    next_before: int | None


@dataclass(frozen=True)
class Count:
    number: int
    is_capped: bool

    @classmethod
    def capped(cls, found: int, limit: int = COUNT_LIMIT) -> Self:
        return cls(min(found, limit), found > limit)

    def __bool__(self) -> bool:
        return self.number > 0

    def __str__(self) -> str:
        return display.number(self.number) + ("+" if self.is_capped else "")


def newest[Row: Model](rows: QuerySet[Row], column: str, value: Any) -> QuerySet[Row]:
    """Filter on a column that is indexed together with the id, and put the newest first.

    Given ``column = value``, PostgreSQL may walk the primary key in the hope of early matches,
    and read millions of rows. Only the right index can serve this range in this order.
    """
    lookups = ("gte", "lte") if db.connection().vendor == "postgresql" else ("exact",)
    matching = rows.filter(**{f"{column}__{lookup}": value for lookup in lookups})
    return matching.order_by(f"-{column}", "-id")


def newest_sorted() -> OrderBy:
    """Order newest first in a way that no index has, so that a filter's own index is used."""
    return (F("id") + 0).desc()


def count(rows: QuerySet[Any], limit: int = COUNT_LIMIT) -> Count:
    return Count.capped(rows.values("id")[: limit + 1].count(), limit)


def page[Row: Model](
    query: Mapping[str, Any],
    parameter: str,
    rows: QuerySet[Row],
    size: int,
    past: Callable[[int], Q] = lambda pk: Q(pk__lt=pk),
) -> Page[Row]:
    """Return the rows that come after the one whose id is ``query[parameter]``."""
    before = as_id(query.get(parameter, ""))
    found = list((rows.filter(past(before)) if before else rows)[: size + 1])
    next_before = found[size - 1].pk if len(found) > size else None
    return Page(found[:size], parameter, not before, next_before)


def as_id(text: str) -> int | None:
    is_number = text.isdecimal() and len(text) <= len(str(LARGEST_ID))
    return int(text) if is_number and int(text) <= LARGEST_ID else None
