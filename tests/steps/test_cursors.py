"""Cursors that a step moves by hand, and the interrupts that come at them."""

from contextlib import suppress
from datetime import UTC, date, datetime
from decimal import Decimal
from uuid import UUID

import pytest

from django_continuations import Interrupt
from django_continuations.execution import runner
from django_continuations.execution.context import WorkerContext
from django_continuations.testing import interrupt_during_step
from tests.steps.jobs import Flaky, failure, finish, outcomes, reasons, run_once
from tests.testapp.models import Row


def test_advancing_from_each_key_resumes_at_the_next(one_step):
    keys, seen = [13, 22, 123, 234, 432, 3243, 6565], []

    @one_step(start=0)
    def job(self, step):
        for key in [key for key in keys if key >= step.cursor]:
            seen.append(key)
            step.advance(from_=key)

    with interrupt_during_step(type(job), "work", cursor=433):
        run_once(job)
    assert (seen, job.current_step, job.cursor) == (keys[:5], "work", 433)
    finish(job)
    assert seen == keys


@pytest.mark.parametrize("from_", [False, True])
def test_every_advance_counts_though_few_are_saved(one_step, from_):
    flaky, seen = Flaky(700), []

    @one_step(start=0)
    def job(self, step):
        for index in range(step.cursor, 1000):
            flaky(index)
            seen.append(index)
            step.advance(index if from_ else None)

    assert run_once(job).cursor == 700
    finish(job)
    assert seen == list(range(1000))


def test_a_cursor_of_two_parts_resumes_inside_a_group(one_step):
    groups, seen = ["abc", "d", "ef"], []

    @one_step(start=(0, 0))
    def job(self, step):
        for outer in range(step.cursor[0], len(groups)):
            for inner in range(step.cursor[1], len(groups[outer])):
                seen.append(groups[outer][inner])
                step.set((outer, inner + 1))
            step.set((outer + 1, 0))

    with interrupt_during_step(type(job), "work", cursor=(0, 2)):
        run_once(job)
    assert seen == list("ab")
    finish(job)
    assert seen == list("abcdef")


def test_a_step_that_consumes_its_work_needs_only_checkpoints(one_step):
    todo = list(range(10))

    @one_step
    def job(self, step):
        while todo:
            todo.pop()
            step.checkpoint()

    with interrupt_during_step(type(job), "work"):
        run_once(job)
    assert len(todo) == 9
    finish(job)
    assert todo == []


@pytest.mark.parametrize(
    ("start", "from_"), [(None, None), (1.1, None), (0, 1.1), ("item9", None), (True, None)]
)
def test_only_integers_advance(one_step, start, from_):
    job = one_step(lambda self, step: step.advance(from_), start=start)

    assert failure(job).startswith("UnadvanceableCursorError")
    assert job.cursor == start


def test_a_cursor_may_advance_from_a_number_when_it_has_none_and_may_move_back(one_step):
    seen = []

    @one_step
    def job(self, step):
        for move in (lambda: step.advance(1), step.advance, lambda: step.set(-5)):
            move()
            seen.append(step.cursor)

    finish(job)
    assert seen == [2, 3, -5]


def test_only_the_interrupted_step_is_resumed_and_it_ignores_its_start(enqueued):
    starts, seen = iter([None, 5, 9]), []

    def look(step):
        seen.append((step.name, step.cursor, step.resumed))
        step.checkpoint()

    @enqueued
    def job(self):
        self.step(look, name="first", start=next(starts))
        self.step(look, name="second", start=next(starts))

    with interrupt_during_step(type(job), "first"):
        run_once(job)
    finish(job)
    assert seen == [("first", None, False), ("first", None, True), ("second", 9, False)]


def test_a_stop_after_the_last_item_enters_the_step_again(one_step):
    log = []

    @one_step(start=0)
    def job(self, step):
        log.append("before")
        while step.cursor < 2:
            log.append(step.cursor)
            step.advance()
        log.append("after")

    with interrupt_during_step(type(job), "work", cursor=2):
        assert run_once(job).completed_steps == []
    finish(job)
    assert log == ["before", 0, 1, "before", "after"]


