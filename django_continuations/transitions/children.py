"""A step's shares, or its child jobs: the parent starts them, waits, and goes on when they end.

Both are called children here. A share runs a part of its parent's step, in its parent's slot.
"""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from typing import Any
from uuid import uuid5

from django.db.models import QuerySet
from django.utils import timezone

from django_continuations import db
from django_continuations.exceptions import ChildFailedError, InvalidStepError, ShareFailedError
from django_continuations.models import BatchJob, BatchJobEvent, EventKind, Status, WaitingFor
from django_continuations.models.fields import Inherited
from django_continuations.transitions import concurrency, enqueue, history, rows

FRESH_COUNTS: dict[str, Any] = {
    **dict.fromkeys(("resumptions", "retry_count", "crash_count"), 0),
    "no_progress_since": None,
}
GOING = (Status.ENQUEUED, Status.RUNNING)
UNFINISHED = (*GOING, Status.PAUSED, Status.FAILED)
JOINING = (WaitingFor.SHARES, WaitingFor.CHILDREN)

# Shares refer to their parent's arguments or state, in place of copying them, from this size.
LARGE_BYTES = 2000

_WAITS_THAT_KEEP_A_SLOT = (WaitingFor.SHARES, WaitingFor.WORKER)
_SHARES_INHERIT = (
    *("type", "masked_names", "queue_name", "started_by", "run_key", "format_version"),
    *("steps_done", "share_step", "share_count", "owner_key", "duty_cycle"),
)


def empty_report(job: BatchJob) -> dict[str, Any] | None:
    """Return the ``dry_run_report`` that a job's next run, share or child starts with."""
    return None if job.dry_run_report is None else {}


def of_current_step(parent: BatchJob) -> QuerySet[Any]:
    """Return the shares, or else the child jobs, of the step that a parent is in."""
    own = BatchJob.objects.filter(parent_job=parent.pk)
    if parent.is_shared_out:
        return _in_step_of(parent, own).order_by("share_index")
    return own.filter(parent_step_index=parent.steps_done).order_by("id")


def yet_to_succeed(parent: BatchJob) -> QuerySet[Any]:
    """Return the shares or child jobs that keep a parent's step from ending."""
    return of_current_step(parent).exclude(status=Status.SUCCEEDED)


def siblings(share: BatchJob) -> QuerySet[Any]:
    """Return the other shares of a share's step."""
    family = BatchJob.objects.filter(parent_job=share.parent_job_id)
    return _in_step_of(share, family).exclude(pk=share.pk)


def _in_step_of(job: BatchJob, jobs: QuerySet[Any]) -> QuerySet[Any]:
    # A parent keeps the shares of its earlier steps and runs.
    return jobs.filter(share_step=job.share_step, run_key=job.run_key)


def descendants(parent_ids: Sequence[int]) -> Iterator[list[BatchJob]]:
    """Lock and yield, in batches, these jobs' children that haven't succeeded, then theirs."""
    for generation in _generations(parent_ids):
        yield from _locked(generation)


def _locked(job_ids: Iterable[int]) -> Iterator[list[BatchJob]]:
    # By id: MariaDB locks whatever a wider query scans, other jobs included.
    for ids in rows.batches(sorted(job_ids)):
        jobs = BatchJob.objects.filter(pk__in=ids).only(*rows.STATUS_COLUMNS)
        yield list(rows.for_update(jobs.order_by("id")))


def descendants_with(job: BatchJob, status: Status) -> list[int]:
    """Return the ids of the jobs below this one, at any depth, that have a status."""
    return [pk for found in _generations([job.pk]) for pk in found if found[pk] == status]


def any_running(parent: BatchJob) -> bool:
    return bool(descendants_with(parent, Status.RUNNING))


def _generations(parent_ids: Sequence[int]) -> Iterator[dict[int, str]]:
    while parent_ids:
        statuses: dict[int, str] = {}
        for ids in rows.batches(parent_ids):
            below = BatchJob.objects.filter(parent_job__in=ids)
            # A cancelled job's children may not have stopped yet.
            below = below.filter(status__in=[*UNFINISHED, Status.CANCELLED])
            statuses.update(below.values_list("id", "status"))
        yield statuses
        parent_ids = list(statuses)


