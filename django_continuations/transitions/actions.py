"""What a person can ask of a job. Each call acts on the stored status, and returns the row."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any
from uuid import uuid4

from django_continuations import conf
from django_continuations.exceptions import InvalidTransitionError, suggestion
from django_continuations.models import BatchJob, EventKind, Status, WaitingFor
from django_continuations.steps.position import Reason
from django_continuations.transitions import children, concurrency, enqueue, rows

_ALLOWED = {
    "resume": (Status.PAUSED, Status.FAILED),
    "pause": (Status.ENQUEUED, Status.RUNNING),
    "cancel": (Status.ENQUEUED, Status.RUNNING, Status.PAUSED, Status.FAILED),
    "restart": (Status.PAUSED, Status.FAILED, Status.CANCELLED, Status.SUCCEEDED),
}


def refusal(job: BatchJob, action: str) -> str | None:
    """Say why the job, as this instance has it, doesn't allow an action."""
    if job.parent_job_id:
        return f"{job} is a share of job {job.parent_job_id}: {action} that job instead."
    if action == "restart" and not conf.of(job, "restartable"):
        return f"{job} is of a type that is not restartable."
    if job.requested_status == Status.CANCELLED and action != "cancel":
        return f"Can't {action} {job}: it is being cancelled."
    if job.requested_status == Status.PAUSED and action == "resume":
        return None
    # Its shares may hang on their way out, and need the cancel forced.
    if job.status == Status.CANCELLED and action == "cancel" and children.any_running(job):
        return None
    if job.status not in _ALLOWED[action]:
        return f"Can't {action} {job}: its status is {job.status}."
    return None


def reached_steps(job: BatchJob) -> list[str]:
    """Return the steps that a restart can go back to."""
    return [*job.completed_steps, *filter(None, [job.current_step])]


def resume(job_id: int, actor: str) -> BatchJob:
    with _allowed(job_id, "resume") as job:
        rows.record(job, EventKind.RESUMED, actor=actor)
        if job.status == Status.RUNNING:
            rows.change(job, requested_status="")
        else:
            # A parent sets its shares going again when it reaches their step.
            slot = job.concurrency_slot
            enqueue.enqueue(job, job.run_after, concurrency_slot=slot, **children.FRESH_COUNTS)
    return job


def pause(job_id: int, actor: str) -> BatchJob:
    with _allowed(job_id, "pause") as job:
        rows.record(job, EventKind.PAUSED, actor=actor)
        for each in (*children.unfinished(job), job):
            if each.status == Status.RUNNING:
                rows.change(each, requested_status=Status.PAUSED.value)
            elif each.status == Status.ENQUEUED:
                scheduled = each.run_after if each.waiting_for == WaitingFor.TIME else None
                slot = children.slot_in_use(each)
                rows.move(each, Status.PAUSED, run_after=scheduled, concurrency_slot=slot)
    return job


def cancel(job_id: int, actor: str, *, force: bool) -> BatchJob:
    with _allowed(job_id, "cancel") as job:
        rows.record(job, EventKind.CANCELLED, actor=actor, reason="forced" if force else "")
        for each in (*children.unfinished(job), job):
            _cancel(each, force=force)
        children.settle(job)
    return job


def restart(job_id: int, from_step: str | None, actor: str) -> BatchJob:
    with _allowed(job_id, "restart") as job:
        if children.any_running(job):
            raise InvalidTransitionError(f"Can't restart {job} until its shares have stopped.")
        reached = reached_steps(job)
        if from_step is not None and from_step not in reached:
            hint = suggestion(from_step, reached)
            raise InvalidTransitionError(f"{job} has reached no step {from_step!r}. {hint}")
        index = 0 if from_step is None else reached.index(from_step)
        before = job.events.filter(kind=EventKind.STEP_COMPLETED, step_index=index - 1).last()
        for share in children.unfinished(job):
            _cancel(share, force=False)
        rows.record(
            job,
            EventKind.RESTARTED,
            actor=actor,
            step=from_step or "",
            step_index=index,
            cursor=None,
        )
        position: dict[str, Any] = {
            name: job._meta.get_field(name).get_default()  # type: ignore[union-attr]
            for name in _POSITION_COLUMNS
        }
        position.update(steps_done=index, state=before.state if before else {}, run_key=uuid4())
        position.update(dry_run_report=children.empty_report(job))
        enqueue.enqueue(job, **position, **children.FRESH_COUNTS)
    return job


_POSITION_COLUMNS = (
    *("current_step", "cursor", "loop_position", "skip_count", "share_step", "share_plans"),
    *("progress_step", "progress_done", "progress_total", "progress_seconds"),
    *("progress_is_estimate", "saved_counts", "joining_step_index"),
)


@contextmanager
def _allowed(job_id: int, action: str) -> Iterator[BatchJob]:
    with rows.locked(job_id) as job:
        if reason := refusal(job, action):
            raise InvalidTransitionError(reason)
        yield job
        concurrency.admit_next(job)


def _cancel(job: BatchJob, *, force: bool) -> None:
    if job.status == Status.RUNNING and not force:
        rows.change(job, requested_status=Status.CANCELLED.value)
    elif job.status != Status.CANCELLED:
        if job.status == Status.RUNNING:
            execution, reason = job.latest_execution, Reason.CANCELLED.value
            rows.record(
                job, EventKind.INTERRUPTED, execution=execution, reason=reason, state=job.state
            )
        rows.move(job, Status.CANCELLED, concurrency_slot=children.slot_in_use(job))
