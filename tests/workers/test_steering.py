"""Pausing and cancelling a job that a worker holds, and ending one that hangs."""

import pytest

from tests.testapp.jobs.fleet import (
    ARRIVED,
    FleetBackfill,
    FleetNote,
    FleetStuck,
    FleetWatchedHolder,
    FleetWatchedStuck,
    hit,
)
from tests.workers.watching import (
    ROWS,
    SIMPLE_WORKER,
    WORKER,
    finish,
    finish_with_each_row_once,
    handled,
    hits,
    make_rows,
    outcomes,
    reasons,
    rq_failures,
    traces,
    wait_for,
    wait_for_progress,
    wait_for_sweeps,
    wait_until,
)

# Only a process of its own can be taken from code that swallows every exception.
HANGS = [
    *((WORKER, how) for how in ("sleep", "hold_locks", "query", "swallow")),
    *((SIMPLE_WORKER, how) for how in ("sleep", "query")),
]
hangs = pytest.mark.parametrize(
    ("worker_class", "how"), HANGS, ids=lambda value: value.rpartition(".")[2]
)


def assert_worker_and_locks_are_free():
    wait_for(FleetNote.enqueue(), "succeeded")
    hit(0)
    assert hits() == {1: 1}


def test_a_running_job_pauses_resumes_and_cancels(workers):
    make_rows()
    job = FleetBackfill.enqueue()
    workers.start()
    wait_for_progress()

    job.pause()
    wait_for(job, "paused")
    assert job.progress.done == handled()
    job.resume()
    wait_for_progress()
    job.cancel()
    wait_for(job, "cancelled")

    assert hits() == {1: job.progress.done, 0: ROWS - job.progress.done}
    assert reasons(job) == ["paused", "cancelled"]
    assert rq_failures() == []


def test_a_pause_needs_no_redis(workers, redis):
    make_rows()
    job = FleetBackfill.enqueue()
    workers.start()
    wait_for_progress()
    redis.stop()

    job.pause()

    wait_for(job, "paused")
    job.resume()
    redis.start()
    finish_with_each_row_once(job)


def test_deleting_a_hung_job_after_a_forced_cancel_troubles_no_worker(workers):
    job = FleetStuck.enqueue("sleep")
    workers.start()
    wait_until(lambda: ARRIVED)
    job.cancel(force=True)

    job.delete()

    wait_for(FleetNote.enqueue(), "succeeded")
    assert rq_failures() == []


@pytest.mark.combinations
@hangs
def test_stall_timeout_fails_a_hung_job(workers, worker_class, how):
    make_rows(1)
    job = FleetWatchedStuck.enqueue(how)

    workers.start(worker_class=worker_class)

    wait_for(job, "failed")
    assert outcomes(job) == ["failed"]
    assert job.errors.get().exception_class == "StallError"
    assert_worker_and_locks_are_free()


def test_stall_timeout_spares_a_job_that_checkpoints(workers, redis):
    job = FleetWatchedHolder.enqueue()
    workers.start(pool=2)
    wait_until(lambda: traces("entered"))

    wait_for_sweeps(redis, 10)

    finish(job)
    assert outcomes(job) == ["succeeded"]


@pytest.mark.combinations
@hangs
def test_a_forced_cancel_ends_a_hung_job(workers, worker_class, how):
    make_rows(1)
    job = FleetStuck.enqueue(how)
    workers.start(worker_class=worker_class)
    wait_until(lambda: ARRIVED)

    job.cancel(force=True)

    assert job.status == "cancelled"
    assert not job.is_running
    assert_worker_and_locks_are_free()
    assert set(outcomes(job)) <= {"interrupted", "failed"}
    assert FleetStuck.objects.get().status == "cancelled"