def slot_in_use(job: BatchJob) -> int | None:
    """Return the slot that a job must keep, whatever its status, because its shares run in it."""
    if job.concurrency_slot is None or not job.is_shared_out:
        return None
    return (
        job.concurrency_slot
        if of_current_step(job).filter(status=Status.RUNNING).exists()
        else None
    )


def create_shares(parent: BatchJob, partitions: int, ending: BatchJobEvent) -> None:
    """Add a locked parent's missing shares, paused. Their number is fixed the first time."""
    if not parent.is_shared_out:
        rows.change(parent, share_step=parent.current_step, share_count=partitions, share_plans={})
    columns = {name: getattr(parent, name) for name in _SHARES_INHERIT}
    columns.update(status=Status.PAUSED, dry_run_report=empty_report(parent))
    for name in ("arguments", "state"):
        field: Any = parent._meta.get_field(name)
        value = getattr(parent, name)
        is_large = len(field.get_prep_value(value)) >= LARGE_BYTES
        columns[name] = Inherited(ending.pk) if is_large else value
    existing = set(of_current_step(parent).values_list("share_index", flat=True))
    missing = [index for index in range(parent.share_count) if index not in existing]
    for batch in rows.batches(missing):
        shares = (BatchJob(parent_job_id=parent.pk, share_index=n, **columns) for n in batch)
        BatchJob.objects.bulk_create(shares)


def create_children(parent: BatchJob, step: str, step_index: int, jobs: Sequence[BatchJob]) -> None:
    """Insert a running parent's child jobs, less those whose ``once_key`` is taken."""
    # The parent may have been throttled since it was claimed.
    duty_cycle = BatchJob.objects.values_list("duty_cycle", flat=True).get(pk=parent.pk)
    for batch in rows.batches(jobs):
        taken, new = taken_keys(batch), []
        for job in batch:
            if (job.type, job.once_key) in taken:
                continue
            taken.add((job.type, job.once_key))
            new.append(job)
            job.parent_job_id = parent.pk
            job.parent_step_name, job.parent_step_index = step, step_index
            job.run_key = uuid5(parent.run_key, f"{job.type} {job.once_key}")
            job.started_by = job.started_by or parent.started_by
            job.owner_key = job.owner_key or parent.owner_key
            job.duty_cycle = duty_cycle
            if parent.runs_inline:
                # The parent's process runs it, so no worker may.
                job.status = Status.PAUSED
            else:
                enqueue.prepare(job, job.run_after)
        BatchJob.objects.bulk_create(new)
        enqueue.announce(new)


def taken_keys(jobs: Sequence[BatchJob]) -> set[tuple[str, str | None]]:
    """Return the type and ``once_key`` of those of a batch of new jobs that exist already."""
    stored = BatchJob.objects.filter(
        type__in={job.type for job in jobs}, once_key__in=[job.once_key for job in jobs]
    )
    return set(stored.values_list("type", "once_key"))


def release(jobs: Sequence[BatchJob]) -> None:
    """Set locked children going again, if they were paused or have failed."""
    pausing = [job for job in jobs if job.requested_status == Status.PAUSED]
    rows.change_many(pausing, requested_status="")
    stopped = [job for job in jobs if job.status in (Status.PAUSED, Status.FAILED)]
    enqueue.enqueue_many(stopped, **FRESH_COUNTS)


def join(parent: BatchJob, **changes: Any) -> None:
    """Leave a locked parent waiting for its step's children, and set those going."""
    # A child that failed while its parent's code was still running waits for a person.
    stopped = of_current_step(parent).filter(status=Status.PAUSED)
    waiting_for, slot = WaitingFor.CHILDREN, None
    if parent.is_shared_out:
        waiting_for, slot = WaitingFor.SHARES, parent.concurrency_slot
        stopped = yet_to_succeed(parent)
    for batch in _locked(stopped.values_list("id", flat=True)):
        release(batch)
    changes.update(waiting_for=waiting_for.value, wait_began_at=timezone.now())
    rows.move(parent, Status.ENQUEUED, concurrency_slot=slot, **changes)
    settle(parent)


