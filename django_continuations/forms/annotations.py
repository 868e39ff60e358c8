"""Finds out what the annotations of ``perform`` mean, however they are written."""

import datetime
import decimal
import inspect
import typing
import uuid
from collections import abc
from collections.abc import Iterator
from types import NoneType, SimpleNamespace
from typing import Any

from django.core.files import uploadedfile
from django.core.files.base import File

# A module may import these only for type checkers, and the form still knows what they mean.
_USUAL_NAMES: dict[str, Any] = {"decimal": decimal, "uuid": uuid} | {
    name: value
    for module in (typing, abc, datetime, decimal, uuid, uploadedfile)
    for name, value in vars(module).items()
    if callable(value) and not name.startswith("_")
}


class UnsupportedParameterError(TypeError):
    """``perform`` needs a value that can't be typed or uploaded."""


def resolve(job_type: type[Any], parameter: inspect.Parameter) -> Any:
    """Return a parameter's type. Without an annotation, it is that of the default, or text."""
    if parameter.annotation is parameter.empty:
        if parameter.default is None:
            return str | None
        return str if parameter.default is parameter.empty else type(parameter.default)
    names = {**_USUAL_NAMES}
    if "datetime." in str(parameter.annotation):
        names["datetime"] = datetime
    for cls in reversed(job_type.__mro__):
        # Nested classes and aliases, but no method or column.
        names |= {name: it for name, it in vars(cls).items() if not hasattr(type(it), "__get__")}
    names |= inspect.unwrap(job_type.perform).__globals__
    files = {name: _generic(value) for name, value in names.items() if _is_file(value)}
    # One at a time, so that an annotation that can't be read spoils no other.
    holder = SimpleNamespace(__annotations__={"it": parameter.annotation})
    try:
        return typing.get_type_hints(holder, names, files, include_extras=True)["it"]
    except Exception as error:
        advice = "; import it outside TYPE_CHECKING" if isinstance(error, NameError) else ""
        raise UnsupportedParameterError(
            f"its annotation {parameter.annotation!r} can't be read ({error}){advice}"
        ) from error


def _is_file(value: object) -> bool:
    # By type(), since isinstance() would wake a module's lazy objects.
    return issubclass(type(value), type) and issubclass(value, File)  # type: ignore[arg-type]


def _generic(file_class: type) -> type:
    """Return a stand-in that allows ``File[bytes]``, as Django's stubs do and Django doesn't."""
    return type(file_class.__name__, (File,), {"__class_getitem__": lambda cls, item: cls})


def alternatives(annotation: Any, notes: list[Any]) -> Iterator[Any]:
    """Yield the plain types that an annotation allows, and collect ``Annotated``'s notes."""
    origin, arguments = typing.get_origin(annotation), typing.get_args(annotation)
    if origin is typing.Annotated:
        notes += arguments[1:]
        yield from alternatives(arguments[0], notes)
    elif origin is typing.Union:
        for argument in arguments:
            yield from alternatives(argument, notes)
    elif isinstance(annotation, typing.NewType):
        yield from alternatives(annotation.__supertype__, notes)
    elif isinstance(annotation, typing.TypeAliasType):
        yield from alternatives(annotation.__value__, notes)
    else:
        if origin is typing.Literal and None in arguments:
            yield NoneType
        yield NoneType if annotation is None else annotation
