import json
from datetime import date, timedelta
from decimal import Decimal
from unittest.mock import Mock

import pytest
from django.core.files.base import ContentFile
from django.db import connection
from django.test.utils import CaptureQueriesContext

from django_continuations import health
from django_continuations.models import BatchJob
from django_continuations.recovery import takeover
from django_continuations.testing import run_enqueued_jobs
from tests.admin.visiting import job_with_a_running_share
from tests.support.waiting import wait_until
from tests.testapp.jobs.operated import OperatedCount, OperatedInvoice, OperatedSkipper
from tests.testapp.jobs.watched import WatchedExport, WatchedReport
from tests.testapp.models import Trace

pytestmark = pytest.mark.usefixtures("transactional_db")


def status(job):
    return BatchJob.objects.get(pk=job.pk).status


def ids(result):
    return [job["id"] for job in json.loads(result.out)]


def test_list_shows_the_newest_first_with_where_and_why_they_stand(command):
    OperatedCount.run_now(bad=3)
    OperatedCount.enqueue()
    _, waiting, failed = command("list").out.splitlines()
    assert all(text in waiting for text in ("enqueued", "Waiting for a worker."))
    assert all(text in failed for text in ("failed", "count", "3 of 5 (60%)", "ValueError: boom"))


def test_list_filters_and_says_when_it_leaves_jobs_out(command):
    done, failed = OperatedCount.run_now().job_id, OperatedCount.run_now(bad=0).job_id
    other = OperatedInvoice.using(queue="other").enqueue(Decimal(1)).pk
    assert ids(command("list", "--json", "--status=failed", "--status=succeeded")) == [failed, done]
    assert ids(command("list", json=True, status="failed")) == [failed]
    assert ids(command("list", "--json", "--type", "OperatedInvoice")) == [other]
    assert ids(command("list", "--json", "--queue", "other")) == [other]
    assert ids(command("list", "--json", "--status", "paused")) == []
    limited = command("list", "--json", "--limit", "2")
    assert ids(limited) == [other, failed]
    assert "--limit 0" in limited.err
    assert ids(command("list", "--json", "--limit", "0")) == [other, failed, done]


def test_show_leads_with_the_position_and_the_error(command):
    shown = command("show", OperatedCount.run_now(bad=3).job_id).out
    for text in ("failed", "3 of 5", "prepare", "Error on item 3:", "raise ValueError", "To go on"):
        assert text in shown


def test_show_lists_skipped_items(command):
    job = OperatedSkipper.run_now().job_id
    assert "invalid literal" in command("show", job).out
    (skip,) = json.loads(command("show", job, "--json").out)["skipped"]
    assert (skip["step"], skip["key"]) == ("sift", 1)


def test_json_has_the_field_names_of_the_records(command):
    job = OperatedCount.run_now(bad=3).job_id
    shown = json.loads(command("show", job, "--json").out)
    expected = {
        "id": job,
        "type": "testapp.OperatedCount",
        "status": "failed",
        "arguments": {"items": 5, "bad": 3, "slow": None, "message": "boom"},
        "state": {},
        "completed_steps": ["prepare"],
        "current_step": "count",
        "cursor": BatchJob.objects.get().cursor,
        "queue_name": "default",
        "run_after": None,
        "resumptions": 0,
        "is_running": False,
    }
    assert {name: shown[name] for name in expected} == expected
    assert shown["progress"].keys() == {"done", "total", "is_estimate", "fraction", "eta"}
    assert shown["progress"]["fraction"] == 0.6
    (execution,) = shown["executions"]
    assert execution == shown["latest_execution"]
    assert (execution["outcome"], execution["succeeded"]) == ("failed", False)
    assert execution["error"]["exception_class"] == "ValueError"
    assert shown["events"][-1]["kind"] == "failed"
    assert json.loads(command("list", "--json").out)[0].items() <= shown.items()


def test_json_holds_every_kind_of_value_in_its_own_types(command):
    note = {1: float("nan"), (2, 3): b"\xff", "day": date(2027, 1, 2)}
    job = OperatedInvoice.enqueue(Decimal("1.10"), note=note)
    shown = json.loads(command("show", job.pk, "--json").out)["arguments"]
    assert shown["amount"] == "1.10"
    assert shown["note"] == {"1": "nan", "[2, 3]": "/w==", "day": "2027-01-02"}


def test_show_takes_no_more_queries_for_a_longer_history(command):
    def queries():
        with CaptureQueriesContext(connection) as captured:
            command("show", job.pk, "--json")
        return len(captured)

    job = OperatedCount.run_now(bad=0).job
    at_first = queries()
    for _ in range(5):
        job.resume_now()
    assert queries() == at_first


@pytest.mark.parametrize("json_option", [[], ["--json"]])
def test_stored_text_cannot_send_control_codes_to_the_terminal(command, json_option):
    text = "a\x1b[2J\r\x9b\x7f\u202e\ud800z"
    job = OperatedCount.using(started_by=text).run_now(bad=0, message=text).job_id
    shown = command("list", *json_option).out + command("show", job, *json_option).out
    assert "[2J" in shown
    assert shown.replace("\n", "").isprintable()


def test_a_job_whose_class_is_gone_is_still_listed_shown_and_cancelled(command):
    job = OperatedCount.run_now(bad=0).job
    BatchJob.objects.update(type="gone.Job")
    assert ids(command("list", "--type", "gone.Job", "--json")) == [job.pk]
    assert "gone.Job" in command("show", job.pk).out
    assert "no such job type" in command("resume", job.pk, "--now").err
    assert command("cancel", job.pk).status == 0


