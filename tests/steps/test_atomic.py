"""Work that commits together with its position."""

from contextlib import nullcontext, suppress

import pytest
from django.db import IntegrityError, OperationalError, connections, transaction

from django_continuations.testing import crash_during_step, interrupt_during_step
from tests.steps.jobs import Flaky, failure, finish, outcomes, run_once, run_out, trace, traces
from tests.testapp.models import Row
from tests.testapp.models.library import Book

really_commits = pytest.mark.django_db(transaction=True)


def by_hand(job, step, work):
    for index in range(step.cursor or 0, 3):
        with step.atomic(cursor=index + 1):
            work(job, index)


def in_a_loop(job, step, work):
    for index in step.iterate(range(3)):
        with step.atomic():
            work(job, index)


def record(job, index):
    trace(str(index))
    job.state["n"] = job.state.get("n", 0) + 1


both_styles = pytest.mark.parametrize("walk", [by_hand, in_a_loop])


@both_styles
@pytest.mark.parametrize("cursor", [1, 2])
def test_a_crash_repeats_no_committed_work(one_step, walk, cursor):
    job = one_step(lambda self, step: walk(self, step, record))
    with crash_during_step(type(job), "work", cursor=cursor):
        run_once(job)
    assert len(traces()) == job.state.get("n", 0) < 3

    assert outcomes(finish(job)) == ["lost", "succeeded"]
    assert (traces(), job.state) == (["0", "1", "2"], {"n": 3})


@both_styles
def test_an_error_rolls_back_the_work_the_cursor_and_the_state(one_step, walk):
    flaky = Flaky(1)
    job = one_step(lambda self, step: walk(self, step, lambda *at: (record(*at), flaky(at[1]))))

    assert (run_once(job).state, traces()) == ({"n": 1}, ["0"])
    assert (finish(job).state, traces()) == ({"n": 3}, ["0", "1", "2"])


def test_a_deploy_waits_for_the_code_behind_the_block(one_step):
    sent = []

    @one_step
    def job(self, step):
        for item in step.iterate(range(3)):
            with step.atomic():
                trace(str(item))
                if item == 1:
                    self.pause()
            step.checkpoint()
            sent.append(item)

    with interrupt_during_step(type(job), "work", after_items=1):
        assert (run_once(job).status, sent) == ("enqueued", [0])
    assert (run_once(job).status, sent) == ("paused", [0, 1])
    finish(job)
    assert (sent, traces()) == ([0, 1, 2], ["0", "1", "2"])


def test_after_an_error_the_code_behind_the_block_is_not_run_again(one_step):
    flaky, sent = Flaky(1), []

    @one_step
    def job(self, step):
        for item in step.iterate(range(3)):
            with step.atomic():
                trace(str(item))
            flaky(item)
            sent.append(item)

    finish(job)
    assert (sent, traces()) == ([0, 2], ["0", "1", "2"])


def second_block(step):
    with step.atomic():
        trace("second")


def later_loop(step):
    for _ in step.iterate([1]):
        trace("second")


@pytest.mark.parametrize("more", [second_block, later_loop])
def test_an_item_that_has_committed_takes_no_further_block_or_loop(one_step, more):
    @one_step
    def job(self, step):
        for _ in step.iterate([1]):
            with step.atomic():
                trace("first")
            more(step)

    assert failure(job).startswith("InvalidStepError")
    assert traces() == ["first"]


def test_a_block_that_rolled_back_may_be_tried_again(one_step):
    flaky = Flaky(times=2)

    @one_step
    def job(self, step):
        for _ in step.iterate([1]):
            for attempt in "abc":
                with suppress(ValueError), step.atomic():
                    trace(attempt)
                    flaky()

    finish(job)
    assert traces() == ["c"]


def test_a_database_error_swallowed_inside_the_block_does_not_pass_the_item(one_step):
    @one_step
    def job(self, step):
        for _ in step.iterate([1]):
            with step.atomic(), suppress(IntegrityError):
                trace("lost")
                Row.objects.create(value=None)

    assert failure(job).startswith("TransactionManagementError")
    assert (job.cursor, traces()) == (None, [])


@pytest.mark.parametrize("fault", ["error", "crash"])
def test_an_atomic_step_commits_with_its_completion(one_step, fault):
    flaky = Flaky(times=int(fault == "error"))

    @one_step(atomic=True)
    def job(self, step):
        record(self, 0)
        flaky()

    with crash_during_step(type(job), "work") if fault == "crash" else nullcontext():
        run_once(job)
    assert (traces(), job.state, job.completed_steps) == ([], {}, [])
    assert (finish(job).state, traces()) == ({"n": 1}, ["0"])


