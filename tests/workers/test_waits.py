"""Waits and retries end on time with the stock command, which runs no scheduler."""

from datetime import timedelta
from itertools import pairwise

from django.utils import timezone

from tests.testapp.jobs.fleet import FAULT, FleetFlaky, FleetNote, FleetWaiter
from tests.workers.watching import outcomes, rq_failures, traces, wait_for


def gaps():
    return [(later - earlier) / 1e9 for earlier, later in pairwise(traces("entered"))]


def test_a_wait_frees_the_worker_and_never_ends_early(workers):
    job = FleetWaiter.enqueue(1.5)
    other = FleetNote.enqueue()

    workers.start()

    wait_for(job, "succeeded")
    assert other.latest_execution.pk < job.latest_execution.pk
    assert gaps()[0] >= 1.5
    assert outcomes(job) == ["interrupted", "succeeded"]


def test_a_wait_outlasts_redis_and_its_worker(workers, redis):
    job = FleetWaiter.enqueue(1)
    workers.start("--max-jobs", 1, wait=False).wait(60)
    redis.restart()

    workers.start()

    wait_for(job, "succeeded")
    assert gaps()[0] >= 1


def test_run_after_is_never_early(workers):
    workers.start()
    start = timezone.now()
    times = [start + timedelta(seconds=tenths / 10) for tenths in (3, 7, 12)]

    jobs = [FleetNote.using(run_after=when).enqueue() for when in times]

    for job, when in zip(jobs, times, strict=True):
        wait_for(job, "succeeded")
        assert job.latest_execution.started_at >= when


def test_retries_back_off_and_work_again_after_a_persons_resume(workers):
    FAULT.set()
    job = FleetFlaky.enqueue()
    workers.start()
    wait_for(job, "failed")
    first, second = gaps()
    assert first >= 0.3
    assert second >= 0.6

    job.resume()

    wait_for(job, "failed")
    assert outcomes(job) == ["failed"] * 6
    assert rq_failures() == []
    FAULT.take()
    job.resume()
    wait_for(job, "succeeded")


def test_a_worker_without_the_mixin_says_that_it_cannot_end_a_wait(workers):
    job = FleetWaiter.enqueue(0.1)

    workers.start(worker_class="rq.SimpleWorker").wait_for_log("can't end a wait")

    workers.start()
    wait_for(job, "succeeded")
