"""Form fields that read one value from text, and refuse what they would have to guess at."""

import json
import re
from collections.abc import Iterable
from datetime import time, timedelta
from enum import Enum, Flag
from functools import reduce
from operator import or_
from typing import Any

from django import forms
from django.core.exceptions import ValidationError
from django.utils.translation import gettext_lazy as _

TRUTHS = {
    **dict.fromkeys(["true", "yes", "on", "1"], True),
    **dict.fromkeys(["false", "no", "off", "0"], False),
}


class Checkbox(forms.CheckboxInput):
    """Passes on what was sent. Django's own takes any word but "false" for a tick."""

    def __init__(self) -> None:
        super().__init__(check_test=lambda value: TRUTHS.get(str(value).lower(), False))

    def value_from_datadict(self, data: Any, files: Any, name: str) -> Any:
        return data.get(name, False)


class Lines(forms.Textarea):
    """Undoes the CRLF that a browser makes of each line break."""

    def __init__(self) -> None:
        super().__init__({"rows": 4})

    def value_from_datadict(self, data: Any, files: Any, name: str) -> Any:
        value = data.get(name)
        return value.replace("\r\n", "\n") if isinstance(value, str) else value


class BooleanField(forms.Field):
    def to_python(self, value: Any) -> bool | None:
        if value in self.empty_values:
            return None
        try:
            return TRUTHS[str(value).strip().lower()]
        except KeyError:
            raise ValidationError(_("Enter true or false."), "invalid") from None

    def prepare_value(self, value: Any) -> Any:
        return str(value).lower() if isinstance(value, bool) else value


class TextField(forms.CharField):
    def __init__(self, **kwargs: Any) -> None:
        super().__init__(strip=False, **kwargs)


class BytesField(TextField):
    def clean(self, value: Any) -> bytes:
        text: str = super().clean(value)
        return text.encode(errors="surrogateescape")

    def prepare_value(self, value: Any) -> Any:
        return value.decode(errors="replace") if isinstance(value, bytes) else value


class AnyJsonField(forms.Field):
    """Django's own makes text a subclass of str, which can't be stored, and takes [] for empty."""

    def clean(self, value: Any) -> Any:
        if not (value or self.required):
            return None
        try:
            return json.loads(value)
        except (ValueError, RecursionError) as error:
            text = _("The value is not JSON: %s. Text needs double quotes.")
            raise ValidationError(text % error, "invalid") from None


class IntegerField(forms.IntegerField):
    # Django would read "1.000" as 1, where much of the world means a thousand.
    re_decimal = re.compile(r"\.0{0,2}\s*$")


class DurationField(forms.DurationField):
    # Django would read "1:30" as 90 seconds, "1,500" as 1.5 and "1 30" as a day and 30 seconds.
    AMBIGUOUS = re.compile(r"^[^:]*:[^:]*$|\d,\d|\d [\d.]+$")

    def to_python(self, value: Any) -> timedelta | None:
        if isinstance(value, str) and self.AMBIGUOUS.search(value):
            raise ValidationError(self.error_messages["invalid"], "invalid")
        return super().to_python(value)


class TimeField(forms.TimeField):
    def strptime(self, value: str, format: str) -> time:
        return time.fromisoformat(value.zfill(5) if ":" in value else value)


class ChoiceField(forms.ChoiceField):
    """One of an enum's members, by value or by name, or of a ``Literal``'s values."""

    def __init__(self, values: Iterable[Any]) -> None:
        self.values: dict[str, Any] = {}
        for value in values:
            text = self._text(value)
            self.values[text if text and text not in self.values else repr(value)] = value
        labels = [(text, self._label(value)) for text, value in self.values.items()]
        super().__init__(choices=[("", "---------"), *labels])

    @staticmethod
    def _text(value: Any) -> str:
        if not isinstance(value, Enum):
            return str(value)
        return str(value.value) if type(value.value) in (str, int) else value.name

    @staticmethod
    def _label(value: Any) -> Any:
        if not isinstance(value, Enum):
            return str(value)
        return getattr(value, "label", value.name.replace("_", " ").capitalize())

    def to_python(self, value: Any) -> Any:
        if value in self.empty_values:
            return None
        if str(value) in self.values:
            return self.values[str(value)]
        for member in self.values.values():
            if isinstance(member, Enum) and member.name.lower() == str(value).lower():
                return member
        raise ValidationError(
            _("Enter one of: %(choices)s."), "invalid_choice", {"choices": ", ".join(self.values)}
        )

    def validate(self, value: Any) -> None:
        if value is None:
            forms.Field.validate(self, value)

    def prepare_value(self, value: Any) -> Any:
        same = (t for t, v in self.values.items() if type(v) is type(value) and v == value)
        return next(same, value)


class FlagField(forms.Field):
    def __init__(self, flags: type[Flag]) -> None:
        self.member = ChoiceField(flags.__members__.values())
        names = ", ".join(flags.__members__)
        super().__init__(help_text=_("Any of %(names)s, with | between them.") % {"names": names})

    def to_python(self, value: Any) -> Any:
        if value in self.empty_values:
            return None
        return reduce(or_, (self.member.clean(name.strip()) for name in str(value).split("|")))

    def prepare_value(self, value: Any) -> Any:
        return value.name if isinstance(value, Flag) else value


class EitherField(forms.Field):
    """For a union: the first of its fields that takes the text."""

    empty_values = (None, "")

    def __init__(self, fields: list[forms.Field]) -> None:
        self.takes_text = any(type(field) is TextField for field in fields)
        self.fields = [field for field in fields if type(field) is not TextField]
        super().__init__()

    def to_python(self, value: Any) -> Any:
        if value in self.empty_values:
            return None
        errors = []
        for field in self.fields:
            try:
                parsed = field.clean(value)
            except ValidationError as error:
                errors.append(error)
                continue
            # Where text is allowed, "007" is not the number 7.
            if not self.takes_text or str(field.prepare_value(parsed)) == value:
                return parsed
        if self.takes_text:
            return value
        raise ValidationError(errors)

    def prepare_value(self, value: Any) -> Any:
        for field in self.fields:
            if (prepared := field.prepare_value(value)) is not value:
                return prepared
        return value
