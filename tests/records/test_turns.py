"""A family that runs in one process, whose jobs wait for one another."""

import pytest
from django.db import transaction

from django_continuations import signals
from django_continuations.broker import messages
from django_continuations.models import BatchJob
from django_continuations.testing import pass_timeout
from django_continuations.transitions import polling
from tests.steps.jobs import Flaky, failure, finish, trace, traces

pytestmark = pytest.mark.timeout(30)


@pytest.fixture
def job_of(define):
    """Make a type whose only step is `work(job, step)`."""

    def job_of(work, options=None, **step_options):
        def perform(self):
            self.step(lambda step: work(self, step), name="work", **step_options)

        return define(perform, **options or {})

    return job_of


@pytest.fixture
def listener(job_of):
    return job_of(lambda job, step: trace(step.wait_for_event("go", timeout=3600)))


@pytest.fixture
def synchronous(transactional_db, settings):
    queues = settings.RQ_QUEUES
    settings.RQ_QUEUES = {**queues, "default": {**queues["default"], "ASYNC": False}}
    assert messages.is_synchronous("default")


def statuses():
    return set(BatchJob.objects.values_list("status", flat=True))


@pytest.mark.parametrize("wait", ["event", "time"])
def test_a_child_can_wait_for_its_parent(job_of, request, wait):
    def reply(job, step):
        job.parent_job.send_event("ready")
        trace(step.wait_for_event("go"))

    def work(job, step):
        step.enqueue(child)
        step.wait_for_event("ready") if wait == "event" else step.resumed or step.wait(0.01)
        job.children("work").get().send_event("go", "heard")

    def note_pause(job, **kwargs):
        trace("paused")

    child = job_of(reply)
    signals.job_paused.connect(note_pause)
    request.addfinalizer(lambda: signals.job_paused.disconnect(note_pause))

    assert job_of(work).run_now().succeeded
    assert (traces(), statuses()) == (["heard"], {"succeeded"})


def test_a_grandchild_can_wait_for_a_later_child_that_needs_its_parents_slot(define, listener):
    @define(concurrency=1)
    def member(self, sends):
        @self.step
        def work(step):
            listener.objects.get().send_event("go", "heard") if sends else step.enqueue(listener)

    @define
    def top(self):
        self.step(lambda step: [step.enqueue(member, each) for each in (False, True)], name="work")

    assert top.run_now().succeeded
    assert (traces(), statuses()) == (["heard"], {"succeeded"})


@pytest.mark.parametrize("seconds", [0, 0.01])
def test_a_share_can_poll_for_a_later_one(job_of, seconds):
    def work(job, step):
        if step.partition == 0 and not traces():
            step.wait(seconds)
        trace(step.partition)

    assert job_of(work, partitions=2).run_now().succeeded
    assert traces() == ["1", "0"]


def test_shares_that_poll_in_turn_keep_a_bounded_history(job_of, monkeypatch):
    def work(job, step):
        trace(step.partition)
        if len(traces()) < 16:
            step.wait(0)

    monkeypatch.setattr(polling, "KEPT_EXECUTIONS", 3)

    job = job_of(work, partitions=2).run_now().job

    assert traces()[4:8] == list("0101")
    assert max(share.executions.count() for share in job.shares("work")) <= 6


@pytest.mark.parametrize("resumed", ["here", "on workers"])
def test_a_failure_ends_the_run_although_a_child_waits(job_of, listener, resumed):
    flaky = Flaky()
    sender = job_of(lambda job, step: flaky())
    job = job_of(lambda job, step: (step.enqueue(listener), step.enqueue(sender))).run_now().job
    waiting = listener.objects.get()
    assert (job.status, list(waiting.awaited_event_names.values())) == ("failed", ["go"])

    waiting.send_event("go", "heard")

    if resumed == "here":
        job.resume_now()
    else:
        job.resume()
        assert listener.objects.get().waiting_for == "worker"
    finish(job)
    assert traces() == ["heard"]


def test_a_synchronous_queue_returns_at_a_wait_and_goes_on_with_the_event(synchronous, listener):
    job, expiring = listener.enqueue(), listener.enqueue()
    assert (job.status, job.waiting_for) == ("enqueued", "event")

    with transaction.atomic():
        job.send_event("go", "heard")
        assert traces() == []

    job.refresh_from_db()
    assert (job.status, traces()) == ("succeeded", ["heard"])
    pass_timeout(expiring)
    assert failure(expiring).startswith("EventTimeoutError")


@pytest.mark.parametrize("below", ["children", "shares"])
def test_a_synchronous_family_goes_on_with_each_event(synchronous, job_of, listener, below):
    if below == "children":
        job = job_of(lambda job, step: [step.enqueue(listener) for _ in "ab"]).enqueue()
    else:
        job = job_of(lambda job, step: trace(step.wait_for_event("go")), partitions=2).enqueue()
    first, second = BatchJob.objects.filter(parent_job=job).order_by("id")

    second.send_event("go", "b")
    job.refresh_from_db()
    assert (job.waiting_for, traces()) == (below, ["b"])
    first.send_event("go", "a")

    assert (statuses(), traces()) == ({"succeeded"}, ["b", "a"])


def test_a_worker_cannot_start_a_child_on_a_synchronous_queue(synchronous, job_of, listener):
    job = job_of(lambda job, step: step.enqueue(listener), {"queue": "other"}).enqueue()

    assert "whose ASYNC is False" in failure(job)
