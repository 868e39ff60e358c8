"""Subcommands that describe jobs."""

import json
from argparse import Namespace
from collections.abc import Iterator
from functools import reduce
from operator import or_
from textwrap import indent
from typing import Any

from django_continuations import display, masking, outputs
from django_continuations.execution import dry_run
from django_continuations.management import inputs, serializers, terminal
from django_continuations.management.terminal import Terminal
from django_continuations.models import BatchJob, Status
from django_continuations.summary import (
    JobSummary,
    ancestors_of_running_jobs,
    summarize,
    with_status,
)

HISTORY_ROWS = 20
SUMMARIES_AT_ONCE = 500
CELL_LENGTH = 80
VALUE_LENGTH = 2000


def list_jobs(out: Terminal, options: Namespace) -> None:
    status, limit = options.status, options.limit
    jobs = BatchJob.objects.filter(parent_job=None)
    if status:
        ancestors = ancestors_of_running_jobs()
        statuses = [status] if isinstance(status, str) else status
        jobs = reduce(or_, (with_status(jobs, each, ancestors) for each in statuses))
    if options.type is not None:
        jobs = jobs.filter(type=inputs.stored_type(options.type))
    if options.queue is not None:
        jobs = jobs.filter(queue_name=options.queue)
    jobs = jobs.order_by("-id")
    found = list(jobs[: limit + 1] if limit else jobs)
    shown = found[: limit or None]
    if options.json:
        out.stdout.write(serializers.to_json([serializers.summary(job) for job in shown]))
    elif shown:
        heading = ["ID", "TYPE", "STATUS", "STEP", "PROGRESS", "CREATED", "NOTE"]
        out.stdout.write(terminal.table([heading, *_rows(shown)]))
    else:
        out.say("No jobs.")
    if len(found) > len(shown):
        out.note(f"These are the newest {limit}. For all, add --limit 0.")


def show(out: Terminal, options: Namespace) -> None:
    job = inputs.job(options.id)
    if options.json:
        out.stdout.write(serializers.to_json(serializers.details(job)))
    else:
        out.stdout.write("\n\n".join(_sections(job, serializers.details(job, limit=HISTORY_ROWS))))


def status_line(job: BatchJob) -> str:
    """Return a sentence on the job's status, and one on what it waits for."""
    (summary,) = summarize([job])
    return f"{job} is {summary.label.lower()}. {summary.note}".rstrip()


def dry_run_text(job: BatchJob) -> str:
    report = dry_run.report(job)
    if not report.tables:
        return "A real run would have written no rows."
    tables = [["TABLE", "INSERTED", "UPDATED", "DELETED"], *report.tables]
    text = f"A real run would have written:\n{terminal.table(tables, '  ')}"
    changes = [["STEP", "ITEM", "FIELD", "OLD", "NEW"], *masking.masked(job, report.changes)]
    return f"{text}\nFor example:\n{terminal.table(changes, '  ')}" if report.changes else text


def _rows(jobs: list[BatchJob]) -> Iterator[list[object]]:
    for start in range(0, len(jobs), SUMMARIES_AT_ONCE):
        for summary in summarize(jobs[start : start + SUMMARIES_AT_ONCE]):
            job, error = summary.job, summary.is_held_by_error and summary.error
            yield [
                job.pk,
                job.type if job.dry_run_report is None else f"{job.type} (dry run)",
                summary.label.lower(),
                masking.scrubbed(job, job.current_step or ""),
                _progress(summary),
                display.moment(job.created_at),
                _cell(masking.scrubbed(job, str(error))) if error else summary.note,
            ]


def _progress(summary: JobSummary) -> str:
    return ", ".join(filter(None, [display.amount_done(summary.progress), summary.time_left]))


def _sections(job: BatchJob, shown: dict[str, Any]) -> Iterator[str]:
    (summary,) = summarize([job])
    relation = "Share of" if job.is_share else "Child of"
    facts = {
        "Job": f"{job} (dry run)" if shown["is_dry_run"] else job,
        "Status": summary.label.lower(),
        "Note": f"{summary.note} {summary.warning}".strip(),
        relation: job.parent_job_id and f"job {job.parent_job_id}",
        "Step": shown["current_step"],
        "Cursor": _value(shown["cursor"], VALUE_LENGTH),
        "Progress": _progress(summary),
        "Throttle": job.duty_cycle and display.speed(job.duty_cycle),
        "Counts": terminal.tallies(shown["counts"]),
        "Finished steps": ", ".join(shown["completed_steps"]),
        "Arguments": _value(shown["arguments"] or None, VALUE_LENGTH),
        "State": _value(shown["state"] or None, VALUE_LENGTH),
        "Output files": masking.scrubbed(job, ", ".join(outputs.finished(job))),
        "Queue": job.queue_name,
        "Started by": job.started_by,
        "Created": display.moment(job.created_at),
        "Times out" if job.awaited_event_names else "Run after": display.moment(job.run_after),
        "Finished": display.moment(job.finished_at),
        "Resumptions": job.resumptions,
    }
    yield terminal.table((f"{name}:", fact) for name, fact in facts.items() if fact)

    if shown["is_dry_run"]:
        yield dry_run_text(job)

    if error := shown["latest_execution"] and shown["latest_execution"]["error"]:
        item = "" if error["item"] is None else f" on item {_value(error['item'])}"
        yield terminal.lines(f"Error{item}:\n{indent(error['traceback'].rstrip(), '  ')}")

    yield from _history(
        "Executions",
        job.executions.count(),
        [
            [
                each["id"],
                display.moment(each["started_at"]),
                each["outcome"],
                each["reason"],
                f"{each['hostname']}:{each['pid']}",
                each["error"] and _cell("{exception_class}: {message}".format(**each["error"])),
            ]
            for each in shown["executions"]
        ],
    )
    yield from _history(
        "Events",
        job.events.count(),
        [
            [
                display.moment(each["created_at"]),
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
        [[each["step"], _value(each["key"]), _cell(each["message"])] for each in shown["skipped"]],
    )
    yield from _history("Shares", len(shown["shares"]), [[*s.values()] for s in shown["shares"]])
    children = [[*child.values()] for child in shown["children"]]
    yield from _history("Child jobs", serializers.child_jobs(job).count(), children)

    if job.status in (Status.FAILED, Status.PAUSED):
        yield f"To go on: {terminal.invocation('resume', job.parent_job_id or job.pk)}"


def _history(title: str, count: int, rows: list[list[Any]]) -> Iterator[str]:
    if rows:
        part = f" ({len(rows)} of {count:,}; --json has all)" if count > len(rows) else ""
        yield f"{title}{part}:\n{terminal.table(rows, '  ')}"


def _value(value: Any, length: int = CELL_LENGTH) -> str:
    text = json.dumps(serializers.plain(value), ensure_ascii=False)
    return "" if value is None else display.shorten(text, length)


def _cell(text: str) -> str:
    return display.shorten(text, CELL_LENGTH)
