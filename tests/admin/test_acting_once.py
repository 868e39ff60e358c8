"""A form acts once, and only on the job as it showed it."""

from datetime import timedelta

import pytest
from django.db import OperationalError
from django.utils import timezone

from django_continuations.admin import submissions
from django_continuations.models import BatchJob, FormSubmission
from django_continuations.transitions import enqueue
from tests.admin.visiting import (
    LIST,
    act,
    at_once,
    confirm,
    job_that_is,
    said,
    start_url,
    status_of,
    url,
)
from tests.testapp.jobs.watched import WatchedEcho, WatchedForm

pytestmark = pytest.mark.django_db(transaction=True)


def test_one_start_form_sent_at_once_starts_one_job_and_leads_each_sender_to_it(admin_client):
    responses = at_once(admin_client, [admin_client.get(start_url(WatchedEcho))] * 3)

    assert {response.url for response in responses} == {url(BatchJob.objects.get())}


def test_two_start_forms_start_two_jobs(admin_client):
    for _ in range(2):
        confirm(admin_client, admin_client.get(start_url(WatchedEcho)))

    assert BatchJob.objects.count() == 2


def test_a_used_form_with_other_values_asks_before_it_starts_another(admin_client):
    form = admin_client.get(start_url(WatchedEcho))
    confirm(admin_client, form, text="first")

    question = confirm(admin_client, form, text="second")
    assert "This form has acted already." in question.text
    assert 'value="second"' in question.text
    assert BatchJob.objects.count() == 1

    confirm(admin_client, question, text="second")
    assert BatchJob.objects.count() == 2


def test_a_form_that_was_refused_is_not_used_up(admin_client):
    form = admin_client.get(start_url(WatchedForm))

    assert confirm(admin_client, form, day="never").status_code == 200
    assert confirm(admin_client, form, day="2027-01-31").url == url(BatchJob.objects.get())


def test_a_form_whose_first_request_never_ended_does_not_act(admin_client, monkeypatch):
    monkeypatch.setattr(submissions, "WAIT_SECONDS", 0)
    form = admin_client.get(start_url(WatchedEcho))
    confirm(admin_client, form)
    FormSubmission.objects.update(location="")

    assert "may still take effect" in said(confirm(admin_client, form))[-1]
    assert BatchJob.objects.count() == 1


def test_a_form_whose_commit_went_unanswered_does_not_act_again(admin_client, monkeypatch):
    def create_unanswered(*args):
        create(*args)
        raise OperationalError("The connection dropped.")

    create, form = enqueue.create, admin_client.get(start_url(WatchedEcho))
    monkeypatch.setattr(submissions, "WAIT_SECONDS", 0)
    monkeypatch.setattr(enqueue, "create", create_unanswered)
    with pytest.raises(OperationalError):
        confirm(admin_client, form)

    assert "may still take effect" in said(confirm(admin_client, form))[-1]
    assert BatchJob.objects.count() == 1


def test_old_submissions_are_forgotten(admin_client):
    FormSubmission.objects.create(key="old", created_at=timezone.now() - timedelta(days=31))

    confirm(admin_client, admin_client.get(start_url(WatchedEcho)))

    assert FormSubmission.objects.get().key != "old"


def test_restart_forms_of_two_tabs_sent_at_once_restart_once(admin_client):
    job = job_that_is("succeeded")

    at_once(admin_client, [admin_client.get(url(job, "restart")) for _ in range(2)])

    assert job.events.filter(kind="restarted").count() == 1


@pytest.mark.parametrize("from_list", [False, True])
def test_a_restart_form_leaves_a_job_that_has_worked_since(admin_client, from_list):
    job = job_that_is("failed")
    ask = admin_client.get(url(job, "restart"))
    question = act(admin_client, "restart", [job]) if from_list else ask
    job.resume_now()

    response = confirm(admin_client, question)

    assert "has changed since the page showed it" in said(response)[0]
    assert status_of(job) == "succeeded"


@pytest.mark.parametrize("action", ["restart", "delete", "cancel", "force_cancel"])
def test_no_form_acts_on_a_later_run(admin_client, action):
    job = job_that_is("succeeded")
    question = admin_client.get(url(job, action))
    job.restart()
    if "cancel" not in action:
        job.resume_now()
    before = status_of(job)

    assert "has changed since the page showed it" in said(confirm(admin_client, question))[0]
    assert status_of(job) == before


def test_deleting_twice_leads_to_the_list(admin_client):
    job = job_that_is("succeeded")
    first, other_tab = (admin_client.get(url(job, "delete")) for _ in range(2))

    responses = [confirm(admin_client, form) for form in (first, first, other_tab)]

    assert [response.url for response in responses] == [LIST] * 3
    assert "It may have been deleted." in said(responses[-1])[-1]
    assert admin_client.get(url(job, "delete")).url == LIST
