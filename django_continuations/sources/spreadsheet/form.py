"""Takes a spreadsheet's rows through a Django form, in the spelling that its fields expect."""

import re
from collections.abc import Callable, Mapping
from contextlib import suppress
from datetime import date
from functools import partial
from typing import Any

from django import forms
from django.core.exceptions import ValidationError
from django.utils import formats

from django_continuations.sources.base import NoItem
from django_continuations.sources.spreadsheet.cells import NOT_CALCULATED, TYPED, plain, trimmed
from django_continuations.sources.spreadsheet.layout import Column, fold, fold_loosely
from django_continuations.sources.spreadsheet.notation import (
    CURRENCY,
    DATES,
    NUMBERS,
    Notations,
    read_time,
)

FormClass = Callable[..., forms.BaseForm]

_YES_OR_NO = {
    **dict.fromkeys(["yes", "y", "true", "t", "1", "on", "x", "✓", "✔", "ja", "wahr"], True),
    **dict.fromkeys(["oui", "vrai", "sí", "si", "sì", "sim", "verdadero", "vero", "waar"], True),
    **dict.fromkeys(["no", "n", "false", "f", "0", "off", "nein", "falsch", "non", "faux"], False),
    **dict.fromkeys(["não", "falso", "nee", "nej", "onwaar"], False),
}
# What a workbook's errors look like once it is saved as CSV, or its row is in rejected.csv.
_ERRORS = {"#N/A", "#REF!", "#VALUE!", "#DIV/0!", "#NAME?", "#NUM!", "#NULL!", NOT_CALCULATED}
_SHORTENED = re.compile(r"\d[.,]\d{1,5}E\+[12]\d")
_TOTAL = re.compile(
    r"(?i:(grand |sub[- ]?)?totals?|sum|(gesamt|zwischen)?summe|gesamt|totaa?le?)"
    rf"( ?\(.*\)| {CURRENCY})?[-\u2013: ]*"
)


class RowForm:
    """A form's class, and what its fields say about the columns to read."""

    def __init__(self, form: FormClass) -> None:
        self._form = form
        blank = form()
        self._fields, self._input_name = blank.fields, blank.add_prefix
        self._numbers = {
            name for name, field in self._fields.items() if _parses_as(field, *_NUMBERS)
        }

    def columns(self) -> list[Column]:
        """A column goes by its field's name or label, unless that is another field's name."""
        spellings = {
            name: [
                spell(title)
                for spell in (fold, fold_loosely)
                for title in (name, str(field.label or name))
            ]
            for name, field in self._fields.items()
        }
        columns = []
        for name, field in self._fields.items():
            others = [names for other, names in spellings.items() if other != name]
            # Nor may two fields come to share a column through the loss of their punctuation.
            taken = {each for own, _, *loose in others for each in (own, *loose)} - {fold(name)}
            names = tuple(each for each in spellings[name] if each.strip() and each not in taken)
            columns.append(Column(name, names, field.required and not field.disabled))
        return columns

    def undecided_notations(self) -> dict[str, Notations]:
        """Return the fields whose notation only their column can tell."""
        return {
            name: NUMBERS if name in self._numbers else DATES
            for name, field in self._fields.items()
            if (name in self._numbers or _parses_as(field, *_DATES)) and not _states_notation(field)
        }

    def localized_notations(self) -> dict[str, str]:
        """Return the notation of each number that follows the active language."""
        notation = NUMBERS.names[formats.get_format("DECIMAL_SEPARATOR") == ","]
        return {name: notation for name in sorted(self._numbers) if self._fields[name].localize}

    def cleaner(
        self, header: list[str], positions: Mapping[str, int], notations: Mapping[str, str | None]
    ) -> Callable[[list[str]], dict[str, Any] | NoItem]:
        """Return the function that gives a row's ``cleaned_data``, or the reasons to refuse it."""
        found = {name: index for name, index in positions.items() if name in self._fields}
        titles = {name: trimmed(header[index]) for name, index in found.items()}
        readers = [
            (name, self._input_name(name), index, _reader(self._fields[name], notations.get(name)))
            for name, index in found.items()
        ]
        others = [index for name, index in found.items() if name not in self._numbers]
        has_numbers = len(others) < len(found)

        def clean(cells: list[str]) -> dict[str, Any] | NoItem:
            words = " ".join([cells[index] for index in others]).strip()
            if has_numbers and _TOTAL.fullmatch(words):
                return NoItem("This is a row of totals.")
            data: dict[str, Any] = {}
            faults: dict[str, Any] = {}
            for name, input_name, index, read in readers:
                cell = cells[index]
                try:
                    if cell in _ERRORS or cell.startswith(f"{TYPED}#"):
                        raise ValidationError(f"The cell holds the error {plain(cell)}.")
                    data[input_name] = read(cell)
                except ValidationError as error:
                    faults[name] = error.messages
            form = self._form(data)
            if form.is_valid() and not faults:
                return form.cleaned_data
            reasons = []
            for name, messages in (dict(form.errors) | faults).items():
                title = f"{titles.get(name, name)}: " if name in self._fields else ""
                reasons.append(title + " ".join(map(str, messages)))
            return NoItem(" ".join(reasons))

        return clean


