"""What a person can ask of a job. Each call acts on the stored status, and returns the row."""

from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from typing import Any
from uuid import uuid4

from django.utils import timezone

from django_continuations import conf, outputs, serialization
from django_continuations.exceptions import InvalidTransitionError, suggestion
from django_continuations.models import BatchJob, EventKind, Status, WaitingFor
from django_continuations.steps.waits import check_name
from django_continuations.transitions import children, enqueue, inbox, rows, stopping

_ALLOWED = {
    "resume": (Status.PAUSED, Status.FAILED),
    "pause": (Status.ENQUEUED, Status.RUNNING),
    "cancel": (Status.ENQUEUED, Status.RUNNING, Status.PAUSED, Status.FAILED),
    "restart": (Status.PAUSED, Status.FAILED, Status.CANCELLED, Status.SUCCEEDED),
    "wake": children.UNFINISHED,
    "send_event": children.UNFINISHED,
}
# What may be asked of a share or a child job itself.
_FOR_CHILDREN = ("resume", "wake", "send_event")


def refusal(job: BatchJob, action: str) -> str | None:
    """Say why the job, as this instance has it, doesn't allow an action."""
    verb = "send an event to" if action == "send_event" else action
    if job.parent_job_id and action not in _FOR_CHILDREN:
        kind = "share" if job.is_share else "child"
        return f"{job} is a {kind} of job {job.parent_job_id}: {verb} that job instead."
    if action == "restart" and not conf.of(job, "restartable"):
        return f"{job} is of a type that is not restartable."
    if job.requested_status == Status.CANCELLED and action != "cancel":
        return f"Can't {verb} {job}: it is being cancelled."
    if job.requested_status == Status.PAUSED and action == "resume":
        return None
    if job.status in _ALLOWED[action]:
        return None
    # Its children may hang on their way out, and need the cancel forced.
    if job.status == Status.CANCELLED and action == "cancel" and children.any_running(job):
        return None
    # A child that has failed needn't wait for the others to end.
    is_joining = action == "resume" and job.waiting_for in children.JOINING
    if is_joining and children.descendants_with(job, Status.FAILED):
        return None
    return f"Can't {verb} {job}: its status is {job.status}."


def reached_steps(job: BatchJob) -> list[str]:
    """Return the steps that a restart can go back to."""
    return [*job.completed_steps, *filter(None, [job.current_step])]


def resume(job_id: int, actor: str, recovered: Collection[int] = ()) -> BatchJob:
    """Resume a job and those below it. A child that no parent waits for resumes its parent."""
    with rows.locked_in_family(job_id) as job:
        while job.parent_job and not _is_awaited(job, job.parent_job):
            job = job.parent_job
        # Recovery may have enqueued it just now, which is all that was asked for.
        if not (job.pk in recovered and job.status == Status.ENQUEUED):
            _refuse(job, "resume")
        rows.record(job, EventKind.RESUMED, actor=actor)
        # Shares are released only if their parent waits for them. Any other parent does that
        # itself, when it has a slot and reaches their step.
        sharing = {job.pk} if job.waiting_for == WaitingFor.SHARES else set()
        if job.status == Status.RUNNING:
            rows.change(job, requested_status="")
        elif job.status != Status.ENQUEUED:
            slot = job.concurrency_slot
            enqueue.enqueue(job, job.run_after, concurrency_slot=slot, **children.FRESH_COUNTS)
        for batch in children.descendants([job.pk]):
            sharing.update(each.pk for each in batch if each.waiting_for == WaitingFor.SHARES)
            children.release(
                [each for each in batch if not each.is_share or each.parent_job_id in sharing]
            )
    return job


def pause(job_id: int, actor: str) -> BatchJob:
    with _allowed(job_id, "pause") as job:
        rows.record(job, EventKind.PAUSED, actor=actor)
        stopping.pause([job])
    return job


