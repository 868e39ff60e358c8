"""What becomes of a job after an error, a stop or a crash."""

import logging
import sys
from datetime import timedelta

import pytest
from django.db import InterfaceError, InternalError, OperationalError
from django.utils import timezone

from django_continuations import CheckpointError
from django_continuations.testing import crash_during_step, interrupt_during_step
from tests.steps.jobs import Flaky, failure, finish, outcomes, reasons, run_once, run_out


@pytest.fixture
def counting(one_step):
    """A job that counts to 5, and calls `meddle` with each number first."""

    def counting(meddle=lambda index: None, **options):
        @one_step(start=0, options=options)
        def job(self, step):
            while step.cursor < 5:
                meddle(step.cursor)
                step.advance()

        return job

    return counting


def wait_of(job):
    """The seconds from the end of the last execution to the next."""
    return (job.run_after - job.latest_execution.ended_at).total_seconds()


def test_an_error_after_progress_is_recorded_and_resumed_after_a_wait(counting, caplog):
    job = run_once(counting(Flaky(3)))

    assert (job.status, job.cursor, job.resumptions) == ("enqueued", 3, 1)
    assert 5 <= wait_of(job) <= 5 + (timezone.now() - job.created_at).total_seconds()
    error = job.latest_execution.error
    assert (str(error), error.step, error.cursor) == ("ValueError: bad 3", "work", 3)
    assert "meddle(step.cursor)" in error.traceback
    [logged] = [record for record in caplog.records if record.levelno == logging.ERROR]
    assert (logged.name, logged.exc_info[0]) == ("django_continuations", ValueError)
    assert outcomes(finish(job)) == ["failed", "succeeded"]
    assert job.latest_execution.error is None


def test_an_error_that_comes_again_at_the_same_cursor_fails_the_job(counting):
    job = counting(Flaky(3, times=2))

    assert failure(job) == "ValueError: bad 3"
    assert (job.cursor, job.errors.count()) == (3, 2)


def test_checkpoints_and_changes_to_the_state_are_not_progress(one_step):
    @one_step
    def job(self, step):
        self.state["n"] = 1
        step.checkpoint()
        raise ValueError

    assert run_once(job).status == "failed"


def test_an_error_after_the_last_step_earns_one_resume(enqueued):
    @enqueued
    def job(self):
        self.step(lambda: None, name="only")
        raise ValueError

    assert outcomes(run_out(job)) == ["failed", "failed"]
    assert (job.status, job.errors.last().step) == ("failed", "")


@pytest.mark.parametrize(
    ("error", "options"),
    [
        (ValueError, {"resume_errors_after_advancing": False}),
        (KeyError, {"fail_on": LookupError}),
        (KeyError, {"fail_on": [KeyError], "retry_on": Exception}),
        (CheckpointError, {"retry_on": Exception}),
        (SystemExit, {"retry_on": BaseException}),
        (GeneratorExit, {}),
    ],
)
def test_some_errors_fail_the_job_even_after_progress(counting, error, options):
    job = run_once(counting(Flaky(3, error=error), **options))

    assert (job.status, job.cursor) == ("failed", 3)
    assert job.latest_execution.error.exception_class == error.__name__


def test_retries_back_off_run_out_and_start_afresh_when_a_person_resumes(counting):
    job = counting(Flaky(0, times=7), retry_on=ValueError, max_retries=3, resume_wait=1000)
    for least in (1000, 2000, 3600):
        assert run_once(job).status == "enqueued"
        assert least <= wait_of(job) <= least * 1.25 + 60
    assert run_once(job).status == "failed"

    assert outcomes(finish(job)) == ["failed"] * 7 + ["succeeded"]


def test_retries_are_jittered(counting):
    jobs = [counting(Flaky(0), retry_on=ValueError, resume_wait=3000) for _ in range(5)]
    run_once(jobs[0])
    for job in jobs:
        job.refresh_from_db()

    assert len({round(wait_of(job)) for job in jobs}) > 1


