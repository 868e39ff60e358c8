"""Chooses the form field for a type. Lists, tuples and dicts can be typed as JSON."""

import json
import typing
from collections import abc
from contextlib import suppress
from copy import deepcopy
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from enum import Enum, Flag
from types import NoneType
from typing import Any
from uuid import UUID

from django import forms
from django.core.exceptions import ValidationError
from django.core.files.base import File
from django.utils import timezone
from django.utils.duration import duration_string
from django.utils.translation import gettext_lazy as _

from django_continuations.forms import fields
from django_continuations.forms.annotations import UnsupportedParameterError, alternatives

_NOT_A_NUMBER = {"invalid": _("Enter a number. Write it as 1234.5, with no comma.")}

# Only ISO dates, since 01/02/2027 is not the same day for everyone.
SCALARS: dict[Any, abc.Callable[[], forms.Field]] = {
    str: fields.TextField,
    Any: fields.TextField,
    object: fields.TextField,
    bytes: fields.BytesField,
    bool: lambda: fields.BooleanField(widget=fields.Checkbox),
    int: fields.IntegerField,
    float: lambda: forms.FloatField(error_messages=_NOT_A_NUMBER),
    Decimal: lambda: forms.DecimalField(error_messages=_NOT_A_NUMBER),
    UUID: forms.UUIDField,
    date: lambda: forms.DateField(
        input_formats=["%Y-%m-%d"],
        widget=forms.DateInput({"type": "date"}, "%Y-%m-%d"),
        error_messages={"invalid": _("Enter a date such as 2027-01-31.")},
    ),
    time: lambda: fields.TimeField(
        widget=forms.TimeInput({"type": "time", "step": "1"}, "%H:%M:%S"),
        error_messages={"invalid": _("Enter a time such as 14:30.")},
    ),
    datetime: lambda: forms.DateTimeField(
        input_formats=["%Y-%m-%d"],
        widget=forms.DateTimeInput({"type": "datetime-local", "step": "1"}, "%Y-%m-%dT%H:%M:%S"),
        error_messages={"invalid": _("Enter a date and time such as 2027-01-31T14:30.")},
    ),
    timedelta: lambda: fields.DurationField(
        help_text=_("In seconds, or as hours:minutes:seconds."),
        error_messages={"invalid": _("Enter seconds, or hours:minutes:seconds, or P1DT2H.")},
    ),
}
LISTS = (list, abc.Sequence, abc.MutableSequence, abc.Collection, abc.Iterable)
DICTS = (dict, abc.Mapping, abc.MutableMapping)


def allows_none(annotation: Any) -> bool:
    return NoneType in alternatives(annotation, [])


def field_for(annotation: Any, *, takes_lines: bool = False) -> forms.Field:
    notes: list[Any] = []
    kinds = [kind for kind in alternatives(annotation, notes) if kind is not NoneType]
    own = [deepcopy(note) for note in notes if isinstance(note, forms.Field)]
    found = own[:1] or [field for kind in kinds if (field := _plain_field(kind))]
    if not found:
        raise UnsupportedParameterError(_why_not(kinds[0] if kinds else NoneType))
    uploads = [field for field in found if isinstance(field, forms.FileField)]
    field = (uploads or found)[0] if uploads or len(found) == 1 else fields.EitherField(found)
    if isinstance(field.widget, forms.NumberInput):
        # In a number input, a browser drops what it can't read: "1,10" would arrive as 110.
        field.widget = forms.TextInput()
    if takes_lines and isinstance(field, JsonField):
        field.accept_lines()
    hints = [*(note for note in notes if isinstance(note, str)), field.help_text]
    if any(isinstance(each, forms.DateTimeField) for each in found):
        hints.append(_("In the time zone %s.") % timezone.get_current_timezone_name())
    field.help_text = " ".join(str(hint) for hint in hints if hint)
    return field


def _why_not(kind: Any) -> str:
    name = kind.__name__ if isinstance(kind, type) else str(kind)
    advice = "; take its primary key instead" if hasattr(kind, "_meta") else ""
    return f"a value of type {name} can't be typed or uploaded{advice}"


def _plain_field(kind: Any) -> forms.Field | None:
    origin = typing.get_origin(kind) or kind
    if origin is typing.Literal:
        return fields.ChoiceField(value for value in typing.get_args(kind) if value is not None)
    if not isinstance(origin, type):
        return None
    if origin in SCALARS:
        return SCALARS[origin]()
    if issubclass(origin, Enum):
        return fields.FlagField(origin) if issubclass(origin, Flag) else fields.ChoiceField(origin)
    if issubclass(origin, File):
        return forms.FileField(allow_empty_file=True, widget=forms.FileInput)
    if origin in (*LISTS, *DICTS, tuple) or typing.is_typeddict(origin):
        with suppress(UnsupportedParameterError):
            return JsonField(origin, typing.get_args(kind))
    return None


