"""A job runs once for each of its round trips to the server, and the connection drops at that one.

The server does what it was asked, but the answer is lost.
"""

import os
import socket
from functools import partial
from itertools import count

import pytest
from django.db import OperationalError, connections

from django_continuations.execution.runner import Runner
from django_continuations.models import BatchJob
from tests.steps.jobs import make_rows, outcomes, run_out
from tests.testapp.models import Row

pytestmark = [pytest.mark.usefixtures("database_server"), pytest.mark.timeout(300)]


class Drop:
    def __init__(self, connection):
        self.connection = connection
        self.trips_left = 0
        self._is_in_execution = False

    def round_trip(self, call, *args):
        answer = call(*args)
        self.trips_left -= self._is_in_execution
        if self._is_in_execution and self.trips_left == 0:
            with socket.socket(fileno=os.dup(self.connection.connection.fileno())) as link:
                link.shutdown(socket.SHUT_RDWR)
            raise OperationalError("The connection dropped.")
        return answer

    def execution(self, run, *args):
        self._is_in_execution = True
        run(*args)
        self._is_in_execution = False
        if self.connection.connection and not self.connection.is_usable():
            self.connection.close()


@pytest.fixture
def drop(monkeypatch):
    connection, run = connections["default"], Runner.run
    drop = Drop(connection)
    monkeypatch.setattr(Runner, "run", lambda *args: drop.execution(run, *args))
    # On MariaDB, a change of autocommit is a round trip too.
    for name in ("_commit", "_set_autocommit")[: 1 + (connection.vendor == "mysql")]:
        monkeypatch.setattr(connection, name, partial(drop.round_trip, getattr(connection, name)))
    with connection.execute_wrapper(drop.round_trip):
        yield drop


def perform(self):
    @self.step
    def loop(step):
        for row in step.iterate(Row.objects.all()):
            with step.atomic():
                row.hits += 1
                row.save()
                step.count("looped")

    looped = self.counts.get("looped")

    @self.step
    def report():
        self.state["looped"] = looped

    @self.step(each=Row.objects.all(), save=["hits"], partitions=2)
    def items(row, step):
        row.hits += 10
        step.count("items")
        step.output("values.txt").write(str(row.value))


def result(job):
    steps = job.events.filter(kind__in=["step_started", "step_completed"])
    with job.output_files["values.txt"].open() as file:
        return {
            "hits": list(Row.objects.values_list("hits", flat=True)),
            "saved": (job.state, job.counts, file.read()),
            "steps": list(steps.values_list("step", flat=True)),
            "is_lost": "lost" in outcomes(job),
        }


def test_no_drop_changes_the_result(define, drop, settings, tmp_path):
    settings.MEDIA_ROOT, settings.CONTINUATIONS = tmp_path, {"STORAGE": "default"}
    job_type = define(perform)
    make_rows(2)

    for trip in count(1):
        drop.trips_left = trip
        job = run_out(job_type.enqueue())

        assert job.status == "succeeded", trip
        assert result(job) == {
            "hits": [11, 11],
            "saved": ({"looped": 2}, {"looped": 2, "items": 2}, b"01"),
            "steps": ["loop", "loop", "report", "report", "items", "items"],
            "is_lost": False,
        }, trip
        if drop.trips_left > 0:
            break
        BatchJob.objects.all().delete()
        Row.objects.update(hits=0)

    assert trip > 50
