"""The stock commands' options and django-rq's settings."""

import time
from datetime import timedelta
from operator import sub

import django_rq
import pytest
from django.conf import settings as django_settings
from django.db import transaction

from tests.testapp.jobs.fleet import (
    FINISH,
    FleetAtomicBackfill,
    FleetHolder,
    FleetNote,
    FleetStuck,
    add,
)
from tests.workers.altered import QUERY_LOG
from tests.workers.watching import (
    SIMPLE_WORKER,
    WORKER,
    altered,
    finish_with_each_row_once,
    make_rows,
    outcomes,
    rq_failures,
    traces,
    wait_for,
    wait_for_progress,
    wait_for_sweeps,
    wait_until,
)


@pytest.mark.parametrize("pool", [None, 2])
def test_a_burst_runs_dead_due_and_unsent_jobs_and_leaves_later_ones(workers, redis, pool):
    dead = FleetHolder.enqueue()
    worker = workers.start()
    wait_until(lambda: traces("entered"))
    worker.kill()
    due = FleetNote.using(run_after=timedelta(milliseconds=50)).enqueue()
    later = FleetNote.using(run_after=timedelta(hours=1)).enqueue()
    unsent = FleetNote.enqueue()
    redis.flush()
    FINISH.set()

    workers.burst(pool=pool)

    assert outcomes(dead) == ["lost", "succeeded"]
    assert outcomes(due) == outcomes(unsent) == ["succeeded"]
    assert outcomes(later) == []


def test_max_jobs_counts_executions(workers):
    jobs = [FleetNote.enqueue() for _ in range(3)]

    assert workers.start("--max-jobs", 2, wait=False).wait(60) == 0

    assert [outcomes(job) for job in jobs] == [["succeeded"], ["succeeded"], []]


def test_max_idle_time_ends_a_worker_with_nothing_to_do(workers):
    job = FleetNote.enqueue()

    worker = workers.start("--max-idle-time", 1, wait=False)

    assert worker.wait(60) == 0
    assert "idle for 1 seconds" in worker.log
    assert outcomes(job) == ["succeeded"]


def test_a_worker_takes_its_queues_in_order_and_a_job_keeps_its_queue(workers):
    make_rows()
    second = FleetNote.enqueue()
    first = FleetAtomicBackfill.using(queue="other").enqueue()
    worker = workers.start("other", "default")
    wait_for_progress()
    assert outcomes(second) == []
    worker.kill()

    workers.start("default")

    wait_for(second, "succeeded")
    wait_for(first, "enqueued")
    wait_until(lambda: django_rq.get_queue("other").count == 1)
    workers.start("default", "other")
    finish_with_each_row_once(first)


def test_rqs_scheduler_works_beside_the_sweep(workers):
    worker = workers.start("--with-scheduler")

    plain = django_rq.get_queue().enqueue_in(timedelta(seconds=1), add, 1, 2)
    job = FleetNote.using(run_after=timedelta(seconds=0.5)).enqueue()

    wait_for(job, "succeeded")
    assert wait_until(lambda: plain.return_value(refresh=True)) == 3
    assert worker.stop() == 0
    assert worker.processes() == []


@pytest.mark.parametrize("worker_class", [WORKER, SIMPLE_WORKER])
def test_a_queues_default_timeout_never_ends_a_job(workers, manage, worker_class):
    queues = {"default": {**django_settings.RQ_QUEUES["default"], "DEFAULT_TIMEOUT": 1}}
    code = "from tests.testapp.jobs.fleet import *; FleetStuck.enqueue('sleep', 2)"
    manage("shell", "-c", code, settings={"RQ_QUEUES": queues})

    workers.burst(worker_class=worker_class, settings={"RQ_QUEUES": queues})

    assert outcomes(FleetStuck.objects.get()) == ["succeeded"]
    assert rq_failures() == []


@pytest.mark.parametrize("mode", ["auto", "on_db_commit", "request_finished"])
def test_a_message_follows_the_commit_in_every_commit_mode(redis, transactional_db, settings, mode):
    settings.RQ = {"COMMIT_MODE": mode}
    # A queue of its own, since a queue reads the mode when it is first used.
    settings.RQ_QUEUES = {"default": {**settings.RQ_QUEUES["default"], "MODE": mode}}
    queue = django_rq.get_queue()

    with transaction.atomic():
        FleetNote.enqueue()
        transaction.set_rollback(True)
    with transaction.atomic():
        job = FleetNote.enqueue()
        assert queue.count == 0

    assert [message.args for message in queue.jobs] == [[job.pk]]
    assert FleetNote.objects.get() == job


@pytest.mark.databases("sqlite")
def test_an_idle_fleet_of_eight_is_quiet(workers, redis):
    def counters():
        commands = redis.client.info("stats")["total_commands_processed"]
        return time.monotonic(), len(QUERY_LOG.read_text().split()), commands

    QUERY_LOG.write_text("")
    FleetNote.using(run_after=timedelta(hours=1)).enqueue()
    fleet = [workers.start(worker_class=altered("QueryLogging"), wait=False) for _ in range(8)]
    for worker in fleet:
        worker.wait_until_ready()

    def is_quiet():
        before = counters()
        wait_for_sweeps(redis, 8)
        seconds, queries, commands = map(sub, counters(), before, strict=True)
        return 0 < queries <= 5 * seconds and commands <= 20 * seconds

    # Each worker sweeps and registers once as it starts, so the first look may be too early.
    wait_until(is_quiet)


@pytest.mark.databases("postgresql")
@pytest.mark.parametrize("worker_class", [WORKER, SIMPLE_WORKER])
def test_djangos_connection_pool_survives_forks_and_crashes(workers, redis, worker_class):
    pytest.importorskip("psycopg_pool")
    pooled = {
        alias: {**config, "OPTIONS": {"pool": True}}
        for alias, config in django_settings.DATABASES.items()
    }
    options = {"worker_class": worker_class, "settings": {"DATABASES": pooled}}
    make_rows()
    first = workers.start(**options)
    wait_for_sweeps(redis, 1)
    job = FleetAtomicBackfill.enqueue()
    wait_for_progress()
    first.kill()

    second = workers.start(**options)

    finish_with_each_row_once(job)
    wait_for(FleetNote.enqueue(), "succeeded")
    assert outcomes(job) == ["lost", "succeeded"]
    assert second.stop() == 0
    assert "Traceback" not in first.log + second.log


def test_a_worker_carries_on_without_the_apps_tables(workers, project):
    empty = {"ENGINE": "django.db.backends.sqlite3", "NAME": str(project.directory / "empty")}
    worker = workers.start(settings={"DATABASES": {"default": empty}})
    wait_for_sweeps(project.redis, 3)

    plain = django_rq.get_queue().enqueue(add, 1, 2)

    assert wait_until(lambda: plain.return_value(refresh=True)) == 3
    assert worker.log.count("Can't look for jobs to recover") == 1