def test_steering_changes_the_status_and_records_who_did_it(command):
    job = OperatedCount.enqueue()
    for action, expected in [
        ("pause", "paused"),
        ("resume", "enqueued"),
        ("cancel", "cancelled"),
        ("restart", "enqueued"),
    ]:
        assert f"{job} is {expected}" in command(action, job.pk).out
        assert status(job) == expected
        assert "command line" in job.events.last().actor


def test_a_refusal_fails_the_command_but_not_the_other_jobs(command):
    done, waiting = OperatedCount.run_now().job, OperatedCount.enqueue()
    result = command("pause", done.pk, 999_999, waiting.pk)
    assert result.status == 1
    assert "its status is succeeded" in result.err
    assert "There is no job 999999." in result.err
    assert status(waiting) == "paused"


def test_restart_goes_back_to_a_step_and_offers_the_closest(command):
    job = OperatedCount.run_now().job
    assert "Did you mean 'count'?" in command("restart", job.pk, "--from-step", "cuont").err
    assert status(job) == "succeeded"
    assert command("restart", job.pk, "--from-step", "count").status == 0
    assert BatchJob.objects.get().completed_steps == ["prepare"]


@pytest.fixture
def held(workers):
    """A worker, and the job that it is in the middle of."""
    job, worker = OperatedCount.enqueue(slow=1), workers.start()
    wait_until(lambda: Trace.objects.exists(), 60)
    return worker, job


def test_a_running_job_is_left_to_its_worker_unless_forced(command, held):
    _, job = held
    assert "running elsewhere" in command("resume", job.pk, "--now").err
    assert "Recovered 0 dead jobs." in command("recover").out
    assert health.report().ok
    assert f"{job} is cancelled." in command("cancel", "--force", job.pk).out


def test_a_dead_job_is_reported_and_recovered_with_redis_down(command, held, redis):
    worker, job = held
    worker.kill()
    redis.stop()
    wait_until(lambda: list(health.report().dead) == [job])
    assert "dead" in command("list").out

    result = command("recover")
    assert result.status == 0
    assert "Recovered 1 dead job." in result.out
    assert result.err.count("so its jobs wait for a worker") == 1
    assert (status(job), job.latest_execution.outcome) == ("enqueued", "lost")
    assert health.report().ok


def test_recover_sends_a_lost_message_again(command, redis):
    OperatedCount.enqueue()
    redis.flush()
    assert command("recover").err == ""
    assert redis.client.llen("rq:queue:default") == 1


def test_after_pause_all_a_worker_runs_none_of_the_unfinished_jobs(command, held, workers, redis):
    worker, running = held
    waiting = OperatedCount.enqueue()
    later = OperatedCount.using(run_after=timedelta(hours=1)).enqueue()
    worker.kill()
    failed = OperatedCount.run_now(bad=0).job
    redis.flush()
    wait_until(lambda: list(health.report().dead) == [running])

    assert command("pause", "--all").out == "Jobs paused: 3.\n"
    workers.burst()
    assert [status(job) for job in (running, waiting, later, failed)] == [*["paused"] * 3, "failed"]
    assert Trace.objects.count() == 1


def test_pause_all_takes_no_more_queries_for_more_jobs(command):
    def queries(jobs):
        for _ in range(jobs):
            OperatedCount.using(run_after=timedelta(hours=1)).enqueue()
        with CaptureQueriesContext(connection) as captured:
            assert command("pause", "--all").out == f"Jobs paused: {jobs}.\n"
        return len(captured)

    assert queries(2) == queries(20)


@pytest.mark.parametrize("words", [[], ["--all", "1"]])
def test_pause_takes_either_ids_or_all(command, words):
    job = OperatedCount.enqueue()
    assert command("pause", *words).status == 2
    assert status(job) == "enqueued"


def test_show_lists_child_jobs_apart_from_shares(command, define):
    @define()
    def parent(self):
        self.step(lambda step: step.enqueue(OperatedSkipper), name="start")

    job = parent.enqueue()
    run_enqueued_jobs(until_done=True)
    child = OperatedSkipper.objects.get()
    shown = json.loads(command("show", job.pk, "--json").out)
    assert shown["shares"] == []
    assert shown["children"] == [
        {"id": child.pk, "type": child.type, "status": "succeeded", "step": "start"}
    ]
    assert "Child jobs:" in command("show", job.pk).out
    assert "Child of:" in command("show", child.pk).out


def test_list_filters_by_the_status_that_it_shows(command, monkeypatch):
    job = job_with_a_running_share(monkeypatch)

    assert f"{job.type}  running" in command("list", "--status", "running").out
    assert command("list", "--status", "enqueued", "--status", "paused").out == "No jobs.\n"


def test_wait_says_what_holds_the_job_and_leaves_it_alone_on_ctrl_c(command, monkeypatch):
    job = WatchedReport.enqueue()
    monkeypatch.setattr(takeover, "recover_family", Mock(side_effect=KeyboardInterrupt))

    result = command("wait", job.pk)

    assert result.status == 130
    assert result.err.startswith("Waiting for a worker.")
    assert f"Stopped waiting. {job} is enqueued." in result.err
    assert "resume" not in result.err


def test_show_names_the_output_files_and_the_time_zone(command, settings):
    settings.TIME_ZONE = "Asia/Tokyo"

    shown = command("show", WatchedExport.run_now(ContentFile(b"a", "in.csv")).job_id).out

    assert "Output files: page.html" in " ".join(shown.split())
    assert " JST" in shown
