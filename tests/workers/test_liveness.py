"""A slow execution is left alone, a frozen one is replaced, and `is_running` tells which."""

import signal
import time
from contextlib import closing, suppress

import psutil
import pytest
from django.db import IntegrityError, connection

from django_continuations.broker.presence import Presence, Subscriptions
from django_continuations.exceptions import InvalidTransitionError
from django_continuations.execution.context import WorkerContext
from django_continuations.execution.lease import LeaseKeeper
from django_continuations.execution.store import ProgressStore
from django_continuations.models import BatchJob, Heartbeat
from django_continuations.steps.checkpoint import Checkpoint
from tests.support.workers import has_ended
from tests.testapp.jobs.fleet import (
    ARRIVED,
    FAULT,
    FINISH,
    FleetAtomicBackfill,
    FleetFreezer,
    FleetHolder,
    FleetNote,
    FleetStuck,
)
from tests.transitions.driving import Driver
from tests.workers.watching import (
    SHORT_LEASE,
    SHORT_LEASE_SECONDS,
    altered,
    finish,
    finish_with_each_row_once,
    hits,
    make_rows,
    outcomes,
    rq_failures,
    traces,
    wait_for,
    wait_for_progress,
    wait_for_sweeps,
    wait_until,
)

servers_only = pytest.mark.databases("postgresql", "mariadb")
PAST_THE_LEASE = SHORT_LEASE_SECONDS + 2
RUN_NOW = "from tests.testapp.jobs.fleet import FleetHolder; FleetHolder.run_now()"


def records(job):
    return (
        BatchJob.objects.values().get(pk=job.pk),
        list(job.events.values()),
        list(job.errors.values()),
    )


def replace_frozen_horse(workers, other_host, *, inside, parent_too):
    make_rows(8)
    FAULT.set()
    job = FleetFreezer.enqueue(inside)
    frozen = workers.start(settings=SHORT_LEASE, env=other_host())
    horse = frozen.horse()
    wait_until(lambda: horse.status() == psutil.STATUS_STOPPED)
    if parent_too:
        frozen.freeze()
    workers.start(settings=SHORT_LEASE, env=other_host())
    finish_with_each_row_once(job)
    before = records(job)

    frozen.thaw()

    wait_until(lambda: has_ended(horse))
    assert hits() == {1: 8}
    assert records(job) == before
    assert outcomes(job) == ["lost", "succeeded"]
    assert frozen.stop() == 0


@pytest.mark.parametrize("parent_too", [True, False], ids=["worker", "horse"])
def test_a_frozen_execution_is_replaced_and_commits_nothing_later(workers, other_host, parent_too):
    replace_frozen_horse(workers, other_host, inside=False, parent_too=parent_too)


@servers_only
def test_a_takeover_frees_the_locks_of_a_frozen_transaction(workers, other_host):
    replace_frozen_horse(workers, other_host, inside=True, parent_too=True)


def test_a_takeover_frees_those_locks_behind_pgbouncer_too(pgbouncer, workers, other_host):
    replace_frozen_horse(workers, other_host, inside=True, parent_too=True)


@pytest.mark.parametrize("how", ["sleep", "hold_gil", "hold_locks"])
def test_a_silent_step_is_left_alone_past_the_lease(workers, other_host, how):
    make_rows(1)
    for _ in range(2):
        workers.start(settings=SHORT_LEASE, env=other_host())

    job = FleetStuck.enqueue(how, PAST_THE_LEASE)

    wait_for(job, "succeeded")
    assert outcomes(job) == ["succeeded"]


@pytest.mark.databases("sqlite")
def test_a_job_waits_out_another_that_holds_sqlites_write_lock(workers):
    make_rows(1)
    waiting = FleetNote.using(queue="other").enqueue()
    FleetStuck.enqueue("hold_locks")
    holder = workers.start()
    wait_until(lambda: ARRIVED)
    workers.start("other").wait_for_log("left for a sweep")

    holder.kill()

    wait_for(waiting, "succeeded")
    assert rq_failures("other") == []


@servers_only
def test_a_restart_of_redis_is_not_taken_for_a_death(workers, redis, other_host):
    job = FleetStuck.enqueue("hold_gil")
    workers.start(env=other_host())
    wait_until(lambda: ARRIVED)
    workers.start(env=other_host())

    redis.restart()

    wait_for_sweeps(redis, 8)
    assert outcomes(job) == ["running"]
    assert job.is_running


