"""A dead execution is recorded as lost, and its job goes on from the saved cursor."""

import django_rq
import pytest
from django.db import connection
from rq.command import send_stop_job_command

from tests.support.workers import has_ended
from tests.testapp.jobs.fleet import (
    ARRIVED,
    FAULT,
    FINISH,
    FleetAtomicBackfill,
    FleetBackfill,
    FleetForker,
    FleetHolder,
    FleetNote,
    FleetPoisoned,
    FleetStuck,
    FleetUnanswered,
    FleetUnrepeatable,
)
from tests.workers.watching import (
    SHORT_LEASE,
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
)

servers_only = pytest.mark.databases("postgresql", "mariadb")


def test_a_worker_recovers_the_job_of_its_killed_horse_each_time(workers):
    make_rows()
    job = FleetAtomicBackfill.enqueue()
    worker = workers.start()

    for _ in range(4):
        wait_for_progress()
        worker.kill_horse()

    finish_with_each_row_once(job)
    assert outcomes(job) == ["lost"] * 4 + ["succeeded"]


@pytest.mark.parametrize("worker_class", [WORKER, SIMPLE_WORKER])
def test_a_new_worker_recovers_the_job_of_a_killed_one(workers, project, worker_class):
    make_rows()
    job = FleetAtomicBackfill.enqueue()
    host = {"TMPDIR": str(project.directory)}
    earlier_files = set(project.directory.glob("*.lock"))
    worker = workers.start(worker_class=worker_class, env=host)
    wait_for_progress()
    worker.kill()

    worker = workers.start(worker_class=worker_class, env=host)

    finish_with_each_row_once(job)
    assert outcomes(job) == ["lost", "succeeded"]
    worker.stop()
    assert set(project.directory.glob("*.lock")) == earlier_files


@servers_only
def test_another_host_recovers_a_job_without_waiting_for_the_lease(workers, other_host):
    job = FleetStuck.enqueue("sleep")
    worker = workers.start(env=other_host())
    wait_until(lambda: ARRIVED.take())
    worker.kill()

    workers.start(env=other_host())

    wait_until(lambda: ARRIVED)
    assert outcomes(job) == ["lost", "running"]
    lost = job.events.get(kind="lost")
    assert lost.execution.started_at < lost.last_heartbeat_at < lost.created_at


@pytest.mark.databases("postgresql")
def test_another_host_notices_a_death_straight_after_the_claim(workers, other_host):
    job = FleetNote.enqueue()
    workers.start(worker_class=altered("KilledAfterClaim"), env=other_host(), wait=False).wait(60)

    workers.start(env=other_host())

    wait_for(job, "succeeded")
    assert outcomes(job) == ["lost", "succeeded"]


def test_without_a_transaction_a_crash_repeats_little_and_skips_nothing(workers):
    make_rows()
    job = FleetBackfill.enqueue()
    worker = workers.start()
    wait_for_progress()

    worker.kill_horse()

    finish(job)
    assert set(hits()) <= {1, 2}
    # Saves are at most a quarter of a second apart, and a row takes a tenth.
    assert hits()[2] <= 4


def test_an_orphaned_horse_stops_at_its_next_checkpoint(workers):
    make_rows()
    job = FleetBackfill.enqueue()
    worker = workers.start()
    wait_for_progress()
    workers.start()
    orphan = worker.horse()

    worker.kill_parent()

    wait_until(lambda: has_ended(orphan))
    finish_with_each_row_once(job)
    assert reasons(job) == ["stopping"]


def test_a_process_that_the_job_forked_does_not_keep_it_alive(workers):
    job = FleetForker.enqueue()
    worker = workers.start(worker_class=SIMPLE_WORKER)
    wait_until(lambda: ARRIVED)

    worker.kill_parent()

    assert worker.processes()
    assert not job.is_running


@pytest.mark.parametrize("worker_class", [WORKER, SIMPLE_WORKER])
def test_stop_in_django_rqs_admin_pauses_the_job(workers, worker_class):
    make_rows()
    job = FleetBackfill.enqueue()
    (message,) = django_rq.get_queue().jobs
    workers.start(worker_class=worker_class)
    wait_for_progress()

    send_stop_job_command(django_rq.get_connection(), message.id)

    wait_for(job, "paused")
    assert job.events.get(kind="paused").actor == "RQ's stop command"
    job.resume()
    finish_with_each_row_once(job)
    assert outcomes(job) == ["interrupted", "succeeded"]


