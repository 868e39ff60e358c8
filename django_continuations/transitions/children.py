"""A partitioned step: its parent hands out shares, waits, and goes on when they have ended."""

from typing import Any

from django.db.models import QuerySet

from django_continuations.exceptions import ShareFailedError
from django_continuations.models import BatchJob, EventKind, Status, WaitingFor
from django_continuations.transitions import enqueue, history, rows

FRESH_COUNTS: dict[str, Any] = {"resumptions": 0, "retry_count": 0, "crash_count": 0}

_ABOUT_TO_RUN = (WaitingFor.SHARES, WaitingFor.WORKER)
_INHERITED = (
    *("type", "arguments", "masked_names", "queue_name", "started_by", "run_key"),
    *("steps_done", "state", "share_step", "share_count"),
    *("format_version", "owner_key", "duty_cycle"),
)


def empty_report(job: BatchJob) -> dict[str, Any] | None:
    """Return the ``dry_run_report`` that a job's next run, share or child starts with."""
    return None if job.dry_run_report is None else {}


def of(parent: BatchJob) -> QuerySet[Any]:
    """Return the shares of the step that a parent is in."""
    if not parent.is_shared_out:
        return BatchJob.objects.none()
    return _in_step_of(parent).filter(parent_job=parent.pk).order_by("share_index")


def siblings(share: BatchJob) -> QuerySet[Any]:
    """Return the other shares of a share's step."""
    return _in_step_of(share).filter(parent_job=share.parent_job_id).exclude(pk=share.pk)


def _in_step_of(job: BatchJob) -> QuerySet[Any]:
    # A parent keeps the shares of its earlier steps and runs.
    return BatchJob.objects.filter(share_step=job.share_step, run_key=job.run_key)


def unfinished(parent: BatchJob) -> list[BatchJob]:
    """Lock and return those of a locked parent's shares that have work left."""
    # One by one: MariaDB locks whatever a wider query scans, other jobs included.
    ids = list(of(parent).exclude(status=Status.SUCCEEDED).values_list("id", flat=True))
    return [share for pk in ids if (share := rows.lock(pk))]


def any_running(parent: BatchJob) -> bool:
    return of(parent).filter(status=Status.RUNNING).exists()


def slot_in_use(job: BatchJob) -> int | None:
    """Return the slot that a job must keep, whatever its status, because its shares run in it."""
    return job.concurrency_slot if job.concurrency_slot is not None and any_running(job) else None


def create(parent: BatchJob, partitions: int) -> None:
    """Add a locked parent's missing shares, paused. Their number is fixed the first time."""
    if not parent.is_shared_out:
        rows.change(parent, share_step=parent.current_step, share_count=partitions, share_plans={})
    columns = {name: getattr(parent, name) for name in _INHERITED}
    columns["dry_run_report"] = empty_report(parent)
    existing = set(of(parent).values_list("share_index", flat=True))
    BatchJob.objects.bulk_create(
        (
            BatchJob(parent_job_id=parent.pk, share_index=index, status=Status.PAUSED, **columns)
            for index in range(parent.share_count)
            if index not in existing
        ),
        batch_size=10,
    )


def hand_out(parent: BatchJob, **changes: Any) -> None:
    """Set a locked parent's unfinished shares going, and leave it waiting for them."""
    for share in unfinished(parent):
        if share.status == Status.RUNNING:
            rows.change(share, requested_status="")
        elif share.status != Status.ENQUEUED:
            enqueue.enqueue(share, share.run_after, **FRESH_COUNTS)
    rows.move(
        parent,
        Status.ENQUEUED,
        waiting_for=WaitingFor.SHARES.value,
        concurrency_slot=parent.concurrency_slot,
        **changes,
    )
    settle(parent)


def settle(parent: BatchJob) -> None:
    """Once a locked parent's shares have stopped, wake it, fail it or free the slot it kept."""
    is_going = parent.status == Status.RUNNING or parent.waiting_for in _ABOUT_TO_RUN
    if not is_going and parent.concurrency_slot is not None and not any_running(parent):
        rows.change(parent, concurrency_slot=None)
    going = of(parent).filter(status__in=[Status.ENQUEUED, Status.RUNNING])
    if parent.waiting_for != WaitingFor.SHARES or going.exists():
        return
    error = failure(parent)
    if error is None:
        enqueue.enqueue(parent, at_front=True, concurrency_slot=parent.concurrency_slot)
        return
    # An execution of its own, so that the parent's latest one says why it failed.
    execution = history.add_execution(parent)
    history.add_error(parent, execution.pk, error)
    rows.record(parent, EventKind.FAILED, execution_id=execution.pk, state=parent.state)
    rows.move(parent, Status.FAILED)


def failure(parent: BatchJob) -> ShareFailedError | None:
    failed = of(parent).filter(status=Status.FAILED)
    if (first := failed.first()) is None:
        return None
    return ShareFailedError(
        f"{failed.count()} of {parent.share_count} shares failed. "
        f"Share {first.share_index} (job {first.pk}): {first.errors.last()}"
    )
