"""A job's arguments, from the call that gives them to the call of ``perform``."""

import inspect
import pkgutil
from collections.abc import Callable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from enum import Enum, Flag
from functools import cache
from hashlib import sha256
from typing import Any

from django.core.files.base import File
from django.utils.encoding import force_bytes

from django_continuations.exceptions import InvalidValueError
from django_continuations.files import StoredFile
from django_continuations.serialization import Codec, Tag
from django_continuations.steps.definition import signature_of
from django_continuations.steps.state import State


@dataclass(frozen=True)
class MissingMember:
    """Stands in for an enum member that the code no longer has, so that its job still loads."""

    enum: str
    member: str | int


def _write_member(value: Enum) -> list[Any]:
    enum = type(value)
    written = [
        f"{enum.__module__}:{enum.__qualname__}",
        value.value if isinstance(value, Flag) else value.name,
    ]
    if _read_member(written) is not value:
        raise InvalidValueError(
            f"{value!r} can't be stored, since a worker couldn't import {enum.__qualname__}. "
            "Define the enum at the top level of a module."
        )
    return written


def _read_member(written: list[Any]) -> Enum | MissingMember:
    path, member = written
    with suppress(ImportError, AttributeError, KeyError, TypeError, ValueError):
        enum: type[Enum] = pkgutil.resolve_name(path)
        if issubclass(enum, Enum):
            return enum(member) if issubclass(enum, Flag) else enum[member]
    return MissingMember(path, member)


def _codec(write_file: Callable[[Any], str]) -> Codec:
    return Codec(
        [
            Tag("$enum", Enum, _write_member, _read_member),
            Tag("$enum", MissingMember, lambda gone: [gone.enum, gone.member], _read_member),
            Tag("$file", File, write_file, StoredFile),
        ]
    )


codec = _codec(lambda file: file.storage_name)
_dry_codec = _codec(lambda file: "")
_keeping_codec = _codec(lambda file: StoredFile.keep(file).storage_name)


@cache
def signature(perform: Callable[..., Any]) -> inspect.Signature:
    """Return the signature of a class's ``perform``, less ``self``."""
    whole = signature_of(perform)
    parameters = list(whole.parameters.values())
    # A decorator's wrapper may take self among its *args.
    if parameters and parameters[0].kind is not inspect.Parameter.VAR_POSITIONAL:
        del parameters[0]
    return whole.replace(parameters=parameters)


def bind(
    perform: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]
) -> dict[str, Any]:
    """Name each argument. Defaults are stored too, so a deploy can't change them mid-job."""
    try:
        bound = signature(perform).bind(*args, **kwargs)
    except TypeError as error:
        raise TypeError(f"{perform.__qualname__}(): {error}") from None
    named = {}
    for name, parameter in bound.signature.parameters.items():
        if name in bound.arguments:
            given = bound.arguments[name]
            named[name] = dict(given) if isinstance(given, State) else given
        elif parameter.default is not parameter.empty:
            with suppress(InvalidValueError):
                _dry_codec.dumps(parameter.default)
                named[name] = parameter.default
    return named


def unbind(
    perform: Callable[..., Any], arguments: dict[str, Any]
) -> tuple[tuple[Any, ...], dict[str, Any]]:
    """Turn stored arguments back into a call, refusing what today's code can't take."""
    expected = signature(perform)
    if unknown := arguments.keys() - expected.parameters.keys():
        raise InvalidValueError(
            f"The job was started with the argument {min(unknown)!r}, which "
            f"{perform.__qualname__}() no longer takes. Put the parameter back, then resume."
        )
    for gone in find(arguments, MissingMember, keys=True):
        raise InvalidValueError(
            f"The job was started with the member {gone.member!r} of {gone.enum}, which no "
            "longer exists. Put it back, then resume."
        )
    bound = inspect.BoundArguments(expected, arguments)
    try:
        expected.bind(*bound.args, **bound.kwargs)
    except TypeError as error:
        raise InvalidValueError(
            f"The job's arguments no longer fit {perform.__qualname__}(): {error}. Add new "
            "parameters last and with a default, then resume."
        ) from None
    return bound.args, bound.kwargs


def keep(arguments: dict[str, Any]) -> dict[str, Any]:
    """Return the arguments as the job will get them, with their files copied to storage."""
    # The dry run comes first, so that a refused value leaves no file behind.
    text = _dry_codec.dumps(arguments)
    if '"$file"' in text:
        text = _keeping_codec.dumps(arguments, limited=False)
    kept: dict[str, Any] = codec.loads(text)
    return kept


def comparable(arguments: dict[str, Any]) -> dict[str, Any]:
    """Return the arguments in a form that is equal whenever they are: a file by its content."""
    found: dict[str, Any] = codec.loads(_codec(_digest).dumps(arguments))
    return found


def _digest(file: File[Any]) -> str:
    digest, was_closed = sha256(), file.closed
    if was_closed:
        file.open("rb")
    place = file.tell()
    for chunk in file.chunks():
        digest.update(force_bytes(chunk))
    file.seek(place)
    if was_closed:
        file.close()
    return digest.hexdigest()


def close_files(arguments: dict[str, Any]) -> None:
    for file in find(arguments, StoredFile):
        file.close()


def discard_files(arguments: dict[str, Any]) -> None:
    for file in find(arguments, StoredFile):
        file.discard()


def find(value: Any, kind: type | tuple[type, ...], *, keys: bool = False) -> Iterator[Any]:
    """Yield everything of one kind in a value, however deeply it is nested."""
    if isinstance(value, kind):
        yield value
    elif isinstance(value, dict):
        yield from find(list(value.items() if keys else value.values()), kind, keys=keys)
    elif isinstance(value, list | tuple):
        for item in value:
            yield from find(item, kind, keys=keys)
