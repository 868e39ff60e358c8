"""`run_now` and `resume_now`: in this process, with no Redis."""

import signal
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta

import pytest
from django.db import connections, transaction

from django_continuations import CheckpointError, InvalidTransitionError
from django_continuations.broker import messages
from django_continuations.execution import runner
from django_continuations.models import BatchJob
from django_continuations.testing import crash_during_step
from django_continuations.transitions import executions
from tests.steps.jobs import Flaky, outcomes, reasons, trace, traces


@pytest.fixture
def counting(define):
    """A type that counts to 4, and calls `meddle` with the job and each number first."""

    def counting(meddle=lambda job, item: None, partitions=None, **options):
        @define(**options)
        def job_type(self):
            @self.step(partitions=partitions)
            def work(step):
                for item in step.iterate(range(4)):
                    meddle(self, item)
                    trace(str(item))

        return job_type

    return counting


def ctrl_c_at(at, times=1):
    pending = [at]

    def meddle(job, item):
        if item in pending:
            pending.clear()
            for _ in range(times):
                signal.raise_signal(signal.SIGINT)

    return meddle


@pytest.mark.django_db(transaction=True)
def test_it_carries_on_through_isolation_and_waits_and_sends_no_message(define, monkeypatch):
    sent = []
    monkeypatch.setattr(messages, "send", lambda *args, **kwargs: sent.append(args))

    @define(max_runtime=0)
    def job_type(self, answer):
        self.step(lambda step: step.resumed or step.wait(0.1), name="wait")
        self.step(lambda: self.state.update(answer=answer), name="alone", isolated=True)

    last = job_type.run_now(42)

    job = last.job
    assert (last, last.succeeded, last.result) == (job.latest_execution, True, {"answer": 42})
    assert (job.status, reasons(job), sent) == ("succeeded", ["waiting", "isolating"], [])
    waited = job.events.get(kind="step_resumed").created_at - job.executions.first().ended_at
    assert waited >= timedelta(seconds=0.1)


def test_an_error_leaves_the_job_failed_whatever_its_options(counting):
    flaky = Flaky(2)
    last = counting(lambda job, item: flaky(item), retry_on=ValueError).run_now()
    job = last.job
    assert (last.outcome, str(last.error)) == ("failed", "ValueError: bad 2")
    assert (job.status, job.cursor) == ("failed", 1)

    assert job.resume_now().succeeded
    assert (job.status, traces()) == ("succeeded", list("0123"))


def test_a_crash_leaves_the_job_failed(counting):
    job_type = counting()
    with crash_during_step(job_type, "work"):
        last = job_type.run_now()

    assert (last.outcome, last.job.status) == ("lost", "failed")


@pytest.mark.parametrize(("times", "done"), [(1, "01"), (2, "0")])
def test_ctrl_c_pauses_at_the_next_checkpoint_and_a_second_one_at_once(counting, times, done):
    job_type = counting(ctrl_c_at(1, times))
    with pytest.raises(KeyboardInterrupt):
        job_type.run_now()

    job = job_type.objects.get()
    assert (job.status, traces(), job.errors.count()) == ("paused", list(done), 0)
    assert signal.getsignal(signal.SIGINT) is signal.default_int_handler
    assert job.resume_now().succeeded
    assert traces() == list("0123")


@pytest.mark.parametrize("seconds", [0, 3600])
def test_ctrl_c_ends_a_wait(define, seconds):
    @define
    def job_type(self):
        @self.step
        def poll(step):
            if not step.resumed:
                signal.raise_signal(signal.SIGINT)
                step.wait(seconds)

    with pytest.raises(KeyboardInterrupt):
        job_type.run_now()
    assert job_type.objects.get().status == "paused"


@pytest.mark.parametrize(("action", "status"), [("pause", "paused"), ("cancel", "cancelled")])
def test_it_obeys_a_pause_or_a_cancel(counting, action, status):
    job_type = counting(lambda job, item: getattr(BatchJob.objects.get(pk=job.pk), action)())
    last = job_type.run_now()

    assert (last.outcome, last.job.status, traces()) == ("interrupted", status, ["0"])