def settle(parent: BatchJob | None) -> None:
    """Once a locked parent's children have stopped, wake it or fail it, and so on upwards."""
    while parent:
        _free_slot(parent)
        # An event may be one that a failed child was to send.
        if parent.waiting_for not in (*JOINING, WaitingFor.EVENT):
            return
        going = of_current_step(parent).filter(status__in=GOING)
        is_busy = going.exists()
        if error := _deadlock(parent, going) if is_busy else failure(parent):
            fail(parent, error)
            parent = parent.parent_job
            continue
        if parent.waiting_for in JOINING and not is_busy:
            enqueue.enqueue(parent, at_front=True, concurrency_slot=parent.concurrency_slot)
        return


def _deadlock(job: BatchJob, going: QuerySet[Any]) -> InvalidStepError | None:
    owner = job.parent_job if job.is_share and job.waiting_for == WaitingFor.EVENT else None
    if not (owner and concurrency.needs_slot(owner)):
        return None
    if not going.filter(**concurrency.line_of(owner)._asdict()).exists():
        return None
    return InvalidStepError(
        "A share keeps the slot of its job while it waits for an event, and its child needs one "
        "of those. Give the child a concurrency_key of its own."
    )


def note_deletion(instance: BatchJob, origin: object, **kwargs: Any) -> None:
    """Receive ``pre_delete``, so that no parent waits for a job that is gone."""
    parent_id = instance.parent_job_id
    if parent_id is None or instance.status not in UNFINISHED:
        return
    if isinstance(origin, QuerySet):
        goes_alone = not origin.filter(pk__in=rows.ancestor_ids(parent_id)).exists()
    else:
        goes_alone = origin is instance
    remedy = "runs it from its start" if instance.is_share else "goes on without it"
    error = ChildFailedError(f"{instance} was deleted before it had succeeded. A resume {remedy}.")

    def fail_parent() -> None:
        with suppress(BatchJob.DoesNotExist), rows.locked_in_family(parent_id) as parent:
            if parent.waiting_for in JOINING:
                fail(parent, error)
                settle(parent.parent_job)

    if goes_alone:
        db.after_commit(fail_parent)


def fail(job: BatchJob, error: BaseException) -> None:
    """Fail a locked job that is not running."""
    # An execution of its own, so that the job's latest one says why it failed.
    execution = history.add_execution(job)
    history.add_error(job, execution.pk, error)
    rows.record(job, EventKind.FAILED, execution_id=execution.pk, state=job.state)
    rows.move(job, Status.FAILED, concurrency_slot=slot_in_use(job))
    concurrency.admit_next(job)


def failure(parent: BatchJob) -> ShareFailedError | ChildFailedError | None:
    failed = of_current_step(parent).filter(status=Status.FAILED)
    if (first := failed.first()) is None:
        return None
    if first.is_share:
        return ShareFailedError(
            f"{failed.count()} of {parent.share_count} shares failed. "
            f"Share {first.share_index} (job {first.pk}): {first.errors.last()}"
        )
    return ChildFailedError(
        f"{failed.count()} of {of_current_step(parent).count()} child jobs failed. "
        f"{first}: {first.errors.last()}"
    )


def _free_slot(parent: BatchJob) -> None:
    """Give up the slot that a parent kept for its shares, once they have no use for it."""
    if parent.concurrency_slot is None or parent.status == Status.RUNNING:
        return
    if parent.waiting_for in _WAITS_THAT_KEEP_A_SLOT:
        # Shares that only wait for child jobs have done their work, and those may need the slot.
        going = of_current_step(parent).filter(status__in=GOING)
        is_needed = going.exclude(waiting_for=WaitingFor.CHILDREN).exists() or not going.exists()
    else:
        is_needed = slot_in_use(parent) is not None
    if not is_needed:
        rows.change(parent, concurrency_slot=None)
        concurrency.admit_next(parent)
