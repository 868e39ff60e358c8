"""``run_now`` and ``resume_now``: a job's executions one after another in this process."""

import signal
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from types import FrameType

from django.db import connections, transaction
from django.utils import timezone

from django_continuations import db, migrating
from django_continuations.broker import messages
from django_continuations.exceptions import InvalidStepError, InvalidTransitionError
from django_continuations.execution import runner
from django_continuations.execution.context import WorkerContext, handling
from django_continuations.execution.pacing import TICK_SECONDS
from django_continuations.execution.runner import Runner, new_token
from django_continuations.models import BatchJob, BatchJobExecution, Status, WaitingFor
from django_continuations.recovery import takeover
from django_continuations.serialization import storable
from django_continuations.transitions import children, executions, policy
from django_continuations.transitions.executions import Claim

POLL_SECONDS = 0.25


def start(job: BatchJob) -> BatchJobExecution:
    with _pausing_on_signals() as context:
        return _run(context, lambda token: executions.claim_new(job, token))


def resume(job: BatchJob, actor: str) -> BatchJobExecution:
    migrating.refuse_live_models("resume_now()")
    refuse_transaction("resume_now()")
    target = job
    while target.parent_job:
        target = target.parent_job
    takeover.recover_family(target)
    with _pausing_on_signals() as context:
        last = _run(
            context, lambda token: executions.claim_inline(target.pk, token, storable(actor))
        )
        job.refresh_from_db()
    return last


def finish(job: BatchJob, actor: str) -> BatchJobExecution:
    """See a job to its end: wait while another process runs it, and otherwise resume it here."""
    has_waited = was_refused = False
    while True:
        takeover.recover_family(job)
        job.refresh_from_db()
        if job.status == Status.RUNNING or children.any_running(job):
            has_waited, was_refused = True, False
            time.sleep(POLL_SECONDS)
            continue
        # A pause that came during the wait is a person's answer to it.
        if job.status == Status.SUCCEEDED or (has_waited and job.status == Status.PAUSED):
            return job.executions.latest("id")
        if job.status == Status.CANCELLED:
            raise InvalidTransitionError(f"{job} was cancelled. Restart it to have it run again.")
        # Running the same command again, as a deploy's retry does, has checked nothing.
        error = job.errors.last() if job.status == Status.FAILED else None
        if error and error.message == policy.LOST_IN_UNREPEATABLE_STEP:
            raise InvalidTransitionError(f"{job} has failed. {error.message}")
        try:
            return resume(job, actor)
        except InvalidTransitionError:
            # A worker may have claimed it just now.
            if was_refused:
                raise
            was_refused = True


def refuse_transaction(call: str) -> None:
    if db.in_dry_run(db.connection()):
        raise InvalidStepError(f"{call} can't be used inside a dry run. Use step.enqueue().")
    db.refuse_transaction(connections.all(initialized_only=True), call)


def run_if_synchronous(job: BatchJob) -> None:
    """Honour a queue's ``ASYNC: False``, by running a job that is due after the commit."""

    def run() -> None:
        # The same transaction may have gone on to pause or cancel it.
        if BatchJob.objects.filter(pk=job.pk, status=Status.ENQUEUED).exists():
            with _pausing_on_signals() as context:
                _run(context, lambda token: executions.claim_inline(job.pk, token, None))
                job.refresh_from_db()

    if job.waiting_for == WaitingFor.WORKER and messages.is_synchronous(job.queue_name):
        transaction.on_commit(run, db.alias())


def _run(context: WorkerContext, claim_with: Callable[[str], Claim]) -> BatchJobExecution:
    with new_token() as token:
        claim = _claim_in_turn(context, lambda: claim_with(token))
        while True:
            runner.Runner(claim, context).run(_run_children_and_wait)
            job = BatchJob.objects.filter(pk=claim.job.pk, execution_token=token).first()
            if job is None:
                return claim.execution
            # Not through job.executions, which would leave this instance as its job for good.
            claim = Claim(job, BatchJobExecution.objects.filter(job_id=job.pk).latest("id"))


def _claim_in_turn(context: WorkerContext, claim: Callable[[], Claim]) -> Claim:
    while not context.stopping:
        try:
            return claim()
        except executions.NoSlotError as full:
            # The holder may be dead, and there may be no worker to notice.
            holders = BatchJob.objects.filter(type=full.args[0], status=Status.RUNNING)
            takeover.recover_dead(list(holders.values_list("id", flat=True)))
            time.sleep(POLL_SECONDS)
    raise KeyboardInterrupt


def _run_children_and_wait(current: Runner) -> None:
    """Do what workers would do between two executions of a job."""
    job, flush = current.job, current.continuation.flush
    if current.context.stopping:
        flush()
    unfinished = children.of(job).exclude(status=Status.SUCCEEDED).values_list("id", flat=True)
    if job.current_step and unfinished:
        for child in unfinished:
            current.store.save_soon()
            flush()
            _run(current.context, partial(executions.claim_inline, child, actor=None))
        current.store.save_soon()
        flush()
        if failure := children.failure(job):
            raise failure
    while not executions.end_inline_wait(job):
        flush()
        left = (job.run_after - timezone.now()).total_seconds() if job.run_after else TICK_SECONDS
        time.sleep(min(max(left, 0), TICK_SECONDS))


@contextmanager
def _pausing_on_signals() -> Iterator[WorkerContext]:
    """Hold back a signal that would end the process, until the job has paused."""
    context = WorkerContext()
    received: list[int] = []

    def pause(signum: int, frame: FrameType | None) -> None:
        if received:
            raise KeyboardInterrupt
        received.append(signum)
        context.stop()

    try:
        with ExitStack() as stack:
            for signum in (signal.SIGINT, signal.SIGTERM):
                # A web server or a worker that handles its own signals keeps them.
                if signal.getsignal(signum) in (signal.SIG_DFL, signal.default_int_handler):
                    stack.enter_context(handling(signum, pause))
            yield context
    finally:
        if received:
            signal.raise_signal(received[0])
