"""Pauses or cancels locked jobs together with those below them, many to a statement."""

from collections.abc import Callable, Sequence
from functools import partial

from django_continuations import db
from django_continuations.models import BatchJob, EventKind, Status, WaitingFor
from django_continuations.steps.checkpoint import Reason
from django_continuations.transitions import children, concurrency, rows


def pause(jobs: Sequence[BatchJob]) -> None:
    _pause(jobs)
    _stop_below(jobs, _pause)
    concurrency.admit_next(*jobs)


def cancel(jobs: Sequence[BatchJob], *, force: bool) -> None:
    _cancel(jobs, force=force)
    _stop_below(jobs, partial(_cancel, force=force))
    concurrency.admit_next(*jobs)


def pause_below(job: BatchJob) -> None:
    _stop_below([job], _pause)


def cancel_below(job: BatchJob) -> None:
    _stop_below([job], partial(_cancel, force=False))


def _stop_below(jobs: Sequence[BatchJob], stop: Callable[[Sequence[BatchJob]], None]) -> None:
    moves_a_line = False
    for batch in children.descendants([job.pk for job in jobs]):
        stop(batch)
        moves_a_line = moves_a_line or any(map(concurrency.needs_slot, batch))
    if moves_a_line:
        db.after_commit(concurrency.admit_all)


def _pause(jobs: Sequence[BatchJob]) -> None:
    running = [job for job in jobs if job.status == Status.RUNNING and not job.requested_status]
    rows.change_many(running, requested_status=Status.PAUSED.value)
    scheduled = [job for job in jobs if job.waiting_for == WaitingFor.TIME]
    _move(scheduled, Status.PAUSED, keep=["run_after"])
    _move([job for job in jobs if job.status == Status.ENQUEUED], Status.PAUSED)


def _cancel(jobs: Sequence[BatchJob], *, force: bool) -> None:
    running = [job for job in jobs if job.status == Status.RUNNING]
    if not force:
        rows.change_many(running, requested_status=Status.CANCELLED.value)
        idle = (Status.ENQUEUED, Status.PAUSED, Status.FAILED)
        _move([job for job in jobs if job.status in idle], Status.CANCELLED)
        return
    for job in running:
        execution, reason = job.latest_execution, Reason.CANCELLED.value
        rows.record(job, EventKind.INTERRUPTED, execution=execution, reason=reason, state=job.state)
    # No share goes on running, so none needs its parent's slot.
    rows.change_many([job for job in jobs if job.status == Status.CANCELLED], concurrency_slot=None)
    rows.move_many([job for job in jobs if job.status in children.UNFINISHED], Status.CANCELLED)


def _move(jobs: Sequence[BatchJob], status: Status, keep: Sequence[str] = ()) -> None:
    holders = {job for job in jobs if children.slot_in_use(job) is not None}
    rows.move_many(list(holders), status, [*keep, "concurrency_slot"])
    rows.move_many([job for job in jobs if job not in holders], status, keep)
