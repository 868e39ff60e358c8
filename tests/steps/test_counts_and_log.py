"""`step.count()` is exact, and `step.log` outlives a rollback."""

import logging
from contextlib import suppress

import pytest

from django_continuations.execution import log
from django_continuations.models import BatchJob
from django_continuations.testing import assert_resumable
from tests.steps.items import really_commits
from tests.steps.jobs import Flaky, failure, finish, run_once


def in_a_loop(step):
    step.count("before")
    for outer in step.iterate(range(2)):
        step.count("outer")
        for _ in step.iterate(range(2)):
            with suppress(KeyError), step.atomic():
                step.count("inner", 10)
                if outer:
                    raise KeyError
    step.count("after")


def by_hand(step):
    for number in range(step.cursor or 0, 3):
        step.count("inner")
        step.set(number + 1)


@pytest.mark.parametrize(
    ("work", "counts"),
    [(in_a_loop, {"before": 1, "outer": 2, "inner": 20, "after": 1}), (by_hand, {"inner": 3})],
)
def test_counts_are_exact_after_any_stop_or_crash(define, work, counts):
    job_type = define(lambda self: self.step(work))

    assert assert_resumable(job_type, observe=lambda: job_type.objects.get().counts) == counts


def test_counts_add_up_over_steps_and_shares_and_a_restart_takes_back_its_own(enqueued):
    seen = []

    @enqueued
    def job(self):
        self.step(lambda step: step.count("n"), name="first")

        @self.step(partitions=2)
        def second(step):
            seen.append(BatchJob.objects.get(pk=self.parent_job_id).counts["n"])
            step.count("n", 10)

        self.step(lambda: seen.append(self.counts["n"]), name="third")

    assert (finish(job).counts, seen) == ({"n": 21}, [1, 11, 21])
    job.restart(from_step="second")
    assert job.counts == {"n": 1}
    assert finish(job).counts == {"n": 21}


def test_a_pause_at_a_steps_start_counts_the_step_before_once(enqueued):
    @enqueued
    def job(self):
        if self.step(lambda step: step.count("n"), name="first"):
            # As from another process, so that only the next save learns of it.
            BatchJob.objects.update(requested_status="paused")
        self.step(lambda: None, name="second")

    assert (run_once(job).status, job.current_step, job.counts) == ("paused", None, {"n": 1})


@pytest.mark.parametrize("arguments", [(5,), ("",), ("a\nb",), ("n", 1.5), ("n", "1")], ids=ascii)
def test_a_count_that_makes_no_sense_is_refused(one_step, arguments):
    assert "must be" in failure(one_step(lambda self, step: step.count(*arguments)))


@really_commits
@pytest.mark.parametrize("options", [{}, {"atomic": True}, {"parallel": 2}], ids=str)
def test_a_line_is_stored_with_its_item_masked_and_despite_a_rollback(define, caplog, options):
    @define
    def job_type(self, password):
        @self.step(each=["a"], **options)
        def work(item, step):
            step.log.debug("Too fine.")
            step.log.info("Using %s", password)
            try:
                raise KeyError(password)
            except KeyError:
                step.log.exception("100% wrong")
                raise

    job = job_type.enqueue("hunter2!")
    assert run_once(job).status == "failed"

    info, error = job.log_lines
    assert (info.level, info.step, info.item, info.message) == (20, "work", 0, "Using ********")
    assert error.level == logging.ERROR
    assert error.message.startswith("100% wrong\nTraceback")
    assert error.message.endswith("KeyError: '********'")
    [handled] = [record for record in caplog.records if record.getMessage() == error.message]
    assert (handled.job_id, handled.funcName) == (job.pk, "work")
    assert "hunter2" not in caplog.text


def test_a_long_log_loses_its_middle(one_step, monkeypatch):
    monkeypatch.setattr(log, "FIRST_LINES", 2)
    monkeypatch.setattr(log, "LAST_LINES", 3)
    flaky = Flaky(4)

    @one_step
    def job(self, step):
        for number in step.iterate(range(30)):
            flaky(number)
            step.log.info("%d", number)

    assert [line.message for line in finish(job).log_lines] == ["0", "1", "27", "28", "29"]


def test_a_jobs_log_holds_its_shares_lines(one_step):
    job = one_step(lambda self, step: step.log.warning(step.partition), partitions=2)

    assert [line.message for line in finish(job).log_lines] == ["0", "1"]
