"""`self.state` is saved with the cursor, and always agrees with it."""

import copy
from contextlib import suppress
from datetime import date
from decimal import Decimal
from itertools import count

import pytest

from django_continuations import serialization
from django_continuations.steps import cursors, run
from django_continuations.testing import crash_during_step, interrupt_during_step
from tests.steps.jobs import Flaky, failure, finish, outcomes, run_once, run_out
from tests.support.waiting import wait_until


def test_a_counter_survives_stops_and_reaches_a_later_step(enqueued):
    seen = []

    @enqueued
    def job(self):
        @self.step(start=0)
        def add(step):
            while step.cursor < 10:
                self.state["n"] = self.state.get("n", 0) + 1
                step.advance()
            self.state["on"] = (date(2027, 1, 4),)

        self.step(lambda: seen.append(copy.deepcopy(self.state)), name="read", isolated=True)

    for cursor in (4, 8):
        with interrupt_during_step(type(job), "add", cursor=cursor):
            assert run_once(job).state == {"n": cursor}
    finish(job)
    assert seen == [job.state] == [{"n": 10, "on": (date(2027, 1, 4),)}]
    assert [execution.result["n"] for execution in job.executions.all()] == [4, 8, 10, 10]


def test_changes_for_an_item_that_keeps_failing_are_counted_once(one_step):
    flaky, ran = Flaky(3, times=3), []

    @one_step(start=0, options={"resume_errors_after_advancing": False})
    def job(self, step):
        items = self.state.setdefault("deep", {"items": []})["items"]
        for index in range(step.cursor, 10):
            self.state["n"] = self.state.get("n", 0) + 1
            items.append(index)
            flaky(index)
            ran.append(index)
            step.advance()

    for _ in range(3):
        assert failure(job) == "ValueError: bad 3"
        assert job.state == {"n": 3, "deep": {"items": [0, 1, 2]}}
        job.resume()
    assert finish(job).state == {"n": 10, "deep": {"items": ran}}
    assert ran == list(range(10))
    assert job.errors.count() == 3


def test_a_change_that_comes_late_in_a_fast_loop_is_saved_with_its_cursor(one_step):
    @one_step(start=0)
    def job(self, step):
        for index in range(100):
            if index == 50:
                self.state["late"] = True
            step.advance()
        raise ValueError

    assert (run_once(job).cursor, job.state) == (100, {"late": True})


CHANGES = {
    "set": lambda state: state.__setitem__("new", 1),
    "delete": lambda state: state.__delitem__("n"),
    "update": lambda state: state.update(new=1),
    "or": lambda state: state.__ior__({"new": 1}),
    "setdefault": lambda state: state.setdefault("new", []),
    "pop": lambda state: state.pop("n"),
    "popitem": lambda state: state.popitem(),
    "clear": lambda state: state.clear(),
    "nested": lambda state: state["list"].append(2),
    "alias": lambda state: state.update(list=state["other"]),
    "nested alias": lambda state: state["dict"].update(a=state["dict"]["b"]),
}
BEFORE = {"n": 1, "list": [1], "other": [7], "dict": {"a": [1], "b": [2]}}


@pytest.mark.parametrize("is_last", [False, True])
@pytest.mark.parametrize("name", CHANGES)
def test_a_change_outside_a_step_fails_the_job(enqueued, name, is_last):
    @enqueued
    def job(self):
        self.step(lambda: self.state.update(copy.deepcopy(BEFORE)), name="fill")
        CHANGES[name](self.state)
        if not is_last:
            self.step(lambda: None, name="next")

    assert "changed outside a step" in failure(job)
    assert (job.state, job.completed_steps) == (BEFORE, ["fill"])


@pytest.mark.parametrize("name", CHANGES)
def test_a_change_in_a_block_that_rolls_back_is_gone(one_step, name):
    @one_step
    def job(self, step):
        self.state.update(copy.deepcopy(BEFORE))
        with suppress(ValueError), step.atomic():
            CHANGES[name](self.state)
            raise ValueError

    assert finish(job).state == BEFORE


def test_after_a_rollback_the_step_can_go_on_using_parts_of_the_state(one_step):
    outsider = ["mine"]

    @one_step
    def job(self, step):
        self.state.update(groups=[{"seen": []}], page=[0])
        seen = self.state["groups"][0]["seen"]
        for item in step.iterate(range(3)):
            with step.skipping(ValueError), step.atomic():
                seen.append(item)
                if item == 1:
                    self.state["page"] = outsider
                    raise ValueError

    assert finish(job).state == {"groups": [{"seen": [0, 2]}], "page": [0]}
    assert outsider == ["mine"]


@pytest.mark.parametrize(
    "change",
    [
        lambda state: state.update(bad={1}),
        lambda state: state["list"].append(object()),
        lambda state: state["list"].append(state["list"]),
        lambda state: state["list"].extend(["x" * 1000] * 1100),
    ],
    ids=["at the call", "nested", "circular", "too large"],
)
def test_state_that_could_not_be_stored_fails_the_job_and_keeps_its_position(enqueued, change):
    @enqueued
    def job(self):
        self.step(lambda: self.state.update(list=[]), name="fill")

        @self.step(start=0)
        def spoil(step):
            change(self.state)
            step.advance()

    assert failure(job).startswith("InvalidValueError")
    assert (job.state, job.cursor, outcomes(job)) == ({"list": []}, 0, ["failed"])


