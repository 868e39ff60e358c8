"""Subcommands that describe jobs."""

import json as json_module
from collections.abc import Iterator
from datetime import timedelta
from textwrap import indent
from typing import Any

from django_continuations import masking
from django_continuations.management import inputs, serializers, terminal
from django_continuations.management.base import ID, JSON, argument, subcommand, whole_number
from django_continuations.management.terminal import Terminal, moment
from django_continuations.models import BatchJob, Status, WaitingFor

HISTORY_ROWS = 20
CELL_LENGTH = 80
VALUE_LENGTH = 2000


@subcommand(
    "list",
    "List jobs, newest first.",
    JSON,
    argument("--type", "Only jobs of this type."),
    argument("--status", "May be given more than once.", action="append", choices=Status.values),
    argument("--queue", "Only jobs on this queue."),
    argument("--limit", "50 by default; 0 for all.", type=whole_number(0), default=50),
)
def list_jobs(
    out: Terminal,
    *,
    status: list[str] | str | None,
    type: str | None,
    queue: str | None,
    limit: int,
    json: bool,
    **options: Any,
) -> None:
    jobs = BatchJob.objects.filter(parent_job=None).order_by("-id")
    if status:
        jobs = jobs.filter(status__in=[status] if isinstance(status, str) else status)
    if type is not None:
        jobs = jobs.filter(type=inputs.stored_type(type))
    if queue is not None:
        jobs = jobs.filter(queue_name=queue)
    found = list(jobs[: limit + 1] if limit else jobs)
    shown = found[: limit or None]
    if json:
        out.stdout.write(serializers.to_json([serializers.summary(job) for job in shown]))
    elif shown:
        heading = ["ID", "TYPE", "STATUS", "STEP", "PROGRESS", "CREATED", "ERROR"]
        out.stdout.write(terminal.table([heading, *map(_row, shown)]))
    else:
        out.say("No jobs.")
    if len(found) > len(shown):
        out.note(f"These are the newest {limit}. For all, add --limit 0.")


@subcommand("show", "Show a job with its history.", ID, JSON)
def show(out: Terminal, *, id: int, json: bool, **options: Any) -> None:
    job = inputs.job(id)
    if json:
        out.stdout.write(serializers.to_json(serializers.details(job)))
    else:
        out.stdout.write("\n\n".join(_sections(job, serializers.details(job, limit=HISTORY_ROWS))))


def status_text(job: BatchJob) -> str:
    """Return the status, with what it leaves unsaid."""
    if job.status == Status.RUNNING and not job.is_running:
        return "dead (awaits recovery)"
    if job.requested_status:
        return f"{job.status} (to be {job.requested_status})"
    if job.waiting_for:
        return f"{job.status} (waits for {WaitingFor(job.waiting_for).label})"
    return job.status


def _row(job: BatchJob) -> list[object]:
    error = serializers.last_error(job) if job.status == Status.FAILED else ""
    step = masking.scrubbed(job, job.current_step or "")
    return [
        job.pk,
        job.type,
        status_text(job),
        step,
        _progress(job),
        moment(job.created_at),
        _cut(error),
    ]


def _progress(job: BatchJob) -> str:
    progress = job.progress
    if progress.fraction is None:
        return f"{progress.done:,}" if progress.done else ""
    text = f"{progress.done:,}/{progress.total:,} ({int(progress.fraction * 100)}%)"
    if job.status == Status.RUNNING and progress.eta and job.is_running:
        text += f", {timedelta(seconds=round(progress.eta.total_seconds()))} left"
    return text


def _sections(job: BatchJob, shown: dict[str, Any]) -> Iterator[str]:
    facts = {
        "Job": job,
        "Status": status_text(job),
        "Share of": job.parent_job_id and f"job {job.parent_job_id}",
        "Step": shown["current_step"],
        "Cursor": _value(shown["cursor"], VALUE_LENGTH),
        "Progress": _progress(job),
        "Finished steps": ", ".join(shown["completed_steps"]),
        "Arguments": _value(shown["arguments"] or None, VALUE_LENGTH),
        "State": _value(shown["state"] or None, VALUE_LENGTH),
        "Queue": job.queue_name,
        "Started by": job.started_by,
        "Created": moment(job.created_at),
        "Run after": moment(job.run_after),
        "Finished": moment(job.finished_at),
        "Resumptions": job.resumptions,
    }
    yield terminal.table((f"{name}:", fact) for name, fact in facts.items() if fact)

    if error := shown["latest_execution"] and shown["latest_execution"]["error"]:
        item = "" if error["item"] is None else f" on item {_value(error['item'])}"
        yield terminal.lines(f"Error{item}:\n{indent(error['traceback'].rstrip(), '  ')}")

    yield from _history(
        "Executions",
        job.executions.count(),
        [
            [
                each["id"],
                moment(each["started_at"]),
                each["outcome"],
                each["reason"],
                f"{each['hostname']}:{each['pid']}",
                each["error"] and _cut("{exception_class}: {message}".format(**each["error"])),
            ]
            for each in shown["executions"]
        ],
    )
    yield from _history(
        "Events",
        job.events.count(),
        [
            [
                moment(each["created_at"]),
                each["kind"].replace("_", " "),
                each["step"],
                _value(each["cursor"]),
                each["reason"],
                each["actor"] and f"by {each['actor']}",
            ]
            for each in shown["events"]
        ],
    )
    yield from _history(
        "Skipped items",
        job.skipped_events().count(),
        [[each["step"], _value(each["key"]), _cut(each["message"])] for each in shown["skipped"]],
    )
    yield from _history("Shares", len(shown["shares"]), [[*s.values()] for s in shown["shares"]])

    if job.status in (Status.FAILED, Status.PAUSED):
        yield f"To go on: {terminal.invocation('resume', job.parent_job_id or job.pk)}"


def _history(title: str, count: int, rows: list[list[Any]]) -> Iterator[str]:
    if rows:
        part = f" ({len(rows)} of {count:,}; --json has all)" if count > len(rows) else ""
        yield f"{title}{part}:\n{terminal.table(rows, '  ')}"


def _value(value: Any, length: int = CELL_LENGTH) -> str:
    if value is None:
        return ""
    return _cut(json_module.dumps(serializers.plain(value), ensure_ascii=False), length)


def _cut(text: str, length: int = CELL_LENGTH) -> str:
    return text if len(text) <= length else f"{text[: length - 3]}..."
