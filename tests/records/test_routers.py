"""Routers may put the records on another alias, and reads on a replica that lags."""

import pytest

from django_continuations.models import BatchJob, BatchJobEvent
from django_continuations.testing import interrupt_during_step
from tests.steps.jobs import Flaky, finish, outcomes, run_once


class Elsewhere:
    def db_for_write(self, model, **hints):
        return "other" if model._meta.app_label == "django_continuations" else "default"

    db_for_read = db_for_write


class LaggingReplica:
    """The replica never gets a row."""

    def db_for_read(self, model, **hints):
        return "other"

    def db_for_write(self, model, **hints):
        return "default"


@pytest.mark.combinations
@pytest.mark.parametrize(
    "database",
    [
        pytest.param(name, marks=pytest.mark.django_db(transaction=real, databases="__all__"))
        for name, real in [("in a test case", False), ("with commits", True)]
    ],
)
@pytest.mark.parametrize(
    ("router", "home", "away"),
    [(Elsewhere, "other", "default"), (LaggingReplica, "default", "other")],
)
def test_a_job_lives_its_whole_life_on_the_writer(define, settings, database, router, home, away):
    settings.DATABASE_ROUTERS = [router()]
    flaky = Flaky(2)

    @define(concurrency=1)
    def job_type(self):
        @self.step
        def count(step):
            for item in step.iterate(range(4)):
                with step.skipping(ZeroDivisionError), step.atomic():
                    flaky(item)
                    self.state["sum"] = self.state.get("sum", 0) + 6 // item

        @self.step(partitions=2)
        def wide(step):
            for _ in step.iterate(range(4)):
                pass

    job = job_type.using(once_per="today").enqueue()
    with interrupt_during_step(job_type, "count"):
        run_once(job)
    job.pause()
    assert finish(job).state == {"sum": 11}
    assert outcomes(job)[:2] == ["interrupted", "failed"]
    assert job.errors.get().execution.job == job == job_type.using(once_per="today").enqueue()
    assert (len(list(job.skipped())), job.progress.done, job.is_running) == (1, 4, False)

    job.restart("wide")
    assert job.resume_now().succeeded
    assert job_type.run_now().job.completed_steps == ["count", "wide"]
    assert not BatchJob.objects.using(away).exists()

    job.delete()
    job_type.objects.all().delete()
    assert not BatchJobEvent.objects.using(home).exists()
