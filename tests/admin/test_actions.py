import time
from datetime import timedelta

import pytest
from django.contrib.admin.models import LogEntry
from django.db import connection
from django.utils import timezone

from django_continuations import queries
from django_continuations.models import BatchJob, BatchJobEvent
from tests.admin.visiting import (
    LIST,
    act,
    add_rows,
    buttons,
    confirm,
    job_that_is,
    job_with_a_running_share,
    run,
    said,
    status_of,
    text,
    url,
)
from tests.testapp.jobs.watched import WatchedFanOut, WatchedHang, WatchedReport
from tests.testapp.models import Trace
from tests.testapp.models.watched import WatchedReceipt

pytestmark = pytest.mark.django_db(transaction=True)

AT_ONCE = [
    ("resume", "failed", "enqueued"),
    ("pause", "enqueued", "paused"),
]


@pytest.mark.parametrize(("action", "before", "after"), AT_ONCE)
def test_a_button_acts_at_once_and_records_who_pressed_it(admin_client, action, before, after):
    job = job_that_is(before)

    response = admin_client.post(url(job, action))

    assert response.url == url(job)
    assert status_of(job) == after
    assert job.events.last().actor == "admin"


@pytest.mark.parametrize(("action", "before", "after"), AT_ONCE)
def test_an_action_says_what_it_did_to_how_many(admin_client, action, before, after):
    jobs = [job_that_is(before), job_that_is(before), job_that_is("succeeded")]

    done, left = said(act(admin_client, action, jobs))

    assert [status_of(job) for job in jobs] == [after, after, "succeeded"]
    assert done.endswith("d 2 jobs.")
    assert left.startswith("1 job was left as it was.")
    assert f"#{jobs[2].pk}: its status is succeeded" in left


def test_an_action_on_all_jobs_keeps_to_the_filter_and_to_a_limit(admin_client, monkeypatch):
    monkeypatch.setattr(queries, "COUNT_LIMIT", 2)
    jobs = [*add_rows(3, status="failed"), *add_rows(1, status="paused")]

    question = act(admin_client, "cancel", jobs[:1], "?status__exact=failed", select_across=1)
    assert {status_of(job) for job in jobs} == {"failed", "paused"}
    confirm(admin_client, question)

    assert [status_of(job) for job in jobs] == ["failed", "cancelled", "cancelled", "paused"]
    assert "An action takes the newest 2 jobs." in question.text


def test_cancel_asks_first_and_records_who_confirmed(admin_client):
    job = job_that_is("paused")

    question = admin_client.post(url(job, "cancel"))
    assert "A cancelled job can't be resumed" in text(question)
    assert status_of(job) == "paused"

    assert confirm(admin_client, question).url == url(job)
    assert (status_of(job), job.events.last().actor) == ("cancelled", "admin")


def test_every_job_that_an_action_leaves_is_named(admin_client):
    deleted, *ended = add_rows(6, status="succeeded")
    BatchJob.objects.filter(pk=deleted.pk).delete()

    gone, left = said(act(admin_client, "pause", [deleted, *ended], "?status__exact=enqueued"))

    assert gone == f"No longer there: #{deleted.pk}."
    assert all(f"#{job.pk}" in left for job in ended)


def test_an_action_is_not_lost_with_the_page_that_it_was_sent_from(admin_client):
    job, *_others = add_rows(60, status="paused")

    act(admin_client, "resume", [job], "?p=3")

    assert status_of(job) == "enqueued"


def test_resuming_a_dead_job_is_recorded_and_its_idle_time_is_not(admin_client):
    (job,) = add_rows(1, status="running", execution_token="gone", heartbeat_at=1.0)
    BatchJob.objects.update(heartbeat_at=time.time() - 2 * 3600 - 30)
    job.executions.create(
        hostname="host", pid=1, started_at=timezone.now() - timedelta(hours=5, seconds=50)
    )

    response = admin_client.post(url(job, "resume"), follow=True)

    assert "Resumed admin" in text(response, "requests")
    assert text(response, "executions").partition("Its process died ")[2].startswith("3 h ")


@pytest.mark.parametrize("on_share", [False, True])
def test_a_failed_share_is_resumed_while_another_runs(admin_client, monkeypatch, on_share):
    job = job_with_a_running_share(monkeypatch)
    share = job.share_jobs.get(status="failed")
    target = share if on_share else job
    assert "resume" in buttons(admin_client.get(url(target)))

    admin_client.post(url(target, "resume"))

    assert [status_of(each) for each in job.shares("spread")].count("running") == 1
    assert status_of(share) == "enqueued"


