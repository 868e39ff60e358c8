import re
from datetime import timedelta

import pytest
from django.db.models import F, Q, QuerySet
from django.utils import timezone, translation

from django_continuations import display
from django_continuations.admin import pages, tracebacks
from django_continuations.models import BatchJob, BatchJobEvent, BatchJobExecution
from tests.admin.visiting import LIST, add_rows, buttons, job_that_is, run, text, url
from tests.support.waiting import wait_until
from tests.testapp.jobs.watched import WatchedEcho, WatchedFanOut, WatchedReport, WatchedTally

pytestmark = pytest.mark.django_db(transaction=True)


def test_it_leads_with_the_status_the_position_and_the_error(admin_client):
    job = job_that_is("failed")

    response = admin_client.get(url(job))

    assert f"Watched report #{job.pk} Failed Resume" in text(response)
    assert text(response, "position").startswith("Step add_up Cursor 3")
    assert text(response, "error").startswith(
        "ZeroDivisionError : no orders in week 4 Item 4 In step add_up Raised at jobs/watched.py:"
    )
    assert 'raise ZeroDivisionError("no orders in week 4")' in text(response, "error")
    assert text(response, "state") == "State gathered 3"


@pytest.mark.parametrize(
    ("status", "expected"),
    [
        ("enqueued", ["pause", "cancel"]),
        ("paused", ["resume", "restart", "cancel"]),
        ("failed", ["resume", "restart", "cancel"]),
        ("cancelled", ["restart", "delete"]),
        ("succeeded", ["restart", "delete"]),
    ],
)
def test_it_offers_only_the_buttons_that_apply(admin_client, status, expected):
    assert buttons(admin_client.get(url(job_that_is(status)))) == expected


def test_listed_steps_show_as_finished_current_and_to_come(admin_client):
    steps = text(admin_client.get(url(job_that_is("failed"))), "steps")

    time = r"[\d.]+ m?s"
    assert re.fullmatch(
        f"Steps 1 gather Finished {time} 2 add_up Failed {time} 3 send To come", steps
    )


def test_the_steps_of_perform_are_expected_from_an_earlier_job(admin_client):
    job = WatchedFanOut.enqueue()
    assert text(admin_client.get(url(job)), "steps") == "Steps No step has started."

    run(WatchedFanOut)

    assert text(admin_client.get(url(job)), "steps") == "Steps 1 spread Expected"


def test_the_timeline_says_why_each_execution_ended(admin_client):
    job = job_that_is("failed")
    job.resume_now(by="on call")

    response = admin_client.get(url(job))

    assert re.search(
        "Executions 2 Succeeded .* Failed .* ZeroDivisionError: no orders in week 4 add_up @ 3",
        text(response, "executions"),
    )
    assert response.text.count("<rect") == 2
    assert text(response, "error").startswith("Last error")
    assert "Resumed on call" in text(response, "requests")


def move_back(job, length):
    """Make all that has happened to a job and its shares happen earlier."""
    family = Q(job=job) | Q(job__parent_job=job)
    for model, column in ((BatchJobEvent, "created_at"), (BatchJobExecution, "started_at")):
        ids = list(model.objects.filter(family).values_list("id", flat=True))
        QuerySet(model).filter(pk__in=ids).update(**{column: F(column) - length})
    BatchJob.objects.update(created_at=F("created_at") - length)


def test_a_steps_time_leaves_out_the_time_that_it_lay_failed(admin_client):
    job = job_that_is("failed")
    move_back(job, timedelta(hours=5))
    QuerySet(BatchJobEvent).filter(kind="failed").update(
        created_at=F("created_at") + timedelta(hours=2)
    )
    assert "add_up Failed 2 h" in text(admin_client.get(url(job)), "steps")

    job.resume_now()

    assert "add_up Finished 2 h" in text(admin_client.get(url(job)), "steps")


def test_a_shared_steps_time_is_that_of_its_shares_side_by_side(admin_client):
    job = run(WatchedFanOut, broken=True)
    move_back(job, timedelta(hours=5))
    QuerySet(BatchJobEvent).filter(job__parent_job=job, kind="succeeded").update(
        created_at=F("created_at") + timedelta(hours=2)
    )
    job.resume_now()

    assert "spread Finished 2 h" in text(admin_client.get(url(job)), "steps")


