"""Subcommands that look after all jobs."""

from datetime import timedelta
from typing import Any

from django.conf import settings
from redis import RedisError

from django_continuations import pruning
from django_continuations.broker import messages
from django_continuations.management import inputs
from django_continuations.management.base import argument, flag, subcommand, whole_number
from django_continuations.management.subcommands.show import status_line
from django_continuations.management.terminal import Terminal
from django_continuations.models import BatchJob, Status
from django_continuations.recovery import takeover
from django_continuations.workers.sweeper import Sweeper, neighbours


@subcommand("recover", "Recover dead jobs, and send lost messages again.")
def recover(out: Terminal, **options: Any) -> None:
    running = BatchJob.objects.filter(status=Status.RUNNING).values_list("id", flat=True)
    recovered = takeover.recover_dead(list(running))
    for job in BatchJob.objects.filter(pk__in=recovered).order_by("id"):
        out.say(status_line(job))
    out.say(f"Recovered {_count(len(recovered), 'dead job')}.")

    # One sweep covers all the queues of a server.
    by_server = {
        tuple(neighbours(name)): name
        for name in reversed(getattr(settings, "RQ_QUEUES", {}))
        if not messages.is_synchronous(name)
    }
    for name in by_server.values():
        try:
            messages.queue(name).connection.ping()
            Sweeper(name).sweep_now()
        except RedisError as error:
            out.note(f"Queue {name!r} is out of reach, so its jobs wait for a worker: {error}")


@subcommand(
    "prune",
    "Delete old jobs that succeeded or were cancelled.",
    argument(
        "--days",
        "How long ago a job must have finished: %(default)s by default.",
        type=whole_number(0, 36_500),
        default=pruning.DEFAULT_AGE.days,
    ),
    argument("--type", "Only jobs of this type."),
    flag("--include-failed", "Also jobs that could still be resumed."),
    flag("--include-once-per", "Also jobs started with once_per, whose text can then be reused."),
    flag("--include-stray-files", "Also files with no job. Not if another database shares them."),
    argument(
        "--batch-size",
        "Jobs in each transaction: %(default)s by default.",
        type=whole_number(1, 10_000),
        default=pruning.BATCH_SIZE,
    ),
    flag("--dry-run", "Only count."),
)
def prune(
    out: Terminal,
    *,
    days: int,
    type: str | None,
    include_failed: bool,
    include_once_per: bool,
    include_stray_files: bool,
    batch_size: int,
    dry_run: bool,
    **options: Any,
) -> None:
    pruned = pruning.prune(
        timedelta(days=days),
        job_type=None if type is None else inputs.stored_type(type),
        include_failed=include_failed,
        include_once_per=include_once_per,
        include_stray_files=include_stray_files,
        batch_size=batch_size,
        dry_run=dry_run,
    )
    deleted = "Would delete" if dry_run else "Deleted"
    out.say(f"{deleted} {_count(pruned.jobs, 'job')} older than {_count(days, 'day')}.")
    if pruned.uploads:
        out.say(f"{deleted} {_count(pruned.uploads, 'file')} that no job refers to.")
    if pruned.referred_to:
        out.say(f"Kept {_count(pruned.referred_to, 'job')} that other models refer to.")
    if pruned.once_per:
        out.say(f"Kept {_count(pruned.once_per, 'once_per job')}; see --include-once-per.")


def _count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"
