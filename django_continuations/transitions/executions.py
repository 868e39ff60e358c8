"""The ways into and out of ``running``."""

import secrets
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from datetime import timedelta
from typing import Any, NamedTuple

from django.db.models import Q
from django.utils import timezone

from django_continuations import registry
from django_continuations.db import Clock
from django_continuations.exceptions import InvalidTransitionError
from django_continuations.models import BatchJob, BatchJobExecution, EventKind, Status, WaitingFor
from django_continuations.models.job import FORMAT_VERSION, TOKEN_MARK
from django_continuations.transitions import children, concurrency, enqueue, history, notify, rows

UNKNOWN_TYPE_WAIT = timedelta(seconds=2)


class Claim(NamedTuple):
    job: BatchJob
    execution: BatchJobExecution


@dataclass(frozen=True)
class Ending:
    """How an execution ended."""

    kind: EventKind
    reason: str = ""
    error: BaseException | None = None
    item: Any = None
    wait: float = 0.0
    partitions: int = 0
    advanced: bool = False
    repeatable: bool = True


@dataclass(frozen=True)
class Decision:
    """What becomes of the job."""

    status: Status
    error: BaseException | None = None
    wait: float = 0.0
    waiting_for: WaitingFor = WaitingFor.TIME
    at_front: bool = False
    counts: dict[str, int] = field(default_factory=dict)


class NoSlotError(Exception):
    """An inline run must wait for a free slot under ``concurrency``."""


def make_token() -> str:
    return (TOKEN_MARK + secrets.token_hex(16))[:32]


def claim(job_id: int, token: str, worker_name: str, *, early: bool = False) -> Claim | None:
    """Take a job whose message has arrived. A stale or doubled message takes nothing."""
    ready = BatchJob.objects.filter(pk=job_id, status=Status.ENQUEUED)
    ready = ready.exclude(waiting_for=WaitingFor.SHARES)
    if not early:
        ready = ready.filter(Q(wake_at=None) | Q(wake_at__lte=Clock()))
    with rows.transaction():
        job = next(iter(rows.for_update(ready)), None)
        if job is None:
            return None
        if registry.find(job.type) is None:
            notify.unknown_type(job)
            slot = children.slot_in_use(job)
            enqueue.enqueue(job, UNKNOWN_TYPE_WAIT, WaitingFor.CODE, concurrency_slot=slot)
            return None
        if not concurrency.take(job):
            rows.move(job, Status.ENQUEUED, waiting_for=WaitingFor.SLOT.value)
            # The holder may have ended just now, and seen nobody waiting.
            concurrency.admit_next(job)
            return None
        return _begin(job, token, worker_name)


def claim_new(job: BatchJob, token: str) -> Claim:
    """Insert a job that this process runs, so that no worker ever sees it enqueued."""
    try:
        with rows.transaction():
            job.save(force_insert=True)
            return _begin_inline(job, token)
    except BaseException:
        job.pk, job._state.adding = None, True
        raise


def claim_inline(job_id: int, token: str, actor: str | None) -> Claim:
    """Take a stored job for this process. ``actor`` is None when its parent does so."""
    stored = BatchJob.objects.only("parent_job").get(pk=job_id)
    with family_transaction(stored) as parent, rows.locked(job_id) as job:
        held = children.unfinished(job)
        if any(each.status == Status.RUNNING for each in (job, *held)):
            raise InvalidTransitionError(f"{job} is running elsewhere.")
        if job.status in (Status.SUCCEEDED, Status.CANCELLED):
            raise InvalidTransitionError(f"{job} is {job.status}, so it can't be resumed.")
        if registry.find(job.type) is None:
            raise InvalidTransitionError(f"{job} can't run here: this code has no such job type.")
        for share in held:
            if share.status == Status.ENQUEUED:
                rows.move(share, Status.PAUSED)
        if actor is not None:
            rows.record(job, EventKind.RESUMED, actor=actor)
        # A pause that came between two shares is the next one's to obey.
        requested = parent.requested_status if parent else ""
        return _begin_inline(job, token, requested_status=requested, **children.FRESH_COUNTS)


@contextmanager
def family_transaction(job: BatchJob, *, wait: bool = True) -> Iterator[BatchJob | None]:
    """Open a transaction, and yield the job's parent, locked, if it has one."""
    with rows.transaction():
        yield rows.lock(job.parent_job_id, wait=wait) if job.parent_job_id else None


def end(
    job: BatchJob, parent: BatchJob | None, execution_id: int, ending: Ending, decision: Decision
) -> None:
    """Close a locked job's execution, and move the job on."""
    kind = ending.kind
    if decision.error is not None:
        history.add_error(job, execution_id, decision.error, ending.item)
        kind = kind if kind == EventKind.LOST else EventKind.FAILED
    rows.record(job, kind, execution_id=execution_id, reason=str(ending.reason), state=job.state)

    wait = timedelta(seconds=decision.wait) if decision.wait else None
    run_after = wait and timezone.now() + wait
    if decision.status == Status.PAUSED:
        # An inline run may be paused in the middle of a wait.
        run_after = run_after or job.run_after
    if ending.partitions and decision.status == Status.ENQUEUED:
        children.create(job, ending.partitions)

    counts: dict[str, Any] = decision.counts
    slot = children.slot_in_use(job)
    if decision.status != Status.ENQUEUED:
        rows.move(job, decision.status, run_after=run_after, concurrency_slot=slot, **counts)
    elif job.runs_inline:
        # It stays this process's: the next execution does the waiting.
        _begin(job, job.execution_token, runs_inline=True, run_after=run_after, **counts)
    elif ending.partitions:
        children.hand_out(job, **counts)
    else:
        enqueue.enqueue(
            job,
            wait,
            decision.waiting_for,
            at_front=decision.at_front,
            concurrency_slot=slot,
            **counts,
        )

    if parent:
        children.settle(parent)
    concurrency.admit_next(job)


def _begin_inline(job: BatchJob, token: str, **changes: Any) -> Claim:
    # It waits for a slot but not for the line, which may have no worker to move it.
    if not concurrency.take(job, in_turn=False):
        raise NoSlotError(job.type)
    return _begin(job, token, runs_inline=True, **changes)


def _begin(job: BatchJob, token: str, worker_name: str = "", **changes: Any) -> Claim:
    rows.move(
        job,
        Status.RUNNING,
        execution_token=token,
        format_version=FORMAT_VERSION,
        heartbeat_at=Clock(),
        concurrency_slot=job.concurrency_slot,
        **changes,
    )
    return Claim(job, history.add_execution(job, worker_name))