def test_a_lost_execution_ends_at_its_last_sign_of_life(admin_client):
    job = job_that_is("failed")
    move_back(job, timedelta(hours=5))
    QuerySet(BatchJobEvent).filter(kind="failed").update(
        kind="lost",
        last_heartbeat_at=timezone.now() - timedelta(hours=3),
        created_at=timezone.now(),
    )

    response = admin_client.get(url(job))

    assert "add_up Failed 2 h" in text(response, "steps")
    assert "add_up @ 3 2 h" in text(response, "executions")


def test_an_execution_has_a_page_with_its_events_and_traceback(admin_client):
    job, other = job_that_is("failed"), job_that_is("failed")
    view = f"executions/{job.latest_execution.pk}"

    response = admin_client.get(url(job, view))

    assert "Step completed gather" in text(response, "events")
    assert "Traceback (most recent call last)" in text(response, "error")
    assert admin_client.get(url(other, view)).status_code == 404


def read_all(client, job, section, parameter):
    words, query = "", ""
    while query is not None:
        response = client.get(url(job) + query)
        words += text(response, section)
        older = re.search(rf'"(\?{parameter}=\d+)', response.text)
        query = older and older[1]
    return words


def test_paging_reaches_each_skipped_item_of_each_share_once(admin_client, monkeypatch):
    monkeypatch.setattr(pages, "PAGE_SIZE", 2)
    job = run(WatchedFanOut)
    for number, share in enumerate(job.shares("spread") * 3):
        share.events.create(kind="item_skipped", message=f"bad{number}")

    seen = re.findall(r"bad(\d)", read_all(admin_client, job, "skipped", "skips_before"))

    assert sorted(seen) == list("012345678")


def test_who_did_what_is_paged(admin_client, monkeypatch):
    monkeypatch.setattr(pages, "PAGE_SIZE", 2)
    job = job_that_is("enqueued")
    for turn in range(3):
        job.pause(by=f"pauser{turn}")
        job.resume(by=f"resumer{turn}")

    seen = re.findall(r"[a-z]+er\d", read_all(admin_client, job, "requests", "requests_before"))

    assert seen == ["resumer2", "pauser2", "resumer1", "pauser1", "resumer0", "pauser0"]


def test_skipped_items_are_listed(admin_client):
    job = run(WatchedEcho, "plum")

    assert "Skipped items 1" in text(admin_client.get(url(job)), "skipped")
    assert "plum" in text(admin_client.get(url(job)), "skipped")


def test_a_shared_step_shows_a_bar_for_each_share_and_leads_with_the_failed_one(admin_client):
    job = run(WatchedFanOut, broken=True)

    response = admin_client.get(url(job))

    assert response.text.count("<progress") == 4
    assert text(response, "shares").count("Succeeded") == 2
    assert re.match(r"ValueError : twenty In share Share \d Item 20", text(response, "error"))


def test_a_share_is_steered_only_through_its_job(admin_client):
    job = run(WatchedFanOut, broken=True)

    response = admin_client.get(url(job.share_jobs.get(status="failed")))

    assert buttons(response) == []
    assert url(job) in response.text


def test_it_says_when_the_queue_has_no_worker_even_if_one_was_killed(admin_client, workers):
    job = WatchedReport.using(run_after=timedelta(hours=1)).enqueue()

    def is_warned():
        return "No worker is listening on the queue “default”." in text(admin_client.get(url(job)))

    workers.start("other")
    assert is_warned()
    worker = workers.start()
    wait_until(lambda: not is_warned())
    worker.kill()
    wait_until(is_warned)


def test_it_works_and_steers_with_redis_down(admin_client):
    job = job_that_is("failed")

    response = admin_client.post(url(job, "resume"), follow=True)

    assert "Enqueued" in text(response)
    assert "Redis is out of reach" in text(response)


def test_it_names_a_queue_that_is_gone(admin_client):
    (job,) = add_rows(1, queue_name="retired")

    assert "RQ_QUEUES has no queue “retired”." in text(admin_client.get(url(job)))


