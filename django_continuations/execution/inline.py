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
from django_continuations.exceptions import Interrupt, InvalidStepError, InvalidTransitionError
from django_continuations.execution import runner
from django_continuations.execution.context import WorkerContext, handling
from django_continuations.execution.pacing import TICK_SECONDS
from django_continuations.execution.runner import Runner, new_token
from django_continuations.models import BatchJob, BatchJobExecution, Status, WaitingFor
from django_continuations.recovery import takeover
from django_continuations.serialization import storable
from django_continuations.steps.checkpoint import Reason
from django_continuations.transitions import children, executions, policy, turns
from django_continuations.transitions.executions import Claim

POLL_SECONDS = 0.25


def start(job: BatchJob) -> BatchJobExecution:
    with _pausing_on_signals() as context:
        return _run(context, partial(executions.claim_new, job))


def resume(job: BatchJob, actor: str) -> BatchJobExecution:
    migrating.refuse_live_models("resume_now()")
    refuse_transaction("resume_now()")
    target = job
    while target.parent_job:
        target = target.parent_job
    takeover.recover_family(target)
    with _pausing_on_signals() as context:
        last = _run(context, partial(executions.claim_inline, target.pk, actor=storable(actor)))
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
    """Honour a queue's ``ASYNC: False``, by running a job that can go on after the commit."""
    # One that has given way is its parent's to run.
    while job.status == Status.PAUSED and job.wait_began_at and job.parent_job:
        job = job.parent_job

    def run() -> None:
        # The same transaction may have gone on to pause or cancel it.
        enqueued = BatchJob.objects.filter(pk=job.pk, status=Status.ENQUEUED)
        # Whoever sent an event while it was giving way has found it running.
        while enqueued.exists() and turns.can_move(job.pk):
            with _pausing_on_signals() as context:
                claim = partial(executions.claim_inline, job.pk, actor=None)
                _run(context, claim, partial(turns.only_awaits_events, job.pk))
                job.refresh_from_db()

    waits = (WaitingFor.WORKER, WaitingFor.EVENT, *children.JOINING)
    if job.waiting_for in waits and messages.is_synchronous(job.queue_name):
        transaction.on_commit(run, db.alias())


def _run(
    context: WorkerContext,
    claim_with: Callable[[str], Claim],
    must_give_way: Callable[[], bool] = lambda: False,
) -> BatchJobExecution:
    with new_token() as token:
        claim = _claim_in_turn(context, lambda: claim_with(token))
        has_had_turn = False
        while True:
            # Through its module, where the test helpers put a runner of their own.
            runner.Runner(claim, context).run(partial(_wait, must_give_way, has_had_turn))
            has_had_turn = True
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
            line = full.args[0]
            holders = set(line.jobs().exclude(concurrency_slot=None).values_list("id", flat=True))
            if len(holders & runner.callers()) >= line.limit:
                raise InvalidStepError(
                    f"{line.type} would wait for ever for its concurrency slot, which the job that "
                    "starts it holds. Use step.enqueue()."
                ) from None
            # The holder may be dead, and there may be no worker to notice.
            running = BatchJob.objects.filter(type=line.type, status=Status.RUNNING)
            takeover.recover_dead(list(running.values_list("id", flat=True)))
            time.sleep(POLL_SECONDS)
    raise KeyboardInterrupt


def _wait(must_give_way: Callable[[], bool], has_had_turn: bool, current: Runner) -> None:
    """Do what workers would do between two executions of a job."""
    job, continuation = current.job, current.continuation
    if current.context.stopping:
        continuation.flush()
    # A job that polls may be polling for another's work. Any other timed wait is sat out.
    is_polling = job.no_progress_since is not None
    may_give_way = job.awaited_event_names or not job.run_after or is_polling
    while True:
        has_run = bool(job.current_step) and _run_children(must_give_way, current)
        is_over = not turns.is_joining(job) and executions.end_inline_wait(job)
        if (not is_over or (is_polling and has_had_turn)) and may_give_way and must_give_way():
            raise continuation.halt_with(Interrupt(Reason.GIVING_WAY))
        if is_over:
            return
        continuation.flush()
        left = (job.run_after - timezone.now()).total_seconds() if job.run_after else TICK_SECONDS
        time.sleep(0 if has_run else min(max(left, 0), TICK_SECONDS))


def _run_children(must_give_way: Callable[[], bool], current: Runner) -> bool:
    """Give a turn to each share or child that can use one, and tell whether any could."""
    job, has_run = current.job, False

    def obey_requests() -> None:
        current.store.save_soon()
        current.continuation.flush()

    def another_can_move(child: int) -> bool:
        return turns.can_move(job.pk, without=child) or must_give_way()

    unfinished = children.yet_to_succeed(job)
    for child, has_given_way in unfinished.values_list("id", "wait_began_at"):
        if not has_given_way or turns.can_move(child):
            obey_requests()
            claim = partial(executions.claim_inline, child, actor=None)
            _run(current.context, claim, partial(another_can_move, child))
            has_run = True
    if has_run:
        obey_requests()
        if failure := children.failure(job):
            raise failure
    return has_run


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
