"""The wording of values, durations and progress, for the admin and the command alike."""

from datetime import date, datetime, time, timedelta
from decimal import Decimal
from enum import Enum
from typing import Any
from uuid import UUID

from django.core.files.base import File
from django.utils import dateformat, timezone
from django.utils.formats import number_format
from django.utils.text import capfirst
from django.utils.translation import gettext as _
from django.utils.translation import gettext_lazy

from django_continuations import masking, registry
from django_continuations.arguments import MissingMember
from django_continuations.models import BatchJob
from django_continuations.models.progress import Progress
from django_continuations.steps.checkpoint import Reason

REASONS = {
    Reason.STOPPING.value: gettext_lazy("its worker was told to stop"),
    Reason.ISOLATING.value: gettext_lazy("an isolated step runs by itself"),
    Reason.TIME_SLICE.value: gettext_lazy("its time slice was over"),
    Reason.WAITING.value: gettext_lazy("the step asked to wait"),
    Reason.RESTING.value: gettext_lazy("the job was throttled, or backed off"),
    Reason.SHARING.value: gettext_lazy("the step was handed to shares"),
    Reason.AWAITING_EVENT.value: gettext_lazy("the step waits for an event"),
    Reason.JOINING.value: gettext_lazy("the step waits for its child jobs"),
    Reason.GIVING_WAY.value: gettext_lazy("it left the process to others while it waits"),
    Reason.PAUSED.value: gettext_lazy("the job was paused"),
    Reason.CANCELLED.value: gettext_lazy("the job was cancelled"),
    "forced": gettext_lazy("by force"),
}


def type_name(stored: str) -> str:
    job_type = registry.find(stored)
    return str(capfirst(job_type._meta.verbose_name)) if job_type else stored


def title(job: BatchJob) -> str:
    return f"{type_name(job.type)} #{job.pk}"


def number(value: int) -> str:
    return number_format(value, force_grouping=True)


def duration(length: timedelta, depth: int = 2) -> str:
    """Return the largest units, ``depth`` of them at most."""
    seconds = max(length.total_seconds(), 0)
    if seconds < 1:
        return _("%d ms") % (seconds * 1000)
    if seconds < 10:
        return _("%s s") % number_format(seconds, 1)
    minutes, second = divmod(int(seconds), 60)
    hours, minute = divmod(minutes, 60)
    days, hour = divmod(hours, 24)
    units = [(days, _("%d d")), (hour, _("%d h")), (minute, _("%d min")), (second, _("%d s"))]
    while not units[0][0]:
        del units[0]
    return " ".join(unit % amount for amount, unit in units[:depth] if amount)


def moment(at: datetime | None) -> str:
    if at is None:
        return ""
    return dateformat.format(timezone.localtime(at) if at.tzinfo else at, "Y-m-d H:i:s T")


def speed(fraction: float) -> str:
    return f"{fraction * 100:g}%"


def percent(progress: Progress) -> int:
    """Round down, so that 100 means finished."""
    most = 99 if progress.is_estimate else 100
    return min(100 * progress.done // progress.total, most) if progress.total else most


def amount_done(progress: Progress) -> str:
    """Return text such as "40 of 100 (40%)", which is empty if nothing has been counted."""
    if progress.total is None:
        return _("%s done") % number(progress.done) if progress.done else ""
    figures = {"done": number(progress.done), "total": number(progress.total)}
    text = _("%(done)s of %(total)s (%(percent)d%%)")
    if progress.is_estimate:
        text = _("%(done)s of about %(total)s (%(percent)d%%)")
    return text % {**figures, "percent": percent(progress)}


def shorten(text: str, length: int) -> str:
    """Like ``truncatechars``, which reads all of a long text and normalizes it."""
    return text if len(text) <= length else f"{text[: length - 1]}…"


def reason(stored: str) -> str:
    return str(REASONS.get(stored, stored))


def value(job: BatchJob, shown: Any) -> str:
    """Return one of a job's values, masked, as text."""
    return masking.scrubbed(job, _spell(masking.masked(job, shown)))


def pairs(job: BatchJob, mapping: dict[Any, Any]) -> list[tuple[str, str]]:
    """Return a job's arguments or state, masked, as names and text."""
    masked = masking.masked(job, mapping)
    return [(str(name), masking.scrubbed(job, _spell(item))) for name, item in masked.items()]


def _spell(shown: Any, *, nested: bool = False) -> str:
    match shown:
        case dict():
            items = (f"{name}: {_spell(item, nested=True)}" for name, item in shown.items())
            return f"{{{', '.join(items)}}}"
        case list() | tuple():
            return f"[{', '.join(_spell(item, nested=True) for item in shown)}]"
        case Enum():
            return f"{type(shown).__name__}.{shown.name}"
        case MissingMember():
            return f"{shown.enum}.{shown.member}"
        case File():
            return str(shown.name)
        case date() | time() | timedelta() | Decimal() | UUID():
            return str(shown)
        case str() if shown and shown.isprintable() and not nested:
            return shown
    return repr(shown)
