"""How `assert_resumable` runs a job: what it tries, what it leaves, and what it says."""

from itertools import count
from unittest import mock

import pytest
from django.db import transaction
from django.test import TestCase, TransactionTestCase

from django_continuations.models import BatchJob
from django_continuations.testing import assert_resumable
from django_continuations.testing.observations import difference
from tests.testapp.jobs.improvised import Improvised
from tests.testapp.models import Row
from tests.testing.counting import at_least_once, exactly_once, hits


def faults_tried(define, items, **options):
    """Return how each run's first execution ended, and the cursor that it left."""
    tried = []

    def walk(step):
        for _ in step.iterate(range(items)):
            pass

    def observe():
        ending = Improvised.objects.get().executions.first().ending
        tried.append((ending.kind, ending.cursor))

    assert_resumable(define(lambda self: self.step(walk)), observe=observe, **options)
    return tried


def test_a_short_job_is_stopped_and_then_crashed_at_each_position(db, define, caplog):
    assert faults_tried(define, 2) == [
        ("succeeded", None),
        *[("interrupted", cursor) for cursor in (0, 1)],
        *[("lost", cursor) for cursor in (None, 0, 1)],
        # At the end of perform().
        ("lost", None),
        # With neither item saved.
        ("lost", None),
    ]
    assert caplog.text == ""


def test_a_long_job_is_sampled_and_the_log_says_so(db, define, caplog, monkeypatch):
    monkeypatch.setattr("django_continuations.testing.trials.POINT_BUDGET", 100)
    assert len(faults_tried(define, 30)) == 1 + 12
    assert "sampled 12 of its 72 faults, with seed=0." in caplog.text


def test_a_sample_follows_its_seed_and_keeps_the_ends_of_each_step(db, define):
    first, same, other = (faults_tried(define, 30, sample=10, seed=seed) for seed in (1, 1, 2))
    assert first == same != other
    assert {("interrupted", 0), ("interrupted", 29), ("lost", None), ("lost", 29)} < set(other)


def test_a_failure_in_a_sample_says_so(rows, define):
    with pytest.raises(AssertionError, match=r"(?s)not resumable.*sampled 9 of .* seed=3"):
        assert_resumable(define(at_least_once), observe=hits, sample=9, seed=3)


def test_the_database_is_left_as_it_was_and_other_jobs_do_not_run(rows, define):
    bystander = define(exactly_once).enqueue()
    assert assert_resumable(Improvised, observe=hits) == [1] * 4
    assert (hits(), list(BatchJob.objects.filter(status="enqueued"))) == ([0] * 4, [bystander])


def test_commit_hooks_of_the_set_up_are_left_alone(db, define):
    hook = mock.Mock()
    transaction.on_commit(hook)
    assert_resumable(define(exactly_once), observe=hits)
    hook.assert_not_called()


def test_the_calls_of_a_mock_can_be_observed(db, define):
    send = mock.Mock()
    job_type = define(lambda self: self.step(lambda: send(to="a"), name="send", repeatable=False))
    observed = assert_resumable(
        job_type, observe=lambda: send.call_args_list, reset=send.reset_mock
    )
    assert observed == [mock.call(to="a")]


def test_an_observation_that_differs_by_itself_is_not_blamed_on_a_fault(rows, define):
    with pytest.raises(AssertionError, match=r"(?s)two runs with no fault differ.*reset\(\)"):
        assert_resumable(define(exactly_once), observe=count().__next__)


def test_a_fault_that_could_not_be_tried_is_not_taken_for_a_pass(db, define):
    inbox = [1, 2]

    def drain(step):
        while inbox:
            step.set(inbox.pop())

    with pytest.raises(AssertionError, match="passed fewer checkpoints in step 'drain'"):
        assert_resumable(define(lambda self: self.step(drain)), observe=lambda: inbox)


def test_an_exception_in_observe_gets_a_note_that_names_the_fault(rows, define):
    def observe():
        assert hits() == [1] * 4

    with pytest.raises(AssertionError, match="in the run with a crash in step 'rows'"):
        assert_resumable(define(at_least_once), observe=observe)
    assert hits() == [0] * 4


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"observe": [1]}, "observe takes a function"),
        ({"arguments": [1]}, "arguments takes a dict"),
        ({"arguments": {"size": 1}}, "unexpected keyword argument 'size'"),
        ({"sample": 0}, "at least 1"),
    ],
)
def test_options_that_make_no_sense_are_refused(db, options, message):
    with pytest.raises((TypeError, ValueError), match=message):
        assert_resumable(Improvised, **{"observe": hits, **options})


def test_a_difference_deep_in_a_long_list_is_shown_briefly():
    expected = list(range(50_000))
    shown = difference(expected, expected[:40_000] + expected[40_001:], "with the stop")
    assert "\n- 40000,\n" in shown
    assert shown.endswith("Missing (1): 40000")
    assert len(shown) < 1000


def test_a_difference_in_order_alone_is_called_that():
    assert "The items are the same" in difference([1, 2], [2, 1], "with the stop")


class InDjangoTestCases:
    def setUp(self):
        Row.objects.bulk_create(Row(value=value) for value in range(2))

    def test_a_correct_job_passes(self):
        with mock.patch.object(Improvised, "perform", exactly_once):
            assert assert_resumable(Improvised, observe=hits) == [1, 1]

    def test_a_faulty_job_fails(self):
        with mock.patch.object(Improvised, "perform", at_least_once):
            self.assertRaisesMessage(
                AssertionError, "+[2, 1]", assert_resumable, Improvised, observe=hits
            )


class InTestCase(InDjangoTestCases, TestCase):
    pass


class InTransactionTestCase(InDjangoTestCases, TransactionTestCase):
    pass
