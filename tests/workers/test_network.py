"""A short pause costs no execution its job, and a worker that is cut off from SQL keeps none."""

import signal
import time

import django_rq
import pytest
from django.conf import settings
from django.db import connection, transaction

from django_continuations.models import BatchJob, Heartbeat
from tests.support.network import Link, through
from tests.testapp.jobs.fleet import ARRIVED, FleetAtomicBackfill, FleetNote, FleetStuck, add
from tests.workers.watching import (
    SHORT_LEASE,
    SIMPLE_WORKER,
    WORKER,
    finish_with_each_row_once,
    make_rows,
    outcomes,
    wait_for,
    wait_for_progress,
    wait_for_sweeps,
    wait_until,
)

servers_only = pytest.mark.databases("postgresql", "mariadb")
quick_sweeps = {"CONTINUATIONS": {"SWEEP_INTERVAL": 0.1}}


def run_plain_job():
    plain = django_rq.get_queue(commit_mode="auto").enqueue(add, 1, 2)
    assert wait_until(lambda: plain.return_value(refresh=True)) == 3


def test_a_pause_of_both_links_is_not_taken_for_a_death(
    workers, redis, database_link, redis_link, other_host
):
    make_rows()
    job = FleetAtomicBackfill.enqueue()
    workers.start("other", env=other_host(), settings=quick_sweeps)
    workers.start(env=other_host(**through(database_link, redis_link)), settings=quick_sweeps)
    wait_for_progress()

    database_link.pause()
    redis_link.pause()
    wait_for_sweeps(redis, 20)
    redis_link.resume()
    wait_for_sweeps(redis, 10)
    assert job.is_running
    database_link.resume()

    finish_with_each_row_once(job)
    assert outcomes(job) == ["succeeded"]


@servers_only
def test_a_subscription_that_redis_drops_is_not_taken_for_a_death(workers, redis, other_host):
    job = FleetStuck.enqueue("sleep")
    # The execution has three sweeps to speak up, and the machine may be busy.
    slow_sweeps = {"CONTINUATIONS": {"SWEEP_INTERVAL": 1}}
    workers.start("other", env=other_host(), settings=slow_sweeps)
    with Link(redis.port) as link:
        workers.start(env=other_host(**through(redis_link=link)), settings=slow_sweeps)
        wait_until(lambda: ARRIVED)

    wait_until(lambda: Heartbeat.objects.filter(presence_run="").exists())
    wait_for_sweeps(redis, 4)
    assert outcomes(job) == ["running"]
    assert job.is_running


def test_a_worker_whose_links_to_sql_go_silent_loses_its_job(workers, database_link, other_host):
    make_rows()
    job = FleetAtomicBackfill.enqueue()
    workers.start(env=other_host(**through(database_link)), settings=SHORT_LEASE)
    wait_for_progress()
    workers.start(env=other_host(), settings=SHORT_LEASE)

    database_link.pause()

    finish_with_each_row_once(job)
    assert outcomes(job) == ["lost", "succeeded"]


@pytest.mark.parametrize("worker_class", [WORKER, SIMPLE_WORKER])
def test_a_lone_worker_gives_up_connections_that_have_gone_silent(
    workers, database_link, worker_class
):
    make_rows()
    job = FleetAtomicBackfill.enqueue()
    workers.start(worker_class=worker_class, env=through(database_link), settings=SHORT_LEASE)
    wait_for_progress()

    database_link.silence_open_connections()

    finish_with_each_row_once(job)
    assert outcomes(job) == ["failed", "succeeded"]


@servers_only
def test_a_long_query_is_not_taken_for_a_silent_connection(workers):
    make_rows(1)
    job = FleetStuck.enqueue("query")
    workers.start(settings=SHORT_LEASE)
    wait_until(lambda: ARRIVED)
    heartbeats = set()

    wait_until(lambda: heartbeats.update(Heartbeat.objects.values_list()) or len(heartbeats) > 6)

    assert outcomes(job) == ["running"]
    job.cancel(force=True)


