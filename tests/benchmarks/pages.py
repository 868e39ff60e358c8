"""The admin's pages over a long history."""

import logging
from functools import partial

from django.contrib.auth.models import User
from django.db import connection
from django.test import Client
from django.test.utils import CaptureQueriesContext
from django.urls import reverse

from django_continuations.models import BatchJob, BatchJobError, BatchJobEvent, BatchJobExecution
from tests.benchmarks import tables
from tests.benchmarks.app.jobs import Steps
from tests.benchmarks.lab import interleave, timed
from tests.benchmarks.report import ratio

HISTORY = [BatchJobExecution, BatchJobEvent, BatchJobError]
SMALL, LARGE = "test_small", "test_default"


def admin(lab):
    """Pages through Django's test client, from a database of 100 jobs and from a large one."""
    client = log_in()
    # Each error would be logged with its traceback.
    logging.disable(logging.ERROR)
    runs = [Steps.run_now(5, fail=number % 20 == 0) for number in range(100)]
    failed, succeeded, retried = (runs[number].job_id for number in (0, 1, 20))
    connection.close()
    lab.database_server.execute(f"CREATE DATABASE {SMALL} TEMPLATE {LARGE}")
    tables.multiply(
        lab.size(999, 99, full=9999), *(model.objects.all() for model in [BatchJob, *HISTORY])
    )
    executions = lab.size(10_000, 1000)
    tables.multiply(executions - 1, *(model.objects.filter(job=retried) for model in HISTORY))
    assert BatchJobExecution.objects.filter(job=retried).count() == executions
    jobs, events = BatchJob.objects.count(), BatchJobEvent.objects.count()

    def trial(address, expected, database):
        connection.close()
        connection.settings_dict["NAME"] = database
        # The first request warms up the new connection.
        with CaptureQueriesContext(connection) as queries:
            response = client.get(address)
        assert response.status_code == 200, f"{address} gave {response.status_code}."
        assert expected in response.text, f"{address} doesn't show {expected!r}."
        count = len(queries)
        return timed(client.get, address), count

    pages = {
        "The list": (url("changelist"), "Succeeded"),
        # Filters that show as many rows from both databases: a full page, and none.
        "The list by a common status": (url("changelist") + "?status__exact=succeeded", "Steps"),
        "The list by an unused status": (url("changelist") + "?status__exact=paused", "Paused"),
        "A job that succeeded": (url("change", succeeded), "step 4"),
        "A job that failed": (url("change", failed), "ZeroDivision"),
        f"A job of {executions:,} executions": (url("change", retried), "ZeroDivision"),
    }
    for name, page in pages.items():
        trials = interleave(lab.size(5, 3), [SMALL, LARGE], partial(trial, *page))
        (small, few), (large, many) = (zip(*runs, strict=True) for runs in trials.values())
        yield ratio(name, large, small, at_most=2)
        yield ratio(f"{name}: queries", many, few, "", at_most=1)
    yield (
        f"The large database has {jobs:,} jobs and {events:,} events. Each ratio is to the same"
        " page from the small one, where every job has one execution."
    )


def log_in():
    client = Client(headers={"host": "localhost"})
    client.force_login(User.objects.create_superuser("admin"))
    return client


def url(page, *args):
    return reverse(f"admin:django_continuations_batchjob_{page}", args=args)
