from datetime import date

import pytest

from django_continuations.testing import (
    crash_during_step,
    interrupt_after_step,
    interrupt_during_step,
    run_enqueued_jobs,
)
from django_continuations.testing.faults import observers
from tests.testapp.jobs.improvised import Improvised, ImprovisedSubtype
from tests.testapp.models import Row, Trace
from tests.testing.counting import at_least_once, exactly_once, hit, hits, outcomes


def test_an_interrupt_stops_once_at_its_cursor(rows, define):
    job = define(at_least_once).enqueue()
    with interrupt_during_step(Improvised, "rows", cursor=rows[1].pk):
        (first,) = run_enqueued_jobs()
        job.refresh_from_db()
        assert (job.status, job.cursor, job.resumptions) == ("enqueued", rows[1].pk, 1)
        assert (first.ending.reason, hits()) == ("stopping", [1, 1, 0, 0])
        assert outcomes(run_enqueued_jobs()) == ["succeeded"]
    assert hits() == [1] * 4


def test_with_no_cursor_an_interrupt_stops_at_the_first_checkpoint(rows, define):
    define(at_least_once).enqueue()
    with interrupt_during_step(Improvised, "rows"):
        run_enqueued_jobs()
    assert hits() == [1, 0, 0, 0]


@pytest.mark.parametrize("cursor", [date(2027, 1, 2), 0, ("a", 1)])
def test_a_cursor_is_compared_as_the_step_gave_it(db, define, cursor):
    def walk(step):
        for value in ["first", cursor, "last"]:
            step.set(value)

    define(lambda self: self.step(walk)).enqueue()
    with interrupt_during_step(Improvised, "walk", cursor):
        (execution,) = run_enqueued_jobs()
    assert execution.job.cursor == cursor


def test_after_items_counts_at_any_depth(db, define):
    seen = []

    def nested(step):
        for letter in step.iterate(["a", "b"]):
            for number in step.iterate(range(2)):
                seen.append(f"{letter}{number}")

    define(lambda self: self.step(nested)).enqueue()
    with interrupt_during_step(Improvised, "nested", after_items=4):
        run_enqueued_jobs()
    assert seen == ["a0", "a1", "b0"]


def test_after_items_counts_across_the_executions_in_its_block(rows, define):
    define(at_least_once).enqueue()
    with (
        interrupt_during_step(Improvised, "rows", after_items=1),
        interrupt_during_step(Improvised, "rows", after_items=3),
    ):
        run_enqueued_jobs()
        run_enqueued_jobs()
    assert hits() == [1, 1, 1, 0]


def test_after_items_stops_at_the_end_of_the_batch_that_holds_the_item(rows, define):
    def batches(step):
        for batch in step.batches(Row.objects.all(), size=3):
            for row in batch:
                hit(row)

    define(lambda self: self.step(batches)).enqueue()
    with interrupt_during_step(Improvised, "batches", after_items=2):
        run_enqueued_jobs()
    assert hits() == [1, 1, 1, 0]


def test_an_interrupt_after_a_step_leaves_the_next_one_unstarted(rows, define):
    define(at_least_once).enqueue()
    with interrupt_after_step(Improvised, "rows"):
        (execution,) = run_enqueued_jobs()
    assert (execution.job.completed_steps, execution.job.current_step) == (["rows"], None)


def test_a_crash_repeats_the_item_whose_position_was_not_saved(rows, define):
    define(at_least_once).enqueue()
    with crash_during_step(Improvised, "rows", cursor=rows[2].pk):
        assert outcomes(run_enqueued_jobs(until_done=True)) == ["lost", "succeeded"]
    assert hits() == [1, 1, 2, 1]


def test_a_crash_comes_before_the_commit_of_an_atomic_item(rows, define):
    define(exactly_once).enqueue()
    with crash_during_step(Improvised, "rows", after_items=3):
        run_enqueued_jobs()
    assert hits() == [1, 1, 0, 0]
    run_enqueued_jobs()
    assert hits() == [1] * 4


def test_a_crash_in_a_step_without_checkpoints_comes_before_its_completion(rows, define):
    define(lambda self: self.step(lambda: hit(rows[0]), name="once", repeatable=False)).enqueue()
    with crash_during_step(Improvised, "once"):
        (execution,) = run_enqueued_jobs(until_done=True)
    assert (execution.outcome, execution.job.status, hits()[0]) == ("lost", "failed", 1)