class Number(str):
    """A JSON number as it was typed, so that a ``Decimal`` keeps every digit."""


class Item:
    """Reads the items of a list or dict as their annotation says."""

    def __init__(self, annotation: Any) -> None:
        kinds = set(alternatives(annotation, []))
        self.field = None if kinds & {Any, object} else field_for(annotation)
        self.optional, self.takes_text = NoneType in kinds, str in kinds
        if isinstance(self.field, forms.FileField):
            raise UnsupportedParameterError

    def read(self, value: Any) -> Any:
        if self.field is None or (value is None and self.optional):
            return _untyped(value)
        if isinstance(self.field, JsonField):
            return self.field.read(value)
        if type(value) is str and self.takes_text:
            return value
        if value is None or value == "":
            raise ValidationError(_("An item is empty."), "invalid")
        if type(self.field) is fields.TextField:
            raise ValidationError(_("Put each item in double quotes."), "invalid")
        return self.field.clean(
            str(value) if isinstance(value, str) else json.dumps(_untyped(value))
        )


class JsonField(forms.Field):
    # An empty list is a value.
    empty_values = (None, "")
    takes_lines = False
    advice: Any

    def __init__(self, origin: type, arguments: tuple[Any, ...]) -> None:
        self.kind = list if origin in LISTS else tuple if origin is tuple else dict
        self.fixed = origin is tuple and bool(arguments) and ... not in arguments
        self.items = [Item(each) for each in arguments or (Any, Any) if each is not ...]
        example = '{"a": 1}' if self.kind is dict else '[1, 2] or ["a", "b"]'
        self.advice = self.json_advice = _("Enter JSON, such as %(example)s.") % {
            "example": example
        }
        super().__init__(widget=fields.Lines, help_text=self.advice)

    def accept_lines(self) -> None:
        """Take one item to a line as well, if this is a list of plain values of a known type."""
        item = self.items[0].field
        if self.kind is not dict and not self.fixed and item and not isinstance(item, JsonField):
            self.takes_lines = True
            self.advice = _("Enter one item to a line, or a list in JSON.")
            self.help_text = f"{self.advice} {item.help_text}"

    def to_python(self, value: Any) -> Any:
        if value in self.empty_values:
            return None
        if self.takes_lines and (lines := _lines(value)) is not None:
            return self.kind(map(self._read_line, lines)) or None
        try:
            return self.read(json.loads(value, parse_float=Number, object_pairs_hook=_unique))
        except (ValueError, RecursionError) as error:
            raise ValidationError(f"{self.advice} ({error})", "invalid") from None

    def _read_line(self, line: str) -> Any:
        field: Any = self.items[0].field
        try:
            return field.clean(line)
        except ValidationError as error:
            raise ValidationError(f"“{line}”: {error.messages[0]}", "invalid") from None

    def read(self, value: Any) -> Any:
        if not isinstance(value, dict if self.kind is dict else list):
            raise ValidationError(self.advice, "invalid")
        if isinstance(value, dict):
            keys, items = self.items[0], self.items[-1]
            return {keys.read(key): items.read(item) for key, item in value.items()}
        if not self.fixed:
            return self.kind(map(self.items[0].read, value))
        if len(value) != len(self.items):
            raise ValidationError(
                _("Enter %(count)d items."), "invalid", {"count": len(self.items)}
            )
        return tuple(map(Item.read, self.items, value, strict=True))

    def prepare_value(self, value: Any) -> Any:
        if not isinstance(value, list | tuple | dict):
            return value
        typed = _as_typed(value)
        if self.takes_lines and None not in typed:
            lines = [str(item) for item in typed]
            if _lines(text := "\n".join(lines)) == lines:
                return text
        return json.dumps(typed, ensure_ascii=False)


def _lines(text: str) -> list[str] | None:
    """Return the lines that aren't blank, or None if the text is meant as JSON."""
    if text.lstrip().startswith("["):
        return None
    return [line.strip() for line in text.split("\n") if line.strip()]


def _unique(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(mapping := dict(pairs)) < len(pairs):
        raise ValueError(_("A key is there twice"))
    return mapping


def _untyped(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _untyped(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_untyped(item) for item in value]
    return float(value) if isinstance(value, Number) else value


def _as_typed(value: Any) -> Any:
    if isinstance(value, dict):
        return {_as_typed(key): _as_typed(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_as_typed(item) for item in value]
    if isinstance(value, Enum):
        return fields.ChoiceField([value]).prepare_value(value)
    if isinstance(value, timedelta):
        return duration_string(value)
    return value if isinstance(value, int | float | None) else str(value)
