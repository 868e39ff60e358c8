"""Recovery goes on while every worker is busy, and a busy fleet needs few connections."""

import signal
from datetime import timedelta
from statistics import mean

import django_rq
import psutil
import pytest

from django_continuations.models import BatchJob
from django_continuations.workers import sweeper
from tests.support.workers import send
from tests.testapp.jobs.fleet import ARRIVED, FleetNote, FleetStuck, nap
from tests.workers.watching import (
    SHORT_LEASE,
    SIMPLE_WORKER,
    WORKER,
    make_rows,
    outcomes,
    wait_for,
    wait_for_sweeps,
    wait_until,
)


@pytest.mark.parametrize("worker_class", [WORKER, SIMPLE_WORKER])
def test_a_worker_that_is_busy_with_a_plain_job_recovers_anothers(workers, worker_class):
    django_rq.get_queue("other").enqueue(nap, 600)
    workers.start("other", worker_class=worker_class)
    wait_until(lambda: ARRIVED.take())
    job = FleetStuck.enqueue("sleep")
    doomed = workers.start()
    wait_until(lambda: ARRIVED)

    doomed.kill()

    wait_for(job, "enqueued")
    assert outcomes(job) == ["lost"]


@pytest.mark.databases("postgresql", "mariadb")
@pytest.mark.parametrize("how", ["hold_locks", "hold_locks_in_thread"])
def test_a_worker_that_is_blocked_by_a_frozen_ones_lock_frees_it(workers, other_host, how):
    make_rows(1)
    holder = FleetStuck.using(queue="other").enqueue(how)
    frozen = workers.start("other", settings=SHORT_LEASE, env=other_host())
    wait_until(lambda: ARRIVED)
    blocked = FleetStuck.enqueue("hold_locks", 0)
    workers.start(settings=SHORT_LEASE, env=other_host())
    wait_for(blocked, "running")

    frozen.freeze()

    wait_for(blocked, "succeeded")
    wait_for(holder, "enqueued")
    assert (outcomes(holder), outcomes(blocked)) == (["lost"], ["succeeded"])


@pytest.mark.databases("postgresql")
def test_a_slow_job_keeps_one_connection_and_the_fleet_one_more(workers, redis, database_server):
    def connections():
        query = "SELECT count(*) FROM pg_stat_activity WHERE application_name LIKE 'fleet%'"
        wait_for_sweeps(redis, 0)
        return database_server.execute(query)[0][0]

    jobs = [FleetStuck.enqueue("sleep") for _ in range(5)]
    workers.start(pool=5, env={"PGAPPNAME": "fleet"})
    for job in jobs:
        wait_for(job, "running")

    wait_until(lambda: mean(connections() for _ in range(6)) == 6)


@pytest.mark.databases("sqlite")
def test_a_worker_replaces_its_companion_and_takes_it_along_when_killed(workers, redis):
    worker = workers.start()
    wait_for_sweeps(redis, 0)
    (companion,) = worker.processes()[1:]
    assert psutil.Process(worker.pid).children() == []

    send([companion], signal.SIGKILL)

    wait_for(FleetNote.using(run_after=timedelta(seconds=0.3)).enqueue(), "succeeded")
    worker.kill_parent()
    wait_until(lambda: worker.processes() == [])


def test_a_backlog_that_comes_due_delays_no_other_queue(redis, transactional_db, monkeypatch):
    monkeypatch.setattr(sweeper, "BATCH", 2)
    for queue in ["default"] * 5 + ["other"]:
        FleetNote.using(queue=queue, run_after=timedelta(hours=1)).enqueue()
    BatchJob.objects.update(wake_at=1.0)
    BatchJob.objects.filter(queue_name="other").update(wake_at=2.0)

    sweeper.Sweeper("default").sweep()

    assert [django_rq.get_queue(name).count for name in ("default", "other")] == [2, 1]
