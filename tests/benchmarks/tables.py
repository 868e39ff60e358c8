"""Filling the tables, and reading from them what was done."""

import random
import time
from typing import NamedTuple

from django.db import connection
from django.db.models import Count, Max, Min, Q, Sum

from django_continuations.models import BatchJob
from tests.benchmarks.app.models import Row
from tests.support.waiting import wait_until

# The seconds that the longest job may take.
PATIENCE = 1200


def execute(*statements):
    with connection.cursor() as cursor:
        for statement in statements:
            cursor.execute(statement)


def fill(count, key="n"):
    """Make a table of untouched rows, whose keys are an SQL expression of 1 to `count`."""
    table = Row._meta.db_table
    if connection.vendor != "postgresql":
        Row.objects.all().delete()
        Row.objects.bulk_create(
            (Row(pk=n, text=f"{n:032}") for n in range(1, count + 1)), batch_size=5000
        )
        return
    execute(
        f"TRUNCATE {table}",
        f"INSERT INTO {table} (id, text)"
        f" SELECT {key}, md5(n::text) FROM generate_series(1, {count}::bigint) n",
        f"VACUUM ANALYZE {table}",
    )


def forget_jobs(lab):
    execute(f"TRUNCATE {BatchJob._meta.db_table} RESTART IDENTITY CASCADE")
    for key in lab.redis.client.scan_iter("rq:queue:*"):
        lab.redis.client.delete(key)


def multiply(copies, *querysets):
    """Add copies of some rows. Where those refer to each other, so do their copies."""
    strides = {rows.model: rows.model.objects.aggregate(id=Max("id"))["id"] for rows in querysets}
    # Skips the checks of foreign keys, which would take most of the time.
    execute("SET session_replication_role = replica")
    for rows in querysets:
        meta, values = rows.model._meta, {}
        for field in meta.concrete_fields:
            stride = strides.get(rows.model if field.primary_key else field.related_model)
            column = connection.ops.quote_name(field.column)
            values[column] = f"{column} + n * {stride}" if stride else column
        keys = ", ".join(map(str, rows.values_list("id", flat=True)))
        execute(
            f"INSERT INTO {meta.db_table} ({', '.join(values)})"
            f" SELECT {', '.join(values.values())} FROM generate_series(1, {copies}::bigint) n,"
            f" {meta.db_table} WHERE id IN ({keys})",
            f"SELECT setval(pg_get_serial_sequence('{meta.db_table}', 'id'), max(id))"
            f" FROM {meta.db_table}",
            f"VACUUM ANALYZE {meta.db_table}",
        )
    execute("RESET session_replication_role", "CHECKPOINT")


class Tally(NamedTuple):
    done: int
    repeated: int
    first: float
    last: float

    @property
    def seconds(self):
        return self.last - self.first


def tally(*, finished=True, once=True):
    """Check that no row was skipped or, with `once`, repeated, and say what was done when."""
    touched = Q(hits__gt=0)
    found = Row.objects.aggregate(
        done=Count("id", filter=touched),
        hits_in_all=Sum("hits"),
        first=Min("touched_at"),
        last=Max("touched_at"),
        reached=Max("id", filter=touched),
        left=Min("id", filter=~touched),
    )
    left, repeated = found["left"], found["hits_in_all"] - found["done"]
    assert left is None or (not finished and left > found["reached"]), f"Row {left} was skipped."
    assert not (once and repeated), f"{repeated} rows were repeated."
    return Tally(found["done"], repeated, found["first"], found["last"])


def wait_for_row(pk, worker):
    touched = Row.objects.filter(pk=pk, hits__gt=0)
    wait_until(lambda: touched.exists() or not worker.running, 300, interval=0.1)
    assert touched.exists(), worker.log


def wait_for_some_work(worker):
    """Return the id of the process that does the work, at a random moment early in it."""
    wait_for_row(1, worker)
    time.sleep(random.uniform(0.1, 0.4))
    return Row.objects.get(pk=1).pid


def time_of_takeover(pid, timeout):
    """Return when another process first wrote a row, or None if none does in time."""
    others = Row.objects.filter(hits__gt=0).exclude(pid=pid)
    deadline = time.monotonic() + timeout
    while not (moment := others.aggregate(at=Min("touched_at"))["at"]):
        if time.monotonic() > deadline:
            break
        time.sleep(0.1)
    return moment


def finish(job, interval=0.1):
    """Wait for a job to succeed, and return it as it is then."""
    ended = BatchJob.objects.filter(pk=job.pk, finished_at__isnull=False)
    job = wait_until(ended.first, PATIENCE, interval=interval)
    assert job.status == "succeeded", job.latest_execution.error.traceback
    return job


def duration(job):
    """Wait for a job to succeed, and return the seconds from its creation to its end."""
    job = finish(job)
    return (job.finished_at - job.created_at).total_seconds()


def run_now(job_type, /, *args, **kwargs):
    execution = job_type.run_now(*args, **kwargs)
    assert execution.succeeded, execution.error.traceback
    return execution.result
