"""Events, child jobs and files, on a job's page."""

import json
import re
from datetime import timedelta

import pytest
from django.core.files.base import ContentFile

from django_continuations.models import BatchJob, SentEvent
from django_continuations.testing import run_enqueued_jobs
from tests.admin.visiting import (
    LIST,
    act,
    at_once,
    buttons,
    confirm,
    listed,
    run,
    said,
    status_of,
    text,
    url,
)
from tests.testapp.jobs.watched import WatchedApproval, WatchedEcho, WatchedExport, WatchedParent

pytestmark = pytest.mark.django_db(transaction=True)


def waiting(job_type, *args, **kwargs):
    job = job_type.enqueue(*args, **kwargs)
    run_enqueued_jobs()
    return job


def parent_of_three():
    """Its children have succeeded, failed at a second execution, and begun to wait."""
    job = waiting(WatchedParent)
    run_enqueued_jobs()
    run_enqueued_jobs()
    return job


def test_the_awaited_event_is_named_and_can_be_sent_with_a_value(admin_client):
    job = waiting(WatchedApproval, "<ok>", api_token="hush-hush", timeout=7290)
    page = admin_client.get(url(job))
    assert "Waiting for the event “<ok>********”. It times out in 2 h" in text(page, "position")
    assert "Waiting since just now" in text(page, "position")
    form = admin_client.get(url(job, "send_event"))
    assert "hush" not in page.text + form.text

    assert "not JSON" in text(confirm(admin_client, form, name="<ok>********", value="x"))
    confirm(admin_client, form, name="<ok>********", value='{"amount": 5}')

    assert "Event sent <ok>******** admin" in text(admin_client.get(url(job)), "requests")
    job.send_event("<ok>hush-hush", 2)
    run_enqueued_jobs()
    assert BatchJob.objects.get().state == {"answers": [{"amount": 5}, 2]}


def test_a_form_answers_only_the_wait_that_it_showed(admin_client):
    job = waiting(WatchedApproval)
    form, other_tab = (admin_client.get(url(job, "send_event")) for _ in range(2))

    responses = []
    for each in (form, form, other_tab):
        responses.append(confirm(admin_client, each, name="approved"))
        run_enqueued_jobs()

    assert job.events.filter(kind="event_sent").count() == 1
    assert "has changed since the page showed it" in said(responses[-1])[-1]


def test_two_tabs_answer_a_wait_once_even_before_a_worker_takes_the_job(admin_client):
    job = waiting(WatchedApproval)

    at_once(admin_client, [admin_client.get(url(job, "send_event")) for _ in "ab"], name="approved")

    assert job.events.filter(kind="event_sent").count() == 1


def test_a_form_does_not_answer_the_next_wait_of_a_share(admin_client, define):
    def perform(self):
        @self.step(partitions=2)
        def ask(step):
            for number in step.iterate(range(4)):
                if number < 2:
                    step.wait_for_event("approved")

    job = waiting(define(perform))
    run_enqueued_jobs()
    form, other_tab = (admin_client.get(url(job, "send_event")) for _ in range(2))
    confirm(admin_client, form, name="approved")
    run_enqueued_jobs()

    assert "has changed since" in said(confirm(admin_client, other_tab, name="approved"))[-1]
    assert job.events.filter(kind="event_sent").count() == 1


def test_waking_from_a_second_tab_does_not_skip_the_next_wait(admin_client):
    job = WatchedEcho.using(run_after=timedelta(hours=1)).enqueue()

    for form in [admin_client.get(url(job, "wake")) for _ in range(2)]:
        confirm(admin_client, form)

    assert job.events.filter(kind="woken").count() == 1
    assert not BatchJob.objects.get().wake_is_pending


@pytest.mark.parametrize("value", ['"yes"', '""', "[]", "false", "null"])
def test_the_job_gets_the_value_that_was_typed(admin_client, value):
    job = waiting(WatchedApproval)

    confirm(admin_client, admin_client.get(url(job, "send_event")), name="approved", value=value)

    assert json.dumps(SentEvent.objects.get().value) == value


def test_a_viewer_can_neither_send_nor_wake(staff):
    job, client = waiting(WatchedApproval), staff("view_batchjob")

    assert buttons(client.get(url(job))) == []
    for action in ("send_event", "wake"):
        assert client.post(url(job, action), {"post": "yes", "name": "approved"}).status_code == 403


def test_a_parent_counts_its_children_and_links_to_the_failed(admin_client):
    job = parent_of_three()
    failed = WatchedEcho.objects.get()

    page = admin_client.get(url(job))

    assert "Waiting for its child jobs: 1 of 3 finished." in text(page, "position")
    assert "1 child job has failed." in text(page)
    assert "1 Failed 1 Enqueued 1 Succeeded Watched echo" in text(page, "children")
    assert url(failed) in page.text
    assert "hush" not in page.text
    assert listed(admin_client.get(LIST)) == [job.pk]
    by_status = admin_client.get(LIST, {"parent": job.pk, "status__exact": "failed"})
    assert listed(by_status) == [failed.pk]


def test_a_parent_names_only_the_children_that_the_user_may_view(staff):
    page = staff("view_watchedparent").get(url(parent_of_three()))

    assert text(page, "children") == "Child jobs 1 Failed 1 Enqueued 1 Succeeded"


def test_a_child_leads_to_its_parent_and_offers_what_may_be_asked_of_it(admin_client):
    job = parent_of_three()
    failed, asking = WatchedEcho.objects.get(), WatchedApproval.objects.get()

    page = admin_client.get(url(failed))
    admin_client.post(url(failed, "resume"))

    assert f"Watched parent #{job.pk}" in text(page, "position")
    assert buttons(page) == ["resume"]
    assert status_of(failed) == "enqueued"
    assert buttons(admin_client.get(url(asking))) == ["send_event"]


def test_resuming_a_child_takes_the_permission_for_the_parent_that_it_may_resume(staff):
    job, client = parent_of_three(), staff("change_watchedecho")
    failed = WatchedEcho.objects.get()
    job.pause()

    assert buttons(client.get(url(failed))) == []
    assert client.post(url(failed, "resume")).status_code == 403
    act(client, "resume", [failed], f"?parent={job.pk}")
    assert status_of(job) == "paused"

    staff("change_watchedecho", "change_watchedparent").post(url(failed, "resume"))
    assert status_of(job) == "enqueued"


def test_files_are_for_those_who_may_view_the_job_unless_they_are_secrets(staff):
    source, key = ContentFile(b"<b>a", "in.csv"), ContentFile(b"hush", "id.pem")
    job, viewer = run(WatchedExport, source, key), staff("view_watchedexport")

    page = viewer.get(url(job))
    links = re.findall(r'href="([^"]*/files/\d+/)"', page.text)
    downloads = [viewer.get(link) for link in links]

    assert text(page, "files") == "Files Input in.csv Output page.html"
    assert [each.getvalue() for each in downloads] == [b"<b>a", b"<B>A"]
    assert all(each["Content-Disposition"].startswith("attachment") for each in downloads)
    assert viewer.get(url(job, "files/2")).status_code == 404
    assert staff("view_watchedecho").get(links[0]).status_code == 404
    assert staff().get(links[0]).status_code == 403
