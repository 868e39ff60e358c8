"""Jobs that release 1.0 stored still finish. See tests/release/kept/."""

import json

import pytest

from django_continuations.models import Status
from tests.release import kept
from tests.release.database import Database
from tests.release.kept import dump

pytestmark = pytest.mark.timeout(300)

# django-rq has a model without a table, on which dumpdata fails.
DUMPDATA = ["dumpdata", "--exclude", "django_rq"]

BY_KEY = "1 2 3 4 5 6 7 8 9"
BY_ORDERING = "8 3 9 7 4 1 5 6 2"
DAYS = " ".join(f"2020-01-0{day}T00:00:00.000001+00:00" for day in (1, 2, 3))
HAND_CURSORS = f"0 1 2 {DAYS} 0.00 0.10 0.20"
SEQUENCES = "0 1 2 3 a b c d e"
# The items that each job has handled in the end, before the dump and after it together.
DONE = {
    "succeeded": BY_KEY,
    "lost": BY_KEY,
    "paused": BY_KEY,
    "cancelled": "1 2 3 4",
    "restarted": f"{SEQUENCES} a b c d e",
    "failed": BY_KEY,
    "retrying": BY_KEY,
    "number cursor": HAND_CURSORS,
    "datetime cursor": HAND_CURSORS,
    "decimal cursor": HAND_CURSORS,
    "by key": BY_KEY,
    "by ordering, in a tie": BY_ORDERING,
    "by ordering, among nulls": BY_ORDERING,
    "key ranges": BY_KEY,
    "nested loops": "1a 1b 1c 1d 2a 2b 2c 2d",
    "range": SEQUENCES,
    "list": SEQUENCES,
    "csv": "1 2 3 4",
    "every value": "stored read",
    "partitions": BY_KEY,
    "waiting": "0 1 2 3 4 5 6 7 8",
    "scheduled": BY_KEY,
    "not begun": BY_KEY,
    "running": BY_KEY,
}


@pytest.fixture
def new_database(project, empty_database, tmp_path):
    return lambda: Database(kept, project, empty_database(), tmp_path / "media")


@pytest.fixture
def upgraded(new_database):
    database = new_database()
    for app, migration in dump.MIGRATIONS:
        database.manage("migrate", app, migration)
    database.call("dump", "load")
    database.manage("migrate")
    return database


def assert_finished(jobs):
    unfinished = {label: job for label, job in jobs.items() if job["status"] != "succeeded"}
    assert list(unfinished) == ["cancelled"], unfinished
    # Shares may take their turns in any order.
    jobs["partitions"]["done"] = " ".join(sorted(jobs["partitions"]["done"].split()))
    assert {label: job["done"] for label, job in jobs.items()} == DONE
    for label in DONE.keys() - {"partitions", "restarted"}:
        assert jobs[label]["count"] == len(DONE[label].split()), label
    assert jobs["csv"]["skipped"] == [3, 7]
    assert jobs["failed"]["errors"] == ["RuntimeError: A bug, since fixed."]
    assert jobs["running"]["outcomes"] == jobs["lost"]["outcomes"] == ["lost", "succeeded"]


def test_the_kept_jobs_finish_with_each_item_done_once(upgraded, workers):
    assert {job["status"] for job in upgraded.report().values()} == set(Status.values)

    assert_finished(upgraded.finish(workers))


@pytest.mark.variant
def test_jobs_finish_after_dumpdata_and_loaddata(upgraded, new_database, workers, tmp_path):
    fixture = tmp_path / "jobs.json"
    upgraded.manage(*DUMPDATA, "--output", fixture)
    copy = new_database()
    copy.manage("migrate")

    copy.manage("loaddata", fixture)

    # Django cuts times to milliseconds, and leaves out those that are then zero.
    original = fixture.read_text(encoding="utf-8").replace('.000Z"', 'Z"')
    assert json.loads(copy.manage(*DUMPDATA)) == json.loads(original)
    assert_finished(copy.finish(workers))


def test_the_dump_names_no_machine_and_no_absolute_path():
    rows = [json.loads(line).get("row", {}) for line in dump.PATH.read_text().splitlines()]

    assert {row["hostname"] for row in rows if "hostname" in row} == {"example-host"}
    tracebacks = [row["traceback"] for row in rows if "traceback" in row]
    assert tracebacks
    assert not any('File "/' in traceback for traceback in tracebacks)
