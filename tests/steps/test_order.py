"""Code that no longer matches the saved position stops loudly."""

from contextlib import suppress

import pytest

from django_continuations.testing import interrupt_during_step
from tests.steps.jobs import failure, finish, run_once


@pytest.fixture
def stopped_in_c(enqueued):
    """A job that has finished a and b, and is at cursor 1 of c. A test edits its `names`."""
    names, log = list("abcd"), []

    def count(step):
        while step.cursor < 2:
            log.append(f"{step.name}{step.cursor}")
            step.advance()

    @enqueued
    def job(self):
        for name in names:
            self.step(count, name=name, start=0)

    with interrupt_during_step(type(job), "c", cursor=1):
        run_once(job)
    log.clear()
    return job, names, log


@pytest.mark.parametrize(
    ("new_code", "message"),
    [
        ("", "Found the end of perform(), but expected step 'a'"),
        ("a", "Found the end of perform(), but expected step 'b'"),
        ("ab", "Found the end of perform(), but expected step 'c'"),
        ("axcd", "Found step 'x', but expected 'b'"),
        ("bacd", "Found step 'b', but expected 'a'"),
        ("axbcd", "Found step 'x', but expected 'b'"),
        ("abxcd", "Found step 'x', but expected 'c'"),
        ("abd", "Found step 'd', but expected 'c'"),
    ],
)
def test_changed_steps_fail_the_job_until_they_are_put_back(stopped_in_c, new_code, message):
    job, names, log = stopped_in_c
    names[:] = new_code

    assert failure(job).startswith(f"InvalidStepError: {message}")
    assert (job.completed_steps, job.current_step, job.cursor, log) == (["a", "b"], "c", 1, [])

    names[:] = "abcd"
    finish(job)
    assert log == ["c1", "d0", "d1"]


@pytest.mark.parametrize("new_code", ["abc", "abcx", "abcxd"])
def test_steps_past_the_saved_position_may_change(stopped_in_c, new_code):
    job, names, _ = stopped_in_c
    names[:] = new_code

    assert finish(job).completed_steps == names


def test_a_name_may_be_reached_only_once(enqueued):
    @enqueued
    def job(self):
        self.step(lambda: None, name="same")
        self.step(lambda: None, name="same")

    assert "Step 'same' was reached twice" in failure(job)


def test_a_step_inside_another_fails_even_if_the_error_is_caught(enqueued):
    @enqueued
    def job(self):
        @self.step
        def outer():
            with suppress(Exception):
                self.step(lambda: None, name="inner")

    assert "Step 'inner' can't start inside step 'outer'" in failure(job)
    assert job.completed_steps == []


@pytest.mark.parametrize(
    ("goes_on", "message"),
    [(True, "Found step 'next', but expected 'broken'"), (False, "'broken' did not finish")],
)
def test_catching_an_error_outside_its_step_does_not_finish_the_step(enqueued, goes_on, message):
    @enqueued
    def job(self):
        with suppress(ZeroDivisionError):
            self.step(lambda: 1 / 0, name="broken")
        if goes_on:
            self.step(lambda: None, name="next")

    assert message in failure(job)
    assert job.current_step == "broken"
