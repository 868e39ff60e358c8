"""Plain RQ jobs behave as they do on RQ's own workers."""

import django_rq
import pytest
from rq.job import JobStatus

from tests.testapp.jobs.fleet import ARRIVED, add, divide, has_database_connection, nap
from tests.testapp.jobs.plain import leave_trace
from tests.workers.watching import (
    SIMPLE_WORKER,
    WORKER,
    altered,
    rq_failures,
    traces,
    wait_for_sweeps,
    wait_until,
)


def wait_for_end(job):
    wait_until(lambda: job.get_status() in (JobStatus.FINISHED, JobStatus.FAILED))
    return job.latest_result()


@pytest.mark.parametrize("worker_class", [WORKER, SIMPLE_WORKER])
def test_results_failures_and_timeouts_are_recorded_by_rq(workers, worker_class):
    queue = django_rq.get_queue()
    good = queue.enqueue(add, 1, 2)
    bad = queue.enqueue(divide, 1, 0)
    slow = queue.enqueue(nap, 60, job_timeout=1)
    unreadable = queue.enqueue(add, 1, 2)
    queue.connection.hset(unreadable.key, "data", b"not a pickle")

    workers.burst(worker_class=worker_class)

    assert good.return_value() == 3
    assert "ZeroDivisionError" in bad.latest_result().exc_string
    assert "JobTimeoutException" in slow.latest_result().exc_string
    assert set(rq_failures()) == {bad.id, slow.id, unreadable.id}


def test_a_horse_does_not_inherit_the_sweeps_database_connection(workers, redis):
    workers.start()
    wait_for_sweeps(redis, 2)

    job = django_rq.get_queue().enqueue(has_database_connection)

    assert wait_for_end(job).return_value is False


@pytest.mark.parametrize("worker_class", [WORKER, SIMPLE_WORKER])
def test_a_warm_stop_lets_the_job_finish(workers, worker_class):
    job = django_rq.get_queue().enqueue(nap, 1)
    worker = workers.start(worker_class=worker_class)
    wait_until(lambda: ARRIVED)

    assert worker.stop() == 0

    assert job.return_value() == "rested"


def test_a_killed_horse_fails_the_job(workers):
    job = django_rq.get_queue().enqueue(nap, 60)
    worker = workers.start()
    wait_until(lambda: ARRIVED)

    worker.kill_horse()

    assert "Work-horse terminated unexpectedly" in wait_for_end(job).exc_string


@pytest.mark.parametrize("moment", ["StoppedAtPop", "StoppedAfterPop"])
def test_sigterm_with_the_message_in_hand_loses_no_job(workers, moment):
    django_rq.get_queue().enqueue(leave_trace, "plain")

    stopped = workers.start("default", "other", worker_class=altered(moment), wait=False)
    assert stopped.wait(60) == 0
    workers.burst()

    assert len(traces("plain")) == 1


def test_an_idle_worker_stops_cleanly(workers, redis):
    worker = workers.start()

    assert worker.stop() == 0

    assert redis.client.smembers("rq:workers") == set()
    assert "Traceback" not in worker.log
