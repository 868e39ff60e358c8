"""Leaves jobs in every status, most of them half finished, and writes them down."""

import json
import multiprocessing
import os
import signal
import sys
from datetime import datetime, timedelta
from itertools import count
from unittest import mock

from django.conf import settings
from django.core.files.base import ContentFile
from django.core.management import call_command
from django.db import connections

from django_continuations.models import BatchJob
from tests.release.kept import dump, jobs
from tests.release.kept.models import Item
from tests.support.project import CHECKOUT

CSV = '\ufeffNotes;Number\r\né;1\r\n;bad\r\n"two\r\nlines";2\r\n;3\r\n;worse\r\n;4\r\n'
CLOCK_COLUMNS = {"heartbeat_at", "message_sent_at", "wake_at"}
# So that every wait and lease is over, even for a reader whose clock is behind.
AGE = timedelta(days=1000)


def deploy():
    os.kill(os.getpid(), signal.SIGTERM)


def crash():
    os.kill(os.getpid(), signal.SIGKILL)


def bug():
    raise RuntimeError("A bug, since fixed.")


def work(fault=None, *, at=None, executions=1):
    """Run a worker that meets `fault` while it handles its item number `at`."""
    handle, numbers = jobs.handle, count(1)

    def faulty(*args):
        handle(*args)
        if next(numbers) == at:
            fault()

    options = {"max_jobs": executions, "worker_class": "django_continuations.workers.SimpleWorker"}
    worker = multiprocessing.get_context("fork").Process(
        target=call_command, args=["rqworker"], kwargs={**options, "burst": True, "verbosity": 0}
    )
    connections.close_all()
    with mock.patch.object(jobs, "handle", faulty):
        worker.start()
    worker.join()


def leave_jobs(redis):
    Item.objects.bulk_create(Item(rank=rank) for rank in [2, None, 3, 2, 1, None, 2, 3, 2])

    def start(job_type, label, *args, **kwargs):
        # With the earlier messages gone, the next worker takes this job.
        redis.flush()
        return job_type.enqueue(label, *args, **kwargs)

    start(jobs.ByKey, "succeeded")
    work()

    lost = start(jobs.ByKey, "lost")
    work(crash, at=5)
    lost.pause()
    lost.resume()

    paused = start(jobs.ByKey, "paused")
    work(deploy, at=4)
    paused.pause()

    cancelled = start(jobs.ByKey, "cancelled")
    work(deploy, at=4)
    cancelled.cancel()

    restarted = start(jobs.Sequences, "restarted")
    work()
    restarted.restart("letters")

    start(jobs.ByKey, "failed")
    with mock.patch.object(jobs.ByKey, "fail_on", RuntimeError):
        work(bug, at=5)

    start(jobs.ByKey, "retrying")
    with mock.patch.object(jobs.ByKey, "resume_wait", timedelta(hours=1)):
        work(bug, at=5)

    for job_type, label, at, *arguments in [
        (jobs.HandCursors, "number cursor", 2),
        (jobs.HandCursors, "datetime cursor", 5),
        (jobs.HandCursors, "decimal cursor", 7),
        (jobs.ByKey, "by key", 4),
        (jobs.ByOrdering, "by ordering, in a tie", 4),
        (jobs.ByOrdering, "by ordering, among nulls", 8),
        (jobs.KeyRanges, "key ranges", 4),
        (jobs.NestedLoops, "nested loops", 7),
        (jobs.Sequences, "range", 2),
        (jobs.Sequences, "list", 6),
        (jobs.CsvImport, "csv", 2, ContentFile(CSV.encode(), name="numbers.csv")),
        (jobs.EveryValue, "every value", 1, jobs.VALUES, jobs.Size.LARGE, ~jobs.Access(0)),
    ]:
        start(job_type, label, *arguments)
        work(deploy, at=at)

    # One share is finished, one half done and one not begun.
    start(jobs.ByKey, "partitions", partitions=3)
    work(deploy, at=4, executions=3)

    start(jobs.Waiting, "waiting")
    work()

    jobs.ByKey.using(run_after=timedelta(days=1), once_per="2020-01").enqueue("scheduled")
    jobs.ByKey.enqueue("not begun")

    # The last, since another worker would recover it.
    start(jobs.ByKey, "running")
    work(crash, at=5)


def write_dump():
    lines = [
        {"file": str(path.relative_to(settings.MEDIA_ROOT)), "text": path.read_bytes().decode()}
        for path in settings.MEDIA_ROOT.rglob("*.csv")
    ]
    for table, row in dump.rows():
        lines.append({"table": table, "row": {name: scrub(name, row[name]) for name in row}})
    dump.PATH.write_text("".join(f"{json.dumps(line)}\n" for line in lines), encoding="ascii")
    print(f"Wrote {BatchJob.objects.count()} jobs to {dump.PATH}.")


def scrub(column, value):
    """Take this machine's name and paths out of a value, and move times into the past."""
    if isinstance(value, datetime):
        return str(value - AGE)
    if column in CLOCK_COLUMNS and value:
        return value - AGE.total_seconds()
    if column == "hostname":
        return "example-host"
    if column == "traceback":
        for root in (sys.prefix, sys.base_prefix, CHECKOUT):
            value = value.replace(f"{root}/", "")
    return value
