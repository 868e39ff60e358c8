"""What every transition is made of: lock the row, move it, record why.

A transaction that needs both a share and its parent locks the parent first.
"""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any

from django.db.models import QuerySet
from django.db.models.expressions import Combinable
from django.utils import timezone

from django_continuations import db
from django_continuations.exceptions import InvalidTransitionError
from django_continuations.models import BatchJob, BatchJobEvent, EventKind, Status
from django_continuations.transitions import notify

FINISHED = (Status.FAILED, Status.CANCELLED, Status.SUCCEEDED)

# The most rows that one statement names.
BATCH = 1000

# How long PostgreSQL lets a transition sit idle. One takes milliseconds.
IDLE_LIMIT_SECONDS = 20

# For each status, the ones that it may come from.
SOURCES: dict[str, tuple[str, ...]] = {
    Status.ENQUEUED: tuple(Status),
    Status.RUNNING: (Status.ENQUEUED, Status.RUNNING, Status.PAUSED, Status.FAILED),
    Status.PAUSED: (Status.ENQUEUED, Status.RUNNING),
    Status.FAILED: (Status.ENQUEUED, Status.RUNNING),
    Status.CANCELLED: (Status.ENQUEUED, Status.RUNNING, Status.PAUSED, Status.FAILED),
    Status.SUCCEEDED: (Status.RUNNING,),
}

# Columns that belong to one status, and so are emptied by a move that doesn't set them.
_EMPTIED: dict[str, Any] = {
    "waiting_for": "",
    "run_after": None,
    "wake_at": None,
    "message_sent_at": None,
    "execution_token": "",
    "heartbeat_at": None,
    "presence_run": "",
    "runs_inline": False,
    "has_advanced": False,
    "is_repeatable": True,
    "requested_status": "",
    "concurrency_slot": None,
    "finished_at": None,
}


@contextmanager
def transaction() -> Iterator[None]:
    """Open a transition's transaction.

    A process that freezes in one holds a job that no lease covers, so PostgreSQL is told to end it.
    """
    connection = db.connection()
    is_own = connection.get_autocommit()
    with db.transaction():
        if is_own and connection.vendor == "postgresql":
            with connection.cursor() as cursor:
                cursor.execute(
                    "SELECT set_config('idle_in_transaction_session_timeout', %s, true)",
                    [f"{IDLE_LIMIT_SECONDS}s"],
                )
        yield


def for_update(jobs: QuerySet[Any], *, wait: bool = True) -> QuerySet[Any]:
    features = db.connection().features
    return jobs.select_for_update(
        # The weaker lock lets a host's rows go on referring to the job.
        no_key=features.has_select_for_no_key_update,
        skip_locked=not wait and features.has_select_for_update_skip_locked,
    )


def lock(job_id: int, *, wait: bool = True) -> BatchJob | None:
    """Return the job as it is stored, or None if it is gone or, without ``wait``, locked."""
    return next(iter(for_update(BatchJob.objects.filter(pk=job_id), wait=wait)), None)


@contextmanager
def locked(job_id: int) -> Iterator[BatchJob]:
    with transaction():
        job = lock(job_id)
        if job is None:
            raise BatchJob.DoesNotExist(f"Job {job_id} no longer exists.")
        yield job


def move(job: BatchJob, status: str, **changes: Any) -> None:
    """Change the status, if it and the job's owner are still what this instance has read."""
    finished_at = timezone.now() if status in FINISHED else None
    changes = {
        **{name: empty for name, empty in _EMPTIED.items() if getattr(job, name) != empty},
        **({"finished_at": finished_at} if finished_at else {}),
        **changes,
        "status": str(status),
    }
    if job.status not in SOURCES[status] or not change(job, **changes):
        raise InvalidTransitionError(f"{job} is {job.status}, so it can't become {status}.")
    notify.status(job)


def change(job: BatchJob, **changes: Any) -> bool:
    """Set columns, on the same condition as ``move``, and tell whether that held."""
    unchanged = BatchJob.objects.filter(
        pk=job.pk, status=job.status, execution_token=job.execution_token
    )
    if not unchanged.update(**changes):
        return False
    for name, value in changes.items():
        # Only the database knows what its clock read, but the column is no longer empty.
        setattr(job, name, 0.0 if isinstance(value, Combinable) else value)
    return True


def record(job: BatchJob, kind: EventKind, **fields: Any) -> BatchJobEvent:
    """Add an event, by default at the job's saved position."""
    return record_many(job, kind, [fields])[0]


def record_many(
    job: BatchJob, kind: EventKind, each: Iterable[dict[str, Any]]
) -> list[BatchJobEvent]:
    """Add an event for each dict of fields, many to a statement."""
    position = {"step": job.current_step or "", "step_index": job.steps_done, "cursor": job.cursor}
    events = [BatchJobEvent(job_id=job.pk, kind=kind.value, **position | fields) for fields in each]
    BatchJobEvent.objects.bulk_create(events, batch_size=BATCH)
    for event in events:
        notify.event(job, event)
    return events
