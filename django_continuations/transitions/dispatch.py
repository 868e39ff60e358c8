"""Gives enqueued jobs their messages. Redis gets them once the transaction has committed."""

import secrets
from collections.abc import Iterable, Sequence
from functools import partial
from typing import Any

from django.db import transaction
from django.db.models import QuerySet

from django_continuations import db
from django_continuations.broker import messages
from django_continuations.db import Clock
from django_continuations.models import BatchJob, Status, WaitingFor
from django_continuations.transitions import rows


def columns() -> dict[str, Any]:
    """Return the columns of a job that is about to get a message."""
    return {
        "waiting_for": WaitingFor.WORKER.value,
        "message_key": secrets.token_hex(8),
        "message_sent_at": Clock(),
    }


def send(jobs: Iterable[BatchJob], *, at_front: bool = False) -> None:
    """Send the messages of those of the jobs that wait for a worker."""
    due = [messages.Message.of(job) for job in jobs if job.waiting_for == WaitingFor.WORKER]
    if due:
        transaction.on_commit(partial(messages.send, due, at_front=at_front), db.alias())


def lock_enqueued(jobs: QuerySet[Any], limit: int) -> list[BatchJob]:
    """Lock the first of these jobs that are enqueued, passing over any that are locked."""
    enqueued = jobs.filter(status=Status.ENQUEUED).only(*rows.STATUS_COLUMNS)
    return list(rows.for_update(enqueued, wait=False)[:limit])


def end_waits(jobs: Sequence[BatchJob], changes: dict[str, Any], *, at_front: bool = False) -> None:
    """Have locked, enqueued jobs wait for what ``changes`` say in place of a time or an event."""
    rows.change_many(jobs, wake_at=None, wait_began_at=None, awaited_event_names=None, **changes)
    send(jobs, at_front=at_front)
