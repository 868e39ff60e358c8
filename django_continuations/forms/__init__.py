"""The form that the admin and the command make from the signature of ``perform``."""

from collections.abc import Mapping
from inspect import Parameter, Signature
from types import GenericAlias
from typing import TYPE_CHECKING, Any, ClassVar, Self

from django import forms
from django.core.exceptions import ValidationError
from django.core.files.base import File
from django.utils.html import escape
from django.utils.translation import gettext as _

from django_continuations import arguments, masking
from django_continuations.exceptions import InvalidValueError
from django_continuations.forms import annotations, fields, kinds
from django_continuations.forms.annotations import UnsupportedParameterError

if TYPE_CHECKING:
    from django_continuations.job import ContinuableJob
    from django_continuations.models import BatchJob

__all__ = ["ArgumentsForm", "UnsupportedParameterError", "form_class"]

# The hidden input that names the fields which must be filled in a second time.
ASKED_AGAIN = "_asked_again"


def _is_needed(parameter: Parameter) -> bool:
    is_variadic = parameter.kind in (Parameter.VAR_POSITIONAL, Parameter.VAR_KEYWORD)
    return parameter.default is Parameter.empty and not is_variadic


class Entry:
    """One parameter, as the form asks for it."""

    def __init__(self, job_type: type[ContinuableJob], parameter: Parameter) -> None:
        self.default = parameter.default
        self.annotation = annotations.resolve(job_type, parameter)
        item = Any if parameter.annotation is parameter.empty else self.annotation
        if parameter.kind is Parameter.VAR_POSITIONAL:
            self.annotation = GenericAlias(list, item)
        elif parameter.kind is Parameter.VAR_KEYWORD:
            self.annotation = GenericAlias(dict, (str, item))
        self.has_default = self.default is not Parameter.empty
        self.is_needed = _is_needed(parameter)
        self.allows_none = self.default is None or kinds.allows_none(self.annotation)
        # A default is never shown if the parameter's name, or a key inside it, is a secret's.
        keys = [key for mapping in arguments.find(self.default, dict) for key in mapping]
        self.is_secret = any(masking.is_sensitive(job_type, n) for n in [parameter.name, *keys])

    def field(self) -> forms.Field:
        # A password input has only one line.
        field = kinds.field_for(self.annotation, takes_lines=not self.is_secret)
        field.required = self.is_needed and not self.allows_none
        # Django shows help as HTML.
        field.help_text = escape(field.help_text)
        is_upload = isinstance(field, forms.FileField)
        if self.has_default and not (self.is_secret or is_upload):
            field.initial = field.prepare_value(self.default)
        if isinstance(field.widget, fields.Checkbox):
            if self.allows_none or self.is_secret:
                choices = [("", "---------"), ("true", _("Yes")), ("false", _("No"))]
                field.widget = forms.Select(choices=choices)
            else:
                field.required = False
        elif self.is_secret and not (is_upload or isinstance(field.widget, forms.Select)):
            field.widget = forms.PasswordInput({"autocomplete": "new-password"})
        elif isinstance(field.initial, str) and "\n" in field.initial:
            field.widget = fields.Lines()
        return field


