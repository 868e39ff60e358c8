"""The faults that other tests rely on must really happen."""

import asyncio
import signal

import django_rq
import psutil
import pytest
from django.contrib.auth.models import Permission
from django.core.management import call_command
from django.db import OperationalError, connection

from tests.support.browser import open_page
from tests.support.waiting import wait_until
from tests.testapp.jobs.plain import leave_trace, report_signals
from tests.testapp.models import Row, Trace


def labels():
    return list(Trace.objects.values_list("label", flat=True))


@pytest.fixture
def busy_worker(workers):
    django_rq.get_queue().enqueue(report_signals)
    worker = workers.start(worker_class="rq.Worker")
    wait_until(labels)
    return worker


@pytest.mark.django_db(databases=["default", "other"])
def test_the_two_aliases_are_separate_databases():
    Row.objects.using("other").create(value=1)

    assert (Row.objects.count(), Row.objects.using("other").count()) == (0, 1)


def test_redis_restarts_empty_on_the_same_port(redis):
    redis.client.set("key", "value")

    redis.restart()

    assert redis.client.keys() == []


@pytest.mark.parametrize("options", [{}, {"worker_class": "rq.SimpleWorker"}, {"pool": 2}])
def test_each_kind_of_worker_shares_the_database(workers, options):
    workers.start("other", **options)

    django_rq.get_queue("other").enqueue(leave_trace, "ran")

    assert wait_until(labels) == ["ran"]


def test_a_worker_that_cannot_start_fails_the_test_with_its_log(workers):
    with pytest.raises(AssertionError, match="no_such_queue"):
        workers.start("no_such_queue")


def test_a_signal_to_every_process_reaches_the_horse(busy_worker):
    busy_worker.signal_all()

    wait_until(lambda: labels() == ["started", "SIGTERM"])
    busy_worker.wait_for_log("warm shut down")


def test_ctrl_c_reaches_the_parent_and_not_the_horse(busy_worker):
    busy_worker.signal_group()
    busy_worker.wait_for_log("warm shut down")

    busy_worker.horse().send_signal(signal.SIGTERM)

    wait_until(lambda: labels() == ["started", "SIGTERM"])


def test_the_parent_outlives_a_killed_horse(busy_worker):
    busy_worker.kill_horse()

    assert [process.pid for process in busy_worker.processes()] == [busy_worker.pid]


def test_a_horse_that_outlives_its_parent_is_still_found_and_killed(busy_worker):
    busy_worker.kill_parent()
    assert busy_worker.horse().pid == Trace.objects.get().pid

    busy_worker.kill()
    assert busy_worker.processes() == []


def test_a_frozen_worker_goes_on_when_thawed(busy_worker):
    busy_worker.freeze()
    assert [process.status() for process in busy_worker.processes()] == [psutil.STATUS_STOPPED] * 2

    busy_worker.signal_all()
    busy_worker.thaw()

    wait_until(lambda: "SIGTERM" in labels())


def test_a_command_takes_replaced_settings(manage):
    assert "TIME_ZONE = 'Asia/Tokyo'" in (
        manage("diffsettings", settings={"TIME_ZONE": "Asia/Tokyo"}).stdout
    )


def test_a_command_has_its_own_session_environment_streams_and_status(manage):
    code = (
        "import os, sys; print(os.getsid(0) == os.getpid(), os.getenv('WHO'), input());"
        " print('Failed', file=sys.stderr); sys.exit(3)"
    )

    first, second = (
        manage("shell", "-v0", "-c", code, env=env, input="yes", check=False)
        for env in ({"WHO": "first"}, {})
    )

    assert (first.stdout, first.stderr, first.returncode) == ("True first yes\n", "Failed\n", 3)
    assert second.stdout == "True None yes\n"


def test_a_flush_empties_the_tables_and_restores_the_permissions(transactional_db):
    permissions = set(Permission.objects.values_list("codename"))

    for change in (Permission.objects.all().delete, lambda: leave_trace("ran")):
        Row.objects.create(value=1)
        change()
        call_command("flush", interactive=False, reset_sequences=False)

        assert (Row.objects.count(), Trace.objects.count()) == (0, 0)
        assert set(Permission.objects.values_list("codename")) == permissions


@pytest.mark.parametrize("fault", ["restart", "drop_connections"])
def test_a_database_fault_ends_connections_and_keeps_data(database_server, fault):
    Row.objects.create(value=1)

    getattr(database_server, fault)()

    with pytest.raises(OperationalError):
        Row.objects.count()
    connection.close()
    assert Row.objects.count() == 1


def test_workers_and_the_test_connect_through_pgbouncer(pgbouncer, workers):
    django_rq.get_queue().enqueue(leave_trace, "ran")

    workers.start()

    assert wait_until(labels) == ["ran"]
    assert pgbouncer.log.count("login attempt") >= 2


def test_a_page_leaves_no_cookies_and_no_event_loop_to_the_next_test(live_server):
    for _ in range(2):
        with open_page(live_server.url) as page:
            assert page.context.cookies() == []
            page.context.add_cookies([{"name": "left", "value": "over", "url": live_server.url}])

        with pytest.raises(RuntimeError, match="no running event loop"):
            asyncio.get_running_loop()


def test_the_admin_page_is_logged_in_and_can_query(admin_page, admin_user, django_user_model):
    admin_page.goto("/admin/")

    assert django_user_model.objects.get() == admin_user
    assert admin_page.locator("#user-tools strong").text_content() == admin_user.username
