"""Pause, resume, cancel and restart, as they bear on a job's steps."""

import pytest

from django_continuations import InvalidTransitionError
from django_continuations.execution import runner
from django_continuations.execution.context import WorkerContext
from django_continuations.models import BatchJob
from django_continuations.testing import interrupt_during_step
from tests.steps.jobs import Flaky, failure, finish, outcomes, run_once, run_out, trace, traces


def deliver(job):
    """Do what a worker does with a message, which may be stale or doubled."""
    with runner.new_token() as token:
        return runner.execute(job.pk, WorkerContext(), token, early=True)


@pytest.fixture
def three_steps(enqueued):
    """Each step leaves a trace, adds to the state and skips an item."""

    def make(meddle=lambda job, name: None, **options):
        @enqueued(**options)
        def job(self):
            def work(step):
                for _ in step.iterate([1]):
                    meddle(self, step.name)
                    trace(step.name)
                    self.state["done"] = self.state.get("done", "") + step.name
                    with step.skipping(KeyError, limit=1):
                        raise KeyError

            for name in "abc":
                self.step(work, name=name)

        return job

    return make


@pytest.mark.parametrize(("action", "status"), [("pause", "paused"), ("cancel", "cancelled")])
def test_a_job_that_waits_to_resume_obeys_at_once_and_ignores_its_message(
    three_steps, action, status
):
    flaky = Flaky("b")
    job = run_once(three_steps(lambda job, name: flaky(name)))
    getattr(job, action)()

    assert (job.status, deliver(job)) == (status, None)
    assert (traces(), job.errors.count()) == (["a"], 1)


def test_a_second_resume_or_a_second_message_does_no_work(three_steps):
    job = three_steps(lambda job, name: trace("twice") if deliver(job) else None)
    job.pause()
    stale = BatchJob.objects.get(pk=job.pk)
    job.resume()
    with pytest.raises(InvalidTransitionError, match="enqueued"):
        stale.resume()

    assert deliver(job).succeeded
    assert (deliver(job), outcomes(job), traces()) == (None, ["succeeded"], list("abc"))


def test_a_pause_that_is_taken_back_in_time_stops_nothing(three_steps):
    job = three_steps(lambda job, name: (job.pause(), job.resume()))

    assert outcomes(finish(job)) == ["succeeded"]


def test_a_cancelled_job_can_only_be_restarted(three_steps):
    job = three_steps()
    job.cancel()
    for call in (job.resume, job.resume_now, job.pause, job.cancel):
        with pytest.raises(InvalidTransitionError, match="cancelled"):
            call()

    job.restart()
    assert finish(job).state == {"done": "abc"}


def test_an_execution_that_has_lost_its_job_commits_nothing_more(one_step):
    @one_step
    def job(self, step):
        for item in step.iterate(range(3)):
            if item == 1:
                self.cancel(force=True)
            with step.atomic():
                trace(str(item))

    assert (run_once(job).status, job.cursor, traces()) == ("cancelled", 0, ["0"])
    assert (outcomes(job), job.errors.count()) == (["interrupted"], 0)


@pytest.mark.parametrize(("from_step", "again"), [(None, "abc"), ("a", "abc"), ("c", "c")])
def test_a_restart_runs_from_a_step_with_the_state_it_had_there(three_steps, from_step, again):
    job = finish(three_steps())
    job.restart(from_step)
    kept = "abc".removesuffix(again)
    assert (job.status, job.completed_steps) == ("enqueued", list(kept))
    assert job.state.get("done", "") == kept

    assert (finish(job).state, job.completed_steps) == ({"done": "abc"}, list("abc"))
    assert (traces(), outcomes(job)) == (list("abc" + again), ["succeeded"] * 2)
    assert [skip.step for skip in job.skipped()] == list("abc")


def test_a_restart_drops_the_saved_position_and_keeps_the_errors(one_step):
    source, seen = [1, 2], []

    @one_step
    def job(self, step):
        for item in step.iterate(source):
            seen.append(item)

    with interrupt_during_step(type(job), "work"):
        run_once(job)
    source.reverse()
    assert failure(job).startswith("SourceChangedError")
    job.restart()

    assert (job.cursor, job.current_step, job.progress.done) == (None, None, 0)
    assert (finish(job).errors.count(), seen) == (1, [1, 2, 1])


def test_a_restart_takes_up_renamed_steps(enqueued):
    names = list("abc")
    job = finish(enqueued(lambda self: [self.step(dict, name=name) for name in names]))
    names[1:] = "x"
    job.restart("b")

    assert finish(job).completed_steps == ["a", "x"]


def test_a_restart_is_refused_for_a_job_in_hand_an_unknown_step_or_by_the_type(three_steps):
    job, fixed = three_steps(), three_steps(restartable=False)
    with pytest.raises(InvalidTransitionError, match="enqueued"):
        job.restart()
    run_out(job)
    with pytest.raises(InvalidTransitionError, match="reached no step 'x'"):
        job.restart("x")
    with pytest.raises(InvalidTransitionError, match="not restartable"):
        fixed.restart()


@pytest.mark.parametrize(("action", "status"), [("pause", "paused"), ("cancel", "cancelled")])
def test_a_request_that_comes_before_the_first_step_keeps_it_from_starting(
    enqueued, action, status
):
    entered = []

    @enqueued
    def job(self):
        getattr(BatchJob.objects.get(pk=self.pk), action)()
        self.step(lambda: entered.append(True), name="charge", repeatable=False)

    assert (run_once(job).status, job.current_step, entered) == (status, None, [])
