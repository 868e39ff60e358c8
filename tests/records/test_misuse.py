"""Rows that were damaged or made by hand, and calls that would lose work."""

import pytest
from django.core.files.base import ContentFile
from django.db import IntegrityError, connection, transaction
from django.db.models import TextField
from django.db.models.functions import Cast

from django_continuations import InvalidValueError, signals
from django_continuations.models import BatchJob
from tests.steps.jobs import failure, finish, run_once, trace, traces


def store_text(job, column, text):
    column = connection.ops.quote_name(column)
    with connection.cursor() as cursor:
        cursor.execute(
            f"UPDATE {BatchJob._meta.db_table} SET {column} = %s WHERE id = %s", [text, job.pk]
        )


@pytest.mark.parametrize(
    ("column", "text"),
    [
        ("state", "{broken"),
        ("state", "[]"),
        ("cursor", '{"$datetime": "2027-01-01T00:00:00+00:00 No/Where"}'),
        ("arguments", '{"n": {"$decimal": "x"}}'),
        ("loop_position", ""),
    ],
)
def test_a_value_that_cannot_be_read_fails_its_job_and_is_kept(one_step, column, text):
    job = one_step(lambda job, step: trace("ran"))
    store_text(job, column, text)
    told = []

    def tell(job, **kwargs):
        told.append(job.pk)

    signals.job_failed.connect(tell, type(job))

    assert f"The job's stored {column} can't be read" in failure(job)
    with pytest.raises(InvalidValueError, match=column):
        job.resume_now()
    assert (told, traces()) == ([job.pk], [])
    assert BatchJob.objects.annotate(text=Cast(column, TextField())).get().text == text


def test_a_job_cannot_be_stored_without_being_enqueued(define):
    job_type = define(lambda self: None)

    for store in (
        job_type.objects.create,
        job_type().save,
        lambda: job_type.objects.bulk_create([job_type()]),
    ):
        with pytest.raises(TypeError, match=r"Use Throwaway0\.enqueue\(\)"):
            store()

    assert not BatchJob.objects.exists()


def test_a_stored_job_is_valid_and_validating_it_changes_nothing(one_step):
    @one_step
    def job(job, step):
        step.set("12")
        step.wait(60)

    run_once(job).full_clean()

    assert job.cursor == "12"


def test_once_per_refuses_a_call_whose_work_would_never_run(define):
    job_type = define(lambda self, month, file=None, draft=False: None)
    start = job_type.using(once_per="jan")
    job = start.enqueue({"a": 1, "b": 2}, ContentFile(b"one", name="a.csv"))

    assert start.enqueue(file=ContentFile(b"one", name="b.csv"), month={"b": 2, "a": 1}) == job
    for name, others in {"month": 2, "file": ContentFile(b"two"), "draft": True}.items():
        same = {"month": {"a": 1, "b": 2}, "file": ContentFile(b"one")}
        for call in (start.enqueue, start.run_now):
            with pytest.raises(InvalidValueError, match=f"another value of '{name}'"):
                call(**same | {name: others})
    assert BatchJob.objects.get() == finish(job)


def test_once_per_allows_a_parameter_that_a_deploy_has_added(define):
    job_type = define(lambda self, month: None)
    job = job_type.using(once_per="jan").enqueue(1)

    job_type.perform = lambda self, month, draft=False: None

    assert job_type.using(once_per="jan").enqueue(1) == job
    with pytest.raises(InvalidValueError, match="draft"):
        job_type.using(once_per="jan").enqueue(1, draft=True)


def test_a_worker_of_the_first_release_cannot_claim_a_newer_job(one_step):
    job = one_step(lambda job, step: None)
    claim_as_it_did = {"status": "running", "execution_token": "0a" * 16}

    with pytest.raises(IntegrityError), transaction.atomic():
        BatchJob.objects.filter(pk=job.pk).update(**claim_as_it_did)

    # One that it stored itself becomes a newer job with its first execution here.
    BatchJob.objects.update(format_version=1)
    assert finish(job).format_version == 2