class ArgumentsForm(forms.Form):
    """A field that is left out gets the default. An emptied one means ``None`` where it may."""

    signature: ClassVar[Signature]
    entries: dict[str, Entry]

    _is_from_text = False

    def __init__(self, data: Any = None, files: Any = None, like: BatchJob | None = None) -> None:
        """With ``like``, begin with that job's values."""
        super().__init__(data, files)
        self.asked_again: set[str] = set()
        self._earlier: dict[str, Any] = {}
        self._hints = {name: field.help_text for name, field in self.fields.items()}
        for name, entry in self.entries.items():
            if entry.is_secret and entry.has_default:
                self._hint(name, _("Leave it empty for the default."))
        if like:
            self._fill_in(like)
        for name in self.fields.keys() & self.data.get(ASKED_AGAIN, "").split():
            self._ask_again(name)

    @classmethod
    def from_text(cls, values: Mapping[str, str], files: Mapping[str, Any]) -> Self:
        """Bind values from a command line, where no checkbox is off for being left out."""
        form = cls(dict(values), dict(files))
        form._is_from_text = True
        for name, field in form.fields.items():
            entry = form.entries[name]
            if isinstance(field.widget, fields.Checkbox | fields.Lines):
                field.widget = forms.TextInput()
                field.required = entry.is_needed and not entry.allows_none
            if isinstance(field, kinds.JsonField):
                # Here, "a,b" is far more likely a mistake than a list of one item.
                field.takes_lines, field.advice = False, field.json_advice
        return form

    def ask_again_for_what_is_lost(self) -> None:
        """Require the secrets and files that were sent, since a page can't show them again."""
        for name, field in self.fields.items():
            if isinstance(field.widget, forms.PasswordInput | forms.FileInput) and self[name].data:
                self._ask_again(name)
                if name not in self.errors:
                    self.add_error(name, field.error_messages["required"])

    def _ask_again(self, name: str) -> None:
        field = self.fields[name]
        field.required = True
        field.error_messages["required"] = _("Give this again: it can't be kept on the page.")
        self.initial[name] = None
        self._hint(name, "")
        self._earlier.pop(name, None)
        self.asked_again.add(name)

    def _hint(self, name: str, text: str) -> None:
        # A bound field keeps its own copy.
        help_text = f"{self._hints[name]} {escape(text)}".strip()
        self.fields[name].help_text = self[name].help_text = help_text

    def _fill_in(self, job: BatchJob) -> None:
        shown = masking.masked(job, job.arguments)
        for name in self.signature.parameters.keys() & job.arguments.keys():
            value, field = job.arguments[name], self.fields.get(name)
            self._earlier[name] = value
            if field is None or value == self.signature.parameters[name].default:
                continue
            if shown[name] != value or self.entries[name].is_secret:
                if value in forms.Field.empty_values:
                    field.required = False
                else:
                    self._ask_again(name)
            elif isinstance(value, File):
                field.required = False
                self._hint(name, _("Leave it empty to use %s again.") % value.name)
            else:
                self.initial[name] = field.prepare_value(value)
                if isinstance(value, str) and "\n" in value:
                    field.widget = fields.Lines()

    def clean(self) -> dict[str, Any]:
        parameters = self.signature.parameters
        for name, value in list(self.cleaned_data.items()):
            if value is None and self._is_emptied(name):
                text = _("Enter a value. The default is %s.")
                self.add_error(name, text % self.fields[name].initial)
            is_keywords = parameters[name].kind is Parameter.VAR_KEYWORD
            if is_keywords and (twice := (parameters.keys() - {name}) & set(value or ())):
                self.add_error(name, _("%(name)s has a field of its own.") % {"name": min(twice)})
        try:
            arguments.codec.dumps(
                {name: value for name, value in self.cleaned_data.items() if name not in self.files}
            )
        except InvalidValueError as error:
            raise ValidationError(str(error), "invalid") from None
        return self.cleaned_data

    def _is_emptied(self, name: str) -> bool:
        """Whether a default was cleared away, in a field that can't stand for None."""
        entry, bound = self.entries[name], self[name]
        was_shown = bound.field.initial not in (None, "") and not self._is_as_earlier(name)
        return was_shown and bound.data is not None and not entry.allows_none

    def _is_as_earlier(self, name: str) -> bool:
        bound = self[name]
        if name not in self._earlier or isinstance(bound.field.widget, fields.Checkbox):
            return False
        return bool((bound.data or "") == (bound.field.widget.format_value(bound.initial) or ""))

    def call(self) -> tuple[tuple[Any, ...], dict[str, Any]]:
        """Return the positional and the keyword arguments for ``enqueue`` or ``run_now``."""
        given = {
            name: value
            for name, entry in self.entries.items()
            if (value := self._value(name, entry)) is not Parameter.empty
        }
        given |= {name: value for name, value in self._earlier.items() if name not in self.fields}
        args: list[Any] = []
        kwargs: dict[str, Any] = {}
        parameters = self.signature.parameters
        positional: set[object] = {Parameter.POSITIONAL_ONLY}
        if any(parameters[name].kind is Parameter.VAR_POSITIONAL for name in given):
            positional.add(Parameter.POSITIONAL_OR_KEYWORD)
        skipped: list[Any] = []
        for name, parameter in parameters.items():
            if name not in given:
                skipped.append(parameter.default)
            elif parameter.kind in positional:
                args += [*skipped, given[name]]
                skipped = []
            elif parameter.kind is Parameter.VAR_POSITIONAL:
                args += [*skipped, *given[name]]
            elif parameter.kind is Parameter.VAR_KEYWORD:
                kwargs |= given[name]
            else:
                kwargs[name] = given[name]
        return tuple(args), kwargs

    def _value(self, name: str, entry: Entry) -> Any:
        """Return what was entered, or ``Parameter.empty`` for the default."""
        bound, value = self[name], self.cleaned_data[name]
        if self._is_as_earlier(name):
            return self._earlier[name]
        is_checkbox = isinstance(bound.field.widget, fields.Checkbox)
        if bound.data not in (None, ""):
            # A page can't show every default exactly: it drops microseconds, for one.
            shown = entry.has_default and bound.field.widget.format_value(bound.field.initial)
            return Parameter.empty if bound.data == shown and not is_checkbox else value
        is_left_out = bound.data is None or (entry.is_secret and not self._is_from_text)
        if is_left_out and not entry.is_needed:
            return Parameter.empty
        if entry.allows_none:
            return None
        return Parameter.empty if value is None else value


def form_class(job_type: type[ContinuableJob]) -> type[ArgumentsForm]:
    """Return a form with a field for each parameter. One that has a default may have none."""
    signature = arguments.signature(job_type.perform)
    entries, base_fields = {}, {}
    for name, parameter in signature.parameters.items():
        try:
            entry = Entry(job_type, parameter)
            base_fields[name] = entry.field()
            entries[name] = entry
        except UnsupportedParameterError as error:
            if _is_needed(parameter):
                raise UnsupportedParameterError(
                    f"{job_type.job_type} can be started only from code, because of its "
                    f"parameter {name!r}: {error}."
                ) from error
    made: type[ArgumentsForm] = type(
        f"{job_type.__name__}Form", (ArgumentsForm,), {"signature": signature, "entries": entries}
    )
    # Not declared on the class, where a parameter called "errors" would hide the form's own.
    made.base_fields = base_fields
    return made
