"""Jobs that release 2.0 stored still finish. See tests/release/kept_2/."""

import json
import re
from pathlib import Path

import pytest

from tests.release import kept_2
from tests.release.database import Database

pytestmark = pytest.mark.timeout(300)

DUMP = (Path(kept_2.__file__).parent / "2.0.jsonl").read_text()
NUMBERS = list("123456")
EXPORTED = {
    "numbers.txt": NUMBERS,
    "numbers.csv": ["No.,Note", *(f"{number},'=é" for number in NUMBERS)],
    "numbers.xlsx": [["No.", "Note"], *([int(number), "=é"] for number in NUMBERS)],
}


def column(name):
    rows = (json.loads(line)["row"] for line in DUMP.splitlines())
    return [row[name] for row in rows if name in row]


def test_the_kept_jobs_finish_with_each_item_done_once(project, empty_database, workers, tmp_path):
    database = Database(kept_2, project, empty_database(), tmp_path / "media")
    database.call("dump", "load")
    # Its `RequireJob` must find, and finish, the job that 2.0's `EnqueueJob` stored.
    database.manage("migrate")

    report = database.finish(workers)

    jobs = report["jobs"]
    assert len(jobs) == 28
    assert {label: job for label, job in jobs.items() if job["status"] != "succeeded"} == {}
    for label, job in jobs.items():
        assert job["done"] == ([] if label == "dry run" else NUMBERS), label
        assert job["counted"] == len(NUMBERS), label
    assert report["ranks"] == [12, 11, 13, 12, 11, 12]
    assert jobs["plain"]["log"] == [f"Handled {number}." for number in NUMBERS]
    assert [label for label, job in jobs.items() if job["is_owned"]] == ["exported", "imported"]
    for label in ("export", "export in shares", "exported"):
        assert jobs[label]["files"] == EXPORTED, label
    for label in ("threads", "tasks"):
        assert jobs[label]["files"] == {"numbers.txt": NUMBERS}, label
    for label in ("csv", "workbook", "imported"):
        _, first, second = jobs[label]["files"]["rejected.csv"]
        assert jobs[label]["skipped"] == [3, 8], label
        assert ("one" in first, "on request" in second) == (True, True), label


def test_the_dump_holds_the_new_waits_and_an_item_that_finished_out_of_turn():
    assert set(column("waiting_for")) >= {"event", "children", "shares", "slot"}
    # For a rate, for `back_off` and for `step.wait()`.
    assert column("waiting_for").count("time") == 3
    assert any("ahead" in position for position in column("loop_position") if position)


def test_the_dump_names_no_machine_and_no_absolute_path():
    assert set(column("hostname")) == {"example-host"}
    assert column("traceback")
    assert not re.search(r'\\"/', DUMP)
