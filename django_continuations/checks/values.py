"""What each option may be, in a class and in the ``CONTINUATIONS`` setting alike."""

import math
from collections.abc import Callable
from datetime import timedelta
from typing import Any

from django.conf import settings
from django.core import checks

from django_continuations import conf
from django_continuations.exceptions import suggestion

COLLECTIONS = (list, tuple, set, frozenset)


def _is_duration(value: Any) -> bool:
    is_number = isinstance(value, timedelta | int | float) and not isinstance(value, bool)
    return is_number and 0 <= conf.seconds(value) < math.inf


def _is_count(value: Any) -> bool:
    return isinstance(value, int) and not isinstance(value, bool) and value >= 0


def _are_errors(value: Any) -> bool:
    classes = value if isinstance(value, COLLECTIONS) else [value]
    return all(isinstance(each, type) and issubclass(each, BaseException) for each in classes)


def _are_names(value: Any) -> bool:
    return isinstance(value, COLLECTIONS) and all(isinstance(each, str) for each in value)


Rule = tuple[Callable[[Any], bool], str]


def _or_none(is_valid: Callable[[Any], bool], expected: str) -> Rule:
    return lambda value: value is None or is_valid(value), f"{expected}, or None"


_SWITCH: Rule = (lambda value: isinstance(value, bool), "True or False")
_ERRORS: Rule = (_are_errors, "an exception class, or a tuple of them")
_DURATION: Rule = (_is_duration, "a timedelta or seconds, not below zero")
_COUNT: Rule = (_is_count, "a whole number from 0 up")
RULES: dict[str, Rule] = {
    "queue": (lambda value: isinstance(value, str), "a name in RQ_QUEUES"),
    "resume_errors_after_advancing": _SWITCH,
    "resume_wait": _DURATION,
    "max_resumptions": _or_none(*_COUNT),
    "max_runtime": _or_none(*_DURATION),
    "retry_on": _ERRORS,
    "max_retries": _COUNT,
    "fail_on": _ERRORS,
    "stall_timeout": _or_none(
        lambda value: _is_duration(value) and bool(value), "a timedelta or seconds above zero"
    ),
    "restartable": _SWITCH,
    "sensitive_arguments": (_are_names, 'a list of names, such as ["password"]'),
    "public_arguments": (_are_names, 'a list of names, such as ["stripe_key"]'),
    "concurrency": _or_none(lambda n: _is_count(n) and n > 0, "a whole number from 1 up"),
    "lease": (
        lambda value: _is_duration(value) and conf.seconds(value) >= 2,
        "a timedelta or seconds, from 2 s up",
    ),
    "sweep_interval": (
        lambda value: _is_duration(value) and 0 < conf.seconds(value) <= 10,
        "a timedelta or seconds above zero, up to 10 s",
    ),
    "storage": (
        lambda value: value is None or (isinstance(value, str) and value in settings.STORAGES),
        "a name in STORAGES, or None for the database",
    ),
}


def advice(name: str, value: Any) -> str | None:
    """Say what to write instead, if the option can't have this value."""
    is_valid, expected = RULES[name]
    return None if is_valid(value) else f"Use {expected}."


def queue_advice(name: object) -> str | None:
    """Say what to write instead, if a well-formed name is that of no queue."""
    queues = getattr(settings, "RQ_QUEUES", {})
    if not isinstance(name, str) or not queues or name in queues:
        return None
    return f"Add it, or name another. {suggestion(name, queues)}"


def problem(code: str, text: str, hint: str) -> checks.CheckMessage:
    """Return an error or a warning, as the code's letter says."""
    kind = checks.Error if code.startswith("E") else checks.Warning
    return kind(text, hint=hint, id=f"django_continuations.{code}")
