"""Is a running job's process alive? A slow job must never be taken for a dead one."""

from collections.abc import Iterable
from enum import Enum, auto
from typing import NamedTuple

from django.db.models import F

from django_continuations.broker.presence import Inquiry
from django_continuations.db import Clock
from django_continuations.models import BatchJob, Status
from django_continuations.recovery import lockfile

HEARTBEAT_SECONDS = 0.25
MISSED_BEATS_SECONDS = 0.75
LEASE_SECONDS = 30


class Verdict(Enum):
    ALIVE = auto()
    DEAD = auto()
    # Nothing has been heard for the whole lease: frozen, or on a machine that vanished.
    EXPIRED = auto()


class Heartbeat(NamedTuple):
    job_id: int
    token: str
    queue_name: str
    presence_run: str
    runs_inline: bool
    silence: float


def pulses(job_ids: Iterable[int]) -> list[Heartbeat]:
    running = BatchJob.objects.filter(pk__in=job_ids, status=Status.RUNNING).values_list(
        *("id", "execution_token", "queue_name", "presence_run", "runs_inline"),
        Clock() - F("heartbeat_at"),
    )
    return [Heartbeat(*row) for row in running]


def alive(job_ids: Iterable[int]) -> set[int]:
    """Return those of the jobs that a live process holds, in one query."""
    inquiry = Inquiry()
    return {pulse.job_id for pulse in pulses(job_ids) if judge(pulse, inquiry) is Verdict.ALIVE}


def dead(job_ids: Iterable[int]) -> list[Heartbeat]:
    """Return the pulses of those jobs that read as running, but that no live process holds."""
    inquiry = Inquiry()
    return [pulse for pulse in pulses(job_ids) if judge(pulse, inquiry) is not Verdict.ALIVE]


def judge(pulse: Heartbeat, inquiry: Inquiry | None = None) -> Verdict:
    """Share one ``inquiry`` between many pulses, so that a Redis that hangs does so once."""
    inquiry = inquiry or Inquiry()
    lock = lockfile.look(pulse.token)
    if lock and not lock.is_held:
        return Verdict.DEAD
    silence = lock.silence if lock and lockfile.is_sole_witness() else pulse.silence
    # Nobody is waiting to take over an inline run, so it may be as slow as it likes.
    if silence < MISSED_BEATS_SECONDS or (lock and pulse.runs_inline):
        return Verdict.ALIVE
    if not lock and inquiry.has_left(pulse.queue_name, pulse.token, pulse.presence_run):
        return Verdict.DEAD
    if silence < LEASE_SECONDS or inquiry.is_vouched_for(
        pulse.queue_name, pulse.job_id, pulse.token
    ):
        return Verdict.ALIVE
    return Verdict.EXPIRED
