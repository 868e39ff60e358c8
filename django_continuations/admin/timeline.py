"""Lays executions out along one axis of time."""

from dataclasses import dataclass
from datetime import datetime, timedelta

from django.db.models import Prefetch, QuerySet
from django.utils import timezone

from django_continuations import queries
from django_continuations.models import BatchJobError, BatchJobEvent, BatchJobExecution, Outcome
from django_continuations.models.choices import ENDINGS
from django_continuations.summary import JobSummary

NARROWEST_PERCENT = 1.5


@dataclass(frozen=True)
class Bar:
    execution: BatchJobExecution
    outcome: Outcome
    duration: timedelta | None
    left: str
    width: str


def executions(job_id: int) -> QuerySet[BatchJobExecution]:
    endings = BatchJobEvent.objects.filter(kind__in=ENDINGS).defer("state").order_by()
    errors = BatchJobError.objects.defer("traceback").order_by()
    return queries.newest(BatchJobExecution.objects.all(), "job_id", job_id).prefetch_related(
        Prefetch("events", endings, to_attr="endings"), Prefetch("errors", errors)
    )


def _ended_at(execution: BatchJobExecution) -> datetime | None:
    """A lost execution ended at its last sign of life, not when that was noticed."""
    if (ending := execution.ending) is None:
        return None
    return max(ending.last_heartbeat_at or ending.created_at, execution.started_at)


def bars(summary: JobSummary, shown: list[BatchJobExecution]) -> list[Bar]:
    if not shown:
        return []
    now = timezone.now()
    start = min(execution.started_at for execution in shown)
    span = max(_ended_at(execution) or now for execution in shown) - start

    def percent(moment: datetime) -> float:
        return 100 * max((moment - start) / (span or timedelta.resolution), 0)

    def bar(execution: BatchJobExecution) -> Bar:
        end = _ended_at(execution) or now
        left = min(percent(execution.started_at), 100 - NARROWEST_PERCENT)
        width = max(percent(end) - left, NARROWEST_PERCENT)
        is_dead = execution.ending is None and summary.is_dead
        outcome = Outcome.LOST if is_dead else Outcome(execution.outcome)
        duration = None if is_dead else end - execution.started_at
        return Bar(execution, outcome, duration, f"{left:.2f}%", f"{width:.2f}%")

    return [bar(execution) for execution in shown]
