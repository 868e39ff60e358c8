"""Events and child jobs in item steps."""

from uuid import uuid4

import pytest

from django_continuations import EventTimeoutError
from django_continuations.testing import TIMEOUT, assert_resumable, run_enqueued_jobs
from tests.steps.items import add_rows, hits, item_step, really_commits
from tests.steps.jobs import finish, run_out, trace, traces

__all__ = ["item_step"]

MODES = {
    "save": {"save": ["hits"]},
    "atomic": {"save": ["hits"], "atomic": True},
    "threads": {"save": ["hits"], "parallel": 2},
    "tasks": {"save": ["hits"], "parallel": 2, "is_async": True},
    "shares": {"save": ["hits"], "partitions": 2},
}


def approving(item_step, mode, **options):
    def work(job, row, step):
        row.hits += step.wait_for_event(f"row {row.pk}", timeout=3600)
        step.count("approved")

    async def awork(job, row, step):
        work(job, row, step)

    return item_step(awork if mode == "tasks" else work, **MODES[mode], **options)


@really_commits
@pytest.mark.parametrize("mode", MODES)
def test_each_item_gets_its_own_approval_or_timeout(item_step, mode):
    add_rows(3)
    job = approving(item_step, mode, skip=(EventTimeoutError,))
    job.send_event("row 3", 30)

    run_enqueued_jobs(until_done=True, events={"row 1": 10, "row 2": TIMEOUT})

    assert (finish(job).counts, hits()) == ({"approved": 2}, [10, 0, 30])
    assert [skip.key for skip in job.skipped()] == [2]


@pytest.mark.parametrize("mode", ["threads", "tasks"])
@pytest.mark.parametrize("run", ["in a test case", pytest.param("at once", marks=really_commits)])
def test_parallel_items_go_on_beside_one_that_waits(item_step, mode, run):
    add_rows(4)
    job = run_out(approving(item_step, mode))
    assert sorted(job.awaited_event_names.values()) == ["row 1", "row 2"]

    job.send_event("row 3", 3)
    job.send_event("row 2", 2)

    assert sorted(run_out(job).awaited_event_names.values()) == ["row 1", "row 4"]
    assert hits() == [0, 2, 3, 0]


@pytest.mark.parametrize("mode", ["save", "atomic", "tasks"])
def test_each_item_starts_one_child_after_any_fault(define, item_step, mode):
    def work(job, row, step):
        step.enqueue(child, row.pk)

    async def awork(job, row, step):
        work(job, row, step)

    child = define(lambda self, pk: self.step(lambda: trace(pk), name="note", atomic=True))
    add_rows(2)
    job_type = type(item_step(awork if mode == "tasks" else work, **MODES[mode]))

    assert assert_resumable(job_type, observe=lambda: sorted(traces()), sample=3) == ["1", "2"]


@pytest.mark.parametrize("mode", ["save", "threads", "tasks", "shares"])
@really_commits
def test_an_item_that_waits_keeps_its_child_whatever_the_arguments(define, item_step, mode):
    def work(job, row, step):
        step.enqueue(child, row.pk, uuid4())
        step.wait_for_event("go")

    async def awork(job, row, step):
        work(job, row, step)

    child = define(lambda self, pk, token: self.step(lambda: trace(pk), name="note"))
    add_rows(2)
    job = item_step(awork if mode == "tasks" else work, **MODES[mode])

    run_enqueued_jobs(until_done=True, events={"go": None})

    assert (finish(job).children("work").count(), sorted(traces())) == (2, ["1", "2"])
