"""A deploy: the worker is asked to stop, and the next one goes on."""

import signal

import django_rq
import pytest
from rq.command import send_shutdown_command

from tests.support.variants import variant
from tests.testapp.jobs.fleet import (
    ARRIVED,
    FAULT,
    FINISH,
    FleetBackfill,
    FleetEagerCheckpoint,
    FleetForker,
    FleetInterrupter,
    FleetNote,
    FleetSlicedBackfill,
    FleetStuck,
    FleetSubprocess,
)
from tests.workers.watching import (
    SIMPLE_WORKER,
    WORKER,
    altered,
    finish,
    finish_with_each_row_once,
    hits,
    make_rows,
    outcomes,
    reasons,
    rq_failures,
    traces,
    wait_for,
    wait_for_progress,
    wait_until,
    wait_until_drained,
)

STOPS = {
    "worker_alone": lambda worker, job: worker.signal(),
    "every_process": lambda worker, job: worker.signal_all(),
    "ctrl_c": lambda worker, job: worker.signal_group(),
    "shutdown_command": lambda worker, job: send_shutdown_command(
        django_rq.get_connection(), job.latest_execution.worker_name
    ),
}


def stop_in_turn(workers, stops, *, exits=True, **options):
    make_rows()
    job = FleetBackfill.enqueue()
    for stop in stops:
        worker = workers.start(**options)
        wait_for_progress()
        STOPS[stop](worker, job)
        wait_for(job, "enqueued")
        if exits:
            assert worker.wait() == 0
        assert "Traceback" not in worker.log
    FINISH.set()
    workers.burst()

    finish_with_each_row_once(job)
    assert rq_failures() == []
    assert set(outcomes(job)[:-1]) == {"interrupted"}
    assert job.resumptions >= len(stops)
    return job


@pytest.mark.parametrize(
    "stop", [stop if stop == "every_process" else variant(stop) for stop in STOPS]
)
def test_a_backfill_stopped_three_times_handles_each_row_once(workers, stop):
    job = stop_in_turn(workers, [stop] * 3)
    assert reasons(job) == ["stopping"] * 3


def test_every_kind_of_stop_works_on_the_simple_worker(workers):
    stop_in_turn(workers, STOPS, worker_class=SIMPLE_WORKER)


def test_every_signal_stops_a_pool(workers):
    stop_in_turn(workers, ["worker_alone", "every_process", "ctrl_c"], pool=2)


@pytest.mark.parametrize("worker_class", ["rq.Worker", variant("rq.SimpleWorker")])
def test_every_kind_of_stop_works_on_rqs_own_classes(workers, worker_class):
    # They can hang at exit, after letting go of the job.
    stop_in_turn(workers, STOPS, exits=False, worker_class=worker_class)


def test_a_rolling_deploy_hands_the_job_to_the_new_worker(workers):
    make_rows()
    job = FleetBackfill.enqueue()
    old = workers.start("--name", "old")
    wait_for_progress()
    workers.start("--name", "new")

    assert old.stop() == 0

    finish_with_each_row_once(job)
    assert [execution.worker_name for execution in job.executions.all()] == ["old", "new"]


def test_a_stopped_job_goes_to_the_front_of_its_queue(workers):
    make_rows()
    job = FleetBackfill.enqueue()
    worker = workers.start()
    wait_for_progress()
    later = FleetNote.enqueue()
    worker.stop()

    workers.start()

    wait_for_progress()
    assert outcomes(later) == []
    finish_with_each_row_once(job)


def test_a_job_past_its_slice_goes_to_the_back_of_its_queue(workers):
    make_rows()
    job = FleetSlicedBackfill.enqueue()
    later = FleetNote.enqueue()

    workers.start()

    wait_for(later, "succeeded")
    assert hits()[0] > 0
    finish_with_each_row_once(job)
    assert set(reasons(job)) == {"time_slice"}
    assert job.resumptions == 0


@pytest.mark.parametrize("worker_class", [WORKER, altered("AlwaysStopping")])
def test_a_checkpoint_before_any_work_makes_no_hot_loop(workers, worker_class):
    make_rows(3)
    job = FleetEagerCheckpoint.enqueue()

    workers.start(worker_class=worker_class)

    finish_with_each_row_once(job)
    assert job.executions.count() <= 6


def test_a_stop_between_the_pop_and_the_fork_reaches_the_job(workers):
    make_rows()
    job = FleetBackfill.enqueue()

    assert workers.start(worker_class=altered("StoppedAfterPop"), wait=False).wait(60) == 0

    assert reasons(job) == ["stopping"]


def test_a_horse_survives_sigterm_before_the_job_begins(workers):
    make_rows()
    FAULT.set()
    job = FleetBackfill.enqueue()

    workers.start(worker_class=altered("StoppedAtFork"))

    wait_until(lambda: reasons(job))
    finish_with_each_row_once(job)
    assert outcomes(job) == ["interrupted", "succeeded"]
    assert rq_failures() == []


@pytest.mark.parametrize("worker_class", [WORKER, SIMPLE_WORKER])
def test_a_second_signal_ends_a_job_that_reaches_no_checkpoint(workers, worker_class):
    job = FleetStuck.enqueue("sleep")
    worker = workers.start(worker_class=worker_class)
    wait_until(lambda: ARRIVED.take())

    # RQ ignores those within a second of the first.
    wait_until(lambda: worker.signal() or not worker.running, interval=0.5)

    assert not job.is_running
    workers.start()
    wait_until(lambda: ARRIVED)
    assert job.executions.count() == 2


@pytest.mark.parametrize("worker_class", [WORKER, SIMPLE_WORKER])
def test_a_job_can_terminate_a_process_that_it_forked(workers, worker_class):
    job = FleetForker.enqueue()

    workers.start(worker_class=worker_class)

    finish(job)
    assert job.state == {"exit_code": -signal.SIGTERM}


def test_a_worker_stopped_at_the_pop_leaves_the_message_in_its_queue(workers):
    job = FleetNote.enqueue()
    queue = django_rq.get_queue()
    message_ids = queue.job_ids

    assert workers.start(worker_class=altered("StoppedAtPop"), wait=False).wait(60) == 0

    assert queue.job_ids == message_ids
    assert traces("note") == []
    workers.start()
    wait_for(job, "succeeded")
    wait_until_drained()


def test_a_subprocess_that_dies_of_the_same_signal_does_not_fail_the_job(workers):
    job = FleetSubprocess.enqueue()
    worker = workers.start()
    wait_until(lambda: ARRIVED)

    worker.signal_all()
    worker.wait()

    FINISH.set()
    workers.start()
    wait_for(job, "succeeded")
    assert job.errors.get().exception_class == "CalledProcessError"


def test_a_step_that_raises_keyboard_interrupt_fails_its_job(workers):
    job = FleetInterrupter.enqueue()

    workers.start()

    wait_for(job, "failed")
    assert outcomes(job) == ["failed"]
