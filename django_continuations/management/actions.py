"""Subcommands that change jobs."""

from argparse import Namespace
from collections.abc import Callable
from datetime import timedelta

from django.conf import settings
from django.core.exceptions import ValidationError
from django.core.management.base import CommandError
from redis import RedisError

from django_continuations import control, display, masking, pruning
from django_continuations.broker import messages
from django_continuations.exceptions import InvalidTransitionError, InvalidValueError
from django_continuations.forms.fields import AnyJsonField
from django_continuations.management import inputs
from django_continuations.management.inputs import actor
from django_continuations.management.run import run_here
from django_continuations.management.show import status_line
from django_continuations.management.terminal import Exit, Terminal, stop
from django_continuations.models import BatchJob, Status
from django_continuations.recovery import takeover
from django_continuations.serialization import storable
from django_continuations.transitions.actions import pause_all
from django_continuations.workers.sweeper import Sweeper, neighbours


def resume(out: Terminal, options: Namespace) -> None:
    if not options.now:
        _each(out, options.ids, lambda job: job.resume(by=actor()))
    elif len(options.ids) == 1:
        job = inputs.job(options.ids[0])
        run_here(out, lambda: job.resume_now(by=actor()), job.parent_job_id or job.pk)
    else:
        raise stop("--now runs one job at a time.", Exit.USAGE)


def pause(out: Terminal, options: Namespace) -> None:
    if options.all == bool(options.ids):
        raise stop("Give either the jobs' ids or --all.", Exit.USAGE)
    if options.all:
        out.say(f"Jobs paused: {pause_all(storable(actor())):,}.")
    else:
        _each(out, options.ids, lambda job: job.pause(by=actor()))


def cancel(out: Terminal, options: Namespace) -> None:
    _each(out, options.ids, lambda job: job.cancel(force=options.force, by=actor()))


def restart(out: Terminal, options: Namespace) -> None:
    _each(out, options.ids, lambda job: job.restart(options.from_step, by=actor()))


def throttle(out: Terminal, options: Namespace) -> None:
    job = inputs.job(options.id)
    control.throttle(job, options.fraction, actor())
    out.say(f"{job} may work for {display.speed(options.fraction)} of the time.")


def wake(out: Terminal, options: Namespace) -> None:
    _each(out, options.ids, lambda job: control.wake(job, actor()))


def send(out: Terminal, options: Namespace) -> None:
    try:
        value = None if options.value is None else AnyJsonField().clean(options.value)
        _each(out, [options.id], lambda job: control.send_event(job, options.name, value, actor()))
    except ValidationError as error:
        raise stop(f"""{error.message} In a shell, write '"yes"'.""", Exit.USAGE) from None
    except InvalidValueError as error:
        raise stop(error, Exit.USAGE) from None


def _each(out: Terminal, ids: list[int], act: Callable[[BatchJob], None]) -> None:
    """Act on every job that allows it, and then report the others."""
    refusals = []
    for pk in dict.fromkeys(ids):
        job = None
        try:
            job = inputs.job(pk)
            act(job)
            out.say(status_line(job))
        except (CommandError, InvalidTransitionError, BatchJob.DoesNotExist) as error:
            refusals.append(masking.scrubbed(job, str(error)) if job else str(error))
    if refusals:
        raise stop("\n".join(refusals))


def recover(out: Terminal, options: Namespace) -> None:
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


def prune(out: Terminal, options: Namespace) -> None:
    pruned = pruning.prune(
        timedelta(days=options.days),
        job_type=None if options.type is None else inputs.stored_type(options.type),
        include_failed=options.include_failed,
        include_once_per=options.include_once_per,
        include_stray_files=options.include_stray_files,
        batch_size=options.batch_size,
        dry_run=options.dry_run,
    )
    deleted = "Would delete" if options.dry_run else "Deleted"
    out.say(f"{deleted} {_count(pruned.jobs, 'job')} older than {_count(options.days, 'day')}.")
    if pruned.uploads:
        out.say(f"{deleted} {_count(pruned.uploads, 'file')} that no job refers to.")
    if pruned.referred_to:
        out.say(f"Kept {_count(pruned.referred_to, 'job')} that other models refer to.")
    if pruned.once_per:
        out.say(f"Kept {_count(pruned.once_per, 'once_per job')}; see --include-once-per.")


def _count(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"
