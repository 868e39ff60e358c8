"""Permissions, CSRF, escaping and masking, on every page."""

import re

import pytest
from django.contrib import admin

from django_continuations.models import BatchJob
from tests.admin.visiting import (
    LIST,
    act,
    buttons,
    job_that_is,
    listed,
    run,
    start_url,
    status_of,
    text,
    url,
)
from tests.testapp.jobs.watched import WatchedEcho, WatchedForm

pytestmark = pytest.mark.django_db(transaction=True)

CHANGES = ["resume", "pause", "cancel", "force_cancel", "restart", "throttle"]


def views_of(job):
    return [LIST, url(job), url(job, f"executions/{job.latest_execution.pk}")]


def everything_about(client, job):
    questions = [url(job, view) for view in ("restart", "force_cancel", "delete", "history")]
    responses = [client.get(path, follow=True) for path in [*views_of(job), *questions]]
    responses.append(client.post(url(job, "pause"), follow=True))
    assert {response.status_code for response in responses} == {200}
    return "".join(response.text for response in responses)


@pytest.mark.parametrize("headers", [{}, {"X-Live-Update": "1"}])
def test_looking_takes_the_view_permission(client, staff, headers):
    paths = views_of(job_that_is("failed"))

    def answers(client):
        return {client.get(path, headers=headers).status_code for path in paths}

    assert answers(client) == {302}
    assert answers(staff()) == answers(staff("view_trace")) == {403}
    assert answers(staff("view_batchjob")) == answers(staff("view_watchedreport")) == {200}
    for stranger in (staff("add_watchedreport"), staff("change_watchedecho")):
        assert [stranger.get(path, headers=headers).status_code for path in paths[1:]] == [404, 404]
        assert listed(stranger.get(LIST)) == []
        assert "0 Failed" in text(stranger.get(LIST))


def test_a_types_own_permissions_reach_its_jobs_and_no_others(staff):
    report, echo = job_that_is("enqueued"), WatchedEcho.enqueue()
    client = staff("change_watchedreport", "view_watchedecho")

    act(client, "pause", [report, echo])

    assert (status_of(report), status_of(echo)) == ("paused", "enqueued")
    assert buttons(client.get(url(echo))) == []
    assert client.post(url(echo, "pause")).status_code == 403
    assert client.post(url(report, "delete"), {"post": "yes"}).status_code == 403


def test_steps_are_expected_only_from_a_job_that_the_user_may_see(staff, admin_client):
    other = run(WatchedEcho, "of another")
    BatchJob.objects.update(status="succeeded")
    client = staff("add_watchedecho")
    own = client.post(start_url(WatchedEcho)).url

    assert other.completed_steps[0] in text(admin_client.get(own), "steps")
    assert "another" not in client.get(own).text


@pytest.mark.parametrize("action", [*CHANGES, "delete"])
def test_a_viewer_can_change_nothing(staff, action):
    job, client = job_that_is("failed"), staff("view_batchjob")
    events = job.events.count()

    assert buttons(client.get(url(job))) == []
    assert client.post(url(job, action), {"post": "yes"}).status_code == 403
    act(client, action.replace("delete", "delete_selected"), [job], post="yes")
    assert (status_of(job), job.events.count()) == ("failed", events)


def test_the_change_permission_steers_but_neither_starts_nor_deletes(staff):
    job, client = job_that_is("failed"), staff("change_batchjob", "add_batchjob")

    client.post(url(job, "cancel"), {"post": "yes"})

    assert status_of(job) == "cancelled"
    assert client.post(url(job, "delete"), {"post": "yes"}).status_code == 403
    assert client.get(f"{LIST}start/").status_code == 403
    assert client.post(start_url(WatchedEcho)).status_code == 403
    assert "Start a job" not in client.get(LIST).text


def test_one_types_add_permission_starts_no_other(staff):
    assert staff("add_watchedform").post(start_url(WatchedEcho)).status_code == 403
    assert not BatchJob.objects.exists()