_NUMBERS = (forms.IntegerField, forms.FloatField, forms.DecimalField)
_DATES = (forms.DateField, forms.DateTimeField)


def _parses_as(field: forms.Field, *kinds: type[forms.Field]) -> bool:
    """Tell whether a field parses as one of Django's. One with its own parser gets the text."""
    return any(type(field).to_python is kind.to_python for kind in kinds)


def _states_notation(field: forms.Field) -> bool:
    if field.localize or not isinstance(field, _DATES):
        return field.localize
    stock = forms.DateField if isinstance(field, forms.DateField) else forms.DateTimeField
    return "input_formats" in vars(field) or type(field).input_formats is not stock.input_formats


def _reader(field: Any, notation: str | None) -> Callable[[str], Any]:
    if isinstance(field.widget, forms.MultiWidget | forms.FileInput):
        return partial(_refuse_any_value, field)
    if _parses_as(field, *_NUMBERS):
        mark = formats.get_format("DECIMAL_SEPARATOR") if field.localize else "."
        return partial(_number, notation, mark, getattr(field, "decimal_places", None))
    if _parses_as(field, *_DATES):
        return partial(_date, field, _states_notation(field), notation)
    if _parses_as(field, forms.TimeField):
        return lambda cell: read_time(trimmed(cell)) or plain(cell)
    if _parses_as(field, forms.BooleanField, forms.NullBooleanField):
        return _yes_or_no
    if _parses_as(field, forms.ChoiceField):
        return partial(_choice, _spellings(field.choices))
    read = trimmed if getattr(field, "strip", True) else plain
    return (
        partial(_text, read) if _parses_as(field, forms.CharField, forms.ModelChoiceField) else read
    )


def _refuse_any_value(field: forms.Field, cell: str) -> None:
    # Its widget would look for the value elsewhere, and take the field for empty.
    if trimmed(cell):
        raise ValidationError(f"A {type(field).__name__} can't be filled from a cell.")


def _text(read: Callable[[str], str], cell: str) -> str:
    if _SHORTENED.fullmatch(cell):
        raise ValidationError(
            f"{cell} is a long number that has lost its last digits. Format the column as text, "
            "and enter it again."
        )
    return read(cell)


def _value(cell: str, notations: Notations, notation: str | None) -> str | None:
    """Return a cell's value in Python's spelling, or None if it fits neither notation."""
    text = trimmed(cell)
    first, second = notations.read(text)
    if first == second or cell.startswith(TYPED):
        return first
    value = dict(zip(notations.names, (first, second), strict=True)).get(notation or "")
    if value is None:
        # The field might well accept it, but as another value than its neighbours would have.
        raise ValidationError(f"{text} is not written as this column is ({notation or 'unknown'}).")
    return value


def _number(notation: str | None, mark: str, places: int | None, cell: str) -> str:
    value = _value(cell, NUMBERS, notation)
    if value is None:
        text = trimmed(cell)
        if mark != "." and any(map(str.isdigit, text)):
            raise ValidationError(forms.DecimalField.default_error_messages["invalid"])
        return text
    whole, _, decimals = value.partition(".")
    if places is not None and decimals[places:] and not decimals[places:].strip("0"):
        value = f"{whole}.{decimals[:places]}".rstrip(".")
    return value.replace(".", mark)


def _date(field: forms.Field, has_formats: bool, notation: str | None, cell: str) -> Any:
    text = trimmed(cell)
    if has_formats and not cell.startswith(TYPED):
        with suppress(ValidationError):
            return field.to_python(text)
        if len(set(DATES.read(text))) > 1:
            return text
    value = _value(cell, DATES, notation)
    if value is None:
        return text
    return date.fromisoformat(value[:10]) if isinstance(field, forms.DateField) else value


def _yes_or_no(cell: str) -> bool | None:
    # Django takes any other text for True.
    word = trimmed(cell)
    if word and word.lower() not in _YES_OR_NO:
        raise ValidationError(f"Enter yes or no, not {word[:50]!r}.")
    return _YES_OR_NO.get(word.lower())


def _spellings(choices: Any) -> dict[str, str]:
    """Map each choice's value to itself. Labels and other capitals count where they are clear."""
    pairs = [
        (str(value), str(label))
        for group, entry in choices
        for value, label in (entry if isinstance(entry, list | tuple) else [(group, entry)])
    ]
    meanings: dict[str, set[str]] = {}
    for value, label in pairs:
        for spelling in (value, label):
            meanings.setdefault(spelling.casefold(), set()).add(value)
    clear = {spelling: min(values) for spelling, values in meanings.items() if len(values) == 1}
    return clear | {value: value for value, _ in pairs}


def _choice(spellings: dict[str, str], cell: str) -> str:
    text = trimmed(cell)
    return spellings.get(text) or spellings.get(text.casefold(), text)
