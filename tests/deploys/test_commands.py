"""`throttle`, `wait`, and the options that `run` and `enqueue` share."""

import json
import threading

import pytest
from django.db import connections

from django_continuations.models import BatchJob
from tests.operating.conftest import command
from tests.steps.jobs import trace
from tests.support.waiting import wait_until
from tests.testapp.jobs.operated import OperatedCount, OperatedQuitter
from tests.testapp.models import Trace

__all__ = ["command"]


def test_throttle_takes_a_percentage(command, define):
    job = OperatedCount.enqueue()

    for text, stored in [("25%", 0.25), ("0.5%", 0.005), ("100%", None)]:
        assert command("throttle", job.pk, text).out == f"{job} may work for {text} of the time.\n"
        assert BatchJob.objects.get().duty_cycle == stored
    for text in ("25", "0.25", "0%", "101%", "nan%", "half%"):
        assert "such as 25%" in command("throttle", job.pk, text).err
    job.cancel()
    assert "its status is cancelled" in command("throttle", job.pk, "25%").err


def test_run_with_once_per_resumes_the_job_and_then_only_reports_it(command):
    words = ("run", "testapp.OperatedCount", "bad=3", "--once-per", "today")
    assert command(*words).status == 1
    trace("mended")

    for _ in range(2):
        assert f"{OperatedCount.objects.get()} succeeded." in command(*words).out

    assert Trace.objects.filter(label="item").count() == 5


@pytest.mark.parametrize(("action", "status"), [("pause", 3), ("cancel", 4)])
def test_wait_exits_with_the_jobs_outcome(command, action, status):
    assert command("wait", OperatedQuitter.run_now(action).job_id).status == status


def test_wait_follows_a_job_that_runs_elsewhere(command, monkeypatch):
    def work():
        OperatedCount.run_now(slow=2)
        connections.close_all()

    worker = threading.Thread(target=work)
    worker.start()
    wait_until(lambda: Trace.objects.filter(label="item").count() == 2)
    job = OperatedCount.objects.get()
    monkeypatch.setattr(
        "django_continuations.recovery.takeover.recover_family", lambda job: trace("go")
    )

    result = command("wait", job.pk)
    worker.join()

    assert (result.status, result.out) == (0, f"{job} succeeded.\n")
    assert "5/5" in result.err


def test_a_dry_run_reports_what_it_would_have_written(command, define, monkeypatch):
    name = "testapp.OperatedCount"
    assert "supports_dry_run" in command("run", name, "--dry-run").err
    monkeypatch.setattr(OperatedCount, "supports_dry_run", True, raising=False)

    ran = command("run", name, "--dry-run", "items=3", "--once-per", "today").out
    job = OperatedCount.objects.get()
    enqueued = json.loads(command("enqueue", name, "--dry-run", "--once-per=today", "--json").out)

    for text in (ran, command("show", job.pk).out):
        assert "dry run" in text
        assert "testapp_trace 3 0 0" in " ".join(text.split())
    assert json.loads(command("show", job.pk, "--json").out)["dry_run"]["tables"] == [
        {"table": "testapp_trace", "inserted": 3, "updated": 0, "deleted": 0}
    ]
    assert (enqueued["status"], enqueued["is_dry_run"]) == ("enqueued", True)
    assert not Trace.objects.exists()