@pytest.mark.parametrize(
    "cursor",
    [
        0,
        "",
        "a\0\ud800",
        date(2027, 1, 4),
        {"at": (datetime(2027, 1, 4, 0, 0, 0, 1, UTC), b"\xff")},
        [Decimal("1.50"), UUID(int=1)],
    ],
    ids=ascii,
)
def test_a_cursor_comes_back_as_it_was(one_step, cursor):
    seen = []

    @one_step
    def job(self, step):
        seen.append(step.cursor)
        step.set(cursor)

    with interrupt_during_step(type(job), "work"):
        run_once(job)
    finish(job)
    assert repr(seen) == repr([None, cursor])


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: None, "can't be set to None"),
        (lambda: {1}, "type set"),
        (lambda: [Row(pk=1)], "Pass its primary key"),
        (lambda: "x" * 2**20, "limited to"),
    ],
)
def test_a_cursor_that_could_not_be_stored_is_refused_with_no_stop_in_sight(
    one_step, make, message
):
    @one_step
    def job(self, step):
        step.set(1)
        step.set(make())

    assert message in failure(job)
    assert (job.cursor, outcomes(job)) == (1, ["failed"])


def test_a_list_changed_in_place_is_progress_and_later_changes_do_not_leak(one_step):
    @one_step(start=[0])
    def job(self, step):
        cursor = step.cursor
        cursor[0] += 1
        step.set(cursor)
        cursor[0] = 99
        step.cursor.append(99)
        raise ValueError

    assert (run_once(job).status, job.cursor) == ("enqueued", [1])


def test_advanced_tells_whether_the_cursor_differs_from_the_one_on_entry(one_step):
    seen = []

    @one_step(start=0)
    def job(self, step):
        for move in (step.checkpoint, lambda: step.set(0), step.advance, lambda: step.set(0)):
            move()
            seen.append(step.advanced)

    finish(job)
    assert seen == [False, False, True, False]


def test_except_exception_lets_an_interrupt_pass(one_step):
    log = []

    @one_step
    def job(self, step):
        with suppress(Exception):
            step.checkpoint()
        log.append("went on")

    with interrupt_during_step(type(job), "work"):
        assert (run_once(job).status, log) == ("enqueued", [])


def test_a_step_that_swallows_the_interrupt_stays_unfinished(one_step):
    seen = []

    @one_step(start=0)
    def job(self, step):
        with suppress(BaseException):
            for index in range(step.cursor, 3):
                seen.append(index)
                step.advance()

    with interrupt_during_step(type(job), "work", cursor=1):
        run_once(job)
    assert (job.status, job.completed_steps, seen) == ("enqueued", [], [0])
    finish(job)
    assert seen == [0, 1, 2]


def test_a_loop_that_swallows_every_interrupt_still_ends(one_step):
    @one_step(start=0)
    def job(self, step):
        for _ in range(10):
            if step.cursor == 3:
                return
            with suppress(BaseException):
                step.advance()
        raise AssertionError("The cursor stood still.")

    with interrupt_during_step(type(job), "work", cursor=1):
        assert (run_once(job).cursor, outcomes(job)) == (1, ["interrupted"])


def test_a_perform_that_swallows_the_interrupt_runs_no_further_step(enqueued):
    log = []

    @enqueued
    def job(self):
        for name in ("first", "second"):
            with suppress(BaseException):
                self.step(lambda step: (log.append(step.name), step.checkpoint()), name=name)

    with interrupt_during_step(type(job), "first"):
        assert (run_once(job).status, log) == ("enqueued", ["first"])


@pytest.mark.parametrize("atomic", [False, True])
def test_an_interrupt_that_the_job_raises_itself_fails_it(one_step, atomic):
    @one_step(atomic=atomic)
    def job(self, step):
        raise Interrupt("share_done")

    assert "Only a checkpoint may raise Interrupt" in failure(job)


def run_on_stopping_worker(job):
    with runner.new_token() as token:
        runner.execute(job.pk, WorkerContext(stopping=True), token)
    job.refresh_from_db()


def test_a_worker_that_is_already_stopping_runs_one_step(enqueued):
    @enqueued
    def job(self):
        self.step(lambda: None, name="first")
        self.step(lambda: None, name="second")

    run_on_stopping_worker(job)
    assert (job.completed_steps, reasons(job)) == (["first"], ["stopping"])
    run_on_stopping_worker(job)
    assert job.status == "succeeded"


@pytest.mark.parametrize("run", [run_on_stopping_worker, run_once])
def test_a_checkpoint_before_any_work_is_no_hot_loop(one_step, run):
    @one_step(start=0, options={"max_runtime": 0})
    def job(self, step):
        while step.cursor < 3:
            step.checkpoint()
            step.advance()

    for _ in range(4):
        run(job)
    assert job.status == "succeeded"


def test_a_checkpoint_keeps_a_cursor_that_was_changed_in_place(one_step):
    seen = []

    @one_step(start={"page": 0})
    def job(self, step):
        while step.cursor["page"] < 3:
            seen.append(step.cursor["page"])
            step.cursor["page"] += 1
            step.checkpoint()

    with interrupt_during_step(type(job), "work"):
        assert run_once(job).cursor == {"page": 1}
    finish(job)
    assert seen == [0, 1, 2]
