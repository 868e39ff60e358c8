"""What ``self.step(...)`` was given, checked before anything runs."""

import inspect
from annotationlib import Format
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Self

from asgiref.sync import iscoroutinefunction

from django_continuations import serialization
from django_continuations.exceptions import InvalidStepError
from django_continuations.steps.items.options import ITEM_OPTIONS, ItemOptions, parse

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
    items: ItemOptions | None = None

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
        for_items = {option: options.pop(option) for option in ITEM_OPTIONS if option in options}
        if not for_items:
            refuse_lazy(body, f"Step {name!r}")
            return cls(name, body, _takes_step(name, body), **options)
        if "each" not in for_items or "start" in options:
            option = "start" if "each" in for_items else next(iter(for_items))
            need = "can't go with" if option == "start" else "needs"
            raise InvalidStepError(f"Step {name!r} has {option}=, which {need} each=.")
        if not (is_async := iscoroutinefunction(body)):
            refuse_lazy(body, f"Step {name!r}")
        items = parse(name, atomic=options.get("atomic", False), is_async=is_async, **for_items)
        return cls(name, body, _takes_step_with_item(name, body), items=items, **options)

    @property
    def is_one_transaction(self) -> bool:
        return self.atomic and not self.items

    def __post_init__(self) -> None:
        serialization.check(self.start)
        if self.partitions is None:
            return
        if type(self.partitions) is not int or not 1 <= self.partitions <= MAX_PARTITIONS:
            raise InvalidStepError(
                f"Step {self.name!r} needs partitions from 1 to {MAX_PARTITIONS}, "
                f"not {self.partitions!r}."
            )
        if not (self.takes_step or self.items):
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
    return inspect.signature(function, annotation_format=Format.FORWARDREF)
    return inspect.signature(function)


def _takes_step(name: str, body: Callable[..., object]) -> bool:
    required = [each for each in _parameters(body) if _is_required(each)]
    if len(required) > 1 or any(each.kind is each.KEYWORD_ONLY for each in required):
        raise InvalidStepError(
            f"Step {name!r} requires {', '.join(each.name for each in required)}, but a step "
            "gets at most one argument, the Step, by position. Read the rest from self.arguments."
        )
    return bool(required)


def _takes_step_with_item(name: str, body: Callable[..., object]) -> bool:
    parameters = _parameters(body)
    # A parameter with a default may be there to bind a variable, unless it is named for the Step.
    takes_step = any(_is_required(each) or each.name == "step" for each in parameters[1:2])
    try:
        with suppress(ValueError):
            signature_of(body).bind(*[None] * (1 + takes_step))
    except TypeError as error:
        raise InvalidStepError(
            f"Step {name!r} has each=, so its function takes the item and, if it likes, the Step, "
            f"both by position: {error}."
        ) from None
    return takes_step


def _parameters(body: Callable[..., object]) -> list[inspect.Parameter]:
    try:
        return list(signature_of(body).parameters.values())
    except ValueError:  # Some built-in functions have no signature.
        return []


def _is_required(parameter: inspect.Parameter) -> bool:
    is_variadic = parameter.kind in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD)
    return parameter.default is parameter.empty and not is_variadic
