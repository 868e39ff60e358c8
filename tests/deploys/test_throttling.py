"""`throttle` and `back_off`: when a job rests, and what can end the rest."""

import time
from datetime import timedelta

import pytest
from django.db import connection

from django_continuations import InvalidTransitionError
from django_continuations.execution import rests
from django_continuations.models import BatchJob
from django_continuations.steps import continuation
from tests.steps.jobs import failure, finish, outcomes, reasons, run_once


class Clock:
    """Stands in for the time of rests. It moves only when the job works or sleeps."""

    def __init__(self):
        self.now, self.slept, self.during_sleep = 1000.0, 0.0, lambda: None

    def work(self, job, seconds):
        self.now += seconds
        job._continuation.request_flush()

    def sleep(self, seconds):
        assert connection.atomic_blocks[-1]._from_testcase
        self.now += seconds + 1e-9
        self.slept += seconds
        self.during_sleep()


@pytest.fixture
def clock(monkeypatch):
    clock = Clock()
    monkeypatch.setattr(rests, "monotonic", lambda: clock.now)
    monkeypatch.setattr(continuation, "sleep", clock.sleep)
    return clock


@pytest.fixture
def worker(define, clock):
    """Make a job type with `count` items, each of which takes `seconds` and commits."""

    def worker(count, seconds, **attributes):
        def perform(self):
            @self.step
            def work(step):
                for number in step.iterate(range(count)):
                    with step.atomic():
                        self.state["done"] = number + 1
                    clock.work(self, seconds)

        return define(perform, **attributes)

    return worker


def stored(job):
    return BatchJob.objects.get(pk=job.pk)


@pytest.mark.parametrize(("fraction", "rest"), [(0.25, 6), (0.5, 2), (1, 0), (None, 0)])
def test_a_job_works_for_its_share_of_the_time(worker, clock, fraction, rest):
    job = worker(20, 0.1).enqueue()
    job.throttle(0.1)
    job.throttle(fraction, by="ann")

    assert outcomes(finish(job)) == ["succeeded"]
    assert clock.slept == pytest.approx(rest, abs=0.31)
    assert job.events.filter(kind="throttled").last().actor == "ann"


@pytest.mark.parametrize("fraction", [0, -0.5, 25, True, float("nan")])
def test_only_a_fraction_is_taken(worker, fraction):
    with pytest.raises(ValueError, match="fraction above 0"):
        worker(1, 0).enqueue().throttle(fraction)


def test_a_running_job_learns_of_a_change_even_while_it_rests(one_step, clock):
    @one_step
    def job(self, step):
        stored(self).throttle(0.1)
        clock.work(self, 0.2)
        step.checkpoint()

    clock.during_sleep = lambda: stored(job).throttle(None)

    assert outcomes(finish(job)) == ["succeeded"]
    assert clock.slept == pytest.approx(0.05)


def test_a_rest_does_not_delay_a_pause(worker, clock):
    job = worker(3, 0.5).enqueue()
    job.throttle(0.25)
    clock.during_sleep = lambda: stored(job).pause()

    assert (run_once(job).status, job.state) == ("paused", {"done": 1})
    assert clock.slept == pytest.approx(0.05)


@pytest.mark.parametrize("max_runtime", [None, 0])
def test_a_long_rest_gives_up_the_worker_until_the_throttle_changes(worker, clock, max_runtime):
    job = worker(2, 100, max_runtime=max_runtime).enqueue()
    job.throttle(0.25)
    run_once(job)

    assert (job.waiting_for, reasons(job), clock.slept) == ("time", ["resting"], 0)
    assert (job.run_after - job.created_at).total_seconds() == pytest.approx(300, abs=60)
    job.throttle(None)
    assert job.waiting_for == "worker"
    assert (finish(job).state, job.resumptions) == ({"done": 2}, 0)


def test_a_scheduled_job_is_not_woken_by_a_throttle(worker):
    job = worker(1, 0).using(run_after=timedelta(days=1)).enqueue()
    job.throttle(0.5)
    assert job.waiting_for == "time"


def test_a_long_first_item_rests_in_place_so_that_it_can_end(one_step, clock):
    @one_step
    def job(self, step):
        for _ in step.iterate([1]):
            clock.work(self, 5)
            step.checkpoint()

    job.throttle(0.5)

    assert (outcomes(finish(job)), clock.slept) == (["succeeded"], pytest.approx(5))


def test_shares_follow_their_parent(one_step):
    job = one_step(lambda self, step: None, partitions=2)
    job.throttle(0.5)
    assert [share.duty_cycle for share in run_once(job).shares("work")] == [0.5, 0.5]

    job.throttle(0.25)

    assert [share.duty_cycle for share in job.shares("work")] == [0.25, 0.25]
    with pytest.raises(InvalidTransitionError, match="throttle that job instead"):
        job.shares("work")[0].throttle(0.1)


def test_back_off_is_asked_first_then_once_a_second_and_again_after_a_rest(worker, clock):
    answers, asked = [None, 0.5, timedelta(seconds=1), None, None], []

    def back_off(self):
        asked.append(self.state.get("done", 0))
        return answers.pop(0)

    assert outcomes(finish(worker(10, 0.25, back_off=back_off).enqueue())) == ["succeeded"]
    assert (asked, clock.slept) == ([0, 4, 4, 4, 8], pytest.approx(1.5))


def test_back_off_may_be_annotated_with_what_only_a_type_checker_imports(worker, clock):
    answers = [0.5]

    def back_off(self) -> Lag | None:  # noqa: F821
        return answers.pop() if answers else None

    finish(worker(1, 0, back_off=back_off).enqueue())
    assert clock.slept == pytest.approx(0.5)


def test_a_long_back_off_gives_up_the_worker_but_not_an_inline_run(worker, clock):
    answers = [60, 60]
    job_type = worker(2, 0, back_off=lambda self: answers.pop() if answers else None)

    job = run_once(job_type.enqueue())
    assert (job.waiting_for, job.state, clock.slept) == ("time", {}, 0)
    assert outcomes(job_type.run_now().job) == ["succeeded"]
    assert clock.slept == pytest.approx(60)


def test_a_rest_is_no_stall(define):
    answers = [0.01] * 150
    job_type = define(
        lambda self: self.step(lambda: time.sleep(0.1), name="work"),
        back_off=lambda self: answers.pop() if answers else None,
        stall_timeout=1,
    )
    assert outcomes(finish(job_type.enqueue())) == ["succeeded"]


@pytest.mark.parametrize("answer", [True, "30", float("nan")])
def test_a_bad_answer_from_back_off_fails_the_job(worker, answer):
    job = worker(1, 0, back_off=lambda self: answer).enqueue()
    assert "back_off() returns a timedelta" in failure(job)


@pytest.mark.parametrize(
    "attributes",
    [
        {"steps": ["work"], "back_off": 5},
        {"steps": ["work"], "back_off": lambda self, attempt: 1 / 0},
        {"steps": ["back_off"], "back_off": lambda self: self.state.update(ran=True)},
        {
            "perform": lambda self: self.step(self.back_off, name="own"),
            "back_off": lambda self: self.state.update(ran=True),
        },
    ],
)
def test_a_job_types_own_back_off_is_left_alone(define, attributes):
    finish(define(work=lambda self: None, **attributes).enqueue())
