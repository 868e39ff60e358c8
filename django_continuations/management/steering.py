"""``resume``, ``pause``, ``cancel`` and ``restart``."""

from collections.abc import Callable
from typing import Any

from django.core.management.base import CommandError

from django_continuations.exceptions import InvalidTransitionError
from django_continuations.management import reading, showing, starting
from django_continuations.management.reading import Exit, actor, stop
from django_continuations.management.terminal import Terminal
from django_continuations.models import BatchJob


def resume(out: Terminal, *, ids: list[int], now: bool, **options: Any) -> None:
    if not now:
        _each(out, ids, lambda job: job.resume(by=actor()))
    elif len(ids) == 1:
        starting.resume_here(out, reading.job(ids[0]))
    else:
        raise stop("--now runs one job at a time.", Exit.USAGE)


def pause(out: Terminal, *, ids: list[int], **options: Any) -> None:
    _each(out, ids, lambda job: job.pause(by=actor()))


def cancel(out: Terminal, *, ids: list[int], force: bool, **options: Any) -> None:
    _each(out, ids, lambda job: job.cancel(force=force, by=actor()))


def restart(out: Terminal, *, ids: list[int], from_step: str | None, **options: Any) -> None:
    _each(out, ids, lambda job: job.restart(from_step, by=actor()))


def _each(out: Terminal, ids: list[int], act: Callable[[BatchJob], None]) -> None:
    """Act on every job that allows it, and then report the others."""
    refusals = []
    for pk in dict.fromkeys(ids):
        try:
            job = reading.job(pk)
            act(job)
            out.say(f"{job} is {showing.standing(job)}.")
        except (CommandError, InvalidTransitionError, BatchJob.DoesNotExist) as error:
            refusals.append(str(error))
    if refusals:
        raise stop("\n".join(refusals))
