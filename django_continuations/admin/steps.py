"""A job's steps: finished, current and, where known, to come."""

from dataclasses import dataclass
from datetime import datetime, timedelta

from django.utils import timezone

from django_continuations import masking, queries
from django_continuations.job import ContinuableJob
from django_continuations.models import BatchJob, BatchJobEvent, EventKind, Status
from django_continuations.summary import BULKY_COLUMNS, JobSummary

SHOWN = 50
# Restarts repeat a step's events, so more are read than shown.
EVENTS_READ = 4 * SHOWN
PEERS_READ = 20


@dataclass(frozen=True)
class StepRow:
    number: int
    name: str
    # "finished", "current", "coming", or "expected" from what an earlier job did.
    phase: str
    started_at: datetime | None = None
    ended_at: datetime | None = None

    @property
    def duration(self) -> timedelta | None:
        return self.ended_at - self.started_at if self.started_at and self.ended_at else None


def step_rows(summary: JobSummary, stopped_at: datetime | None) -> list[StepRow]:
    """``stopped_at`` is when its latest execution ended."""
    job = summary.job
    starts = _latest(job.pk, EventKind.STEP_STARTED)
    ends = _latest(job.pk, EventKind.STEP_COMPLETED)

    def started_at(index: int) -> datetime | None:
        return starts[index][1] if index in starts else None

    rows = [
        StepRow(index + 1, ends[index][0], "finished", started_at(index), ends[index][1])
        for index in range(max(job.steps_done - SHOWN, 0), job.steps_done)
        if index in ends
    ]
    reached = job.steps_done
    if job.current_step is not None:
        is_going = summary.status in (Status.RUNNING, Status.ENQUEUED)
        until = timezone.now() if is_going else stopped_at
        rows.append(StepRow(reached + 1, job.current_step, "current", started_at(reached), until))
        reached += 1
    if job.status == Status.SUCCEEDED or job.parent_job_id:
        return rows

    phase, plan = _plan(job)
    if any(plan.get(row.number - 1) != row.name for row in rows):
        return rows
    coming = [index for index in range(reached, reached + SHOWN) if index in plan]
    return rows + [StepRow(index + 1, plan[index], phase) for index in coming]


def _plan(job: BatchJob) -> tuple[str, dict[int, str]]:
    if isinstance(job, ContinuableJob) and type(job).perform is ContinuableJob.perform:
        return "coming", dict(enumerate(job.steps))
    peers = queries.newest(BatchJob.objects.all(), "type", job.type)
    columns = ("id", "status", "parent_job")
    recent = peers.values_list(*columns)[:PEERS_READ]
    succeeded = [pk for pk, status, parent in recent if status == Status.SUCCEEDED and not parent]
    peer = BatchJob.objects.filter(pk=max(succeeded, default=0)).defer(*BULKY_COLUMNS).first()
    ends = _latest(peer.pk if peer else 0, EventKind.STEP_COMPLETED)
    return "expected", {
        index: masking.scrubbed(peer, name)
        for index, (name, _) in ends.items()
        if peer and index < peer.steps_done
    }


def _latest(job_id: int, kind: EventKind) -> dict[int, tuple[str, datetime]]:
    events = queries.newest(BatchJobEvent.objects.filter(job_id=job_id), "kind", kind)
    found = list(events.values_list("step_index", "step", "created_at")[:EVENTS_READ])
    return {index: (name, at) for index, name, at in reversed(found)}
