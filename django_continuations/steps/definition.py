"""What ``self.step(...)`` was given, checked before anything runs."""

import inspect
import sys
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Self

from django_continuations import serialization
from django_continuations.exceptions import InvalidStepError

MAX_NAME_LENGTH = 200
MAX_PARTITIONS = 1000


@dataclass(frozen=True)
class Definition:
    name: str
    body: Callable[..., object]
    takes_step: bool
    start: Any = None
    isolated: bool = False
    atomic: bool = False
    repeatable: bool = True
    partitions: int | None = None

    @classmethod
    def for_call(cls, job: object, fn: object, *, name: str | None = None, **options: Any) -> Self:
        body = getattr(job, fn, None) if isinstance(fn, str) else fn
        if not callable(body):
            raise InvalidStepError(
                f"{type(job).__name__} has no method {fn!r} to run as a step."
                if isinstance(fn, str)
                else f"A step must be a method's name or a callable, not {type(fn).__name__}."
            )
        if name is None:
            name = fn if isinstance(fn, str) else getattr(body, "__name__", "<lambda>")
            if name == "<lambda>":
                raise InvalidStepError(f"A step made from {body!r} needs a name: pass name=.")
        name = check_name(name, "A step")
        refuse_lazy(body, f"Step {name!r}")
        return cls(name, body, _takes_step(name, body), **options)

    @property
    def is_one_transaction(self) -> bool:
        return self.atomic

    def __post_init__(self) -> None:
        serialization.check(self.start)
        if self.partitions is None:
            return
        if type(self.partitions) is not int or not 1 <= self.partitions <= MAX_PARTITIONS:
            raise InvalidStepError(
                f"Step {self.name!r} needs partitions from 1 to {MAX_PARTITIONS}, "
                f"not {self.partitions!r}."
            )
        if not self.takes_step:
            raise InvalidStepError(
                f"Step {self.name!r} is partitioned but takes no Step, so each share would do "
                "all of its work."
            )


def check_name(name: object, owner: str) -> str:
    if not (isinstance(name, str) and name.isprintable() and 0 < len(name) <= MAX_NAME_LENGTH):
        raise InvalidStepError(
            f"{owner}'s name must be a line of 1 to {MAX_NAME_LENGTH} characters, "
            f"not the {type(name).__name__} {name!r:.{MAX_NAME_LENGTH}}."
        )
    return str(name)


def refuse_lazy(body: object, what: str) -> None:
    """Refuse a function, or a function's result, whose code would not run on being called."""
    if inspect.isgeneratorfunction(body) or inspect.isgenerator(body):
        raise InvalidStepError(f"{what} is a generator, so it would never run. Remove the yield.")
    if inspect.iscoroutine(body):
        body.close()
    elif not (
        inspect.iscoroutinefunction(body)
        or inspect.isasyncgenfunction(body)
        or inspect.isasyncgen(body)
    ):
        return
    raise InvalidStepError(
        f"{what} is async, so it would never run. Make it a plain function, and call async "
        "code through asgiref's async_to_sync."
    )


def signature_of(function: Callable[..., object]) -> inspect.Signature:
    """Return a signature, even if its annotations name what only a type checker imports."""
    if sys.version_info >= (3, 14):
        from annotationlib import Format

        return inspect.signature(function, annotation_format=Format.FORWARDREF)
    return inspect.signature(function)


def _takes_step(name: str, body: Callable[..., object]) -> bool:
    try:
        parameters = signature_of(body).parameters
    except ValueError:  # Some built-in functions have no signature.
        return False
    required = [
        parameter
        for parameter in parameters.values()
        if parameter.default is parameter.empty
        and parameter.kind not in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD)
    ]
    if len(required) > 1 or any(each.kind is each.KEYWORD_ONLY for each in required):
        raise InvalidStepError(
            f"Step {name!r} requires {', '.join(each.name for each in required)}, but a step "
            "gets at most one argument, the Step, by position. Read the rest from self.arguments."
        )
    return bool(required)