def test_a_timed_wait_is_ended_by_waking_in_the_users_name(admin_client):
    job = WatchedReport.using(run_after=timedelta(hours=1)).enqueue()
    assert "wake" in buttons(admin_client.get(url(job)))

    page = admin_client.post(url(job, "wake"), follow=True)

    assert "Waiting for a worker." in text(page, "position")
    assert "Woken admin" in text(page, "requests")
    assert "wake" not in buttons(page)


def test_the_speed_can_be_set_and_set_back(admin_client):
    job = job_that_is("enqueued")

    def set_speed(percent):
        response = confirm(admin_client, admin_client.get(url(job, "throttle")), percent=percent)
        return response.status_code, BatchJob.objects.get().duty_cycle

    assert set_speed("0") == set_speed("2,5") == (200, None)
    assert set_speed("25") == (302, 0.25)
    page = admin_client.get(url(job))
    assert "Speed 25%" in text(page, "position")
    assert "Throttled 25% admin" in text(page, "requests")
    assert set_speed("100") == (302, None)


def test_actions_commit_job_by_job_under_atomic_requests(admin_client, monkeypatch):
    monkeypatch.setitem(connection.settings_dict, "ATOMIC_REQUESTS", True)
    in_transaction = []
    monkeypatch.setattr(
        BatchJob, "pause", lambda job, by: in_transaction.append(connection.in_atomic_block)
    )

    act(admin_client, "pause", add_rows(1))

    assert in_transaction == [False]


def test_restart_asks_first_and_lets_the_step_be_picked(admin_client):
    job = job_that_is("succeeded")
    Trace.objects.all().delete()

    question = admin_client.get(url(job, "restart"))
    assert "Restart from The top 2. add_up 3. send" in text(question)
    assert admin_client.post(url(job, "restart")).status_code == 200
    assert status_of(job) == "succeeded"

    confirm(admin_client, question, from_step=1)
    job.resume_now()

    assert list(Trace.objects.values_list("label", flat=True)) == ["add_up", "send"]


def test_restart_refuses_a_step_that_the_job_has_not_reached(admin_client):
    job = job_that_is("failed")

    response = confirm(admin_client, admin_client.get(url(job, "restart")), from_step=2)

    assert "Select a valid choice" in text(response)
    assert status_of(job) == "failed"


def test_the_restart_action_asks_first_and_spares_types_that_forbid_it(admin_client):
    job = job_that_is("succeeded")
    (forbidden,) = add_rows(1, type=WatchedHang.job_type, status="succeeded")

    question = act(admin_client, "restart", [job, forbidden])
    assert status_of(job) == "succeeded"
    response = confirm(admin_client, question)

    assert status_of(job) == "enqueued"
    assert status_of(forbidden) == "succeeded"
    assert "not restartable" in said(response)[1]
    assert buttons(admin_client.get(url(forbidden))) == ["delete"]


def test_a_confirmation_covers_only_the_jobs_that_were_asked_about(admin_client):
    asked = add_rows(2, status="succeeded")
    question = act(admin_client, "restart", asked[:1], select_across=1)
    (newcomer,) = add_rows(1, status="succeeded")

    confirm(admin_client, question)

    assert [status_of(job) for job in asked] == ["enqueued", "enqueued"]
    assert status_of(newcomer) == "succeeded"


def test_deleting_asks_first_then_takes_shares_and_history_and_is_logged(admin_client):
    job = run(WatchedFanOut)

    question = admin_client.get(url(job, "delete"))
    assert BatchJob.objects.count() == 4
    response = confirm(admin_client, question)

    assert response.url == LIST
    assert not BatchJob.objects.exists()
    assert not BatchJobEvent.objects.exists()
    assert LogEntry.objects.get().object_id == str(job.pk)


def test_a_job_with_work_left_is_never_deleted(admin_client):
    unfinished = [job_that_is(status) for status in ("enqueued", "paused", "failed")]
    unfinished += add_rows(1, status="running", execution_token="held", heartbeat_at=1.0)
    jobs = [*unfinished, job_that_is("cancelled"), job_that_is("succeeded")]

    response = confirm(admin_client, act(admin_client, "delete_selected", jobs))

    assert set(BatchJob.objects.all()) == set(unfinished)
    assert said(response)[0] == "Deleted 2 jobs."
    assert "has work left: cancel it first." in said(response)[1]


def test_a_lone_share_is_never_deleted(admin_client):
    share = run(WatchedFanOut).share_jobs.first()

    response = admin_client.post(url(share, "delete"), {"post": "yes"})

    assert status_of(share) == "succeeded"
    assert "is deleted only with its job" in said(response)[0]


def test_a_job_that_the_project_refers_to_is_never_deleted(admin_client):
    job = job_that_is("succeeded")
    WatchedReceipt.objects.create(job=job)

    response = admin_client.post(url(job, "delete"), {"post": "yes"})

    assert WatchedReceipt.objects.get().job == job
    assert "another record refers to it" in said(response)[0]
