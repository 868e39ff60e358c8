"""Release 1.0's workers and this code's, on one queue and one database."""

import subprocess
from collections import defaultdict

import pytest
from django.db import connection

from django_continuations.models import BatchJob, BatchJobError, BatchJobExecution
from tests.release.kept import SETTINGS
from tests.release.test_kept_database import BY_KEY, HAND_CURSORS
from tests.support.programs import MissingProgram, find_program
from tests.support.project import CHECKOUT
from tests.support.waiting import wait_until

pytestmark = pytest.mark.timeout(300)

RELEASE_1_0 = "ec68cc7"


@pytest.fixture
def old_code(tmp_path):
    """The environment of a process that imports release 1.0 in place of the checkout's package."""
    command = [find_program("git", install="git"), "archive", RELEASE_1_0, "django_continuations"]
    archive = subprocess.run(command, cwd=CHECKOUT, capture_output=True)
    if archive.returncode:
        raise MissingProgram("Release 1.0 was not found: use a clone with its whole history")
    subprocess.run(["tar", "-x", "-C", tmp_path], input=archive.stdout, check=True)
    return {"PYTHONPATH": f"{tmp_path}:{CHECKOUT}", "PYTHONSAFEPATH": "1"}


@pytest.fixture
def site(workers, empty_database, tmp_path):
    """The settings of a site with a database of its own, to which the test is connected too."""
    databases = empty_database()
    if connection.vendor == "sqlite":
        databases["default"]["OPTIONS"] = {"timeout": 60}
    connection.close()
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(connection.settings_dict, "NAME", databases["default"]["NAME"])
        yield {
            **SETTINGS,
            "INSTALLED_APPS": [*SETTINGS["INSTALLED_APPS"], "tests.release.rolling"],
            "DATABASES": databases,
            "MEDIA_ROOT": str(tmp_path / "media"),
        }
        connection.close()


def done():
    items = defaultdict(list)
    with connection.cursor() as cursor:
        cursor.execute("SELECT label, item FROM kept_done ORDER BY id")
        for label, item in cursor.fetchall():
            items[label].append(item)
    return items


def wait_for(status, count):
    jobs = BatchJob.objects.values_list("type", "status", "waiting_for")
    wait_until(
        lambda: jobs.filter(status=status).count() == count, 90, describe=lambda: list(jobs.all())
    )


def resume_the_paused():
    for job in BatchJob.objects.filter(status="paused"):
        job.resume()


def test_no_job_is_lost_and_no_position_misread(project, workers, site, old_code):
    def call(function, env=None):
        code = f"from tests.release.rolling import jobs; jobs.{function}()"
        project.manage("shell", "--command", code, env=env, settings=site)

    call("set_up", old_code)
    old = workers.start(pool=2, env=old_code, settings=site)
    wait_for("paused", 5)

    # The old workers go on through the migration, and leave the new release's jobs alone.
    call("upgrade")
    ticks = len(done()["Ticker"])
    resume_the_paused()
    wait_for("paused", 5)
    wait_until(lambda: len(done()["Ticker"]) > ticks)
    ticker = BatchJob.objects.get(type="kept.Ticker")
    assert [execution.outcome for execution in ticker.executions.all()] == ["running"]
    assert not BatchJobExecution.objects.filter(job__type="kept.ByKey").exists()

    # Both releases take messages, and then the old one leaves.
    workers.start("--name", "new", settings=site)
    resume_the_paused()
    old_jobs = BatchJob.objects.filter(type__startswith="kept.Pausing")
    wait_until(lambda: not old_jobs.exclude(status="succeeded").exists(), 90)
    old.stop()
    wait_until(lambda: ticker.executions.filter(worker_name="new").exists(), 60)
    with connection.cursor() as cursor:
        cursor.execute("INSERT INTO kept_done (label, item) VALUES ('enough', '')")
    wait_for("succeeded", 10)

    items = done()
    ticks = items.pop("Ticker")
    assert ticks == [str(number) for number in range(len(ticks))]
    items["new, in shares"].sort()
    assert {label: " ".join(each) for label, each in items.items()} == {
        **dict.fromkeys(["ByKey", "KeyRanges", "new", "new, in shares"], BY_KEY),
        "HandCursors": HAND_CURSORS,
        "NestedLoops": "1a 1b 1c 1d 2a 2b 2c 2d",
        "CsvImport": "1 2 3 4 5 6",
        "enough": "",
    }
    assert not BatchJobError.objects.exists()
    new_executions = BatchJobExecution.objects.filter(job__type="kept.ByKey")
    assert set(new_executions.values_list("worker_name", flat=True)) == {"new"}
