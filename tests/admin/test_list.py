from datetime import UTC, datetime, timedelta

import pytest

from django_continuations.admin import search
from django_continuations.models import BatchJob
from tests.admin.visiting import (
    LIST,
    add_rows,
    job_that_is,
    job_with_a_running_share,
    listed,
    run,
    text,
)
from tests.testapp.jobs.watched import WatchedEcho, WatchedFanOut, WatchedReport

pytestmark = pytest.mark.django_db(transaction=True)


def test_a_row_says_which_job_failed_where_and_why(admin_client):
    job = job_that_is("failed")
    BatchJob.objects.update(started_by="night shift")

    assert (
        f"Watched report #{job.pk} just now by night shift Failed add_up 4 of 10 (40%) "
        "ZeroDivisionError no orders in week 4"
    ) in text(admin_client.get(LIST))


def test_jobs_are_counted_by_status(admin_client):
    for status in ("failed", "failed", "paused", "succeeded"):
        job_that_is(status)

    counts = "2 Failed 0 Running 0 Enqueued 1 Paused 1 Succeeded 0 Cancelled"
    assert counts in text(admin_client.get(LIST))


def test_shares_stay_out_of_the_list_and_add_up_in_their_job(admin_client):
    job = run(WatchedFanOut, broken=True)

    response = admin_client.get(LIST)

    assert listed(response) == [job.pk]
    assert "1 Failed 0 Running 0 Enqueued 0 Paused 0 Succeeded" in text(response)
    assert "of 30" in text(response)
    assert "ValueError twenty" in text(response)


def test_a_dead_job_is_not_shown_as_running(admin_client):
    add_rows(1, status="running", execution_token="gone", heartbeat_at=1.0)

    words = text(admin_client.get(LIST))

    assert "1 Running (1 dead)" in words
    assert "just now Dead Its process is dead." in words


def test_a_waiting_job_says_what_it_waits_for(admin_client):
    WatchedReport.using(run_after=timedelta(hours=2, minutes=30, seconds=50)).enqueue()

    assert "Waiting for its time, in 2 h 30 min." in text(admin_client.get(LIST))


def test_filters_narrow_the_list_and_keep_the_newest_first(admin_client):
    old, other, new = add_rows(3, status="failed")
    (paused,) = add_rows(1, status="paused", queue_name="other")
    BatchJob.objects.filter(pk=other.pk).update(type=WatchedEcho.job_type)

    def filtered(**query):
        return listed(admin_client.get(LIST, query))

    assert filtered() == [paused.pk, new.pk, other.pk, old.pk]
    assert filtered(status__exact="failed") == [new.pk, other.pk, old.pk]
    assert filtered(status__exact="failed", type=WatchedReport.job_type) == [new.pk, old.pk]
    assert filtered(queue_name="other") == [paused.pk]


# A word of digits is also a job's number, which would depend on the tests that ran before.
numbered_from_one = pytest.mark.django_db(transaction=True, reset_sequences=True)


@numbered_from_one
def test_search_finds_a_number_a_type_a_person_or_an_error(admin_client):
    failed = job_that_is("failed")
    echo = WatchedEcho.using(started_by="warehouse").enqueue()

    def found(words):
        return listed(admin_client.get(LIST, {"q": words}))

    assert found(f"#{failed.pk}") == found(str(failed.pk)) == [failed.pk]
    assert found("watched ECHO") == found("wareh") == [echo.pk]
    assert found("zerodivision") == [failed.pk]
    assert found("9" * 30) == found("%") == found("echo zerodivision") == []


@numbered_from_one
def test_search_finds_what_the_list_shows(admin_client):
    old = WatchedEcho.enqueue("Größe 170", card="4111-hush")
    BatchJob.objects.update(created_at=datetime(2020, 3, 4, 23, 59, tzinfo=UTC))
    parent = run(WatchedFanOut)
    share = parent.shares("spread")[1]

    def found(words):
        return listed(admin_client.get(LIST, {"q": words}))

    assert found("2020-03-04") == found("text=größe 170") == found("Grö…") == [old.pk]
    assert found(f"Watched echo #{old.pk}") == found("echo 2020-03-04") == [old.pk]
    assert found(f"#{share.pk}") == found(str(share.pk)) == [share.pk, parent.pk]
    assert found(f"Watched echo #{parent.pk}") == found("2020-03-05") == found("größe 70") == []
    assert found("hush") == found("4111") == found("card=4") == found("9999-12-31") == []


def test_search_reads_only_the_latest_long_arguments(admin_client, monkeypatch):
    monkeypatch.setattr(search, "LONG_DEPTH", 1)
    old, new = add_rows(2, arguments={"text": "plum " * 1000}, started_by="warehouse")

    assert listed(admin_client.get(LIST, {"q": "plum"})) == [new.pk]
    assert listed(admin_client.get(LIST, {"q": "warehouse"})) == [new.pk, old.pk]


def test_a_job_whose_shares_work_is_listed_and_counted_as_running(admin_client, monkeypatch):
    job = job_with_a_running_share(monkeypatch)
    waiting = job_that_is("enqueued")

    running = admin_client.get(LIST, {"status__exact": "running"})

    assert listed(running) == [job.pk]
    assert "1 Running 1 Enqueued" in text(running)
    assert "just now Running spread" in text(running)
    assert listed(admin_client.get(LIST, {"status__exact": "enqueued"})) == [waiting.pk]


def test_skips_show_in_the_badge_until_a_restart_goes_over_them(admin_client):
    job = run(WatchedFanOut)
    for each in (job, *job.shares("spread")):
        each.events.create(kind="item_skipped")
    assert "Succeeded, 4 skipped" in text(admin_client.get(LIST))

    job.restart()
    job.resume_now()

    assert "skipped" not in text(admin_client.get(LIST))


def test_only_a_number_or_a_type_is_searched_for_among_old_jobs(admin_client, monkeypatch):
    monkeypatch.setattr(search, "DEPTH", 1)
    old, new = add_rows(2, started_by="warehouse")

    assert listed(admin_client.get(LIST, {"q": "warehouse"})) == [new.pk]
    assert listed(admin_client.get(LIST, {"q": "report"})) == [new.pk, old.pk]


def test_counting_stops_early_but_paging_reaches_every_job(admin_client):
    jobs = add_rows(1120, status="succeeded")

    first = admin_client.get(LIST)
    last_offered = admin_client.get(LIST, {"p": first.context["cl"].paginator.num_pages})
    last = admin_client.get(LIST, {"p": last_offered.context["cl"].paginator.num_pages})

    assert "1,000+ Succeeded" in text(first)
    assert "There are more jobs than this." in text(first)
    assert "There are more jobs than this." not in text(last)
    assert listed(last)[-1] == jobs[0].pk


@pytest.mark.parametrize(
    "query", ["p=0", "p=-1", "p=x", f"p={'9' * 18}", "o=3.x", "type=%00", "q=%00", "id__in=x"]
)
def test_a_mangled_address_is_no_server_error(admin_client, query):
    add_rows(60)

    assert admin_client.get(f"{LIST}?{query}").status_code in (200, 302, 400)


def test_a_live_update_leaves_messages_for_the_next_page(admin_client):
    job = job_that_is("enqueued")
    admin_client.post(f"{LIST}{job.pk}/pause/")

    assert "Paused 1 job." not in admin_client.get(LIST, headers={"X-Live-Update": "1"}).text
    assert "Paused 1 job." in admin_client.get(LIST).text
