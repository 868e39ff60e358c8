"""Turns the words of a command line into job types, jobs and arguments."""

import getpass
import json
import os
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

from django import forms
from django.core.files.base import File

from django_continuations import registry
from django_continuations.exceptions import closest, suggestion
from django_continuations.forms import ArgumentsForm, UnsupportedParameterError, form_class
from django_continuations.job import ContinuableJob
from django_continuations.management.terminal import Exit, stop
from django_continuations.models import BatchJob


def actor() -> str:
    try:
        return f"{getpass.getuser()} (command line)"
    except KeyError, OSError:  # A container's user may have no name.
        return "command line"


def _type_name(name: str) -> str:
    """Return a stored type, given that or, where it is the only one, its last part."""
    known = list(registry.startable())
    if name in known:
        return name
    short = {each: each.rpartition(".")[2] for each in known}
    matches = [each for each in known if short[each] == name]
    if len(matches) == 1:
        return matches[0]
    if matches:
        raise stop(f"{name!r} could be {' or '.join(matches)}. Say which.", Exit.USAGE)
    # Compared without the app's label, which would make all of an app's types look alike.
    near = closest(name.rpartition(".")[2], short.values())
    offered = [each for each in known if short[each] == near]
    hint = suggestion(name, known)
    if offered:
        hint = f"Did you mean {closest(name, offered, 0)!r}?"
    raise stop(f"There is no job type {name!r}. {hint}", Exit.USAGE)


def job_type(name: str) -> type[ContinuableJob]:
    return registry.startable()[_type_name(name)]


def stored_type(name: str) -> str:
    """Return the name of a type to filter by, which may have jobs but no longer a class."""
    return name if BatchJob.objects.filter(type=name).exists() else _type_name(name)


def job(pk: int) -> BatchJob:
    found: BatchJob | None = BatchJob.objects.filter(pk=pk).first()
    if found is None:
        raise stop(f"There is no job {pk}.")
    return found


@contextmanager
def call(
    job_type: type[ContinuableJob], words: Sequence[str]
) -> Iterator[tuple[tuple[Any, ...], dict[str, Any]]]:
    """Yield the arguments that ``name=value`` words stand for, with their files open."""
    try:
        form_type = form_class(job_type)
    except UnsupportedParameterError as error:
        raise stop(error, Exit.USAGE) from error
    values = _values(job_type, form_type, words)
    with ExitStack() as stack:
        files = {
            name: stack.enter_context(_open(name, values[name]))
            for name, field in form_type.base_fields.items()
            if isinstance(field, forms.FileField) and values.get(name)
        }
        form = form_type.from_text(values, files)
        if not form.is_valid():
            problems = [
                f"  {name}: {message}" if name in form.fields else f"  {message}"
                for name, errors in form.errors.as_data().items()
                for error in errors
                for message in (["Give it a value."] if error.code == "required" else error)
            ]
            heading = f"{job_type.job_type} can't start with these values:"
            raise stop("\n".join([heading, *map(str, problems)]), Exit.USAGE)
        yield form.call()


def _values(
    job_type: type[ContinuableJob], form_type: type[ArgumentsForm], words: Sequence[str]
) -> dict[str, str]:
    values: dict[str, str] = {}
    for place, word in enumerate(words, 1):
        name, equals, value = word.partition("=")
        # The word itself isn't repeated, since it may be a secret.
        if not (equals and name):
            raise stop(f"Write each value as name=value. Value {place} has no name.", Exit.USAGE)
        if name in values:
            raise stop(f"{name!r} is given twice.", Exit.USAGE)
        values[name] = value

    parameters, fields = form_type.signature.parameters, form_type.base_fields
    others = {name: values.pop(name) for name in list(values) if name not in fields}
    rest = next((n for n in fields if parameters[n].kind is parameters[n].VAR_KEYWORD), None)
    for name in others:
        if name in parameters:
            raise stop(f"The parameter {name!r} can be set only from code.", Exit.USAGE)
        if rest is None or rest in values:
            hint = suggestion(name, fields)
            raise stop(f"{job_type.job_type} has no parameter {name!r}. {hint}", Exit.USAGE)
    return {**values, rest: json.dumps(others)} if rest and others else values


def _open(name: str, path: str) -> File[bytes]:
    try:
        return File(open(os.path.expanduser(path), "rb"), os.path.basename(path))
    except OSError as error:
        raise stop(f"{name}: can't read {path!r}: {error.strerror}.", Exit.USAGE) from error