def test_shares_run_in_turn_and_a_resume_runs_only_the_one_that_failed(counting):
    flaky = Flaky(1)
    last = counting(lambda job, item: flaky(item), partitions=2).run_now()
    assert (last.job.status, traces()) == ("failed", list("023"))
    assert "ValueError: bad 1" in last.error.message

    assert last.job.resume_now().succeeded
    assert traces() == list("0231")
    assert [outcomes(share) for share in last.job.shares("work")] == [
        ["failed", "succeeded"],
        ["succeeded"],
    ]


def test_ctrl_c_in_a_share_pauses_the_whole_job(counting):
    with pytest.raises(KeyboardInterrupt):
        counting(ctrl_c_at(0), partitions=2).run_now()
    assert set(BatchJob.objects.values_list("status", flat=True)) == {"paused"}

    assert BatchJob.objects.get(parent_job=None).resume_now().succeeded
    assert traces() == list("0123")


def test_a_job_that_is_running_or_over_is_refused(counting):
    def resume_again(job, item):
        stored = BatchJob.objects.get(pk=job.pk)
        assert stored.is_running
        with pytest.raises(InvalidTransitionError, match="running elsewhere"):
            stored.resume_now()

    job = counting(resume_again).run_now().job

    assert (job.status, job.is_running) == ("succeeded", False)
    with pytest.raises(InvalidTransitionError, match="succeeded"):
        job.resume_now()


def test_inside_a_transaction_it_is_refused_before_anything_is_stored(counting):
    job_type = counting()
    job = job_type.enqueue()
    for call in (job_type.run_now, job.resume_now):
        with transaction.atomic(), pytest.raises(CheckpointError, match=r"_now\(\) was reached"):
            call()

    assert (job_type.objects.get().status, outcomes(job)) == ("enqueued", [])


def test_options_for_the_queue_are_refused(counting):
    with pytest.raises(TypeError, match="applies to enqueue"):
        counting().using(run_after=timedelta(1)).run_now()


def test_a_step_may_run_another_job(define, counting):
    inner = counting()
    outer = define(lambda self: self.step(inner.run_now))

    assert outer.run_now().succeeded
    assert (inner.objects.get().status, traces()) == ("succeeded", list("0123"))


@pytest.mark.timeout(30)
def test_it_does_not_wait_for_the_slot_of_the_job_that_calls_it(define):
    @define(concurrency=1)
    def job_type(self, again):
        self.step(lambda: again and job_type.run_now(False), name="work")

    assert "would wait for ever" in job_type.run_now(True).error.message


@pytest.mark.django_db(transaction=True)
def test_it_runs_outside_the_main_thread(counting):
    with ThreadPoolExecutor(1) as pool:
        last = pool.submit(counting().run_now)
        pool.submit(connections.close_all)

    assert last.result().succeeded


@pytest.mark.django_db(transaction=True)
def test_a_synchronous_queue_runs_its_jobs_after_the_commit(counting, settings):
    settings.RQ_QUEUES = {"default": {**settings.RQ_QUEUES["default"], "ASYNC": False}}
    job_type = counting()
    with transaction.atomic():
        job, paused, cancelled = (job_type.enqueue() for _ in range(3))
        paused.pause()
        cancelled.cancel()
        assert traces() == []
    assert (job.status, outcomes(paused), traces()) == ("succeeded", [], list("0123"))

    paused.resume()
    assert paused.status == "succeeded"


@pytest.mark.django_db(transaction=True)
def test_it_takes_over_the_slot_of_a_dead_job_with_no_worker_to_help(counting):
    job_type = counting(concurrency=1)
    dead = job_type.enqueue()
    with runner.new_token() as token:
        executions.claim_inline(dead.pk, token, None)
    BatchJob.objects.update(heartbeat_at=0)

    assert job_type.run_now().succeeded
    assert outcomes(dead) == ["lost"]
