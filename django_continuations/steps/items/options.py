"""The options of ``self.step(each=...)``, checked before anything runs."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, NoReturn

from django_continuations.exceptions import InvalidStepError

ITEM_OPTIONS = ("each", "save", "skip", "skip_limit", "parallel", "rate")
MAX_PARALLEL = 1000

_RATE = re.compile(r"\s*([1-9][0-9]{0,8})\s*/\s*([smh])\s*")
_PERIOD_SECONDS = {"s": 1, "m": 60, "h": 3600}


class Rate(NamedTuple):
    items: int
    seconds: int


@dataclass(frozen=True)
class ItemOptions:
    each: Any
    atomic: bool
    is_async: bool
    save: Sequence[str]
    skip: tuple[Any, ...]
    skip_limit: int | None
    parallel: int | None
    rate: Rate | None


def parse(
    name: str,
    *,
    each: Any,
    atomic: bool,
    is_async: bool,
    save: Any = None,
    skip: Any = (),
    skip_limit: Any = 100,
    parallel: Any = None,
    rate: Any = None,
) -> ItemOptions:
    def refuse(problem: str) -> NoReturn:
        raise InvalidStepError(f"Step {name!r} {problem}")

    skip = tuple(skip) if isinstance(skip, list | tuple) else (skip,)
    if not all(isinstance(error, type) and issubclass(error, BaseException) for error in skip):
        refuse(f"needs exception classes for skip=, not {skip!r}.")
    if skip_limit is not None and (type(skip_limit) is not int or skip_limit < 0):
        refuse(f"needs a whole number from 0 up or None for skip_limit=, not {skip_limit!r}.")
    if save is not None and not (save and isinstance(save, list | tuple | set | frozenset)):
        refuse(f'needs a list of field names for save=, such as ["email"], not {save!r}.')
    if parallel is not None and not (type(parallel) is int and 1 <= parallel <= MAX_PARALLEL):
        refuse(f"needs parallel= from 1 to {MAX_PARALLEL}, not {parallel!r}.")
    if atomic and (is_async or (parallel or 1) > 1):
        refuse(
            f"can't be atomic and {'async' if is_async else 'parallel'}: its items would write on "
            "other connections than the one that commits the position. Use save= for the item's "
            "own fields, or partitions= to spread an atomic step over workers."
        )
    if rate is not None:
        if not (match := isinstance(rate, str) and _RATE.fullmatch(rate)):
            refuse(f'needs a rate= such as "60/s", "100/m" or "5/h", not {rate!r}.')
        rate = Rate(int(match[1]), _PERIOD_SECONDS[match[2]])
    parallel = None if atomic else parallel or (1 if is_async else None)
    return ItemOptions(each, atomic, is_async, list(save or ()), skip, skip_limit, parallel, rate)
