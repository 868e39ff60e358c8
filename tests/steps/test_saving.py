"""How often an execution saves, and how it shares SQLite's lock."""

from contextlib import closing
from statistics import median

import pytest
from django.db import connection, connections

from django_continuations.execution import pacing
from tests.steps.jobs import finish

BLOCKS_READ = "SELECT pg_stat_get_xact_blocks_fetched('django_continuations_batchjob'::regclass)"


@pytest.mark.parametrize(
    ("durations", "seconds"),
    [([0.0005] * 4, 0.05), ([0.0005] * 3 + [1], 0.05), ([0.002] * 4, 0.1), ([1] * 4, 0.25)],
    ids=["nearby", "one hiccup", "distant", "very slow"],
)
def test_only_a_database_that_is_always_slow_gets_fewer_saves(durations, seconds):
    pace = pacing.SavePace()
    for duration in durations:
        pace.note(duration)

    assert pace.seconds == pytest.approx(seconds)


@pytest.mark.databases("sqlite")
@pytest.mark.django_db(transaction=True)
@pytest.mark.parametrize(("inside", "outside", "rests"), [(1, 0, 2), (0.5, 0.5, 0)])
def test_a_loop_that_keeps_sqlite_locked_rests_now_and_then(
    one_step, monkeypatch, inside, outside, rests
):
    passed, slept = [], []
    monkeypatch.setattr(pacing, "monotonic", lambda: sum(passed))
    monkeypatch.setattr(pacing, "sleep", slept.append)

    @one_step
    def job(self, step):
        for _ in step.iterate(range(5)):
            with step.atomic():
                passed.append(inside)
            passed.append(outside)

    finish(job)
    assert slept == [pacing.REST_SECONDS] * rests


@pytest.mark.databases("postgresql")
@pytest.mark.django_db(transaction=True)
def test_saves_do_not_walk_the_rows_old_versions_while_a_snapshot_keeps_them(one_step):
    fetched = []

    @one_step
    def job(self, step):
        for _ in step.iterate(range(600)):
            with step.atomic(), connection.cursor() as cursor:
                cursor.execute(BLOCKS_READ)
                (before,) = cursor.fetchone()
                self._continuation.store.save(self._continuation.latest())
                cursor.execute(BLOCKS_READ)
                fetched.append(cursor.fetchone()[0] - before)

    with closing(connections.create_connection("default")) as dump, dump.cursor() as cursor:
        cursor.execute("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1 FROM pg_class")
        finish(job)
    # The versions fill some 60 blocks, and only a save that begins a new one reads them.
    assert median(fetched[-100:]) < 10