def test_plain_jobs_run_and_a_stop_works_while_the_database_hangs(workers, redis, database_link):
    worker = workers.start(env=through(database_link))
    wait_for_sweeps(redis, 1)
    database_link.pause()
    wait_for_sweeps(redis, 2)

    run_plain_job()

    assert worker.stop() == 0
    wait_until(lambda: worker.processes() == [])


@pytest.mark.databases("postgresql")
def test_a_lock_on_the_jobs_table_holds_up_no_plain_job_and_piles_up_no_sessions(
    workers, database_server
):
    def waiting():
        query = "SELECT pid FROM pg_stat_activity WHERE wait_event_type = 'Lock'"
        return database_server.execute(query)

    workers.start(settings=SHORT_LEASE)
    with transaction.atomic(), connection.cursor() as cursor:
        cursor.execute(f"LOCK TABLE {BatchJob._meta.db_table}")
        (first,) = wait_until(waiting)

        run_plain_job()

        wait_until(lambda: (sessions := waiting()) and first not in sessions)
        assert len(waiting()) <= 1


@pytest.mark.databases("postgresql")
def test_a_claim_that_waits_for_a_lock_gives_way_to_the_plain_job_behind_it(workers):
    job = FleetNote.enqueue()
    with transaction.atomic(), connection.cursor() as cursor:
        cursor.execute(f"LOCK TABLE {BatchJob._meta.db_table}")
        workers.start(settings=SHORT_LEASE)

        run_plain_job()

    wait_for(job, "succeeded")
    assert outcomes(job) == ["succeeded"]


@pytest.mark.databases("sqlite")
def test_an_idle_worker_outlasts_a_redis_that_is_out_of_memory(workers, redis):
    worker = workers.start(settings=quick_sweeps)
    errors = redis.client.info("stats")["total_error_replies"]
    redis.client.config_set("maxmemory", 1)
    wait_until(lambda: redis.client.info("stats")["total_error_replies"] > errors + 3)
    redis.client.config_set("maxmemory", 0)

    run_plain_job()

    assert worker.stop() == 0


@pytest.mark.databases("sqlite")
def test_the_keys_and_channels_that_the_docs_name_are_enough(workers, redis):
    rules = "on >secret ~rq:* &rq:* &continuations:* +@all -@dangerous +info"
    redis.client.execute_command("ACL", "SETUSER", "app", *rules.split())
    queue = {**settings.RQ_QUEUES["default"], "USERNAME": "app", "PASSWORD": "secret"}
    job = FleetNote.enqueue()
    redis.flush()

    workers.start(settings={"RQ_QUEUES": {"default": queue}})

    wait_for(job, "succeeded")
    # RQ itself tries CLIENT LIST, and does without.
    assert {entry["object"] for entry in redis.client.acl_log()} <= {"client|list"}


@pytest.mark.databases("sqlite")
def test_a_worker_that_may_use_only_rqs_channels_still_sweeps(workers, redis):
    redis.client.execute_command(
        "ACL", "SETUSER", "app", *["on", ">secret", "~rq:*", "&rq:*", "+@all"]
    )
    queue = {**settings.RQ_QUEUES["default"], "USERNAME": "app", "PASSWORD": "secret"}
    job = FleetNote.enqueue()
    redis.flush()

    worker = workers.start(settings={"RQ_QUEUES": {"default": queue}})

    wait_for(job, "succeeded")
    assert worker.log.count("Redis refuses the channel") == 1


def test_enqueue_gives_up_on_a_sentinel_that_does_not_answer(
    redis, transactional_db, monkeypatch, caplog
):
    queue = {"SENTINELS": [("127.0.0.1", redis.port)], "MASTER_NAME": "main", "DB": 0}
    monkeypatch.setitem(settings.RQ_QUEUES, "default", queue)
    redis.process.send_signal(signal.SIGSTOP)
    began = time.monotonic()

    job = FleetNote.enqueue()

    assert job.status == "enqueued"
    assert "out of reach" in caplog.text
    # redis-py's own limits would make it most of a minute, or for ever.
    assert time.monotonic() - began < 20
