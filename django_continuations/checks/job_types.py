"""Checks of a job type's bases, stored name and options."""

import inspect
from collections.abc import Iterator, Mapping
from typing import Any

from django.conf import settings
from django.core.checks import CheckMessage

from django_continuations import arguments, conf
from django_continuations.checks import steps, values
from django_continuations.checks.source import Source
from django_continuations.checks.values import problem
from django_continuations.exceptions import closest, suggestion
from django_continuations.job import ContinuableJob
from django_continuations.models import BatchJob

OPTIONS = [name for name in conf.DEFAULTS if name in vars(ContinuableJob)]
# These are read without an instance, so they can't be properties.
READ_FROM_THE_CLASS = ("queue", "concurrency", "sensitive_arguments", "public_arguments")
# Lower, and a project's own attributes would be taken for misspellings.
LIKENESS = 0.8


def check(job_type: Any, known: list[Any]) -> list[CheckMessage]:
    """Check one of the project's ``known`` job types."""
    # A base may leave its work to its subclasses.
    is_base = any(other is not job_type and issubclass(other, job_type) for other in known)
    messages = list(_check_bases(job_type, is_base))
    if issubclass(job_type, ContinuableJob) and issubclass(job_type, BatchJob):
        source = Source(job_type)
        messages += _check_name(job_type, known)
        messages += steps.check(job_type, source, is_base)
        messages += _check_options(job_type, source, is_base)
        if not is_base:
            messages += _check_sensitive_arguments(job_type, source)
    for message in messages:
        message.obj = job_type
    return messages


def _check_bases(job_type: Any, is_base: bool) -> Iterator[CheckMessage]:
    hint = f"Write: class {job_type.__name__}(ContinuableJob, BatchJob)"
    if not issubclass(job_type, BatchJob):
        yield problem("E011", "A job type must be a subclass of BatchJob.", hint)
        return
    if not job_type._meta.proxy:
        yield problem(
            "E010",
            "A job type must be a proxy, but this one would get a table of its own.",
            "Give it a class Meta with proxy = True. Each subclass needs its own.",
        )
    if not issubclass(job_type, ContinuableJob):
        has_work = hasattr(job_type, "perform") or hasattr(job_type, "steps")
        if has_work and not is_base:
            yield problem("E011", "A job type needs the ContinuableJob mixin.", hint)
    elif job_type.__mro__.index(ContinuableJob) > job_type.__mro__.index(BatchJob):
        text = "ContinuableJob comes after BatchJob in the bases, where the model can hide it."
        yield problem("W010", text, hint)


def _check_name(job_type: Any, known: list[Any]) -> Iterator[CheckMessage]:
    name, most = job_type.job_type, BatchJob._meta.get_field("type").max_length or 0
    if not (isinstance(name, str) and name.isprintable() and 0 < len(name) <= most):
        hint = f"Set job_type to a line of 1 to {most} characters."
        yield problem("E012", f"job_type can't be {name!r}.", hint)
        return
    for other in known:
        # MariaDB compares text without regard to case or trailing spaces.
        twin = str(getattr(other, "job_type", "")).casefold().rstrip() == name.casefold().rstrip()
        if twin and other is not job_type:
            yield problem(
                "E013",
                f"{other._meta.label} has the job_type {other.job_type!r} too.",
                "Stored jobs find their class by it, so give each class its own.",
            )


def _check_options(job_type: Any, source: Source, is_base: bool) -> Iterator[CheckMessage]:
    for name in OPTIONS:
        if name in source.members:
            value = getattr(job_type, name)
            is_computed = hasattr(value, "fget") and name not in READ_FROM_THE_CLASS
            if not is_computed and (advice := values.advice(name, value)):
                yield problem("E014", f"{name} can't be {value!r}.", advice)

    setting = getattr(settings, "CONTINUATIONS", {})
    # A queue that the setting names is reported once, and not for each type.
    is_own = "queue" in source.members
    is_stock = isinstance(setting, Mapping) and "QUEUE" not in setting and not is_base
    is_checked = is_own or (is_stock and job_type.has_work())
    if is_checked and (advice := values.queue_advice(job_type.queue)):
        yield problem("E015", f"The queue {job_type.queue!r} is not in RQ_QUEUES.", advice)

    names = [*OPTIONS, "steps", "job_type"]
    for name, value in vars(job_type).items():
        is_known = name in names or hasattr(BatchJob, name) or hasattr(value, "__get__")
        if is_known or name.startswith("_") or is_base or source.mentions(name):
            continue
        near = closest(name, names, LIKENESS)
        if near and near not in vars(job_type).keys() - {"job_type"}:
            hint = f"Did you mean {near!r}?"
            yield problem("W011", f"{name} is not an option, and has no effect.", hint)


def _check_sensitive_arguments(job_type: Any, source: Source) -> Iterator[CheckMessage]:
    # An inherited list may serve several types.
    declared = vars(job_type).get("sensitive_arguments", ())
    if values.advice("sensitive_arguments", declared):
        return
    parameters = arguments.signature(job_type.perform).parameters
    if any(each.kind is inspect.Parameter.VAR_KEYWORD for each in parameters.values()):
        return
    for name in declared:
        # The key of a dict, in the arguments or the state, is masked by name as well.
        if name not in parameters and name not in source.strings:
            yield problem(
                "W012",
                f"sensitive_arguments names {name!r}, which is no parameter of perform().",
                suggestion(name, parameters),
            )