@servers_only
def test_a_death_is_seen_again_after_a_restart_of_redis(workers, redis, other_host):
    job = FleetHolder.enqueue()
    worker = workers.start(env=other_host())
    wait_until(lambda: traces("entered"))
    redis.restart()
    wait_for(job, "running", presence_run=redis.client.info("server")["run_id"])

    worker.kill()

    wait_until(lambda: not job.is_running)


def test_an_outage_of_the_database_past_the_lease_replaces_nobody(
    workers, database_server, redis, other_host
):
    job = FleetStuck.enqueue("sleep")
    workers.start(settings=SHORT_LEASE, env=other_host())
    wait_until(lambda: ARRIVED)
    # The horse's parent could otherwise extend its lease.
    workers.started[0].signal(signal.SIGSTOP)
    workers.start(settings=SHORT_LEASE, env=other_host())

    database_server.stop()
    connection.close()
    time.sleep(SHORT_LEASE_SECONDS + 0.5)
    database_server.start()

    wait_for_sweeps(redis, 20)
    assert outcomes(job) == ["running"]


@servers_only
@pytest.mark.parametrize("skew", [600, -600])
def test_clocks_that_differ_cause_no_takeover_and_delay_no_recovery(
    workers, redis, other_host, skew
):
    make_rows()
    job = FleetAtomicBackfill.enqueue()
    clock = altered("WrongClock")
    first = workers.start(
        worker_class=clock, settings=SHORT_LEASE, env=other_host(SKEW_SECONDS=str(skew))
    )
    wait_for_progress()
    workers.start(worker_class=clock, settings=SHORT_LEASE, env=other_host(SKEW_SECONDS=str(-skew)))
    wait_for_sweeps(redis, 6)
    assert outcomes(job) == ["running"]

    first.kill()

    finish_with_each_row_once(job)
    assert outcomes(job) == ["lost", "succeeded"]


@pytest.mark.parametrize("is_remote", [False, True], ids=["same_host", "other_host"])
def test_is_running_follows_a_workers_process(workers, other_host, is_remote):
    job = FleetHolder.enqueue()
    assert not job.is_running
    worker = workers.start(env=other_host() if is_remote else None)
    wait_until(lambda: traces("entered"))
    assert job.is_running
    with pytest.raises(InvalidTransitionError, match="running elsewhere"):
        job.resume_now()

    worker.kill()

    wait_until(lambda: not job.is_running)
    FINISH.set()
    assert job.resume_now().succeeded
    assert outcomes(job) == ["lost", "succeeded"]


def test_is_running_follows_run_now_without_redis(workers, redis):
    redis.stop()
    process = workers.spawn("shell", "-c", RUN_NOW)
    wait_until(lambda: traces("entered"), timeout=60)
    job = FleetHolder.objects.get()
    assert job.is_running

    process.kill()

    assert not job.is_running


def test_a_worker_leaves_run_now_alone_and_fails_it_once_dead(workers, redis):
    process = workers.spawn("shell", "-c", RUN_NOW)
    workers.start()
    wait_until(lambda: traces("entered"), timeout=60)
    job = FleetHolder.objects.get()
    wait_for_sweeps(redis, 4)
    assert outcomes(job) == ["running"]

    process.kill()

    wait_for(job, "failed")
    assert outcomes(job) == ["lost"]
    job.resume()
    finish(job)


def test_a_redis_that_has_failed_one_lookup_is_not_asked_again(redis):
    subscriptions = Subscriptions()
    redis.stop()
    assert subscriptions.exists("default", "token", "run") is None
    redis.start()

    with closing(Presence("default", "token")) as presence:
        presence.subscribe()

        assert subscriptions.exists("default", "token", presence.run) is None
        assert Subscriptions().exists("default", "token", presence.run)


def test_a_sweep_asks_redis_once_however_many_executions_are_silent(redis):
    subscriptions, run = Subscriptions(), redis.client.info("server")["run_id"]
    redis.client.config_resetstat()

    found = {subscriptions.exists("default", str(token), run) for token in range(50)}

    assert found == {False}
    assert redis.client.info("stats")["total_commands_processed"] < 10


@pytest.mark.databases("postgresql")
def test_a_save_that_was_rolled_back_does_not_stand_in_for_a_heartbeat(transactional_db):
    with closing(Driver()) as driver:
        store = ProgressStore(driver.claim(FleetNote.enqueue()), WorkerContext())
        keeper = LeaseKeeper(store)
        with suppress(IntegrityError), store.transaction(lambda: None):
            store.save(Checkpoint())
            raise IntegrityError

        wait_until(lambda: keeper.keep() or Heartbeat.objects.exists(), timeout=3)