def test_progress_that_could_not_be_stored_earns_no_resume(one_step):
    @one_step(start=0)
    def job(self, step):
        self.state["list"] = []
        step.checkpoint()
        self.state["list"].extend(["x" * 1000] * 1100)
        step.advance()
        raise ValueError

    assert (run_once(job).status, job.cursor) == ("failed", 0)


@pytest.mark.parametrize("statement", ["self.state = {}", "self.status = 'x'", "self.save()"])
def test_a_running_job_can_not_write_its_own_row(one_step, statement):
    job = one_step(lambda self, step: exec(statement, {"self": self}))

    assert "the runner's" in failure(job)


def test_the_state_may_be_merged_in_place(one_step):
    @one_step
    def job(self, step):
        self.state |= {"a": 1}

    assert finish(job).state == {"a": 1}


def collect(one_step, flaky, size):
    @one_step
    def job(self, step):
        self.state.setdefault("padding", ["x" * 20] * 1000)
        seen = self.state.setdefault("seen", [])
        for item in step.iterate(range(size)):
            seen.append(item)
            flaky(item)

    return job


@pytest.fixture
def slow_snapshots(monkeypatch):
    """Make each reading of the clock a step, so that the spacing doesn't depend on the machine."""
    monkeypatch.setattr(run, "monotonic", count().__next__)


def test_a_large_state_is_not_copied_for_every_item(one_step, monkeypatch):
    copies, real = [], serialization.copy

    def counting(value):
        copies.append(type(value) is dict)
        return real(value)

    monkeypatch.setattr(serialization, "copy", counting)
    job = finish(collect(one_step, Flaky(), 20_000))

    assert job.state["seen"] == list(range(20_000))
    assert sum(copies) < 2000


def test_a_large_state_agrees_with_the_cursor_after_errors(one_step, slow_snapshots):
    job = collect(one_step, Flaky(7, 30, 31, 150), 200)

    while run_once(job).status == "enqueued":
        assert job.state["seen"] == list(range(job.cursor + 1))
        assert job.progress.done == job.cursor + 1
    assert (job.status, job.state["seen"]) == ("succeeded", list(range(200)))


def test_a_large_state_agrees_with_the_cursor_after_a_crash(one_step):
    job = collect(one_step, Flaky(), 20)
    with crash_during_step(type(job), "work", after_items=9):
        run_once(job)

    assert finish(job).state["seen"] == list(range(20))


def test_a_pause_or_an_error_repeats_nothing_beside_a_large_state_that_is_only_read(
    enqueued, slow_snapshots
):
    flaky, ran = Flaky(5), []

    @enqueued
    def job(self):
        self.step(lambda: self.state.update(ids=list(range(10_000))), name="find")

        @self.step
        def walk(step):
            for item in step.iterate(self.state["ids"][:20]):
                flaky(item)
                ran.append(item)
                if item == 12:
                    self.pause()

    assert run_out(job).status == "paused"
    finish(job)
    assert ran == list(range(20))


def test_ctrl_c_between_a_snapshot_and_its_move_saves_neither(one_step, monkeypatch):
    flaky, real = Flaky(3, error=KeyboardInterrupt), cursors.LoopFrame.move_to
    monkeypatch.setattr(
        cursors.LoopFrame, "move_to", lambda loop, *to: (flaky(loop.key), real(loop, *to))
    )
    job = collect(one_step, Flaky(), 5)
    monkeypatch.setattr(run, "LARGE_STATE_BYTES", 2**30)

    with pytest.raises(KeyboardInterrupt):
        run_once(job)
    assert finish(job).state["seen"] == list(range(5))


def test_a_nested_value_may_give_way_to_an_equal_one_of_another_type(one_step):
    @one_step
    def job(self, step):
        self.state["totals"] = {"net": 0}
        step.checkpoint()
        self.state["totals"]["net"] = Decimal("0.00")

    assert repr(finish(job).state) == "{'totals': {'net': Decimal('0.00')}}"


def test_a_long_item_obeys_a_cancel_beside_a_large_state(enqueued):
    @enqueued
    def job(self):
        self.step(lambda: self.state.update(ids=list(range(20_000))), name="load")

        @self.step
        def work(step):
            for number in step.iterate(range(4)):
                self.state["count"] = number
                if number == 3:
                    self.cancel()
                    wait_until(step.checkpoint)

    assert run_once(job).status == "cancelled"
    assert not job.errors.exists()


def test_the_state_can_be_given_to_another_job(define):
    child = define(lambda self, totals: None)

    @define
    def parent(self):
        @self.step
        def hand_on():
            self.state["net"] = 1
            child.enqueue(self.state)

    assert parent.run_now().succeeded
    assert child.objects.get().arguments == {"totals": {"net": 1}}
