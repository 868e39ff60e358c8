"""Columns that hold values as JSON text. ``jsonb`` would refuse NUL and reorder keys."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from django.core.exceptions import ValidationError
from django.db import models
from django.db.models.query_utils import DeferredAttribute

from django_continuations import arguments, serialization
from django_continuations.exceptions import InvalidValueError, describe

if TYPE_CHECKING:
    TextField = models.TextField[Any, Any]
else:
    TextField = models.TextField


class Unreadable(dict[str, Any]):
    """Stands in for stored text that can't be decoded, so that its job loads and can fail."""

    def __init__(self, text: str, reason: str) -> None:
        super().__init__(unreadable=reason)
        self.text = text


def unreadable(job: models.Model) -> InvalidValueError | None:
    """Return the error to fail a job with, if it can't be run from what is stored."""
    for name in ("arguments", "state"):
        if not isinstance(getattr(job, name), dict):
            return InvalidValueError(f"The job's stored {name} can't be read: it is not a dict.")
    for name, value in vars(job).items():
        if isinstance(value, Unreadable):
            return InvalidValueError(
                f"The job's stored {name} can't be read: {value['unreadable']}"
            )
    return None


@dataclass(frozen=True)
class Inherited:
    """Stands in a share's row for its parent's large arguments or state."""

    event_id: int
    """The parent's event that holds its state as it was when the shares were made."""


# The codec escapes any key of a user's that starts with "$".
_INHERITED = '{"$inherited": '


class ValueLoader(DeferredAttribute):
    """Loads a value on first use, whether it was deferred or is inherited."""

    def __get__(self, instance: Any, cls: Any = None) -> Any:
        if instance is None:
            return self
        name = self.field.attname
        stored = instance._meta.concrete_model._base_manager.filter(pk=instance.pk)
        value = stored.values_list(name, flat=True).get()
        if isinstance(value, Inherited):
            event = stored.filter(parent_job__events=value.event_id)
            source = "parent_job__events__state" if name == "state" else f"parent_job__{name}"
            value = event.values_list(source, flat=True).get()
        vars(instance)[name] = value
        return value


class ValueField(TextField):
    descriptor_class = ValueLoader
    codec = serialization.values
    empty_strings_allowed = False

    def from_db_value(self, value: str | None, expression: Any, connection: Any) -> Any:
        if value is None:
            return None
        try:
            if value.startswith(_INHERITED):
                return Inherited(int(value.removeprefix(_INHERITED)[:-1]))
            return self.codec.loads(value)
        except Exception as error:
            return Unreadable(value, f"{type(error).__name__}: {describe(error)}")

    def get_prep_value(self, value: Any) -> str | None:
        if isinstance(value, Inherited):
            return f"{_INHERITED}{value.event_id}}}"
        if isinstance(value, Unreadable):
            return value.text
        return None if value is None else self.codec.dumps(value, limited=False)

    def clean(self, value: Any, model_instance: models.Model | None) -> Any:
        # Not through to_python(), which would take a cursor that is text for JSON.
        try:
            self.get_prep_value(value)
        except InvalidValueError as error:
            raise ValidationError(str(error), code="invalid") from error
        return value

    # The next two let dumpdata and loaddata carry the JSON text, and so each value's type.
    def value_from_object(self, obj: models.Model) -> str | None:
        return self.get_prep_value(super().value_from_object(obj))

    def to_python(self, value: Any) -> Any:
        return self.codec.loads(value) if isinstance(value, str) else value


class ArgumentsField(ValueField):
    codec = arguments.codec
