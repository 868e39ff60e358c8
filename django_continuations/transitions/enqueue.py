"""The ways into ``enqueued``, and from waiting there to having a message in Redis."""

import secrets
from datetime import datetime, timedelta
from functools import partial
from typing import Any

from django.db import transaction
from django.db.models import QuerySet
from django.utils import timezone

from django_continuations import db
from django_continuations.broker import messages
from django_continuations.db import Clock
from django_continuations.models import BatchJob, Status, WaitingFor
from django_continuations.transitions import notify, rows

# SQLite's clock counts whole milliseconds, and a wait must never end early.
_CLOCK_GRAIN = 0.002


def create(job: BatchJob, run_after: datetime | timedelta | None) -> None:
    """Insert a new job. Its message follows the commit."""
    for name, value in _columns(run_after, WaitingFor.TIME).items():
        setattr(job, name, value)
    job.save(force_insert=True)
    # These hold expressions. Left out, they are loaded if anything asks.
    del job.__dict__["wake_at" if job.waiting_for == WaitingFor.TIME else "message_sent_at"]
    notify.enqueued(job)
    _send([job], at_front=False)


def enqueue(
    job: BatchJob,
    run_after: datetime | timedelta | None = None,
    waiting_for: WaitingFor = WaitingFor.TIME,
    *,
    at_front: bool = False,
    **changes: Any,
) -> None:
    """Put a locked job in its queue, or with ``run_after`` leave that to a later sweep."""
    rows.move(job, Status.ENQUEUED, **_columns(run_after, waiting_for), **changes)
    _send([job], at_front=at_front)


def send_anew(jobs: QuerySet[Any], limit: int) -> None:
    """Give the first of these enqueued jobs a fresh message each."""
    with rows.transaction():
        waiting = jobs.filter(status=Status.ENQUEUED).only("queue_name")
        found = list(rows.for_update(waiting, wait=False)[:limit])
        columns = _columns(None, WaitingFor.WORKER)
        del columns["run_after"]
        BatchJob.objects.filter(pk__in=[job.pk for job in found]).update(wake_at=None, **columns)
        for job in found:
            job.waiting_for, job.message_key = columns["waiting_for"], columns["message_key"]
        _send(found, at_front=False)


def _columns(run_after: datetime | timedelta | None, waiting_for: WaitingFor) -> dict[str, Any]:
    wake_at: Any = None
    now = timezone.now()
    if isinstance(run_after, timedelta):
        wake_at = Clock() + (run_after.total_seconds() + _CLOCK_GRAIN)
        run_after = now + run_after
    if run_after is None or run_after <= now:
        return {
            "waiting_for": WaitingFor.WORKER.value,
            "run_after": run_after,
            "message_key": secrets.token_hex(8),
            "message_sent_at": Clock(),
        }
    return {
        "waiting_for": waiting_for.value,
        "run_after": run_after,
        "wake_at": run_after.timestamp() if wake_at is None else wake_at,
    }


def _send(jobs: list[BatchJob], *, at_front: bool) -> None:
    due = [messages.Message.of(job) for job in jobs if job.waiting_for == WaitingFor.WORKER]
    if due:
        transaction.on_commit(partial(messages.send, due, at_front=at_front), db.alias())
