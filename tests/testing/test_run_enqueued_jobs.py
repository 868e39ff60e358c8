import logging
from datetime import timedelta

import pytest
from django.db import transaction

from django_continuations import CheckpointError
from django_continuations.models import BatchJob
from django_continuations.testing import interrupt_during_step, run_enqueued_jobs
from tests.testing.counting import exactly_once, hits, outcomes


def waits_twice(self):
    @self.step(start=0)
    def poll(step):
        if step.cursor < 2:
            step.advance()
            step.wait(timedelta(days=1))


def test_each_enqueued_job_gets_one_execution_in_order(rows, define):
    job_type = define(waits_twice)
    jobs = [job_type.enqueue(), job_type.using(run_after=timedelta(days=9)).enqueue()]
    job_type.enqueue().pause()

    executions = run_enqueued_jobs()

    assert [execution.job for execution in executions] == jobs
    assert [(each.job.status, each.job.cursor) for each in executions] == [("enqueued", 1)] * 2


def test_until_done_runs_through_waits(rows, define):
    define(waits_twice).enqueue()
    assert outcomes(run_enqueued_jobs(until_done=True)) == [*["interrupted"] * 2, "succeeded"]
    assert run_enqueued_jobs(until_done=True) == []


def test_until_done_runs_shares_and_then_their_parent(rows, define):
    job = define(exactly_once).enqueue(partitions=3)
    last = run_enqueued_jobs(until_done=True)[-1]
    assert (last.job, last.outcome, hits()) == (job, "succeeded", [1] * 4)


def test_retries_run_out_and_the_error_is_recorded_not_raised(rows, define):
    def perform(self):
        raise TimeoutError("slow")

    define(perform, retry_on=TimeoutError, max_retries=2).enqueue()
    executions = run_enqueued_jobs(until_done=True)
    assert outcomes(executions) == ["failed"] * 3
    assert (executions[-1].job.status, executions[-1].error.message) == ("failed", "slow")


def test_jobs_under_a_concurrency_limit_take_turns(rows, define):
    job_type = define(exactly_once, concurrency=1)
    first, second = job_type.enqueue(partitions=2), job_type.enqueue()
    ended = [each.job for each in run_enqueued_jobs(until_done=True) if each.succeeded]
    assert (ended[-2:], hits()) == ([first, second], [2] * 4)


def test_a_job_that_another_enqueues_waits_for_the_next_round(rows, define):
    def perform(self, left):
        self.step(lambda: left and type(self).enqueue(left - 1), name="follow")

    define(perform).enqueue(2)
    assert len(run_enqueued_jobs()) == 1
    assert len(run_enqueued_jobs(until_done=True)) == 2


def test_nothing_is_sent_to_redis(rows, define, caplog):
    job_type = define(exactly_once)
    job_type.enqueue(partitions=2)
    caplog.clear()
    with interrupt_during_step(job_type, "rows"):
        run_enqueued_jobs(until_done=True)
    assert [record for record in caplog.records if record.levelno >= logging.WARNING] == []


@pytest.mark.django_db
def test_a_job_that_waits_for_ever_fails_the_test(define):
    define(lambda self: self.step(lambda step: step.wait(60), name="poll", start=7)).enqueue()
    with pytest.raises(AssertionError, match=r"not moved in 100 .* step 'poll' at cursor 7"):
        run_enqueued_jobs(until_done=True)


@pytest.mark.django_db
def test_a_job_that_enqueues_itself_for_ever_fails_the_test(define):
    define(lambda self: self.step(lambda: type(self).enqueue(), name="again")).enqueue()
    with pytest.raises(AssertionError, match="still enqueued after 5 rounds"):
        run_enqueued_jobs(until_done=True, max_rounds=5)


@pytest.mark.django_db
def test_a_job_whose_class_is_gone_fails_the_test():
    BatchJob.objects.create(type="shop.Gone", queue_name="default")
    with pytest.raises(AssertionError, match=r"shop.Gone .* a worker that knows its type"):
        run_enqueued_jobs(until_done=True)


def test_a_call_inside_a_transaction_is_refused(rows):
    with pytest.raises(CheckpointError, match="run_enqueued_jobs"), transaction.atomic():
        run_enqueued_jobs()
