"""What every transition is made of: lock the row, move it, record why.

A transaction that needs both a job and its parent locks the parent first.
"""

from collections.abc import Collection, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

from django.db import Error
from django.db.models import Q, QuerySet
from django.db.models.expressions import Combinable
from django.utils import timezone

from django_continuations import db
from django_continuations.exceptions import InvalidTransitionError
from django_continuations.models import BatchJob, BatchJobEvent, EventKind, Status
from django_continuations.transitions import notify

IS_SHARE = Q(parent_job__isnull=False, parent_step_name=None)

FINISHED = (Status.FAILED, Status.CANCELLED, Status.SUCCEEDED)

# The most rows that one statement names.
BATCH = 1000

# How long the server lets a transition sit idle. One takes milliseconds.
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
    "wait_began_at": None,
    "awaited_event_names": None,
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
}

# What a transition of many jobs at once reads of each.
STATUS_COLUMNS = (
    *("status", "waiting_for", "run_after", "requested_status", "execution_token", "queue_name"),
    *("concurrency_slot", "slot_group", "parent_job", "parent_step_name", "awaited_event_names"),
)


@contextmanager
def transaction() -> Iterator[None]:
    """Open a transition's transaction.

    A process that freezes in one holds a job that no lease covers, so the server is told to end it.
    """
    connection = db.connection()
    is_own = connection.get_autocommit()
    with ExitStack() as stack, db.transaction():
        if is_own and connection.vendor == "postgresql":
            # At a stricter level, locking a row that has just changed would fail.
            _execute(
                "SET TRANSACTION ISOLATION LEVEL READ COMMITTED;"
                f" SET LOCAL idle_in_transaction_session_timeout = '{IDLE_LIMIT_SECONDS}s'"
            )
        elif is_own and getattr(connection, "mysql_is_mariadb", False):
            _execute(f"SET idle_transaction_timeout = {IDLE_LIMIT_SECONDS}")
            stack.callback(_lift_idle_limit)
            # Before the other hooks, which may run the project's code.
            connection.on_commit(stack.close)
        yield


def _lift_idle_limit() -> None:
    with suppress(Error):
        _execute("SET idle_transaction_timeout = DEFAULT")


def _execute(statement: str) -> None:
    with db.connection().cursor() as cursor:
        cursor.execute(statement)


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
def below_ancestors(parent_id: int | None, *, wait: bool = True) -> Iterator[BatchJob | None]:
    """Open a transaction, lock a parent and those above it from the top, and yield the parent.

    Each has the next as its ``parent_job``. Yields None if one is gone or can't be locked.
    """
    # Read beforehand, since under REPEATABLE READ the first plain read fixes what is seen.
    ids = ancestor_ids(parent_id)
    with transaction():
        parent = None
        for pk in reversed(ids):
            # Each of a thousand children would otherwise read these at its end.
            found = BatchJob.objects.filter(pk=pk).defer("arguments", "state", "share_plans")
            above, parent = parent, next(iter(for_update(found, wait=wait)), None)
            if parent is None:
                break
            parent.parent_job = above
        yield parent


def ancestor_ids(parent_id: int | None) -> list[int]:
    """Return a parent's id, followed by those of the jobs above it."""
    ids = []
    while parent_id:
        ids.append(parent_id)
        parent_id = _parent_id(parent_id)
    return ids


def _parent_id(job_id: int) -> int | None:
    return BatchJob.objects.filter(pk=job_id).values_list("parent_job", flat=True).first()


@contextmanager
def locked(job_id: int) -> Iterator[BatchJob]:
    with transaction():
        job = lock(job_id)
        if job is None:
            raise BatchJob.DoesNotExist(f"Job {job_id} no longer exists.")
        yield job


@contextmanager
def locked_in_family(job_id: int) -> Iterator[BatchJob]:
    """Like ``locked()``, with the jobs above it locked too, as its ``parent_job``."""
    with below_ancestors(_parent_id(job_id)) as parent, locked(job_id) as job:
        job.parent_job = parent
        yield job


def move(job: BatchJob, status: str, **changes: Any) -> None:
    """Change the status, if it and the job's owner are still what this instance has read."""
    columns = {name: new for name, new in _reset_for(status).items() if getattr(job, name) != new}
    if job.status not in SOURCES[status] or not change(
        job, **columns | changes, status=str(status)
    ):
        raise _refusal(job, status)
    notify.status(job)


def change(job: BatchJob, **changes: Any) -> bool:
    """Set columns, on the same condition as ``move``, and tell whether that held."""
    unchanged = BatchJob.objects.filter(
        pk=job.pk, status=job.status, execution_token=job.execution_token
    )
    if not unchanged.update(**changes):
        return False
    _assign(job, changes)
    return True


def move_many(
    jobs: Sequence[BatchJob], status: str, keep: Collection[str] = (), **changes: Any
) -> None:
    """Like ``move``, for locked jobs, many to a statement. The columns in ``keep`` stay."""
    for job in jobs:
        if job.status not in SOURCES[status]:
            raise _refusal(job, status)
    columns = {name: new for name, new in _reset_for(status).items() if name not in keep}
    change_many(jobs, **columns | changes, status=str(status))
    for job in jobs:
        notify.status(job)


def _reset_for(status: str) -> dict[str, Any]:
    return _EMPTIED | {"finished_at": timezone.now() if status in FINISHED else None}


def _refusal(job: BatchJob, status: str) -> InvalidTransitionError:
    return InvalidTransitionError(f"{job} is {job.status}, so it can't become {status}.")


def change_many(jobs: Sequence[BatchJob], **changes: Any) -> None:
    """Set columns of locked jobs, many to a statement."""
    for batch in batches(jobs):
        BatchJob.objects.filter(pk__in=[job.pk for job in batch]).update(**changes)
    for job in jobs:
        _assign(job, changes)


def _assign(job: BatchJob, changes: dict[str, Any]) -> None:
    for name, value in changes.items():
        # Only the database knows what its clock read, but the column is no longer empty.
        setattr(job, name, 0.0 if isinstance(value, Combinable) else value)


def batches[Item](items: Sequence[Item]) -> Iterator[Sequence[Item]]:
    return (items[start : start + BATCH] for start in range(0, len(items), BATCH))


def record(job: BatchJob, kind: EventKind, **fields: Any) -> BatchJobEvent:
    """Add an event, by default at the job's saved position."""
    return record_many(kind, [(job, fields)])[0]


def record_many(
    kind: EventKind, wanted: Sequence[tuple[BatchJob, dict[str, Any]]]
) -> list[BatchJobEvent]:
    """Add an event for each job and dict of fields, many to a statement."""
    events = []
    for job, fields in wanted:
        where = {"step": job.current_step or "", "step_index": job.steps_done, "cursor": job.cursor}
        events.append(BatchJobEvent(job_id=job.pk, kind=kind.value, **where | fields))
    BatchJobEvent.objects.bulk_create(events, batch_size=BATCH)
    for (job, _), event in zip(wanted, events, strict=True):
        notify.event(job, event)
    return events