def test_an_atomic_step_has_no_checkpoints(one_step):
    job = one_step(lambda self, step: (trace("lost"), step.advance()), atomic=True, start=0)

    assert failure(job).startswith("CheckpointError")
    assert traces() == []


@pytest.fixture
def next_commit(monkeypatch):
    """Make the next commit raise, after it has gone through or in its place."""
    connection = connections["default"]
    real = connection.commit

    def break_it(goes_through):
        def commit():
            monkeypatch.setattr(connection, "commit", real)
            if goes_through:
                real()
            raise OperationalError("The connection was lost.")

        monkeypatch.setattr(connection, "commit", commit)

    return break_it


@really_commits
@both_styles
@pytest.mark.parametrize("goes_through", [True, False])
def test_after_an_unanswered_commit_the_stored_position_is_believed(
    one_step, next_commit, walk, goes_through
):
    unbroken = [1]

    def work(job, index):
        record(job, index)
        if index in unbroken:
            unbroken.clear()
            next_commit(goes_through)

    @one_step
    def job(self, step):
        with suppress(OperationalError):
            walk(self, step, work)

    assert outcomes(finish(job)) == ["failed", "succeeded"]
    assert (traces(), job.state) == (["0", "1", "2"], {"n": 3})


@really_commits
@pytest.mark.parametrize("goes_through", [True, False])
def test_an_atomic_step_whose_commit_goes_unanswered_takes_effect_once(
    one_step, next_commit, goes_through
):
    @one_step(atomic=True)
    def job(self, step):
        record(self, 0)
        if not step.resumed:
            next_commit(goes_through)

    assert (finish(job).state, job.completed_steps, traces()) == ({"n": 1}, ["work"], ["0"])


@really_commits
@both_styles
def test_a_hook_that_raises_does_not_undo_its_commit(one_step, walk):
    def work(job, index):
        record(job, index)
        if index == 1:
            transaction.on_commit(lambda: 1 / 0)

    job = finish(one_step(lambda self, step: walk(self, step, work)))

    assert job.errors.get().exception_class == "ZeroDivisionError"
    assert (traces(), job.state) == (["0", "1", "2"], {"n": 3})


@really_commits
@pytest.mark.parametrize("is_caught", [False, True])
def test_a_hook_that_raises_does_not_undo_an_atomic_step(enqueued, is_caught):
    @enqueued
    def job(self):
        with suppress(ZeroDivisionError) if is_caught else nullcontext():

            @self.step(atomic=True)
            def first():
                record(self, 0)
                transaction.on_commit(lambda: 1 / 0)

        self.step(lambda: record(self, 1), name="second")

    assert (finish(job).state, traces()) == ({"n": 2}, ["0", "1"])


@really_commits
@pytest.mark.databases("sqlite", "postgresql")
def test_a_commit_that_a_deferred_constraint_refuses_can_be_skipped(one_step):
    @one_step
    def job(self, step):
        for shelf in step.iterate([None, 404, None]):
            with step.skipping(IntegrityError), step.atomic():
                Book.objects.create(shelf_id=shelf)
                self.state["n"] = self.state.get("n", 0) + 1

    assert (run_out(job).status, job.state, Book.objects.count()) == ("succeeded", {"n": 2}, 2)
    assert [skip.key for skip in job.skipped()] == [1]


@really_commits
@pytest.mark.parametrize("is_one_transaction", [False, True])
def test_set_rollback_fails_the_job_with_its_name_and_passes_nothing(one_step, is_one_transaction):
    @one_step(atomic=is_one_transaction)
    def job(self, step):
        with nullcontext() if is_one_transaction else step.atomic(cursor=1):
            trace("undone")
            transaction.set_rollback(True)

    assert "as by set_rollback(True)" in failure(job)
    assert (traces(), job.cursor, job.completed_steps) == ([], None, [])


def test_set_rollback_in_an_inner_block_undoes_only_that_block(one_step):
    @one_step
    def job(self, step):
        with step.atomic(cursor=1):
            trace("kept")
            with transaction.atomic():
                trace("undone")
                transaction.set_rollback(True)

    finish(job)
    assert traces() == ["kept"]
