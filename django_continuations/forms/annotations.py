"""Finds out what the annotations of ``perform`` mean, however they are written."""

import ast
import inspect
import sys
import typing
from collections.abc import Iterator
from importlib import import_module
from types import ModuleType, NoneType, SimpleNamespace, UnionType
from typing import Any

from django.core.files.base import File


class UnsupportedParameterError(TypeError):
    """``perform`` needs a value that can't be typed or uploaded."""


def resolve(job_type: type[Any], parameter: inspect.Parameter) -> Any:
    """Return a parameter's type. Without an annotation, it is that of the default, or text."""
    if parameter.annotation is parameter.empty:
        if parameter.default is None:
            return str | None
        return str if parameter.default is parameter.empty else type(parameter.default)
    perform = inspect.unwrap(job_type.perform)
    # One at a time, so that an annotation that can't be read spoils no other.
    holder = SimpleNamespace(__annotations__={"it": parameter.annotation})
    found = {name: _generic(it) for name, it in perform.__globals__.items() if _is_file(it)}
    try:
        while True:
            try:
                hints = typing.get_type_hints(holder, perform.__globals__, found, True)
                return hints["it"]
            except NameError as error:
                name = error.name or ""
                if name in found:
                    raise
                value = _look_up(name, job_type, sys.modules[perform.__module__])
                found[name] = _generic(value) if _is_file(value) else value
    except Exception as error:
        raise UnsupportedParameterError(
            f"its annotation {parameter.annotation!r} can't be read ({error})"
        ) from error


def _is_file(value: object) -> bool:
    # By type(), since isinstance() would wake a module's lazy objects.
    return issubclass(type(value), type) and issubclass(value, File)  # type: ignore[arg-type]


def _generic(file_class: type) -> type:
    """Return a stand-in that allows ``File[bytes]``, as Django's stubs do and Django doesn't."""
    return type(file_class.__name__, (File,), {"__class_getitem__": lambda cls, item: cls})


def _look_up(name: str, job_type: type, module: ModuleType) -> Any:
    """Find a name that the module imports only for type checkers, or that the class defines."""
    for node in ast.walk(ast.parse(inspect.getsource(module))):
        if isinstance(node, ast.ImportFrom | ast.Import):
            for alias in node.names:
                if (alias.asname or alias.name.partition(".")[0]) == name:
                    return _import(node, alias, module)
    return getattr(job_type, name)


def _import(node: ast.ImportFrom | ast.Import, alias: ast.alias, module: ModuleType) -> Any:
    if isinstance(node, ast.Import):
        return import_module(alias.name) if alias.asname else __import__(alias.name)
    source = __import__(node.module or "", vars(module), None, [alias.name], node.level)
    return getattr(source, alias.name)


def alternatives(annotation: Any, notes: list[Any]) -> Iterator[Any]:
    """Yield the plain types that an annotation allows, and collect ``Annotated``'s notes."""
    origin, arguments = typing.get_origin(annotation), typing.get_args(annotation)
    if origin is typing.Annotated:
        notes += arguments[1:]
        yield from alternatives(arguments[0], notes)
    elif origin in (typing.Union, UnionType):
        for argument in arguments:
            yield from alternatives(argument, notes)
    elif isinstance(annotation, typing.NewType):
        yield from alternatives(annotation.__supertype__, notes)
    elif type(annotation).__name__ == "TypeAliasType":
        yield from alternatives(annotation.__value__, notes)
    else:
        if origin is typing.Literal and None in arguments:
            yield NoneType
        yield NoneType if annotation is None else annotation