def test_a_permission_for_single_jobs_holds_in_bulk_too(admin_client, monkeypatch):
    mine, theirs = job_that_is("enqueued"), job_that_is("enqueued")
    monkeypatch.setattr(
        admin.site.get_model_admin(BatchJob),
        "has_change_permission",
        lambda request, obj=None: obj != theirs,
    )

    act(admin_client, "pause", [mine, theirs])

    assert (status_of(mine), status_of(theirs)) == ("paused", "enqueued")


def test_every_change_needs_a_post_with_a_csrf_token(staff):
    job = job_that_is("paused")
    permissions = ("change_batchjob", "delete_batchjob", "add_watchedecho")
    client = staff(*permissions, enforce_csrf_checks=True)
    data = {"post": "yes", "action": "cancel", "_selected_action": job.pk}

    for path in [LIST, start_url(WatchedEcho), *(url(job, name) for name in [*CHANGES, "delete"])]:
        assert client.post(path, data).status_code == 403
        client.get(path, data)

    assert list(BatchJob.objects.values_list("status", flat=True)) == ["paused"]


def test_no_row_can_be_edited_or_added(admin_client):
    job = job_that_is("failed")
    data = {"type": job.type, "status": "succeeded", "queue_name": "default", "_save": "Save"}

    assert admin_client.post(url(job), data).status_code == 403
    assert admin_client.post(f"{LIST}add/", data).status_code == 403
    assert list(BatchJob.objects.values_list("status", flat=True)) == ["failed"]


def test_a_jobs_text_stays_text(admin_client):
    markup = "<i x='\">"
    job = run(WatchedEcho, markup)
    job.resume_now(by=markup)
    BatchJob.objects.update(started_by=markup, queue_name=markup)

    known = everything_about(admin_client, job)
    BatchJob.objects.update(type=markup)
    gone = everything_about(admin_client, job)

    assert "&lt;i x=" in known
    assert "<i x" not in known + gone


@pytest.mark.parametrize("name", ["card", "api_token"])
def test_a_sensitive_argument_is_masked_everywhere_even_with_the_class_gone(admin_client, name):
    job = run(WatchedEcho, "plum-", **{name: "4111-hush"})

    known = everything_about(admin_client, job)
    BatchJob.objects.update(type="shop.Retired")
    gone = everything_about(admin_client, job)

    assert "second plum-********" in known
    assert "hush" not in known + gone


def test_an_argument_that_became_sensitive_is_masked_in_old_errors(admin_client, monkeypatch):
    job = run(WatchedEcho, "hush-hush")
    monkeypatch.setattr(WatchedEcho, "sensitive_arguments", ["text"])

    assert "hush" not in everything_about(admin_client, job)
    assert listed(admin_client.get(LIST, {"q": "hush"})) == []


@pytest.mark.parametrize(
    "column",
    ["arguments", "state", "cursor", "current_step", "errors__message", "parent_job__arguments"],
)
def test_a_filter_cannot_tell_whether_a_guess_is_right(admin_client, column):
    run(WatchedEcho, card="4111-hush")

    assert admin_client.get(LIST, {f"{column}__contains": "4111"}).status_code == 400


def test_the_start_form_never_sends_a_sensitive_value_back(admin_client):
    response = admin_client.post(start_url(WatchedEcho), {"text": "\0", "card": "4111-hush"})

    assert "The job was not started." in response.text
    assert "hush" not in response.text
    assert "can't be kept on the page. Api token Leave it empty" in text(response)


def test_no_page_has_inline_script_or_style(admin_client):
    html = everything_about(admin_client, job_that_is("failed"))
    html += admin_client.get(start_url(WatchedForm)).text + admin_client.get(f"{LIST}start/").text

    assert not re.findall(r"<style|<script(?![^>]* src=)|<[^>]* (?:style|on[a-z]+)=", html)
