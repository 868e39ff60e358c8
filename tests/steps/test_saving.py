"""How often an execution saves, and how it shares SQLite's lock."""

import pytest

from django_continuations.execution import pacing
from tests.steps.jobs import finish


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