def pause_all(actor: str) -> int:
    """Pause every job that is enqueued or running, and return how many have no parent."""
    going = BatchJob.objects.filter(status__in=children.GOING, requested_status="")
    count = 0
    for ids in rows.batches(list(going.filter(parent_job=None).values_list("id", flat=True))):
        with rows.transaction():
            jobs = list(rows.for_update(going.filter(pk__in=ids).defer("arguments", "state")))
            rows.record_many(EventKind.PAUSED, [(job, {"actor": actor}) for job in jobs])
            stopping.pause(jobs)
        count += len(jobs)
    # The children of a parent that has failed go on without it.
    orphans = going.filter(parent_job__status=Status.FAILED)
    for ids in rows.batches(list(orphans.values_list("id", flat=True))):
        with rows.transaction():
            stopping.pause(list(rows.for_update(going.filter(pk__in=ids))))
    return count


def cancel(job_id: int, actor: str, *, force: bool) -> BatchJob:
    with _allowed(job_id, "cancel") as job:
        rows.record(job, EventKind.CANCELLED, actor=actor, reason="forced" if force else "")
        stopping.cancel([job], force=force)
    return job


def wake(job_id: int, actor: str) -> BatchJob:
    """End the timed wait of a job, or of its shares. One that has none yet skips its next."""
    with _allowed(job_id, "wake") as job:
        rows.record(job, EventKind.WOKEN, actor=actor)
        if not job.is_shared_out:
            _wake([job])
            return job
        for batch in children.descendants([job.pk]):
            _wake([each for each in batch if each.is_share and each.parent_job_id == job.pk])
    return job


def send_event(job_id: int, name: str, value: Any, actor: str) -> BatchJob:
    name = check_name(name)
    serialization.values.dumps(value)
    with _allowed(job_id, "send_event") as job:
        rows.record(job, EventKind.EVENT_SENT, actor=actor, message=name)
        inbox.add(job, name, value)
    return job


def restart(job_id: int, from_step: str | None, actor: str) -> BatchJob:
    with _allowed(job_id, "restart") as job:
        if children.any_running(job):
            kind = "shares" if job.is_shared_out else "child jobs"
            raise InvalidTransitionError(f"Can't restart {job} until its {kind} have stopped.")
        reached = reached_steps(job)
        if from_step is not None and from_step not in reached:
            hint = suggestion(from_step, reached)
            raise InvalidTransitionError(f"{job} has reached no step {from_step!r}. {hint}")
        index = 0 if from_step is None else reached.index(from_step)
        before = job.events.filter(kind=EventKind.STEP_COMPLETED, step_index=index - 1).last()
        stopping.cancel_below(job)
        job.share_jobs.filter(parent_step_index__gte=index).update(parent_step_index=None)
        outputs.discard(job, index)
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
        kept = reached[:index]
        counts = {step: each for step, each in (job.saved_counts or {}).items() if step in kept}
        position.update(saved_counts=counts or None, dry_run_report=children.empty_report(job))
        enqueue.enqueue(job, **position, **children.FRESH_COUNTS)
    return job


_POSITION_COLUMNS = (
    *("current_step", "cursor", "loop_position", "skip_count", "share_step", "share_plans"),
    *("progress_step", "progress_done", "progress_total", "progress_seconds"),
    *("progress_is_estimate", "joining_step_index", "wake_is_pending"),
)


@contextmanager
def _allowed(job_id: int, action: str) -> Iterator[BatchJob]:
    with rows.locked(job_id) as job:
        _refuse(job, action)
        yield job


def _refuse(job: BatchJob, action: str) -> None:
    if reason := refusal(job, action):
        raise InvalidTransitionError(reason)


def _is_awaited(child: BatchJob, parent: BatchJob) -> bool:
    """Tell whether a parent, as it is now, would go on once this child has succeeded."""
    is_going = parent.status in children.GOING and not parent.requested_status
    if child.is_share:
        is_going = parent.waiting_for == WaitingFor.SHARES
    return is_going and not parent.runs_inline


def _wake(jobs: Sequence[BatchJob]) -> None:
    timed = (WaitingFor.TIME, WaitingFor.RETRY)
    now = timezone.now()
    held = {job for job in jobs if job.status == Status.PAUSED and (job.run_after or now) > now}
    # These wait for something else, so they are not on their way into a timed wait.
    untimed = (*timed, WaitingFor.EVENT, *children.JOINING)
    early = [job for job in jobs if job.waiting_for not in untimed and job not in held]
    rows.change_many(early, wake_is_pending=True)
    rows.change_many(list(held), run_after=None)
    enqueue.make_due([job for job in jobs if job.waiting_for in timed], run_after=None)
