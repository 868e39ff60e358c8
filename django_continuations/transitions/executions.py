"""The ways into and out of ``running``."""

import secrets
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from typing import Any, NamedTuple

from django.db.models import Q
from django.utils import timezone

from django_continuations import registry
from django_continuations.db import Clock
from django_continuations.exceptions import InvalidTransitionError
from django_continuations.models import (
    BatchJob,
    BatchJobEvent,
    BatchJobExecution,
    EventKind,
    Status,
    WaitingFor,
)
from django_continuations.models.fields import unreadable
from django_continuations.models.job import FORMAT_VERSION, TOKEN_MARK
from django_continuations.steps.checkpoint import Reason
from django_continuations.steps.waits import EventWait
from django_continuations.transitions import (
    children,
    concurrency,
    enqueue,
    history,
    inbox,
    notify,
    polling,
    rows,
    stopping,
    turns,
)

UNKNOWN_TYPE_WAIT = timedelta(seconds=2)
MIN_WAIT_SECONDS = 0.001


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
    events: tuple[EventWait, ...] = ()
    advanced: bool = False
    repeatable: bool = True
    # For an execution that was lost.
    last_heartbeat_at: datetime | None = None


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


def claim(
    job_id: int, token: str, worker_name: str, *, early: bool = False, presence_run: str = ""
) -> Claim | None:
    """Take a job whose message has arrived. A stale or doubled message takes nothing."""
    ready = BatchJob.objects.filter(pk=job_id, status=Status.ENQUEUED)
    waits = [*children.JOINING, WaitingFor.EVENT]
    if not early:
        waits += [WaitingFor.TIME, WaitingFor.RETRY, WaitingFor.CODE]
    ready = ready.filter(~Q(waiting_for__in=waits) | Q(wake_at__lte=Clock()))
    with rows.transaction():
        job = next(iter(rows.for_update(ready)), None)
        if job is None:
            return None
        if registry.find(job.type) is None:
            notify.unknown_type(job)
            slot = children.slot_in_use(job)
            enqueue.enqueue(job, UNKNOWN_TYPE_WAIT, WaitingFor.CODE, concurrency_slot=slot)
            return None
        if (error := unreadable(job)) is None:
            if concurrency.take(job):
                return _begin(job, token, worker_name, presence_run=presence_run)
            rows.move(job, Status.ENQUEUED, waiting_for=WaitingFor.SLOT.value)
            # The holder may have ended just now, and seen nobody waiting.
            concurrency.admit_next(job)
            return None
    fail_unclaimed(job_id, error)
    return None


def fail_unclaimed(job_id: int, error: BaseException) -> None:
    """Fail an enqueued job that can't be started."""
    with rows.locked_in_family(job_id) as job:
        if job.status == Status.ENQUEUED:
            children.fail(job, error)
            children.settle(job.parent_job)


def claim_new(job: BatchJob, token: str) -> Claim:
    """Insert a job that this process runs, so that no worker ever sees it enqueued."""
    with rows.transaction():
        # Not around the commit: after an error there, the job may exist and need its files.
        try:
            job.save(force_insert=True)
            return _begin_inline(job, token)
        except BaseException:
            job.pk, job._state.adding = None, True
            raise


def claim_inline(job_id: int, token: str, actor: str | None) -> Claim:
    """Take a stored job for this process. ``actor`` is None when its parent does so."""
    with rows.locked_in_family(job_id) as job:
        if job.status == Status.RUNNING or children.any_running(job):
            raise InvalidTransitionError(f"{job} is running elsewhere.")
        if job.status in (Status.SUCCEEDED, Status.CANCELLED):
            raise InvalidTransitionError(f"{job} is {job.status}, so it can't be resumed.")
        if registry.find(job.type) is None:
            raise InvalidTransitionError(f"{job} can't run here: this code has no such job type.")
        if error := unreadable(job):
            raise error
        stopping.pause_below(job)
        if actor is not None:
            rows.record(job, EventKind.RESUMED, actor=actor)
        # A pause that came between two children is the next one's to obey.
        requested = job.parent_job.requested_status if job.parent_job else ""
        # A child's run_after is its parent's wish. Anything else was asked to run now.
        is_child = job.parent_job_id is not None and not job.is_share
        changes = {"run_after": job.run_after if is_child else None, **children.FRESH_COUNTS}
        if actor is None and job.wait_began_at:
            # It gave way, and may be taken only for the sake of a job below it.
            changes.update(turns.wait_of(job))
        return _begin_inline(job, token, requested_status=requested, **changes)


def end_inline_wait(job: BatchJob) -> bool:
    """Tell whether a job that this process runs may go on: its time, event or wake has come."""
    if not (job.run_after or job.awaited_event_names):
        return True
    stored = BatchJob.objects.filter(pk=job.pk, execution_token=job.execution_token)
    over: dict[str, Any] = dict.fromkeys(["run_after", "awaited_event_names", "wait_began_at"])
    if not job.run_after or job.run_after > timezone.now():
        if job.awaited_event_names:
            if not inbox.take_any(job, job.awaited_event_names):
                return False
        elif stored.filter(wake_is_pending=True).exists():
            over["wake_is_pending"] = None
        else:
            return False
    stored.update(**over)
    return True