def test_progress_renews_the_retries(counting):
    job = counting(Flaky(0, 1, 2, 3, times=2), retry_on=ValueError, max_retries=2)

    assert run_out(job).status == "succeeded"


def test_an_error_after_progress_gets_no_more_tries_than_any_other(counting):
    job = counting(Flaky(2, times=99), retry_on=ValueError, max_retries=2)

    assert outcomes(run_out(job)) == ["failed"] * 3


def test_a_retry_keeps_the_position_with_automatic_resumes_off(counting):
    job = counting(Flaky(3), retry_on=ValueError, resume_errors_after_advancing=False)

    assert (run_once(job).status, job.cursor) == ("enqueued", 3)


@pytest.mark.parametrize("error", [OperationalError, InterfaceError, InternalError])
def test_a_dropped_connection_is_retried_unasked(counting, error):
    assert run_out(counting(Flaky(0, times=2, error=error))).status == "succeeded"


@pytest.mark.parametrize("limit", [0, 2])
@pytest.mark.parametrize("fault", [interrupt_during_step, crash_during_step])
def test_stops_and_crashes_count_against_max_resumptions(counting, fault, limit):
    job = counting(max_resumptions=limit)
    for cursor in range(2, limit + 3):
        assert job.status == "enqueued"
        with fault(type(job), "work", cursor=cursor):
            run_once(job)

    assert failure(job) == f"ResumeLimitError: The job has used up its max_resumptions of {limit}."
    assert (job.executions.count(), job.resumptions) == (limit + 1, limit)
    assert finish(job).resumptions == 0


@pytest.mark.parametrize("retry_on", [(), Exception])
def test_errors_count_against_max_resumptions_and_are_kept_as_the_cause(counting, retry_on):
    job = counting(Flaky(1, 2, 3), max_resumptions=2, retry_on=retry_on)

    assert failure(job).startswith("ResumeLimitError")
    assert "ValueError: bad 3" in job.errors.last().traceback
    assert job.cursor == 3


def test_three_crashes_in_a_row_without_progress_fail_the_job(counting):
    job = counting()
    for _ in range(3):
        assert job.status == "enqueued"
        with crash_during_step(type(job), "work", cursor=1):
            run_once(job)

    assert "3 executions in a row were lost" in failure(job)


def test_past_its_time_slice_a_job_goes_to_the_back_of_the_queue_for_free(one_step):
    seen = []

    @one_step(options={"max_runtime": timedelta(0), "max_resumptions": 0})
    def job(self, step):
        for item in step.iterate(range(3)):
            seen.append(item)

    assert (run_once(job).status, job.run_after, seen) == ("enqueued", None, [0])
    assert (finish(job).resumptions, seen) == (0, [0, 1, 2])
    assert set(reasons(job)) == {"time_slice"}


def test_project_defaults_apply_until_a_type_sets_its_own(counting, settings):
    settings.CONTINUATIONS = {"RESUME_ERRORS_AFTER_ADVANCING": False}

    assert run_once(counting(Flaky(3))).status == "failed"
    assert run_once(counting(Flaky(3), resume_errors_after_advancing=True)).status == "enqueued"


class Unprintable(Exception):
    def __str__(self):
        raise RuntimeError


class Empty(Exception):
    """Like the errors of some validation libraries, it has a length, and so can be false."""

    def __len__(self):
        return 0


@pytest.mark.parametrize(
    ("make", "text"),
    [
        (lambda: ValueError("a\0b"), "a\\x00b"),
        (lambda: ValueError("a\ud800b 🙂"), "a\\ud800b 🙂"),
        (lambda: ValueError("x" * 2**20), "characters left out"),
        (Unprintable, "<unprintable Unprintable>"),
        (lambda: Empty("none"), "none"),
        (lambda: sys.exit(0), "0"),
    ],
)
def test_any_exception_is_recorded(one_step, make, text):
    @one_step
    def job(self, step):
        raise make()

    assert run_once(job).status == "failed"
    assert text in job.latest_execution.error.message
