"""Subcommands that start a job, or run one in this process."""

import signal
import time
from argparse import Namespace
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
from django_continuations.job import ContinuableJob
from django_continuations.management import inputs, serializers, terminal
from django_continuations.management.progress import Follower
from django_continuations.management.show import dry_run_text, status_line
from django_continuations.management.terminal import Exit, Terminal, stop
from django_continuations.models import BatchJob, BatchJobExecution, Status
from django_continuations.recovery import takeover
from django_continuations.starter import Starter
from django_continuations.summary import summarize
from django_continuations.transitions.children import GOING

WAIT_POLL_SECONDS = 0.25


def run(out: Terminal, options: Namespace) -> None:
    job_type = inputs.job_type(options.type)
    starter = _starter(job_type, options)
    with inputs.call(job_type, options.values) as (args, kwargs):
        run_here(out, lambda: starter.run_now(*args, **kwargs))


def wait(out: Terminal, options: Namespace) -> None:
    job, follower = inputs.job(options.id), Follower(out, options.id)
    (summary,) = summarize([job])
    if (hindrance := f"{summary.note} {summary.warning}".strip()) and not out.is_quiet:
        out.note(hindrance)
    with suppress(KeyboardInterrupt), follower.following():
        while job.status in GOING:
            follower.catch_up(job)
            time.sleep(WAIT_POLL_SECONDS)
            # With no worker to notice, a dead job would read as running for ever.
            takeover.recover_family(job)
            job = inputs.job(job.pk)
        follower.catch_up(job)
    if job.status in GOING:
        raise stop(f"Stopped waiting. {status_line(job)}", Exit.INTERRUPTED)
    _report(out, job)


def enqueue(out: Terminal, options: Namespace) -> None:
    job_type = inputs.job_type(options.type)
    queue = job_type.queue if options.queue is None else options.queue
    if queue not in (queues := getattr(settings, "RQ_QUEUES", {})):
        hint = suggestion(queue, queues)
        raise stop(f"RQ_QUEUES has no queue {queue!r}. {hint}", Exit.USAGE)
    when = None if options.run_after is None else _time_or_wait(options.run_after)
    starter = _starter(job_type, options, queue=queue, run_after=when)
    asked_at = timezone.now()
    with inputs.call(job_type, options.values) as (args, kwargs):
        job = starter.enqueue(*args, **kwargs)
    if options.json:
        out.stdout.write(serializers.to_json(serializers.summary(inputs.job(job.pk))))
    elif job.created_at < asked_at:
        out.say(f"{job} already exists for {options.once_per!r}, and is {job.status}.")
    else:
        later = f", to run after {display.moment(job.run_after)}" if job.run_after else ""
        out.say(f"Enqueued {job} on {job.queue_name!r}{later}.")


def _starter[Job: ContinuableJob](
    job_type: type[Job], options: Namespace, **more: Any
) -> Starter[Job]:
    if options.once_per == "":
        raise stop("--once-per takes text such as 2027-01.", Exit.USAGE)
    return job_type.using(
        once_per=options.once_per, dry_run=options.dry_run, started_by=inputs.actor(), **more
    )


def _time_or_wait(text: str) -> datetime | timedelta:
    with suppress(ValidationError):
        value: datetime | timedelta = kinds.field_for(timedelta | datetime).clean(str(text))
        return value
    raise stop(
        "--run-after takes a time such as 2027-01-31T14:30, or a wait in seconds or as "
        f"hours:minutes:seconds, not {text!r}.",
        Exit.USAGE,
    )


def run_here(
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
        error = masking.scrubbed(job, str(job.errors.defer("traceback").last() or ""))
        raise stop(f"{job} failed{where}: {error}\n{go_on}")
    if job.status == Status.PAUSED:
        raise stop(f"{job} is paused{where}.\n{go_on}", Exit.PAUSED)
    raise stop(f"Stopped. {job} is {job.status}.\n{go_on}", Exit.INTERRUPTED)