@pytest.mark.parametrize("alias", ["default", "other"])
def test_a_crash_keeps_finally_blocks_from_writing(rows, define, alias):
    traces = Trace.objects.using(alias)

    def tidy(step):
        try:
            step.checkpoint()
        finally:
            traces.bulk_create([Trace(label="tidied")])

    define(lambda self: self.step(tidy)).enqueue()
    with crash_during_step(Improvised, "tidy"):
        assert outcomes(run_enqueued_jobs()) == ["lost"]
    assert traces.count() == 0
    assert (outcomes(run_enqueued_jobs()), traces.count()) == (["succeeded"], 1)


@pytest.mark.parametrize("helper", [interrupt_during_step, crash_during_step])
def test_only_the_share_that_gets_there_is_hit(rows, define, helper):
    define(exactly_once).enqueue(partitions=2)
    with helper(Improvised, "rows", cursor=rows[2].pk):
        executions = run_enqueued_jobs(until_done=True)
    shares = [each.job.share_index for each in executions if each.job.parent_job_id]
    assert (shares, hits()) == ([0, 1, 1], [1] * 4)


@pytest.mark.parametrize(
    ("helper", "status"), [(interrupt_during_step, "paused"), (crash_during_step, "failed")]
)
def test_run_now_is_left_as_the_real_fault_would_leave_it(rows, define, helper, status):
    with helper(define(exactly_once), "rows", after_items=2):
        job = Improvised.run_now().job
    job.refresh_from_db()
    assert job.status == status
    assert (job.resume_now().outcome, hits()) == ("succeeded", [1] * 4)


def test_a_subtype_is_stopped_but_a_supertype_is_not(rows, define):
    define(at_least_once).enqueue()
    ImprovisedSubtype.enqueue()
    with interrupt_during_step(ImprovisedSubtype, "rows"):
        assert outcomes(run_enqueued_jobs()) == ["succeeded", "interrupted"]
    with interrupt_during_step(Improvised, "rows"):
        assert outcomes(run_enqueued_jobs()) == ["interrupted"]


@pytest.mark.parametrize(
    ("helper", "point", "message"),
    [
        (interrupt_during_step, {"name": "cuont"}, "Steps seen: 'count', 'last'"),
        (crash_during_step, {"name": "count", "cursor": "3"}, r"'3' .* 0, 1, 2, 3, \.\.\., 16, "),
        (interrupt_during_step, {"name": "count", "after_items": 21}, "item 21 .* loops: 20"),
        (interrupt_during_step, {"name": "last"}, "reached no checkpoint"),
        (interrupt_after_step, {"name": "last"}, "no other step followed"),
    ],
)
def test_a_point_that_never_comes_fails_the_test_and_says_what_came(
    db, define, helper, point, message
):
    def perform(self):
        @self.step
        def count(step):
            for _ in step.iterate(range(20)):
                pass

        self.step(lambda: None, name="last")

    define(perform).enqueue()
    with pytest.raises(AssertionError, match=message), helper(Improvised, **point):
        run_enqueued_jobs()


def test_a_missed_point_names_the_error_that_came_first(db, define):
    define(lambda self: self.step(lambda: 1 / 0, name="divide")).enqueue()
    with (
        pytest.raises(AssertionError, match="ZeroDivisionError: division by zero"),
        interrupt_during_step(Improvised, "divide"),
    ):
        run_enqueued_jobs()


def test_a_block_that_runs_no_job_fails_the_test():
    with pytest.raises(AssertionError, match="No job"), crash_during_step(Improvised, "rows"):
        pass


def test_another_exception_is_not_hidden_and_the_helper_is_taken_down():
    with pytest.raises(KeyError), interrupt_during_step(Improvised, "rows"):
        raise KeyError
    assert observers == []


@pytest.mark.parametrize(
    ("args", "options", "message"),
    [
        (("Improvised", "rows"), {}, "job type"),
        ((Improvised, hit), {}, "step's name"),
        ((Improvised, "rows", 1), {"after_items": 1}, "not both"),
        ((Improvised, "rows"), {"after_items": 0}, "at least 1"),
    ],
)
def test_a_point_that_makes_no_sense_is_refused(args, options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        interrupt_during_step(*args, **options)
