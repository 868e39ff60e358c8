"""A job's steps: finished, current and, where known, to come."""

from dataclasses import dataclass
from datetime import datetime, timedelta

from django.db.models import OuterRef, QuerySet, Subquery
from django.db.models.functions import Coalesce
from django.utils import timezone

from django_continuations import masking, queries
from django_continuations.job import ContinuableJob
from django_continuations.models import (
    BatchJob,
    BatchJobEvent,
    BatchJobExecution,
    EventKind,
    Status,
)
from django_continuations.models.choices import ENDINGS
from django_continuations.summary import BULKY_COLUMNS, JobSummary

SHOWN = 50
# Restarts repeat a step's events, so more are read than shown.
EVENTS_READ = 4 * SHOWN
PEERS_READ = 20
OWN_EXECUTIONS_READ = 200
OTHER_EXECUTIONS_READ = 500
STEP_ENTRIES = (EventKind.STEP_STARTED, EventKind.STEP_RESUMED)


@dataclass(frozen=True)
class StepRow:
    number: int
    name: str
    # "finished", "current", "coming", or "expected" from what an earlier job did.
    phase: str
    working_time: timedelta | None = None
    # Whether it may have worked for longer, in executions that are too old to be read.
    is_lower_bound: bool = False


class WorkingTime:
    """When a job, or any of its shares and children, was at work."""

    def __init__(self, summary: JobSummary) -> None:
        self._periods: list[tuple[datetime, datetime]] = []
        self._known_since: datetime | None = None
        self._died_at = {each.job.pk: each.died_at for each in (summary, *summary.shares)}
        below = BatchJob.objects.filter(parent_job=summary.job.pk).values_list("id", flat=True)
        executions = BatchJobExecution.objects.all()
        self._read(queries.newest(executions, "job_id", summary.job.pk), OWN_EXECUTIONS_READ)
        # No job is number 0: it keeps the number of queries the same when there are none below.
        others = executions.filter(job__in=[0, *below[:OTHER_EXECUTIONS_READ]])
        self._read(others.order_by("-job_id", "-id"), OTHER_EXECUTIONS_READ)
        self._periods.sort()

    def _read(self, executions: QuerySet[BatchJobExecution], limit: int) -> None:
        events = BatchJobEvent.objects.filter(execution=OuterRef("pk"))
        # From its first step on, since a run in the foreground may begin by waiting.
        start = events.filter(kind__in=STEP_ENTRIES).order_by("created_at").values("created_at")
        ending = events.filter(kind__in=ENDINGS).order_by()
        end = ending.values(at=Coalesce("last_heartbeat_at", "created_at"))
        found = list(executions.values_list("job", Subquery(start[:1]), Subquery(end[:1]))[:limit])
        periods = [
            (began, ended or self._died_at.get(job_id) or timezone.now())
            for job_id, began, ended in found
            if began
        ]
        self._periods += periods
        if len(found) == limit:
            oldest = min(periods)[0] if periods else timezone.now()
            self._known_since = max(oldest, self._known_since or oldest)

    def between(self, start: datetime, end: datetime) -> tuple[timedelta, bool]:
        """Return the time, with work side by side counted once, and whether there may be more."""
        is_lower_bound = self._known_since is not None and start < self._known_since
        total = timedelta(0)
        for began, ended in self._periods:
            if (until := min(ended, end)) > (since := max(began, start)):
                total, start = total + (until - since), until
        return total, is_lower_bound


def step_rows(summary: JobSummary, viewable: QuerySet[BatchJob]) -> list[StepRow]:
    job, work = summary.job, WorkingTime(summary)
    ends = _latest(job.pk, EventKind.STEP_COMPLETED)
    restarts = [at for _name, at in _latest(job.pk, EventKind.RESTARTED).values()]

    def row(index: int, name: str, phase: str, end: datetime) -> StepRow:
        after = ends[index - 1][1] if index - 1 in ends else job.created_at
        start = max([after, *(at for at in restarts if at < end)])
        return StepRow(index + 1, name, phase, *work.between(start, end))

    rows = [
        row(index, ends[index][0], "finished", ends[index][1])
        for index in range(max(job.steps_done - SHOWN, 0), job.steps_done)
        if index in ends
    ]
    reached = job.steps_done
    if job.current_step is not None:
        rows.append(row(reached, job.current_step, "current", timezone.now()))
        reached += 1
    if job.status == Status.SUCCEEDED or job.is_share:
        return rows

    phase, plan = _plan(job, viewable)
    if any(plan.get(each.number - 1) != each.name for each in rows):
        return rows
    coming = [index for index in range(reached, reached + SHOWN) if index in plan]
    return rows + [StepRow(index + 1, plan[index], phase) for index in coming]


def _plan(job: BatchJob, viewable: QuerySet[BatchJob]) -> tuple[str, dict[int, str]]:
    if isinstance(job, ContinuableJob) and type(job).perform is ContinuableJob.perform:
        return "coming", dict(enumerate(job.steps))
    peers = queries.newest(BatchJob.objects.all(), "type", job.type)
    columns = ("id", "status", "parent_job")
    recent = peers.values_list(*columns)[:PEERS_READ]
    succeeded = [pk for pk, status, parent in recent if status == Status.SUCCEEDED and not parent]
    # A step's name may hold a job's data. No job is number 0, which keeps the query.
    seen = viewable.filter(pk__in=[0, *succeeded]).order_by(queries.newest_sorted())
    peer = seen.defer(*BULKY_COLUMNS).first()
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
