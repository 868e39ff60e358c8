"""What an operator can see of a job that waits, and do about it."""

from datetime import timedelta

import pytest
from django.db.models import F

from django_continuations import health
from django_continuations.models import BatchJob
from django_continuations.transitions import polling
from tests.steps.jobs import finish, run_once, run_out
from tests.testapp.models.referrers import JobReferrer


@pytest.fixture
def job_that(define):
    def job_that(work):
        return define(lambda self: self.step(lambda step: work(self, step), name="work")).enqueue()

    return job_that


def test_send_gives_a_job_its_event(command, job_that):
    job = run_out(job_that(lambda job, step: job.state.update(got=step.wait_for_event("go"))))

    assert "not JSON" in command("send", job.pk, "go", "yes").err
    assert "An event's name" in command("send", job.pk, "").err
    assert command("send", job.pk, "go", '{"limit": 5}').status == 0

    assert finish(job).state == {"got": {"limit": 5}}
    assert job.events.get(kind="event_sent").actor
    assert "its status is succeeded" in command("send", job.pk, "go").err


def test_wake_ends_a_wait(command, job_that):
    job = run_once(job_that(lambda job, step: step.wait(3600)))

    assert command("wake", job.pk).status == 0

    assert BatchJob.objects.get().waiting_for == "worker"


def test_a_job_that_only_waits_is_overdue_until_it_makes_progress(job_that):
    is_ready = []

    def poll(job, step):
        if is_ready:
            step.set(1)
        step.wait(3600)

    job = run_once(job_that(poll))
    assert health.report(overdue_after=timedelta(0)).ok, "One wait is no sign of trouble."

    assert run_once(job).no_progress_since == job.events.filter(kind="interrupted")[0].created_at
    assert health.report().ok
    BatchJob.objects.update(no_progress_since=F("no_progress_since") - timedelta(minutes=20))
    assert list(health.report().overdue) == [run_once(job)]
    assert health.report(no_progress_after=timedelta(hours=1)).ok

    is_ready.append(True)
    assert run_once(job).no_progress_since is None


def test_the_history_of_a_job_that_only_waits_is_bounded(job_that, monkeypatch):
    monkeypatch.setattr(polling, "KEPT_EXECUTIONS", 3)
    job = job_that(lambda job, step: step.wait(3600))
    first = run_once(job).latest_execution
    referred_to = run_once(job).latest_execution
    JobReferrer.objects.create(execution=referred_to)

    for _ in range(8):
        run_once(job)

    executions = list(job.executions.all())
    assert (executions[:2], len(executions)) == ([first, referred_to], 5)
    assert job.events.count() == 10