def test_it_works_with_the_class_gone(admin_client):
    job = job_that_is("failed")
    BatchJob.objects.update(type="shop.Retired")

    response = admin_client.get(url(job))

    assert "This code has no job type shop.Retired." in text(response)
    assert "no orders in week 4" in text(response)
    assert f"shop.Retired #{job.pk}" in text(admin_client.get(LIST))


@pytest.mark.parametrize("job_id", ["404", "x", "9" * 30, "²"])
def test_an_unknown_job_is_not_found(admin_client, job_id):
    assert admin_client.get(f"{LIST}{job_id}/change/").status_code == 404


def test_a_locale_changes_numbers_but_not_addresses_or_drawings(admin_client, settings):
    settings.USE_THOUSAND_SEPARATOR = True
    add_rows(1, id=12344)
    job = job_that_is("failed")
    BatchJob.objects.filter(pk=12344).update(progress_total=12000, progress_done=3000)

    with translation.override("de"):
        listing, page = admin_client.get(LIST), admin_client.get(url(job))

    assert "3.000 of 12.000" in text(listing)
    assert 'data-job="12344"' in listing.text
    assert 'x="0.00%" width="100.00%"' in page.text


@pytest.mark.parametrize(
    ("seconds", "words"),
    [(-1, "0 ms"), (0.25, "250 ms"), (2.5, "2.5 s"), (60, "1 min"), (90061, "1 d 1 h")],
)
def test_a_duration_reads_in_its_two_largest_units(seconds, words):
    assert display.duration(timedelta(seconds=seconds)) == words


def test_a_traceback_points_past_libraries_at_the_projects_own_line():
    stored = (
        "Traceback (most recent call last):\n"
        '  File "/srv/shop/jobs.py", line 42, in charge\n'
        "    gateway.charge(order)\n"
        '  File "/env/site-packages/gateway/api.py", line 7, in charge\n'
        "    raise Declined\n"
        "gateway.Declined"
    )

    parsed = tracebacks.Traceback(stored)

    assert parsed.own_frame.place == "shop/jobs.py:42"
    assert [passage.kind for passage in parsed.passages] == ["text", "own", "library", "text"]
    assert "\n".join(passage.text for passage in parsed.passages) == stored


def test_counts_and_the_log_are_shown_as_text_and_masked(admin_client):
    job = run(WatchedTally, "<b>", api_token="hush-hush")

    response = admin_client.get(url(job))

    assert text(response, "counts") == "Counts seen <b> 2,000"
    assert "WARNING Odd: <b>******** tally @ 1" in text(response, "log")
    assert "<b>" not in response.text
    assert "hush" not in response.text


def test_the_log_is_paged_and_filtered_by_level(admin_client, monkeypatch):
    monkeypatch.setattr(pages, "LOG_PAGE_SIZE", 3)
    job = run(WatchedTally)

    seen = re.findall(r"Odd|at \d", read_all(admin_client, job, "log", "log_before"))
    warnings = text(admin_client.get(url(job), {"level": "WARNING"}), "log")

    assert seen == ["Odd", "at 1", "Odd", "at 0"]
    assert re.findall(r"Odd|at \d", warnings) == ["Odd", "Odd"]
    assert "No line has that level." in text(admin_client.get(url(job), {"level": "ERROR"}), "log")


def test_an_estimated_total_reads_as_one_and_never_as_finished(admin_client):
    progress = {"progress_done": 1200, "progress_total": 1000, "progress_is_estimate": True}
    (job,) = add_rows(1, **progress)

    assert "1,200 of about 1,000 (99%)" in text(admin_client.get(url(job)), "position")


def test_it_says_how_long_a_job_has_waited_without_progress(admin_client):
    now = timezone.now()
    since = {"wait_began_at": now - timedelta(minutes=5), "no_progress_since": now - timedelta(3)}
    (job,) = add_rows(1, waiting_for="time", run_after=now + timedelta(hours=1), **since)

    position = text(admin_client.get(url(job)), "position")

    assert "Waiting since 5 min ago No progress since 3 d ago" in position
