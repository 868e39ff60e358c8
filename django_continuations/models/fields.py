"""Columns that hold values as JSON text. ``jsonb`` would refuse NUL and reorder keys."""

from typing import TYPE_CHECKING, Any

from django.db import models

from django_continuations import arguments, serialization

if TYPE_CHECKING:
    TextField = models.TextField[Any, Any]
else:
    TextField = models.TextField


class ValueField(TextField):
    codec = serialization.values
    empty_strings_allowed = False

    def from_db_value(self, value: str | None, expression: Any, connection: Any) -> Any:
        return None if value is None else self.codec.loads(value)

    def get_prep_value(self, value: Any) -> str | None:
        return None if value is None else self.codec.dumps(value, limited=False)

    # The next two let dumpdata and loaddata carry the JSON text, and so each value's type.
    def value_from_object(self, obj: models.Model) -> str | None:
        return self.get_prep_value(super().value_from_object(obj))

    def to_python(self, value: Any) -> Any:
        return self.codec.loads(value) if isinstance(value, str) else value


class ArgumentsField(ValueField):
    codec = arguments.codec
