"""Projects whose machines, roles and databases differ from a plain one."""

import os
import subprocess
import sys

import psutil
import pytest
from django.conf import settings
from django.db import connection

from tests.support.project import CHECKOUT
from tests.testapp.jobs.fleet import (
    ARRIVED,
    FAULT,
    FleetAtomicBackfill,
    FleetFreezer,
    FleetLinker,
    FleetStuck,
)
from tests.workers.watching import (
    SHORT_LEASE,
    SHORT_LEASE_SECONDS,
    altered,
    finish_with_each_row_once,
    make_rows,
    outcomes,
    wait_for,
    wait_for_progress,
    wait_until,
)

WITHOUT_POSIX = """
import asyncio, concurrent.futures.thread, logging, os, random, signal, sys, threading
import rq
sys.modules["fcntl"] = None
del os.fork, os.register_at_fork, os.wait4
del signal.SIGURG, signal.pthread_kill, signal.pthread_sigmask
import django
from django.core.management import call_command
django.setup()
call_command("check")
from django.contrib.auth.models import User
from django.test import Client
from tests.testapp.jobs.fleet import FleetNote
job = FleetNote.enqueue()
assert FleetNote.run_now().succeeded
client = Client(headers={"host": "localhost"})
client.force_login(User.objects.create_superuser("admin"))
assert client.get("/admin/django_continuations/batchjob/").status_code == 200
call_command("continuations", "show", job.pk)
"""


def with_database(**changes):
    keys = ("ENGINE", "NAME", "USER", "HOST", "PORT")
    default = {key: settings.DATABASES["default"][key] for key in keys}
    return {**SHORT_LEASE, "DATABASES": {"default": {**default, **changes}}}


@pytest.mark.databases("sqlite")
def test_all_but_the_worker_does_without_posix(project, redis, transactional_db):
    command = [sys.executable, "-c", WITHOUT_POSIX]

    result = subprocess.run(
        command, cwd=CHECKOUT, env=project.environment(), capture_output=True, text=True
    )

    assert result.returncode == 0, result.stderr


@pytest.mark.databases("postgresql", "mariadb")
def test_recovery_needs_no_temporary_directory(workers, monkeypatch):
    make_rows()
    job = FleetAtomicBackfill.enqueue()
    first = workers.start(worker_class=altered("NoTemporaryDirectory"))
    wait_for_progress()
    monkeypatch.setattr("tempfile.gettempdir", lambda: os.stat("/no/such/directory"))
    assert job.is_running
    monkeypatch.undo()
    first.kill()

    workers.start(worker_class=altered("NoTemporaryDirectory"))

    finish_with_each_row_once(job)
    assert outcomes(job) == ["lost", "succeeded"]


@pytest.mark.databases("sqlite")
def test_containers_that_share_only_sqlites_file_lose_no_live_job(workers, tmp_path):
    os.link(connection.settings_dict["NAME"], tmp_path / "mounted.sqlite3")
    workers.start("other", settings=with_database())
    job = FleetStuck.enqueue("sleep", SHORT_LEASE_SECONDS + 1)

    workers.start(settings=with_database(NAME=str(tmp_path / "mounted.sqlite3")))
    wait_until(lambda: ARRIVED)

    assert job.is_running
    wait_for(job, "succeeded")
    assert outcomes(job) == ["succeeded"]


@pytest.mark.databases("postgresql")
def test_a_takeover_frees_the_locks_of_a_session_that_assumed_a_role(workers, other_host):
    with connection.cursor() as cursor:
        cursor.execute(
            "DROP ROLE IF EXISTS member; CREATE ROLE owner IN ROLE pg_read_all_data,"
            " pg_write_all_data; CREATE ROLE member LOGIN IN ROLE owner"
        )
    assuming = with_database(USER="member", OPTIONS={"assume_role": "owner"})
    make_rows(8)
    FAULT.set()
    job = FleetFreezer.enqueue(inside=True)
    horse = workers.start(settings=assuming, env=other_host()).horse()
    wait_until(lambda: horse.status() == psutil.STATUS_STOPPED)

    workers.start(settings=assuming, env=other_host())

    finish_with_each_row_once(job)
    assert outcomes(job) == ["lost", "succeeded"]


@pytest.mark.databases("postgresql", "mariadb")
def test_slow_items_commit_on_a_server_that_isolates_snapshots(workers):
    options = {
        "postgresql": {"options": r"-c default_transaction_isolation=repeatable\ read"},
        "mysql": {
            "isolation_level": "repeatable read",
            "init_command": "SET innodb_snapshot_isolation = ON",
        },
    }[connection.vendor]
    workers.start(settings=with_database(OPTIONS=options))

    job = FleetLinker.enqueue(2, 1.2)

    wait_for(job, "succeeded")
    assert outcomes(job) == ["succeeded"]