def family_transaction(
    job: BatchJob, *, wait: bool = True
) -> AbstractContextManager[BatchJob | None]:
    """Open a transaction, lock the jobs above this one, and yield its parent if it has one."""
    return rows.below_ancestors(job.parent_job_id, wait=wait)


def end(
    job: BatchJob, parent: BatchJob | None, execution_id: int, ending: Ending, decision: Decision
) -> None:
    """Close a locked job's execution, and move the job on."""
    if parent:
        # A failure that climbs from below must change this instance, and not another copy.
        job.parent_job = parent
    changes: dict[str, Any] = {**decision.counts, **_progress_changes(job, ending)}
    event = _record_ending(job, execution_id, ending, decision)
    wait, awaited = _what_to_wait_for(job, ending, decision)
    run_after = wait and timezone.now() + wait
    if ending.partitions and decision.status == Status.ENQUEUED:
        children.create_shares(job, ending.partitions, event)
    # Its last save may have started children since it was asked to stop.
    if job.requested_status == Status.CANCELLED:
        stopping.cancel_below(job)
    elif job.requested_status == Status.PAUSED:
        stopping.pause_below(job)

    slot = children.slot_in_use(job)
    if decision.status != Status.ENQUEUED:
        # An inline run may be paused in the middle of a wait. An event's timeout is kept apart.
        is_timed = decision.status == Status.PAUSED and not (awaited or job.awaited_event_names)
        run_after = (run_after or job.run_after) if is_timed else None
        rows.move(job, decision.status, run_after=run_after, concurrency_slot=slot, **changes)
    elif ending.reason == Reason.GIVING_WAY:
        turns.give_way(job, parent)
    elif job.runs_inline:
        # It stays this process's: the next execution does the waiting.
        began_at = event.created_at if run_after or awaited else None
        changes.update(run_after=run_after, awaited_event_names=awaited, wait_began_at=began_at)
        _begin(job, job.execution_token, runs_inline=True, **changes)
    elif ending.partitions or ending.reason == Reason.JOINING:
        children.join(job, **changes)
    elif awaited and wait is None:
        changes.update(awaited_event_names=awaited, wait_began_at=event.created_at)
        rows.move(job, Status.ENQUEUED, waiting_for=WaitingFor.EVENT.value, **changes)
    else:
        waiting_for = WaitingFor.EVENT if awaited else decision.waiting_for
        changes.update(awaited_event_names=awaited, concurrency_slot=slot)
        enqueue.enqueue(job, wait, waiting_for, at_front=decision.at_front, **changes)

    if job.waiting_for == WaitingFor.EVENT:
        children.settle(job)
    children.settle(parent)
    if job.waiting_for != WaitingFor.SLOT:
        concurrency.admit_next(job)


def _progress_changes(job: BatchJob, ending: Ending) -> dict[str, Any]:
    since = job.no_progress_since
    if ending.advanced or ending.events or ending.kind == EventKind.SUCCEEDED:
        since = None
    elif ending.reason == Reason.WAITING:
        since = polling.note_wait(job)
    return {} if since == job.no_progress_since else {"no_progress_since": since}


def _record_ending(
    job: BatchJob, execution_id: int, ending: Ending, decision: Decision
) -> BatchJobEvent:
    kind = ending.kind
    if decision.error is not None:
        history.add_error(job, execution_id, decision.error, ending.item)
        kind = kind if kind == EventKind.LOST else EventKind.FAILED
    # A share that still has its parent's large state gets no copy of it here either.
    state = vars(job).get("state")
    return rows.record(
        job,
        kind,
        execution_id=execution_id,
        reason=str(ending.reason),
        state=state,
        last_heartbeat_at=ending.last_heartbeat_at,
    )


def _what_to_wait_for(
    job: BatchJob, ending: Ending, decision: Decision
) -> tuple[timedelta | None, dict[str, str] | None]:
    """Return how long a job waits at most, and the names of the events that end that sooner.

    The job is locked, so a ``wake()`` or an event either shows here or finds it waiting.
    """
    if decision.wait and job.wake_is_pending and decision.waiting_for == WaitingFor.TIME:
        rows.change(job, wake_is_pending=None)
        return None, None
    limits = [decision.wait] if decision.wait else []
    awaited = {wait.place: wait.name for wait in ending.events}
    if awaited and decision.status in (Status.ENQUEUED, Status.PAUSED):
        timeout = inbox.start_timeouts(job, ending.events)
        if inbox.take_any(job, awaited):
            return None, None
        limits += [] if timeout is None else [max(timeout, MIN_WAIT_SECONDS)]
    return timedelta(seconds=min(limits)) if limits else None, awaited or None


def _begin_inline(job: BatchJob, token: str, **changes: Any) -> Claim:
    # A job above it in this process can't use its slot until this one has ended.
    above, line = job.parent_job, concurrency.line_of(job)
    while above and (above.concurrency_slot is None or concurrency.line_of(above) != line):
        above = above.parent_job
    # It waits for a slot but not for the line, which may have no worker to move it.
    if not above and not concurrency.take(job, in_turn=False):
        raise NoSlotError(line)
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
