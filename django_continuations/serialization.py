"""Cursors, state and arguments as readable JSON that comes back equal and of the same type.

A value that JSON lacks is written as an object with one key, a tag: ``{"$decimal": "1.50"}``.
"""

import json
import math
from base64 import b64decode, b64encode
from collections.abc import Callable, Iterable
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from typing import Any, NamedTuple
from uuid import UUID
from zoneinfo import ZoneInfo

from django_continuations.exceptions import InvalidValueError

MAX_BYTES = 1024 * 1024


class Tag(NamedTuple):
    """How one kind of value is written and read."""

    name: str
    kind: type
    write: Callable[[Any], Any]
    read: Callable[[Any], Any]


def _write_moment(value: datetime | time) -> str:
    zone = value.tzinfo.key if isinstance(value.tzinfo, ZoneInfo) else None
    return f"{value.isoformat()} {zone}" if zone else value.isoformat()


def _read_datetime(text: str) -> datetime:
    moment, _, zone = text.partition(" ")
    value = datetime.fromisoformat(moment)
    if not zone:
        return value
    # The offset tells apart the two readings of an hour that the clocks repeat or skip.
    zoned = value.replace(tzinfo=ZoneInfo(zone))
    readings = (zoned, zoned.replace(fold=1))
    return next((each for each in readings if each.utcoffset() == value.utcoffset()), value)


def _read_time(text: str) -> time:
    moment, _, zone = text.partition(" ")
    value = time.fromisoformat(moment)
    return value.replace(tzinfo=ZoneInfo(zone)) if zone else value


_TAGS = (
    Tag("$float", float, repr, float),
    Tag("$bytes", bytes, lambda value: b64encode(value).decode(), b64decode),
    Tag("$decimal", Decimal, str, Decimal),
    Tag("$uuid", UUID, str, UUID),
    Tag("$datetime", datetime, _write_moment, _read_datetime),
    Tag("$date", date, date.isoformat, date.fromisoformat),
    Tag("$time", time, _write_moment, _read_time),
    Tag(
        "$duration",
        timedelta,
        lambda value: [value.days, value.seconds, value.microseconds],
        lambda parts: timedelta(*parts),
    ),
)
_NATIVE = frozenset({type(None), bool, int, str})
_TEXT = frozenset({str})
SCALARS = _NATIVE | {tag.kind for tag in _TAGS}

_to_json = json.JSONEncoder(ensure_ascii=False, check_circular=False).encode


class Codec:
    """Writes and reads the built-in kinds of value, and subclasses of any ``extra`` kinds."""

    def __init__(self, extra: Iterable[Tag] = ()) -> None:
        self._extra = tuple(extra)
        self._by_kind = {tag.kind: tag for tag in _TAGS}
        self._readers: dict[str, Callable[[Any], Any]] = {"$tuple": tuple, "$dict": dict}
        self._readers.update((tag.name, tag.read) for tag in (*_TAGS, *self._extra))

    def dumps(self, value: Any, *, limited: bool = True) -> str:
        try:
            text = _to_json(self._tagged(value))
        except RecursionError:
            raise _too_deep() from None
        except InvalidValueError:
            raise
        except ValueError as error:  # Python limits the digits of an integer written as text.
            raise InvalidValueError(f"A value can't be stored: {error}") from error
        # A lone surrogate, which no database takes, becomes its JSON escape.
        data = text.encode(errors="backslashreplace")
        if limited and len(data) > MAX_BYTES:
            raise InvalidValueError(
                f"A value of {len(data):,} bytes can't be stored: cursors, state and arguments "
                f"are limited to {MAX_BYTES:,} bytes of JSON each. Keep large data in a table "
                "or a file, and store its key."
            )
        return data.decode()

    def loads(self, text: str) -> Any:
        return json.loads(text, object_hook=self._untagged if '"$' in text else None)

    def _tagged(self, value: Any) -> Any:
        kind = type(value)
        if kind in _NATIVE or (kind is float and math.isfinite(value)):
            return value
        if kind is list or kind is tuple:
            native = _NATIVE.issuperset(map(type, value))
            items = value if native else [self._tagged(item) for item in value]
            return items if kind is list else {"$tuple": items}
        if kind is dict:
            if _TEXT.issuperset(map(type, value)) and not _has_tag_like_key(value):
                return {
                    key: item if type(item) in _NATIVE else self._tagged(item)
                    for key, item in value.items()
                }
            return {"$dict": [self._tagged(list(pair)) for pair in value.items()]}
        tag = self._by_kind.get(kind) or next(
            (tag for tag in self._extra if isinstance(value, tag.kind)), None
        )
        if tag is None:
            raise _unstorable(value)
        return {tag.name: tag.write(value)}

    def _untagged(self, value: dict[str, Any]) -> Any:
        if len(value) == 1:
            ((name, content),) = value.items()
            if name in self._readers:
                return self._readers[name](content)
        return value


values = Codec()


def copy(value: Any) -> Any:
    """Return a deep copy of a cursor or state, refusing what could not be stored."""
    kind = type(value)
    if kind in SCALARS:
        return value
    try:
        if kind is list or kind is tuple:
            flat = SCALARS.issuperset(map(type, value))
            return kind(value if flat else map(copy, value))
        if kind is dict:
            if SCALARS.issuperset(map(type, (*value, *value.values()))):
                return value.copy()
            return {copy(key): copy(item) for key, item in value.items()}
    except RecursionError:
        raise _too_deep() from None
    raise _unstorable(value)


def check(value: Any) -> None:
    """Refuse a value of the wrong kind or size, at next to no cost for a small scalar."""
    kind = type(value)
    if kind is int:
        small = value.bit_length() < 2000
    elif kind is str or kind is bytes:
        small = len(value) <= MAX_BYTES // 8
    else:
        small = kind in SCALARS
    if not small:
        values.dumps(value)


def storable(text: str, limit: int = 10_000) -> str:
    """Escape NUL and lone surrogates, and cut the middle out of text that is too long."""
    if len(text) > limit:
        half = limit // 2
        text = f"{text[:half]}\n[{len(text) - 2 * half:,} characters left out]\n{text[-half:]}"
    return text.replace("\0", "\\x00").encode(errors="backslashreplace").decode()


def _has_tag_like_key(value: dict[str, Any]) -> bool:
    # Joining rules out nearly every dict at once.
    return "$" in "".join(value) and any(key.startswith("$") for key in value)


def _too_deep() -> InvalidValueError:
    return InvalidValueError(
        "A value that contains itself, or is nested this deep, can't be stored."
    )


def _unstorable(value: Any) -> InvalidValueError:
    name = type(value).__name__
    if hasattr(value, "_meta") and hasattr(value, "pk"):
        return InvalidValueError(
            f"A {name} instance can't be stored. Pass its primary key (.pk) and load it in the job."
        )
    return InvalidValueError(
        f"A value of type {name} can't be stored. Use None, bool, int, float, str, bytes, Decimal, "
        "UUID, date, time, datetime, timedelta, or a plain list, tuple or dict of these."
    )
