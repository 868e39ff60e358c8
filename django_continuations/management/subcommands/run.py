"""Subcommands that start a job, or run one in this process."""

import signal
import time
from collections.abc import Callable
from contextlib import ExitStack, suppress
from datetime import datetime, timedelta
from typing import Any

from django.conf import settings
from django.core.exceptions import ValidationError
from django.utils import timezone

from django_continuations import display, masking
from django_continuations.exceptions import suggestion
from django_continuations.execution.context import handling
from django_continuations.forms import kinds
from django_continuations.management import inputs, serializers, terminal
from django_continuations.management.base import ID, JSON, Exit, argument, flag, stop, subcommand
from django_continuations.management.progress import Follower
from django_continuations.management.subcommands.show import dry_run_text, status_line
from django_continuations.management.terminal import Terminal
from django_continuations.models import BatchJob, BatchJobExecution, Status
from django_continuations.recovery import takeover
from django_continuations.starter import Job, Starter
from django_continuations.summary import summarize
from django_continuations.transitions.children import GOING

WAIT_POLL_SECONDS = 0.25

OUTCOMES = "Exit status: 0 succeeded, 1 failed, 2 bad input, 3 paused, 4 cancelled."
TYPE = argument("type", "Such as shop.ProcessImport.", metavar="TYPE")
VALUES = argument(
    "values",
    "The arguments of perform(). Give a file as its path, and a list as JSON.",
    metavar="name=value",
    nargs="*",
    default=[],
)
DRY_RUN = flag("--dry-run", "Change nothing, and report what a real run would change.")


@subcommand(
    "run",
    f"Run a job in this process. Ctrl-C pauses it. {OUTCOMES}",
    TYPE,
    VALUES,
    DRY_RUN,
    argument("--once-per", "Finish the type's job for this text, if it has one.", metavar="TEXT"),
)
def run(
    out: Terminal, *, type: str, values: list[str], once_per: str | None, **options: Any
) -> None:
    job_type = inputs.job_type(type)
    starter = _starter(job_type, once_per, dry_run=options["dry_run"])
    with inputs.call(job_type, values) as (args, kwargs):
        _run_here(out, lambda: starter.run_now(*args, **kwargs))


@subcommand("wait", f"Wait until a job has ended or is paused. {OUTCOMES}", ID)
def wait(out: Terminal, *, id: int, **options: Any) -> None:
    job, follower = inputs.job(id), Follower(out, id)
    (summary,) = summarize([job])
    if (hindrance := f"{summary.note} {summary.warning}".strip()) and not out.is_quiet:
        out.note(hindrance)
    with suppress(KeyboardInterrupt), follower.following():
        while job.status in GOING:
            follower.catch_up(job)
            time.sleep(WAIT_POLL_SECONDS)
            # With no worker to notice, a dead job would read as running for ever.
            takeover.recover_family(job)
            job = inputs.job(id)
        follower.catch_up(job)
    if job.status in GOING:
        raise stop(f"Stopped waiting. {status_line(job)}", Exit.INTERRUPTED)
    _report(out, job)


def resume_here(out: Terminal, job: BatchJob) -> None:
    job_id = job.parent_job_id or job.pk
    _run_here(out, lambda: job.resume_now(by=inputs.actor()), job_id)


@subcommand(
    "enqueue",
    "Store a job for a worker to run.",
    TYPE,
    VALUES,
    DRY_RUN,
    JSON,
    argument("--queue", "A queue other than the job type's own."),
    argument("--run-after", "A time (2027-01-31T14:30) or a wait (90, 2:00:00).", metavar="WHEN"),
    argument("--once-per", "Do nothing if the type has a job for this text.", metavar="TEXT"),
)
def enqueue(
    out: Terminal,
    *,
    type: str,
    values: list[str],
    queue: str | None,
    run_after: str | None,
    once_per: str | None,
    json: bool,
    **options: Any,
) -> None:
    job_type = inputs.job_type(type)
    queue = job_type.queue if queue is None else queue
    if queue not in (queues := getattr(settings, "RQ_QUEUES", {})):
        hint = suggestion(queue, queues)
        raise stop(f"RQ_QUEUES has no queue {queue!r}. {hint}", Exit.USAGE)
    when = None if run_after is None else _time_or_wait(run_after)
    starter = _starter(job_type, once_per, dry_run=options["dry_run"], queue=queue, run_after=when)
    asked_at = timezone.now()
    with inputs.call(job_type, values) as (args, kwargs):
        job = starter.enqueue(*args, **kwargs)
    if json:
        out.stdout.write(serializers.to_json(serializers.summary(inputs.job(job.pk))))
    elif job.created_at < asked_at:
        out.say(f"{job} already exists for {once_per!r}, and is {job.status}.")
    else:
        later = f", to run after {display.moment(job.run_after)}" if job.run_after else ""
        out.say(f"Enqueued {job} on {job.queue_name!r}{later}.")


def _starter(job_type: type[Job], once_per: str | None, **options: Any) -> Starter[Job]:
    if once_per == "":
        raise stop("--once-per takes text such as 2027-01.", Exit.USAGE)
    return job_type.using(once_per=once_per, started_by=inputs.actor(), **options)


def _time_or_wait(text: str) -> datetime | timedelta:
    with suppress(ValidationError):
        value: datetime | timedelta = kinds.field_for(timedelta | datetime).clean(str(text))
        return value
    raise stop(
        "--run-after takes a time such as 2027-01-31T14:30, or a wait in seconds or as "
        f"hours:minutes:seconds, not {text!r}.",
        Exit.USAGE,
    )


def _run_here(
    out: Terminal, start: Callable[[], BatchJobExecution], job_id: int | None = None
) -> None:
    follower = Follower(out, job_id)
    with suppress(KeyboardInterrupt), ExitStack() as stack:
        # The job pauses and then raises the signal again, which must leave time to say so.
        if signal.getsignal(signal.SIGTERM) == signal.SIG_DFL:
            stack.enter_context(handling(signal.SIGTERM, signal.default_int_handler))
        stack.enter_context(follower.following())
        follower.job_id = start().job_id
    if follower.job_id is None:
        raise stop("Stopped before the job started.", Exit.INTERRUPTED)
    _report(out, inputs.job(follower.job_id))


def _report(out: Terminal, job: BatchJob) -> None:
    if job.status == Status.SUCCEEDED:
        skipped = job.skipped_events().count()
        see = f" Skipped items: {skipped:,}. See: {terminal.invocation('show', job.pk)}"
        out.say(f"{job} succeeded.{see if skipped else ''}")
        if job.dry_run_report is not None:
            out.say(f"It was a dry run. {dry_run_text(job)}")
        return
    where = f" in step {job.current_step!r}" if job.current_step else ""
    where = masking.scrubbed(job, where)
    go_on = f"To go on from there: {terminal.invocation('resume', job.pk, '--now')}"
    if job.status == Status.CANCELLED:
        raise stop(f"{job} was cancelled{where}.", Exit.CANCELLED)
    if job.status == Status.FAILED:
        raise stop(f"{job} failed{where}: {serializers.last_error(job)}\n{go_on}")
    if job.status == Status.PAUSED:
        raise stop(f"{job} is paused{where}.\n{go_on}", Exit.PAUSED)
    raise stop(f"Stopped. {job} is {job.status}.\n{go_on}", Exit.INTERRUPTED)
