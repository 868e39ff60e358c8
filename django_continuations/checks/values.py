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

_SWITCH: Rule = (lambda value: isinstance(value, bool), "True or False")
_ERRORS: Rule = (_are_errors, "an exception class, or a tuple of them")
RULES: dict[str, Rule] = {
    "queue": (lambda value: isinstance(value, str), "a name in RQ_QUEUES"),
    "resume_errors_after_advancing": _SWITCH,
    "resume_wait": (_is_duration, "a timedelta or seconds, not below zero"),
    "max_resumptions": (
        lambda value: value is None or _is_count(value),
        "a whole number from 0 up, or None",
    ),
    "max_runtime": (
        lambda value: value is None or _is_duration(value),
        "a timedelta or seconds, not below zero, or None",
    ),
    "retry_on": _ERRORS,
    "max_retries": (_is_count, "a whole number from 0 up"),
    "fail_on": _ERRORS,
    "stall_timeout": (
        lambda value: value is None or (_is_duration(value) and bool(value)),
        "a timedelta or seconds above zero, or None",
    ),
    "restartable": _SWITCH,
    "sensitive_arguments": (_are_names, 'a list of names, such as ["password"]'),
    "public_arguments": (_are_names, 'a list of names, such as ["stripe_key"]'),
    "concurrency": (
        lambda value: value is None or (_is_count(value) and value > 0),
        "a whole number from 1 up, or None",
    ),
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


def problem(code: str, text: str, hint: str, obj: object = None) -> checks.CheckMessage:
    """Return an error or a warning, as the code's letter says."""
    kind = checks.Error if code.startswith("E") else checks.Warning
    return kind(text, hint=hint, obj=obj, id=f"django_continuations.{code}")
