"""Subcommands that change what a job does next."""

from argparse import ArgumentTypeError
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from django.core.exceptions import ValidationError
from django.core.management.base import CommandError

from django_continuations import control, display, masking
from django_continuations.exceptions import InvalidTransitionError, InvalidValueError
from django_continuations.forms.fields import AnyJsonField
from django_continuations.management import inputs
from django_continuations.management.base import (
    ID,
    IDS,
    Exit,
    argument,
    flag,
    stop,
    subcommand,
    whole_number,
)
from django_continuations.management.inputs import actor
from django_continuations.management.subcommands.run import OUTCOMES, resume_here
from django_continuations.management.subcommands.show import status_line
from django_continuations.management.terminal import Terminal
from django_continuations.models import BatchJob
from django_continuations.serialization import storable
from django_continuations.transitions import actions


@subcommand(
    "resume",
    "Go on from the saved step and cursor.",
    IDS,
    flag("--now", f"In this process. {OUTCOMES}"),
)
def resume(out: Terminal, *, ids: list[int], now: bool, **options: Any) -> None:
    if not now:
        _each(out, ids, lambda job: job.resume(by=actor()))
    elif len(ids) == 1:
        resume_here(out, inputs.job(ids[0]))
    else:
        raise stop("--now runs one job at a time.", Exit.USAGE)


@subcommand(
    "pause",
    "Stop at the next checkpoint, until resumed.",
    argument("ids", metavar="ID", type=whole_number(0), nargs="*", default=[]),
    flag("--all", "Every job that is enqueued or running, as on a copy of a database."),
)
def pause(out: Terminal, *, ids: list[int], all: bool, **options: Any) -> None:
    if all == bool(ids):
        raise stop("Give either the jobs' ids or --all.", Exit.USAGE)
    if all:
        out.say(f"Jobs paused: {actions.pause_all(storable(actor())):,}.")
    else:
        _each(out, ids, lambda job: job.pause(by=actor()))


@subcommand(
    "cancel",
    "Stop at the next checkpoint, for good.",
    IDS,
    flag("--force", "At once, for a job that hangs."),
)
def cancel(out: Terminal, *, ids: list[int], force: bool, **options: Any) -> None:
    _each(out, ids, lambda job: job.cancel(force=force, by=actor()))


@subcommand(
    "restart",
    "Run again, from the top or from a step.",
    IDS,
    argument("--from-step", "A step that the job has reached.", metavar="STEP"),
)
def restart(out: Terminal, *, ids: list[int], from_step: str | None, **options: Any) -> None:
    _each(out, ids, lambda job: job.restart(from_step, by=actor()))


def _percentage(text: str) -> float:
    # A bare number could be a fraction or a percentage.
    with suppress(ValueError):
        if text.endswith("%") and 0 < float(text[:-1]) <= 100:
            return float(text[:-1]) / 100
    raise ArgumentTypeError(f"{text!r} is not a percentage above 0% and up to 100%, such as 25%")


@subcommand(
    "throttle",
    "Let a job work for only a share of the time.",
    ID,
    argument("fraction", "Such as 25%%; 100%% is full speed.", metavar="PERCENT", type=_percentage),
)
def throttle(out: Terminal, *, id: int, fraction: float, **options: Any) -> None:
    job = inputs.job(id)
    control.throttle(job, fraction, actor())
    out.say(f"{job} may work for {display.speed(fraction)} of the time.")


@subcommand("wake", "End a job's timed wait now.", IDS)
def wake(out: Terminal, *, ids: list[int], **options: Any) -> None:
    _each(out, ids, lambda job: control.wake(job, actor()))


@subcommand(
    "send",
    "Send an event to a job that waits for it, or will.",
    ID,
    argument("name", "The name that the job gives to wait_for_event().", metavar="NAME"),
    argument("value", "The event's value: null by default.", metavar="JSON", nargs="?"),
)
def send(out: Terminal, *, id: int, name: str, value: str | None, **options: Any) -> None:
    try:
        parsed = None if value is None else AnyJsonField().clean(value)
        _each(out, [id], lambda job: control.send_event(job, name, parsed, actor()))
    except ValidationError as error:
        raise stop(f"""{error.message} In a shell, write '"yes"'.""", Exit.USAGE) from None
    except InvalidValueError as error:
        raise stop(error, Exit.USAGE) from None


def _each(out: Terminal, ids: list[int], act: Callable[[BatchJob], None]) -> None:
    """Act on every job that allows it, and then report the others."""
    refusals = []
    for pk in dict.fromkeys(ids):
        job = None
        try:
            job = inputs.job(pk)
            act(job)
            out.say(status_line(job))
        except (CommandError, InvalidTransitionError, BatchJob.DoesNotExist) as error:
            refusals.append(masking.scrubbed(job, str(error)) if job else str(error))
    if refusals:
        raise stop("\n".join(refusals))
