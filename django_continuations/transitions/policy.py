"""The policy: given how an execution ended, what becomes of its job. Nothing here writes."""

import random
from dataclasses import replace
from typing import Any

from django_continuations import conf, db
from django_continuations.exceptions import (
    ContinuationError,
    ExecutionLostError,
    ResumeLimitError,
)
from django_continuations.models import BatchJob, EventKind, Status, WaitingFor
from django_continuations.steps.checkpoint import Reason
from django_continuations.transitions.executions import Decision, Ending

MAX_CRASHES = 3
DEADLOCK_WAIT_SECONDS = 0.05
MAX_BACKOFF_SECONDS = 3600
EVICTED_WAIT_SECONDS = 1.0
LOST_IN_UNREPEATABLE_STEP = (
    "The process died in a step that is not repeatable. Check what it did, then resume."
)

# Not the module's own generator, which a project may seed alike in every worker.
_jitter = random.SystemRandom()


def decide(job: BatchJob, ending: Ending) -> Decision:
    if ending.kind == EventKind.SUCCEEDED:
        return Decision(Status.SUCCEEDED)
    choose = {
        EventKind.INTERRUPTED: _interrupted,
        EventKind.FAILED: _failed,
        EventKind.LOST: _lost,
    }[ending.kind]
    decision = choose(job, ending)
    if job.requested_status == Status.CANCELLED:
        return Decision(Status.CANCELLED, ending.error)
    # An error, or a crash that needs a look, is worth more to a person than the pause.
    is_notable = ending.error is not None or not ending.repeatable
    needs_person = decision.status == Status.FAILED and is_notable
    if job.requested_status == Status.PAUSED and not needs_person:
        return Decision(Status.PAUSED, ending.error, ending.wait)
    return decision


def _interrupted(job: BatchJob, ending: Ending) -> Decision:
    counts = {"crash_count": 0, "retry_count": 0} if ending.advanced else {"crash_count": 0}
    going_on = Decision(Status.ENQUEUED, wait=ending.wait, counts=counts)
    if ending.reason == Reason.REPLACED:
        # It was evicted but still has the job, so a forced cancel is waiting for SQLite's lock.
        return replace(going_on, wait=EVICTED_WAIT_SECONDS)
    if ending.reason != Reason.STOPPING:
        return going_on
    if job.runs_inline:
        return Decision(Status.PAUSED)
    return _resumption(job, replace(going_on, at_front=True))


def _failed(job: BatchJob, ending: Ending) -> Decision:
    error = ending.error
    is_final = (
        (job.runs_inline and not db.is_deadlock(error))
        or not ending.repeatable
        or not isinstance(error, Exception)
        or isinstance(error, (ContinuationError, *_classes(job, "fail_on")))
    )
    if is_final:
        return Decision(Status.FAILED, error)

    wait = conf.seconds(conf.of(job, "resume_wait"))
    if db.is_deadlock(error):
        # The other transaction has gone through by now.
        wait = min(wait, DEADLOCK_WAIT_SECONDS)
    retries = 0 if ending.advanced else job.retry_count
    # A signal to every process also ends the job's subprocesses, which is no fault of the job's.
    is_retried = (
        ending.reason == Reason.STOPPING
        or db.is_transient(error)
        or isinstance(error, _classes(job, "retry_on"))
    )
    if is_retried and retries < conf.of(job, "max_retries"):
        backoff = min(wait * 2 ** min(retries, 30), max(wait, MAX_BACKOFF_SECONDS))
        wait = backoff * _jitter.uniform(1, 1.25)
        retries += 1
    elif not (ending.advanced and conf.of(job, "resume_errors_after_advancing")):
        return Decision(Status.FAILED, error)
    counts = {"crash_count": 0, "retry_count": retries}
    return _resumption(job, Decision(Status.ENQUEUED, error, wait, WaitingFor.RETRY, counts=counts))


def _lost(job: BatchJob, ending: Ending) -> Decision:
    crashes = 0 if ending.advanced else job.crash_count + 1
    if not ending.repeatable:
        why = LOST_IN_UNREPEATABLE_STEP
    elif job.runs_inline:
        why = "The process that was running the job died."
    elif crashes >= MAX_CRASHES:
        why = (
            f"{crashes} executions in a row were lost without progress. Something at this "
            "position may be killing the process, for instance by using up its memory."
        )
    else:
        counts = {"crash_count": crashes, "retry_count": 0 if ending.advanced else job.retry_count}
        return _resumption(job, Decision(Status.ENQUEUED, at_front=True, counts=counts))
    return Decision(Status.FAILED, ExecutionLostError(why))


def _resumption(job: BatchJob, decision: Decision) -> Decision:
    """Count a resume that the job didn't ask for, or fail it at the limit."""
    limit = conf.of(job, "max_resumptions")
    if limit is not None and job.resumptions >= limit:
        error = ResumeLimitError(f"The job has used up its max_resumptions of {limit}.")
        error.__cause__ = decision.error
        return Decision(Status.FAILED, error)
    return replace(decision, counts={**decision.counts, "resumptions": job.resumptions + 1})


def _classes(job: BatchJob, option: str) -> tuple[Any, ...]:
    classes = conf.of(job, option)
    return (classes,) if isinstance(classes, type) else tuple(classes)