def test_stop_in_django_rqs_admin_kills_a_job_that_hangs_and_leaves_it_paused(workers):
    job = FleetStuck.enqueue("sleep")
    (message,) = django_rq.get_queue().jobs
    workers.start(settings=SHORT_LEASE)
    wait_until(lambda: ARRIVED)

    send_stop_job_command(django_rq.get_connection(), message.id)
    wait_for(job, "paused")
    wait_until(lambda: rq_failures())
    django_rq.get_queue().failed_job_registry.requeue(message.id)

    wait_until(lambda: message.is_finished)
    assert outcomes(job) == ["lost"]


def test_an_item_that_always_kills_the_process_fails_the_job(workers):
    make_rows(6)
    FAULT.set()
    job = FleetPoisoned.enqueue()

    workers.start()

    wait_for(job, "failed")
    # The first made progress, so it doesn't count.
    assert outcomes(job) == ["lost"] * 4
    assert "3 executions in a row were lost without progress" in job.errors.get().message
    FAULT.take()
    job.resume()
    finish_with_each_row_once(job)


def test_a_crash_in_a_step_that_is_not_repeatable_waits_for_a_person(workers):
    job = FleetUnrepeatable.enqueue()
    worker = workers.start()
    wait_until(lambda: traces("entered"))

    worker.kill_horse()

    wait_for(job, "failed")
    assert "not repeatable" in job.errors.get().message
    assert len(traces("entered")) == 1


@pytest.mark.parametrize(("action", "status"), [("pause", "paused"), ("cancel", "cancelled")])
def test_a_pending_request_is_honoured_when_the_worker_dies(workers, action, status):
    job = FleetStuck.enqueue("sleep")
    worker = workers.start()
    wait_until(lambda: ARRIVED)
    getattr(job, action)()
    assert job.status == "running"
    worker.kill()

    workers.start()

    wait_for(job, status)
    assert outcomes(job) == ["lost"]


def test_a_job_that_cannot_be_recovered_holds_up_no_other(workers):
    broken = FleetHolder.enqueue()
    worker = workers.start()
    wait_until(lambda: traces("entered"))
    worker.kill()
    broken.executions.all().delete()
    due = FleetNote.enqueue()
    django_rq.get_queue().empty()

    worker = workers.start()

    wait_for(due, "succeeded")
    assert "Can't look for jobs to recover" in worker.log


@pytest.mark.parametrize("worker_class", [WORKER, SIMPLE_WORKER])
@pytest.mark.parametrize("fault", ["drop_connections", "restart"])
def test_a_job_goes_on_after_the_database_fails(workers, database_server, fault, worker_class):
    make_rows()
    job = FleetAtomicBackfill.enqueue()
    workers.start(worker_class=worker_class)
    wait_for_progress()

    getattr(database_server, fault)()
    connection.close()

    finish_with_each_row_once(job)
    assert outcomes(job) == ["failed", "succeeded"]
    assert job.errors.get().exception_class in ("OperationalError", "InterfaceError")


@pytest.mark.parametrize("worker_class", [WORKER, SIMPLE_WORKER])
def test_a_message_taken_while_the_database_is_down_is_sent_again(
    workers, database_server, worker_class
):
    job = FleetNote.enqueue()
    database_server.stop()
    connection.close()
    # MariaDB's system checks need the server.
    worker = workers.start("--skip-checks", worker_class=worker_class)
    worker.wait_for_log("left for a sweep")

    database_server.start()

    wait_for(job, "succeeded")
    assert rq_failures() == []


def test_the_stored_cursor_is_believed_when_a_commit_goes_unanswered(workers):
    make_rows(6)
    FAULT.set()
    job = FleetUnanswered.enqueue()

    workers.start()

    finish_with_each_row_once(job)
    assert outcomes(job) == ["failed", "succeeded"]


def test_crashes_behind_pgbouncer_repeat_nothing(pgbouncer, workers, other_host):
    make_rows()
    job = FleetAtomicBackfill.enqueue()
    worker = workers.start(env=other_host())
    wait_for_progress()
    worker.kill()
    FINISH.set()

    workers.start(env=other_host())

    finish_with_each_row_once(job)
    assert outcomes(job) == ["lost", "succeeded"]
