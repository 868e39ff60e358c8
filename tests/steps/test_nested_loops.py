"""Whatever the nesting, and wherever it stops, fails or crashes, each item commits once."""

from itertools import count

import pytest
from django.db import connection
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from django_continuations.testing.faults import SimulatedCrash
from django_continuations.testing.interrupting import observing
from tests.steps.jobs import finish, run_once, trace, traces

# A body is a list of loops, and a loop is a list of items. An item is a body, or one of these.
LEAVES = st.sampled_from(["work", "work", "work", "continue", "bad", "break"])
BODIES = st.recursive(
    st.lists(st.lists(LEAVES, max_size=3), min_size=1, max_size=2),
    lambda bodies: st.lists(st.lists(bodies | LEAVES, max_size=3), min_size=1, max_size=2),
    max_leaves=5,
)


def expected(body, path=""):
    """Yield what a straight run does with each item, and the item's path."""
    for number, loop in enumerate(body):
        for index, item in enumerate(loop):
            here = f"{path}/{number}.{index}"
            if item == "break":
                break
            if isinstance(item, list):
                yield from expected(item, here)
            yield ("work" if isinstance(item, list) else item), here


def walk(job, step, body, meddle, path=""):
    for number, loop in enumerate(body):
        for index, item in step.iterate(list(enumerate(loop))):
            here = f"{path}/{number}.{index}"
            meddle(step)
            if item == "break":
                break
            if item == "continue":
                continue
            if isinstance(item, list):
                walk(job, step, item, meddle, here)
            with step.skipping(KeyError), step.atomic():
                trace(here)
                job.state.setdefault("done", []).append(here)
                if item == "bad":
                    raise KeyError(here)


def check(job, body):
    while run_once(job).status != "succeeded":
        if job.status != "enqueued":
            job.resume()
        assert job.executions.count() < 20, job.errors.last()
        assert job.state.get("done", []) == traces()

    paths = list(expected(body))
    assert traces() == job.state.get("done", []) == [at for kind, at in paths if kind == "work"]
    assert [skip.message for skip in finish(job).skipped()] == [
        repr(at) for kind, at in paths if kind == "bad"
    ]


seeded = settings(
    max_examples=40,
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=[HealthCheck.function_scoped_fixture, HealthCheck.too_slow],
)


def faults(*kinds):
    return st.dictionaries(st.integers(0, 15), st.sampled_from(kinds), min_size=2, max_size=6)


@pytest.fixture
def scenario(one_step):
    """One job, whose body and meddling each example replaces."""
    parts = {}
    job = one_step(lambda self, step: walk(self, step, parts["body"], parts["meddle"](self)))

    def run(body, meddle=lambda job: lambda step: None):
        parts.update(body=body, meddle=meddle)
        savepoint = connection.savepoint()
        try:
            check(job, body)
        finally:
            connection.savepoint_rollback(savepoint)

    return run


@seeded
@given(body=BODIES, points=faults("stop", "crash"))
def test_stops_and_crashes_at_any_point_leave_each_item_done_once(scenario, body, points):
    clock = count()

    def strike(runner, point):
        fault = points.get(next(clock))
        if fault == "crash":
            raise SimulatedCrash
        if fault == "stop":
            runner.context.stop()

    with observing(strike):
        scenario(body)


@seeded
@given(body=BODIES, points=faults("error", "pause", "wait"))
def test_errors_pauses_and_waits_in_any_item_leave_each_item_done_once(scenario, body, points):
    clock = count()

    def meddle(job):
        def strike(step):
            fault = points.get(next(clock))
            if fault == "error":
                raise ValueError
            if fault == "pause":
                job.pause()
            if fault == "wait":
                step.wait(60)

        return strike

    scenario(body, meddle)
