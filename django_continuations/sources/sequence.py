"""Lists, tuples, ranges and other sequences, walked by index."""

import dataclasses
import json
from collections.abc import Iterator, Mapping, MappingView, Sequence, Set
from datetime import UTC, date, datetime, time, timedelta, tzinfo
from enum import Enum
from functools import cached_property
from hashlib import sha256
from itertools import pairwise
from numbers import Number
from pathlib import PurePath
from types import FunctionType, SimpleNamespace
from typing import Any
from uuid import UUID

from django.db.models import Manager, Model
from django.utils import translation
from django.utils.functional import Promise

from django_continuations.exceptions import InvalidSourceError, SourceChangedError
from django_continuations.sources.base import Plan, Source

_JSON_KINDS = frozenset({type(None), bool, int, float, str})
_ITEMS_PER_DIGEST_UPDATE = 1000


class SequenceSource[Item](Source[Item]):
    """A sequence as it stood when the loop began. An item's key is its index."""

    def __init__(self, sequence: Sequence[Item]) -> None:
        if advice := _advice(sequence):
            raise InvalidSourceError(
                f"A loop over this {type(sequence).__name__} can't be resumed. {advice}"
            )
        # A copy, so that a loop which changes its list neither skips nor repeats an item.
        self._items: Sequence[Any] = sequence if isinstance(sequence, range) else tuple(sequence)
        try:
            self._length = len(self._items)
        except OverflowError:
            raise InvalidSourceError(
                f"{sequence} is too long to count. For a loop with no end, use step.advance()."
            ) from None

    def plan(self, *, count: bool) -> Plan:
        return self.split(1)[0]

    def split(self, parts: int) -> list[Plan]:
        edges = (self._length * part // parts for part in range(parts + 1))
        return [
            Plan((self._length, self._fingerprint), (start, stop), stop - start)
            for start, stop in pairwise(edges)
        ]

    def verify(self, plan: Plan) -> None:
        if plan.identity != (self._length, self._fingerprint):
            raise SourceChangedError(
                f"The sequence, now of {self._length:,} items, differs in its contents or order "
                "from when the loop began, so going on could skip or repeat items. Build the same "
                "sequence in every execution (an earlier step can keep it in self.state), or "
                "restart the job."
            )

    def items(self, plan: Plan, after: int | None) -> Iterator[tuple[int, Item]]:
        start, stop = plan.bounds
        if after is not None:
            start = after + 1
        return enumerate(self._items[start:stop], start)

    def label(self, key: int) -> int:
        return key

    @cached_property
    def _fingerprint(self) -> str:
        if isinstance(self._items, range):
            # Its length and its first two numbers fix a range.
            return f"range {list(self._items[:2])}"
        digest = sha256()
        try:
            for start in range(0, self._length, _ITEMS_PER_DIGEST_UPDATE):
                digest.update(_text(self._items[start : start + _ITEMS_PER_DIGEST_UPDATE]).encode())
        except RecursionError:
            raise _unrecognisable("an item that contains itself") from None
        return digest.hexdigest()


def _advice(source: object) -> str | None:
    """Say what to write in place of something that is no resumable sequence."""
    match source:
        case str() | bytes() | bytearray() | PurePath():
            return "For the rows of a file, pass Csv(path). For characters, pass list(text)."
        case Sequence():
            return None
        case Mapping() | MappingView():
            return "Pass sorted(mapping) or sorted(mapping.items()), whose order is fixed."
        case Set():
            return "Its order differs between processes. Pass sorted(items)."
        case Manager():
            return "Pass its QuerySet: add .all()."
        case type() if issubclass(source, Model):
            return f"Pass a QuerySet: {source.__name__}.objects.all()."
        case _ if hasattr(source, "read"):
            return "For the rows of a CSV file, pass Csv(file)."
        case Iterator():
            return (
                "It can be read only once. Pass the QuerySet or Csv that it reads from, or "
                "list(items) if they are the same in every execution, or keep your own cursor "
                "with step.set()."
            )
    return "Pass a QuerySet, a Csv, or a sequence such as a list or a range."


def _text(value: object) -> str:
    return json.dumps(_essence(value), check_circular=False)


def _essence(value: Any) -> Any:
    """Reduce a value to JSON that tells it from others, and is the same in every process."""
    if type(value) in _JSON_KINDS:
        return value
    match value:
        case list() | tuple():
            flat = _JSON_KINDS.issuperset(map(type, value))
            return value if flat else [_essence(each) for each in value]
        case Mapping() if all(type(key) is str for key in value):
            return {"mapping": {key: _essence(value[key]) for key in sorted(value)}}
        case Mapping():
            return {"pairs": sorted(map(_text, value.items()))}
        case Model():
            # Until it is saved, a default such as uuid4 gives it a new key in each execution.
            if value.pk is None or (value._state.adding and value._meta.pk.has_default()):
                raise _unrecognisable(f"an unsaved {type(value).__name__}")
            return {"model": [value._meta.label, str(value.pk)]}
        case Enum():
            return {"enum": [type(value).__name__, value.name or value.value]}
        case str():
            return value
        case Promise():
            with translation.override(None):
                return str(value)
        case bytes() | bytearray() | memoryview():
            return {"bytes": value.hex()}
        case datetime() if value.utcoffset() is not None:
            return {"instant": str(value - datetime.min.replace(tzinfo=UTC))}
        case PurePath():
            return {"path": str(value)}
        case Number() | UUID() | date() | time() | timedelta() | range():
            return {type(value).__name__: str(value)}
        case tzinfo() if type(value).__str__ is not object.__str__:
            return {"zone": str(value)}
        case Set():
            return {"set": sorted(map(_text, value))}
        case Sequence():
            return _essence(tuple(value))
        case type() | FunctionType() if "<" not in value.__qualname__:
            return {"name": [value.__module__, value.__qualname__]}
        case SimpleNamespace():
            return _essence(vars(value))
        case _ if dataclasses.is_dataclass(value) and not isinstance(value, type):
            names = (field.name for field in dataclasses.fields(value) if field.compare)
            return {
                "dataclass": _essence([type(value).__name__, *map(value.__getattribute__, names)])
            }
    raise _unrecognisable(f"a value of type {type(value).__name__}")


def _unrecognisable(what: str) -> InvalidSourceError:
    return InvalidSourceError(
        f"The sequence holds {what}, which can't be recognised on resume. Loop over plain values "
        "instead, such as names, keys or dicts, and build or look up each object inside the loop."
    )
