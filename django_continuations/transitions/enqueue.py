"""The ways into ``enqueued``, and from waiting there to having a message in Redis."""

from collections.abc import Sequence
from datetime import datetime, timedelta
from typing import Any

from django.db.models import QuerySet
from django.utils import timezone

from django_continuations.db import Clock
from django_continuations.models import BatchJob, Status, WaitingFor
from django_continuations.transitions import concurrency, dispatch, notify, rows

RunAfter = datetime | timedelta | None

# SQLite's clock counts whole milliseconds, and a wait must never end early.
_CLOCK_GRAIN = 0.002


def prepare(job: BatchJob, run_after: RunAfter) -> None:
    """Have a job that is not yet stored wait for its time, its slot or a worker."""
    for name, value in _columns(run_after, WaitingFor.TIME, concurrency.waits_in_line(job)).items():
        setattr(job, name, value)


def create(job: BatchJob, run_after: RunAfter) -> None:
    """Insert a new job. Its message follows the commit."""
    prepare(job, run_after)
    job.save(force_insert=True)
    announce([job])


def announce(jobs: Sequence[BatchJob]) -> None:
    """Follow up the insert of new jobs."""
    for job in jobs:
        # These hold expressions. Left out, they are loaded if anything asks.
        del job.__dict__["wake_at"], job.__dict__["message_sent_at"]
        notify.enqueued(job)
    _send(jobs)
    for job in jobs:
        if job.waiting_for == WaitingFor.SLOT:
            # Its turn may have come already.
            del job.__dict__["waiting_for"]


def enqueue(
    job: BatchJob,
    run_after: RunAfter = None,
    waiting_for: WaitingFor = WaitingFor.TIME,
    *,
    at_front: bool = False,
    **changes: Any,
) -> None:
    """Put a locked job in its queue, or with ``run_after`` leave that to a later sweep."""
    in_line = concurrency.waits_in_line(job) and changes.get("concurrency_slot") is None
    rows.move(job, Status.ENQUEUED, **_columns(run_after, waiting_for, in_line), **changes)
    _send([job], at_front=at_front)


def enqueue_many(jobs: Sequence[BatchJob], **changes: Any) -> None:
    """Enqueue locked jobs that are paused or failed. Each keeps its ``run_after``."""
    now = timezone.now()
    later: list[BatchJob] = []
    due: list[BatchJob] = []
    for job in jobs:
        # An event's timeout is kept apart, and the event may have come.
        is_later = job.run_after and job.run_after > now and not job.awaited_event_names
        (later if is_later else due).append(job)
    rows.move_many(due, Status.ENQUEUED, keep=["concurrency_slot"], **changes)
    make_due(due)
    rows.move_many(
        later,
        Status.ENQUEUED,
        keep=["concurrency_slot", "run_after"],
        waiting_for=WaitingFor.TIME.value,
        wait_began_at=now,
        **changes,
    )
    for job in later:
        job.wake_at = (job.run_after or now).timestamp()
    BatchJob.objects.bulk_update(later, ["wake_at"], rows.BATCH)


def make_due(jobs: Sequence[BatchJob], **changes: Any) -> None:
    """End the waits of locked, enqueued jobs. One that has a message gets a new one."""
    in_line = [
        job
        for job in jobs
        if concurrency.waits_in_line(job)
        and job.concurrency_slot is None
        and job.waiting_for != WaitingFor.WORKER
    ]
    dispatch.end_waits(in_line, {"waiting_for": WaitingFor.SLOT.value, **changes})
    _send(in_line)
    waiting = set(in_line)
    others = [job for job in jobs if job not in waiting]
    dispatch.end_waits(others, dispatch.columns() | changes)


def send_anew(jobs: QuerySet[Any], limit: int) -> None:
    """Give the first of these enqueued jobs a fresh message each, or a place in their line."""
    with rows.transaction():
        make_due(dispatch.lock_enqueued(jobs, limit))


def _columns(run_after: RunAfter, waiting_for: WaitingFor, in_line: bool) -> dict[str, Any]:
    wake_at: Any = None
    now = timezone.now()
    if isinstance(run_after, timedelta):
        wake_at = Clock() + (run_after.total_seconds() + _CLOCK_GRAIN)
        run_after = now + run_after
    if run_after is None or run_after <= now:
        due = {"waiting_for": WaitingFor.SLOT.value} if in_line else dispatch.columns()
        return {**due, "run_after": run_after}
    return {
        "waiting_for": waiting_for.value,
        "run_after": run_after,
        "wait_began_at": now,
        "wake_at": run_after.timestamp() if wake_at is None else wake_at,
    }


def _send(jobs: Sequence[BatchJob], *, at_front: bool = False) -> None:
    dispatch.send(jobs, at_front=at_front)
    in_line = [job for job in jobs if job.waiting_for == WaitingFor.SLOT]
    concurrency.admit_next(*in_line, at_back=() if at_front else in_line)
