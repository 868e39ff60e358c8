"""Job types are proxies on one table, and each row loads as its own."""

import os
import pickle
import subprocess
import sys

import pytest
from django.core.exceptions import ImproperlyConfigured

from django_continuations import InvalidTransitionError, registry
from django_continuations.models import BatchJob, BatchJobExecution
from tests.steps.jobs import finish, outcomes, run_once


def nothing(self):
    pass


@pytest.fixture
def family(define):
    parent = define(nothing, job_type="pinned", queue="other")
    return parent, define(nothing, bases=(parent,)), define(nothing)


def test_a_pinned_type_is_not_inherited_but_options_are(family):
    parent, child, _ = (job_type.enqueue() for job_type in family)

    assert (parent.type, child.type) == ("pinned", f"testapp.{type(child).__name__}")
    assert parent.queue_name == child.queue_name == "other"


def test_a_manager_holds_its_type_and_its_subtypes_each_as_itself(family):
    parent, child, stranger = family
    for job_type in family:
        job_type.enqueue()

    def types(model):
        return [type(job) for job in model.objects.order_by("pk")]

    assert types(BatchJob) == [parent, child, stranger]
    assert (types(parent), types(child), types(stranger)) == ([parent, child], [child], [stranger])


@pytest.mark.parametrize(
    "load",
    [
        lambda: BatchJob.objects.only("status").get(),
        lambda: BatchJob.objects.defer("type", "state").get(),
        lambda: BatchJob.objects.defer("state").defer(None).get(),
        lambda: next(BatchJob.objects.iterator()),
        lambda: BatchJob.objects.raw(f"SELECT * FROM {BatchJob._meta.db_table}")[0],
        lambda: BatchJobExecution.objects.get().job,
        lambda: BatchJobExecution.objects.select_related("job").get().job,
        lambda: BatchJobExecution.objects.prefetch_related("job").get().job,
    ],
)
def test_a_row_has_its_own_type_however_it_is_loaded(enqueued, load):
    job = finish(enqueued(nothing))
    loaded = load()

    assert (type(loaded), loaded, loaded.state, loaded.type) == (type(job), job, {}, job.type)


def test_a_related_row_loads_without_its_type(enqueued):
    job = finish(enqueued(nothing))
    loaded = BatchJobExecution.objects.select_related("job").only("job__status").get().job

    assert (loaded.status, loaded.type) == ("succeeded", job.type)


def test_a_job_can_be_pickled_for_a_cache(enqueued):
    job = finish(enqueued(nothing))

    assert type(pickle.loads(pickle.dumps(job))) is type(job)


def test_a_renamed_class_takes_up_the_jobs_of_its_pinned_type(define):
    old = define(nothing, job_type="billing")
    job = old.enqueue()
    new = define(nothing, job_type="billing")

    assert type(BatchJob.objects.get(pk=job.pk)) is new
    with pytest.raises(ImproperlyConfigured, match="same job_type"):
        old.enqueue()


def test_a_job_whose_class_is_gone_loads_can_be_steered_and_waits_for_its_code(enqueued):
    job_type = type(enqueued(nothing))
    del registry._types[job_type.job_type]
    job = run_once(BatchJob.objects.get())

    assert type(job) is BatchJob
    assert (job.status, outcomes(job)) == ("enqueued", [])
    assert job.get_waiting_for_display() == "a worker that knows its type"
    with pytest.raises(InvalidTransitionError, match="no such job type"):
        job.resume_now()
    job.pause()
    registry.register(job_type)
    assert outcomes(finish(job)) == ["succeeded"]


def test_the_package_imports_before_settings_are_configured():
    code = (
        "from django_continuations import *; from django.conf import settings; "
        "print(ContinuableJob.__name__, settings.configured)"
    )
    environment = {**os.environ}
    del environment["DJANGO_SETTINGS_MODULE"]
    output = subprocess.check_output([sys.executable, "-c", code], env=environment, text=True)

    assert output == "ContinuableJob False\n"
