"""A job and its history as masked, plain values, under the names that the models use."""

import json
import math
from base64 import b64encode
from collections.abc import Iterable, Mapping
from datetime import date, time, timedelta
from enum import Enum
from typing import Any

from django.db.models import F, QuerySet
from django.utils.duration import duration_iso_string

from django_continuations import masking, queries
from django_continuations.execution import dry_run
from django_continuations.models import BatchJob, BatchJobError, BatchJobEvent, BatchJobExecution
from django_continuations.models.choices import ENDINGS
from django_continuations.models.job import counts_of


def summary(job: BatchJob) -> dict[str, Any]:
    progress, latest = job.progress, job.latest_execution
    return {
        **_pick(job, "id", "type", "status", "is_running", "queue_name", "started_by"),
        **_pick(job, "created_at", "run_after", "finished_at", "resumptions"),
        "waiting_for": job.waiting_for or None,
        "requested_status": job.requested_status or None,
        "parent_job": job.parent_job_id,
        "throttle": job.duty_cycle,
        "is_dry_run": job.dry_run_report is not None,
        **_masked(job, job, "arguments", "state", "completed_steps", "current_step", "cursor"),
        "progress": {
            **_pick(progress, "done", "total", "is_estimate", "fraction"),
            "eta": None if progress.eta is None else progress.eta.total_seconds(),
        },
        "counts": masking.counts(job, counts_of(job)),
        "latest_execution": latest and _execution(job, latest, latest.error),
    }


def details(job: BatchJob, *, limit: int | None = None) -> dict[str, Any]:
    """Add the history, or with ``limit`` the end of it."""
    executions = _latest(BatchJobExecution.objects.all(), job, limit)
    since = {"execution__gte": executions[0].pk if executions else 0}
    errors = {error.execution_id: error for error in job.errors.filter(**since)}
    endings = {end.execution_id: [end] for end in job.events.filter(kind__in=ENDINGS, **since)}
    for execution in executions:
        vars(execution)["endings"] = endings.get(execution.pk, [])
    events = _latest(BatchJobEvent.objects.defer("state"), job, limit)
    shares = job.share_jobs.filter(parent_step_name=None).order_by("id")
    report = None if job.dry_run_report is None else dry_run.report(job)
    return {
        **summary(job),
        "executions": [_execution(job, each, errors.get(each.pk)) for each in executions],
        "events": [_event(job, event) for event in events],
        "skipped": [
            {**_masked(job, event, "step", "message"), "key": masking.masked(job, event.cursor)}
            for event in job.skipped_events().defer("state")[:limit]
        ],
        "shares": _rows(job, shares.values("id", "share_step", "share_index", "status")),
        "children": _rows(job, child_jobs(job)[:limit]),
        "dry_run": report
        and {
            "tables": [each._asdict() for each in report.tables],
            "changes": _rows(job, (each._asdict() for each in report.changes)),
        },
    }


def child_jobs(job: BatchJob) -> QuerySet[Any, Any]:
    children = job.share_jobs.exclude(parent_step_name=None).order_by("id")
    return children.values("id", "type", "status", step=F("parent_step_name"))


def _latest(rows: QuerySet[Any], job: BatchJob, limit: int | None) -> list[Any]:
    return list(queries.newest(rows, "job_id", job.pk)[:limit])[::-1]


def _execution(
    job: BatchJob, execution: BatchJobExecution, error: BatchJobError | None
) -> dict[str, Any]:
    shown = ("exception_class", "message", "traceback", "step", "cursor", "item")
    return {
        **_pick(execution, "id", "outcome", "succeeded", "hostname", "pid", "worker_name"),
        **_pick(execution, "started_at", "ended_at"),
        "job": job.pk,
        "reason": (execution.ending and execution.ending.reason) or None,
        **_masked(job, execution, "result"),
        "error": error and _masked(job, error, *shown),
    }


def _event(job: BatchJob, event: BatchJobEvent) -> dict[str, Any]:
    return {
        **_pick(event, "id", "kind", "created_at", "reason", "actor"),
        "execution": event.execution_id,
        **_masked(job, event, "step", "cursor", "message"),
    }


def _pick(record: object, *names: str) -> dict[str, Any]:
    return {name: getattr(record, name) for name in names}


def _masked(job: BatchJob, record: object, *names: str) -> dict[str, Any]:
    return {name: masking.masked(job, getattr(record, name)) for name in names}


def _rows(job: BatchJob, rows: Iterable[Mapping[str, Any]]) -> list[dict[str, Any]]:
    return [{name: masking.masked(job, value) for name, value in row.items()} for row in rows]


def to_json(value: Any) -> str:
    return json.dumps(plain(value), indent=2)


def plain(value: Any) -> Any:
    """Return a value in JSON's own types, for a reader that knows no tags."""
    if isinstance(value, dict):
        return {
            key if isinstance(key := plain(name), str) else json.dumps(key): plain(item)
            for name, item in value.items()
        }
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    if isinstance(value, Enum):
        return plain(value.value)
    if isinstance(value, date | time):
        return value.isoformat()
    if isinstance(value, timedelta):
        return duration_iso_string(value)
    if isinstance(value, bytes):
        return b64encode(value).decode()
    is_native = isinstance(value, int | None) or (isinstance(value, float) and math.isfinite(value))
    return value if is_native else str(value)
