"""The admin's pages over a long history, and the four ways to start a job."""

import logging
from functools import partial

from django.contrib.auth.models import User
from django.db import connection
from django.test import Client
from django.test.utils import CaptureQueriesContext
from django.urls import reverse
from django.utils import timezone

from django_continuations.models import BatchJob, BatchJobError, BatchJobEvent, BatchJobExecution
from tests.benchmarks import tables
from tests.benchmarks.app.jobs import Backfill, Steps
from tests.benchmarks.lab import interleave, timed
from tests.benchmarks.report import figure, ratio

HISTORY = [BatchJobExecution, BatchJobEvent, BatchJobError]
SMALL, LARGE = "test_small", "test_default"


def admin(lab):
    """Pages through Django's test client, from a database of 100 jobs and from a large one."""
    client = _log_in()
    # Each error would be logged with its traceback.
    logging.disable(logging.ERROR)
    runs = [Steps.run_now(5, fail=number % 20 == 0) for number in range(100)]
    failed, succeeded, retried = (runs[number].job_id for number in (0, 1, 20))
    connection.close()
    lab.database_server.execute(f"CREATE DATABASE {SMALL} TEMPLATE {LARGE}")
    tables.multiply(lab.size(9999, 99), *(model.objects.all() for model in [BatchJob, *HISTORY]))
    executions = lab.size(10_000, 1000)
    tables.multiply(executions - 1, *(model.objects.filter(job=retried) for model in HISTORY))
    assert BatchJobExecution.objects.filter(job=retried).count() == executions
    jobs, events = BatchJob.objects.count(), BatchJobEvent.objects.count()

    def trial(url, expected, database):
        connection.close()
        connection.settings_dict["NAME"] = database
        # The first request warms up the new connection.
        with CaptureQueriesContext(connection) as queries:
            response = client.get(url)
        assert response.status_code == 200, f"{url} gave {response.status_code}."
        assert expected in response.text, f"{url} doesn't show {expected!r}."
        count = len(queries)
        return timed(client.get, url), count

    pages = {
        "The list": (_url("changelist"), "Succeeded"),
        # Filters that show as many rows from both databases: a full page, and none.
        "The list by a common status": (_url("changelist") + "?status__exact=succeeded", "Steps"),
        "The list by an unused status": (_url("changelist") + "?status__exact=paused", "Paused"),
        "A job that succeeded": (_url("change", succeeded), "step 4"),
        "A job that failed": (_url("change", failed), "ZeroDivision"),
        f"A job of {executions:,} executions": (_url("change", retried), "ZeroDivision"),
    }
    for name, page in pages.items():
        trials = interleave(lab.size(11, 3), [SMALL, LARGE], partial(trial, *page))
        (small, few), (large, many) = (zip(*runs, strict=True) for runs in trials.values())
        yield ratio(name, large, small, at_most=2)
        yield ratio(f"{name}: queries", many, few, "", at_most=1)
    yield (
        f"The large database has {jobs:,} jobs and {events:,} events. Each ratio is to the same"
        " page from the small one, where every job has one execution."
    )


def starting(lab):
    """One backfill, from the request to start it to its end, with an idle worker at hand."""
    client = _log_in()
    lab.workers.start()

    def start_page():
        response = client.post(_url("start_type", Backfill.job_type), {"pause": 0})
        assert response.status_code == 302, response.text

    ways = {
        "`run_now`": Backfill.run_now,
        "`enqueue`": Backfill.enqueue,
        "the admin's start page": start_page,
        "`continuations run`": partial(lab.manage, "continuations", "run", Backfill.job_type),
    }

    def trial(rows, way):
        tables.fill(rows)
        began = timezone.now()
        ways[way]()
        job = tables.finish(Backfill.objects.get(created_at__gt=began))
        tables.tally()
        return (job.finished_at - began).total_seconds()

    for rows in (10, lab.size(7000, 500)):
        seconds = interleave(lab.size(3, 1), ways, partial(trial, rows))
        inline = seconds.pop("`run_now`")
        yield figure(f"{rows:,} rows through `run_now`", inline)
        for way, samples in seconds.items():
            yield ratio(f"{rows:,} rows through {way}", samples, inline)
    yield "The command's time includes starting Python and Django."


def _log_in():
    client = Client(headers={"host": "localhost"})
    client.force_login(User.objects.create_superuser("admin"))
    return client


def _url(page, *args):
    return reverse(f"admin:django_continuations_batchjob_{page}", args=args)
