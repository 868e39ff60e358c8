"""Leaves a job in each kind of wait and position, and with each kind of file, that 2.0 added."""

import io
from contextlib import contextmanager
from datetime import timedelta
from unittest import mock

import django_rq
from django.core.files.base import ContentFile
from django.core.management import call_command
from xlsxwriter import Workbook

from django_continuations.models import BatchJob
from tests.release.kept.making import bug, crash, deploy, work
from tests.release.kept.models import Item
from tests.release.kept_2 import jobs
from tests.release.kept_2.finishing import Owner

# The rows on lines 3 and 8 are bad. Only the whole column shows that its comma is a decimal one.
PRICES = [
    ["No.", "Price"],
    *([number, f"{number}.000,50"] for number in jobs.NUMBERS[:1]),
    ["one", "1,00"],
    *([number, f"{number}.000,50"] for number in jobs.NUMBERS[1:5]),
    [9, "on request"],
    [6, "6.000,50"],
]


def csv_file():
    text = "".join(f"{number};{price}\r\n" for number, price in PRICES)
    return ContentFile(text.encode(), name="prices.csv")


def workbook():
    content = io.BytesIO()
    with Workbook(content) as book:
        sheet = book.add_worksheet()
        for index, row in enumerate(PRICES):
            sheet.write_row(index, 0, row)
    return ContentFile(content.getvalue(), name="prices.xlsx")


@contextmanager
def alone():
    """Keep the jobs that are there already from the workers, and put them back as they were."""
    earlier = BatchJob.objects.filter(status="enqueued")
    columns = ("status", "waiting_for", "wake_at", "message_sent_at")
    rows = list(earlier.values("pk", *columns))
    earlier.update(status="paused", waiting_for="", wake_at=None, message_sent_at=None)
    django_rq.get_connection().flushall()
    yield
    for row in rows:
        BatchJob.objects.filter(pk=row.pop("pk")).update(**row)


def leave_jobs():
    Item.objects.bulk_create(Item(rank=rank) for rank in [2, 1, 3, 2, 1, 2])
    for leave in (positions, files, waits, events, families):
        leave()
    # The last, since another worker would recover it.
    with alone():
        jobs.OneAtATime.using(concurrency_key="a").enqueue("running")
        work(crash, at=5)
        jobs.OneAtATime.using(concurrency_key="a").enqueue("slot")


def stop_midway(job_type, label, *args, executions=1, **kwargs):
    with alone():
        job = job_type.enqueue(label, *args, **kwargs)
        work(deploy, at=3, executions=executions)
    return job


def positions():
    stop_midway(jobs.Items, "atomic")
    stop_midway(jobs.Items, "backwards")
    stop_midway(jobs.Items, "plain", atomic=False)
    stop_midway(jobs.Loops, "loops")
    stop_midway(jobs.Saving, "save")
    stop_midway(jobs.Saving.using(dry_run=True), "dry run")
    with alone():
        call_command("migrate", "kept_2", "0001", verbosity=0)
        BatchJob.objects.latest("pk").pause()
        BatchJob.objects.latest("pk").resume()
        work(deploy, at=3)


def files():
    stop_midway(jobs.Import, "csv", csv_file())
    stop_midway(jobs.Import, "workbook", workbook())
    stop_midway(jobs.Export, "export")
    # One share is finished, one half done and one not begun.
    stop_midway(jobs.Export, "export in shares", partitions=3, executions=3)
    with alone():
        jobs.Export.using(started_by=Owner()).enqueue("exported")
        jobs.Import.using(started_by=Owner()).enqueue("imported", csv_file())
        work(executions=2)


def waits():
    def back_off(job):
        return timedelta(hours=1)

    stop_midway(jobs.Items, "throttled").throttle(0.5)
    stop_midway(jobs.Items, "woken early").wake()
    with alone():
        jobs.Rated.enqueue("rate")
        work()
    with alone(), mock.patch.object(jobs.Items, "back_off", back_off, create=True):
        jobs.Items.enqueue("backing off")
        work()
    with alone(), mock.patch.object(jobs, "is_ready", return_value=False):
        job = jobs.Polling.enqueue("polling")
        work()
        job.wake()
        work()


def events():
    with alone():
        jobs.Approval.enqueue("event")
        jobs.Approval.enqueue("timeout", timeout=timedelta(days=1))
        work(executions=2)
    with alone():
        jobs.Approval.enqueue("event taken").send_event("approval", jobs.ANSWER)
        work(deploy, at=3)
    jobs.Approval.enqueue("early event").send_event("approval", jobs.ANSWER, by="a webhook")
    for label, is_async in (("threads", False), ("tasks", True)):
        with alone():
            job = jobs.Answers.enqueue(label, is_async)
            for number in (2, 3, 5):
                job.send_event(f"item {number}")
            work()


def families():
    # One child is finished, one half done and one not begun.
    stop_midway(jobs.Parent, "children", executions=3)
    with alone(), mock.patch.object(jobs.Child, "fail_on", RuntimeError):
        jobs.Parent.enqueue("failed child")
        work(bug, at=4, executions=5)
