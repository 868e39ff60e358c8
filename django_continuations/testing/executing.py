"""Stands in for the workers: runs enqueued jobs in this process, without waiting."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from typing import Any
from unittest import mock

from django.db.models import QuerySet

from django_continuations.broker import messages
from django_continuations.execution import inline, runner
from django_continuations.execution.context import WorkerContext
from django_continuations.models import BatchJob, BatchJobExecution, Status, WaitingFor
from django_continuations.steps.items.pace import RateLimit
from django_continuations.testing.events import Events, answer
from django_continuations.transitions import children

__tracebackhide__ = True

MAX_ROUNDS = 1000
MAX_IDLE_ROUNDS = 100


class EndlessError(AssertionError):
    """Jobs are still enqueued, and running them further would not end them."""


def run_enqueued_jobs(
    until_done: bool = False, *, max_rounds: int = MAX_ROUNDS, events: Events | None = None
) -> list[BatchJobExecution]:
    """Run one execution of each enqueued job, ignoring waits, and return the executions.

    With ``until_done``, repeat that until no job is enqueued, at most ``max_rounds`` times.
    A job that waits for an event is left waiting, unless ``events`` has that one.
    """
    inline.refuse_transaction("run_enqueued_jobs()")
    jobs = BatchJob.objects.all()
    if until_done:
        ids = run_until_done(jobs, max_rounds, events)
    else:
        answer(jobs, events)
        ids = run_round(jobs)
    # Read again, so that each one's job is as it is now.
    executions = BatchJobExecution.objects.in_bulk(ids)
    return [executions[pk] for pk in ids if pk in executions]


def run_round(jobs: QuerySet[Any]) -> list[int]:
    """Run those of ``jobs`` that are enqueued now, and return the executions' ids."""
    ready = _enqueued(jobs).exclude(waiting_for__in=children.JOINING)
    ids = []
    for job_id in list(ready.values_list("id", flat=True)):
        with messages.muted(), _no_rate_limit(), runner.new_token() as token:
            if execution := runner.execute(job_id, WorkerContext(), token, early=True):
                ids.append(execution.pk)
    return ids


def run_until_done(
    jobs: QuerySet[Any],
    max_rounds: int,
    events: Events | None,
    after_round: Callable[[], None] = lambda: None,
) -> list[int]:
    ids: list[int] = []
    rounds = idle_rounds = 0
    before = None
    while positions := list(
        _enqueued(jobs).values_list("id", "steps_done", "cursor", "loop_position", "state")
    ):
        is_idle = not answer(jobs, events) and positions == before
        idle_rounds = idle_rounds + 1 if is_idle else 0
        if idle_rounds >= MAX_IDLE_ROUNDS:
            raise _endless(jobs, f"has not moved in {idle_rounds} executions")
        if rounds >= max_rounds:
            raise _endless(jobs, f"is still enqueued after {rounds:,} rounds (see max_rounds)")
        executed = run_round(jobs)
        # A job can also fail without running.
        if not executed and _enqueued(jobs).count() == len(positions):
            if jobs.filter(waiting_for=WaitingFor.EVENT).exists():
                break
            raise _endless(jobs, "can't start")
        after_round()
        ids += executed
        rounds += 1
        before = positions
    return ids


def _no_rate_limit() -> AbstractContextManager[object]:
    return mock.patch.multiple(RateLimit, delay=lambda self: 0.0, try_start=lambda self: True)


def _enqueued(jobs: QuerySet[Any]) -> QuerySet[Any]:
    return jobs.filter(status=Status.ENQUEUED).order_by("id")


def _endless(jobs: QuerySet[Any], problem: str) -> EndlessError:
    # A child says more than the parent that waits for it.
    job = _enqueued(jobs).exclude(waiting_for__in=children.JOINING).first() or _enqueued(jobs)[0]
    place = f" in step {job.current_step!r} at cursor {job.cursor!r}," if job.current_step else ""
    return EndlessError(
        f"{job} {problem}. It is{place} waiting for {job.get_waiting_for_display()}."
    )
