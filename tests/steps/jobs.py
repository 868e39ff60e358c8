"""Job types that last for one test, and short ways to run them."""

import pytest
from django.apps import apps

from django_continuations import ContinuableJob, registry
from django_continuations.broker import messages
from django_continuations.models import BatchJob
from django_continuations.testing import run_enqueued_jobs
from tests.testapp.models import Row, Trace


@pytest.fixture
def define(db, monkeypatch):
    """Make a job type from its `perform` and its other attributes. It also decorates."""
    monkeypatch.setattr(registry, "_types", dict(registry._types))
    made = []

    def define(perform=None, *, bases=(ContinuableJob, BatchJob), **attributes):
        if perform is None and "steps" not in attributes:
            return lambda perform: define(perform, bases=bases, **attributes)
        if perform is not None:
            attributes["perform"] = perform
        meta = type("Meta", (), {"proxy": True, "app_label": "testapp"})
        namespace = {"__module__": __name__, "Meta": meta, **attributes}
        made.append(type(f"Throwaway{len(made)}", bases, namespace))
        return made[-1]

    with messages.muted():
        yield define
    for job_type in made:
        del apps.all_models["testapp"][job_type._meta.model_name]
    apps.clear_cache()


@pytest.fixture
def enqueued(define):
    """Turn a `perform` into an enqueued job, whose type has the given options."""

    def enqueued(perform=None, **options):
        if perform is None:
            return lambda perform: enqueued(perform, **options)
        return define(perform, **options).enqueue()

    return enqueued


@pytest.fixture
def one_step(enqueued):
    """Turn `work(job, step)` into an enqueued job whose only step is named "work"."""

    def one_step(work=None, *, options=None, **step_options):
        if work is None:
            return lambda work: one_step(work, options=options, **step_options)

        def perform(self):
            self.step(lambda step: work(self, step), name="work", **step_options)

        return enqueued(perform, **(options or {}))

    return one_step


def run_once(job):
    """Run one execution, and bring the job up to date."""
    run_enqueued_jobs()
    job.refresh_from_db()
    return job


def run_out(job):
    """Run until nothing is enqueued, and bring the job up to date."""
    run_enqueued_jobs(until_done=True)
    job.refresh_from_db()
    return job


def finish(job):
    """Run a job to its success, resuming it first if it needs that."""
    job.refresh_from_db()
    if job.status in ("paused", "failed"):
        job.resume()
    assert run_out(job).status == "succeeded", job.errors.last().traceback
    return job


def failure(job):
    """Run a job until it fails, and return its last error as "Class: message"."""
    assert run_out(job).status == "failed"
    return str(job.errors.last())


def outcomes(job):
    return [execution.outcome for execution in job.executions.all()]


def reasons(job):
    return list(job.events.filter(kind="interrupted").values_list("reason", flat=True))


def make_rows(count):
    return [Row.objects.create(value=value) for value in range(count)]


def trace(label):
    Trace.objects.create(label=label)


def traces():
    return list(Trace.objects.values_list("label", flat=True))


class Flaky:
    """Raises the first `times` that it is called with one of the values in `at`."""

    def __init__(self, *at, times=1, error=ValueError):
        self.left = dict.fromkeys(at or [None], times)
        self.error = error

    def __call__(self, value=None):
        if self.left.get(value):
            self.left[value] -= 1
            raise self.error(f"bad {value}")
