"""Is a running job's process alive? A slow job must never be taken for a dead one."""

import time
from collections.abc import Iterable
from datetime import datetime, timedelta
from enum import Enum, auto
from typing import NamedTuple, Self

from django.db.models import F
from django.utils import timezone

from django_continuations import conf, db
from django_continuations.broker import presence
from django_continuations.broker.presence import Subscriptions
from django_continuations.db import Clock
from django_continuations.models import BatchJob, Heartbeat, Status
from django_continuations.recovery import db_sessions, lockfile


class Verdict(Enum):
    ALIVE = auto()
    DEAD = auto()
    # Its subscription has closed. It is dead unless a heartbeat follows.
    DISCONNECTED = auto()
    # Nothing has been heard for the whole lease: it is frozen, cut off, or its machine vanished.
    EXPIRED = auto()


class RunningJob(NamedTuple):
    job_id: int
    token: str
    queue_name: str
    runs_inline: bool
    # As of its latest save or heartbeat, whichever is later.
    presence_run: str
    heard_at: float
    silent_seconds: float

    @classmethod
    def from_row(cls, row: tuple) -> Self:  # type: ignore[type-arg]
        """Take the first four fields, the save's time and run, the heartbeat's, and the clock."""
        job_id, token, queue_name, runs_inline, saved_at, saved_run, sent_at, sent_run, now = row
        heard_at, run = max((saved_at or 0.0, saved_run), (sent_at or 0.0, sent_run or ""))
        return cls(job_id, token, queue_name, runs_inline, run, heard_at, float(now) - heard_at)


class SQLiteLiveness:
    """The lock file's time is the heartbeat: a second writer would break the job's transactions."""

    saves_extend_lease = False

    def heartbeat_seconds(self) -> float:
        return min(conf.sweep_interval(), conf.lease() / 6)

    def extend_lease(self, job_id: int, token: str, presence_run: str) -> bool:
        return lockfile.touch(token)

    def judge(self, job: RunningJob, subscriptions: Subscriptions) -> Verdict:
        if lock := lockfile.look(job.token):
            return _judge_by_lock(job, lock, lock.seconds_since_touch)
        if lockfile.would_be_visible(job.token):
            return Verdict.DEAD
        if job.silent_seconds < conf.lease() or _is_subscribed(job, subscriptions):
            return Verdict.ALIVE
        return Verdict.EXPIRED

    def evict(self, token: str) -> None:
        lockfile.evict(token)


class ServerLiveness:
    """The heartbeat is in SQL, so a worker that can't reach the database can't keep a job."""

    saves_extend_lease = True

    def heartbeat_seconds(self) -> float:
        return conf.lease() / 6

    def extend_lease(self, job_id: int, token: str, presence_run: str) -> bool:
        if not BatchJob.objects.filter(pk=job_id, execution_token=token).exists():
            return False
        values = {"sent_at": Clock(), "presence_run": presence_run}
        if not Heartbeat.objects.filter(job_id=job_id).update(**values):
            Heartbeat.objects.create(job_id=job_id, **values)
        return True

    def judge(self, job: RunningJob, subscriptions: Subscriptions) -> Verdict:
        if lock := lockfile.look(job.token):
            return _judge_by_lock(job, lock, job.silent_seconds)
        if job.silent_seconds >= conf.lease():
            return Verdict.EXPIRED
        if (
            job.silent_seconds > conf.sweep_interval()
            and _is_subscribed(job, subscriptions) is False
        ):
            return Verdict.DISCONNECTED
        return Verdict.ALIVE

    def evict(self, token: str) -> None:
        db_sessions.end(token)
        owned = BatchJob.objects.filter(status=Status.RUNNING, execution_token=token)
        for queue_name in owned.exclude(runs_inline=True).values_list("queue_name", flat=True):
            presence.alert(queue_name, token)


def strategy() -> SQLiteLiveness | ServerLiveness:
    return SQLiteLiveness() if db.connection().vendor == "sqlite" else ServerLiveness()


def second_look_seconds() -> float:
    """Return how long an execution that has lost its subscription has, to say that it lives."""
    return max(3 * conf.sweep_interval(), 0.75)


def running(job_ids: Iterable[int]) -> list[RunningJob]:
    """Return those of the jobs that read as running, in one query."""
    rows = BatchJob.objects.filter(pk__in=job_ids, status=Status.RUNNING).values_list(
        *("id", "execution_token", "queue_name", "runs_inline", "heartbeat_at", "presence_run"),
        *(F("continuation_heartbeat__sent_at"), F("continuation_heartbeat__presence_run"), Clock()),
    )
    return [RunningJob.from_row(row) for row in rows]


def alive(job_ids: Iterable[int]) -> set[int]:
    """Return those of the jobs that a live process holds."""
    return {job.job_id for job, is_dead in _look_twice(list(job_ids)) if not is_dead}


def dead(job_ids: Iterable[int]) -> list[RunningJob]:
    """Return those of the jobs that read as running, but that no live process holds."""
    return [job for job, is_dead in _look_twice(list(job_ids)) if is_dead]


def last_sign_of_life(job: RunningJob) -> datetime:
    silence = job.silent_seconds
    if lock := lockfile.look(job.token):
        silence = min(silence, lock.seconds_since_touch)
    return timezone.now() - timedelta(seconds=silence)


def _look_twice(job_ids: list[int]) -> list[tuple[RunningJob, bool]]:
    judge, subscriptions = strategy().judge, Subscriptions()
    verdicts = {(job.token, job.heard_at): judge(job, subscriptions) for job in running(job_ids)}
    if Verdict.DISCONNECTED in verdicts.values():
        time.sleep(second_look_seconds())
    # An execution that has just ended well has let go of its lock and subscription too.
    return [
        (job, verdicts.get((job.token, job.heard_at), Verdict.ALIVE) is not Verdict.ALIVE)
        for job in running(job_ids)
    ]


def _judge_by_lock(job: RunningJob, lock: lockfile.Lock, silent_seconds: float) -> Verdict:
    if not lock.is_held:
        return Verdict.DEAD
    # Nobody is waiting to take over an inline run, so it may be as slow as it likes.
    return Verdict.ALIVE if job.runs_inline or silent_seconds < conf.lease() else Verdict.EXPIRED


def _is_subscribed(job: RunningJob, subscriptions: Subscriptions) -> bool | None:
    return subscriptions.exists(job.queue_name, job.token, job.presence_run)
