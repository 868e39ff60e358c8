"""Lets the jobs of a family take turns in one process, since one may be waiting for another.

A share or child that gives way is paused, so that no worker takes it, but keeps its wait.
"""

from collections.abc import Iterator
from datetime import timedelta
from typing import Any

from django.utils import timezone

from django_continuations.models import BatchJob, Status, WaitingFor
from django_continuations.transitions import children, inbox, rows

# A synchronous queue has no worker to notice a timeout, so it sits out one that is this near.
NEAR_TIMEOUT = timedelta(seconds=10)


def wait_of(job: BatchJob) -> dict[str, Any]:
    """Return the columns that a job keeps while it gives way, and takes into its next turn."""
    names = ["run_after", "awaited_event_names", "no_progress_since"]
    names += ["wait_began_at"] if job.run_after or job.awaited_event_names else []
    return {name: getattr(job, name) for name in names}


def give_way(job: BatchJob, parent: BatchJob | None) -> None:
    """Take a locked job that is waiting out of this process."""
    wait = wait_of(job) | {"wait_began_at": job.wait_began_at or timezone.now()}
    if parent and parent.runs_inline:
        rows.move(job, Status.PAUSED, **wait)
        return
    joining = WaitingFor.SHARES if job.is_shared_out else WaitingFor.CHILDREN
    waiting_for = WaitingFor.EVENT if job.awaited_event_names else joining
    wake_at = job.run_after and job.run_after.timestamp()
    rows.move(job, Status.ENQUEUED, waiting_for=waiting_for.value, wake_at=wake_at, **wait)


def is_joining(job: BatchJob) -> bool:
    """Tell whether a job can't go on until more of its shares or children have succeeded."""
    only_waits = job.is_shared_out or job.joining_step_index == job.steps_done
    return only_waits and children.yet_to_succeed(job).exists()


def can_move(job_id: int, without: int | None = None) -> bool:
    """Tell whether a job or any below it has something to do, apart from one child's branch."""
    return any(map(_is_ready, _family(job_id, without)))


def only_awaits_events(job_id: int) -> bool:
    """Tell whether nothing but an event from outside would soon move a job or any below it."""
    near = timezone.now() + NEAR_TIMEOUT
    return not any(
        _is_ready(job) or (job.run_after and (job.run_after < near or not job.awaited_event_names))
        for job in _family(job_id)
    )


def _is_ready(job: BatchJob) -> bool:
    if job.status != Status.RUNNING and not job.wait_began_at:
        return True
    if job.run_after and job.run_after <= timezone.now():
        return True
    if job.awaited_event_names:
        return inbox.take_any(job, job.awaited_event_names)
    return bool(job.wake_is_pending) if job.run_after else not is_joining(job)


def _family(job_id: int, without: int | None = None) -> Iterator[BatchJob]:
    for job in BatchJob.objects.filter(pk=job_id).defer("arguments", "state"):
        yield job
        below = children.yet_to_succeed(job).exclude(pk=without)
        # From the last, which is the likeliest not to have had its turn.
        for child in below.reverse().values_list("id", flat=True):
            yield from _family(child)
