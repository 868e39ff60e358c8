"""Progress, time left and waits."""

from datetime import timedelta

import pytest
from django.db import connection
from django.test.utils import CaptureQueriesContext
from django.utils import timezone

from django_continuations.execution import runner
from django_continuations.execution.context import WorkerContext
from django_continuations.models import BatchJob
from django_continuations.steps import run
from django_continuations.testing import interrupt_during_step
from tests.steps.jobs import failure, finish, make_rows, reasons, run_once, trace, traces
from tests.support.waiting import wait_until
from tests.testapp.models import Row


@pytest.mark.parametrize(("total", "counts"), [(None, 1), (8, 0)])
def test_a_loop_reports_its_progress_and_counts_at_most_once(one_step, total, counts):
    make_rows(4)

    @one_step
    def job(self, step):
        for _ in step.iterate(Row.objects.all(), total=total):
            pass

    with CaptureQueriesContext(connection) as queries:
        with interrupt_during_step(type(job), "work", after_items=1):
            progress = run_once(job).progress
        finish(job)

    assert (progress.done, progress.total, progress.fraction) == (1, total or 4, 1 / (total or 4))
    assert job.progress.done == 4
    assert (
        sum("COUNT(" in each["sql"] and "testapp_row" in each["sql"] for each in queries) == counts
    )


def test_time_left_leaves_out_the_time_between_executions(one_step, monkeypatch):
    now = [0.0]
    monkeypatch.setattr(run, "monotonic", lambda: now[0])

    @one_step(start=0)
    def job(self, step):
        now[0] += 10
        step.progress(step.cursor + 1, 5)
        step.advance()
        step.wait(3600)

    for left in (40, 30):
        assert run_once(job).progress.eta == timedelta(seconds=left)
        now[0] += 3600


def test_a_step_that_reports_nothing_does_not_show_the_progress_of_the_one_before(enqueued):
    @enqueued
    def job(self):
        self.step(lambda step: step.progress(3, 3), name="first")
        self.step(lambda step: step.wait(1), name="second")

    progress = run_once(job).progress
    assert (progress.done, progress.total, progress.fraction, progress.eta) == (0, None, None, None)


def test_the_cursor_is_saved_while_the_job_runs(one_step):
    @one_step(start=0)
    def job(self, step):
        wait_until(lambda: step.advance() or BatchJob.objects.get(pk=self.pk).cursor > 1)

    assert run_once(job).status == "succeeded"


def test_checkpoints_add_no_events(one_step):
    @one_step
    def job(self, step):
        for _ in step.iterate(range(50)):
            with step.atomic():
                pass

    assert finish(job).events.count() == 3


@pytest.mark.parametrize("duration", [60, timedelta(minutes=1)])
def test_a_wait_gives_up_the_worker_and_comes_back_to_the_cursor_for_free(one_step, duration):
    @one_step(start=0, options={"max_resumptions": 0})
    def job(self, step):
        if not step.resumed:
            step.advance()
            self.state["polled"] = True
            step.wait(duration)
        self.state["cursor"] = step.cursor

    earliest = timezone.now() + timedelta(minutes=1)
    assert (run_once(job).status, reasons(job)) == ("enqueued", ["waiting"])
    assert earliest <= job.run_after <= timezone.now() + timedelta(minutes=1)
    with runner.new_token() as token:
        assert runner.execute(job.pk, WorkerContext(), token) is None
    assert finish(job).state == {"polled": True, "cursor": 1}


def test_a_wait_inside_an_item_does_that_item_again(one_step):
    seen = []

    @one_step
    def job(self, step):
        for item in step.iterate(range(3)):
            seen.append(item)
            self.state["n"] = self.state.get("n", 0) + 1
            if item == 1 and not step.resumed:
                step.wait(1)

    assert (finish(job).state, seen) == ({"n": 3}, [0, 1, 1, 2])


def test_a_wait_after_an_items_commit_keeps_what_came_behind_the_block(one_step):
    @one_step
    def job(self, step):
        for item in step.iterate(range(3)):
            with step.atomic():
                trace(str(item))
            self.state["n"] = self.state.get("n", 0) + 1
            step.wait(1)

    assert (finish(job).state, traces()) == ({"n": 3}, ["0", "1", "2"])


def test_a_wait_that_is_already_over_resumes_at_once(one_step):
    job = run_once(one_step(lambda self, step: step.wait(-5)))

    assert (job.status, job.run_after) == ("enqueued", None)


@pytest.mark.parametrize(
    "misuse",
    [
        lambda step: step.wait(float("nan")),
        lambda step: step.wait(float("inf")),
        lambda step: step.progress(-1),
        lambda step: step.progress(1, 2**63),
        lambda step: step.progress(0.5, 1),
    ],
)
def test_a_wait_or_a_count_that_makes_no_sense_is_refused(one_step, misuse):
    assert failure(one_step(lambda self, step: misuse(step))).startswith("InvalidValueError")
