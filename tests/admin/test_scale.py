"""The pages do the same work however large the tables are."""

import pytest
from django.db import connection
from django.test.utils import CaptureQueriesContext

from django_continuations.models import BatchJob, BatchJobError, BatchJobEvent, BatchJobExecution
from tests.admin.visiting import LIST, add_rows, job_that_is, run, url
from tests.testapp.jobs.watched import WatchedEcho, WatchedFanOut

pytestmark = pytest.mark.django_db(transaction=True)


def queries(client, path):
    with CaptureQueriesContext(connection) as captured:
        assert client.get(path).status_code == 200
    return [query["sql"] for query in captured]


def add_executions(job, count):
    executions = BatchJobExecution.objects.bulk_create(
        BatchJobExecution(job=job, hostname="host", pid=1) for _ in range(count)
    )
    BatchJobError.objects.bulk_create(
        BatchJobError(job=job, execution=each, exception_class="OSError") for each in executions
    )
    BatchJobEvent.objects.bulk_create(
        BatchJobEvent(job=job, execution=None if kind == "resumed" else each, kind=kind)
        for each in executions
        for kind in ("step_resumed", "item_skipped", "failed", "resumed")
    )


def test_the_list_takes_as_many_queries_for_many_jobs_as_for_one(admin_client):
    job_that_is("succeeded")
    few = len(queries(admin_client, LIST))

    for index in range(3):
        run(WatchedFanOut, broken=True)
        run(WatchedEcho, card="4111")
        job_that_is("enqueued")
        add_rows(1, status="running", execution_token=f"gone{index}", heartbeat_at=1.0)
    assert len(queries(admin_client, LIST)) == few

    add_rows(200, status="failed")
    assert len(queries(admin_client, LIST)) == few


def test_the_job_page_takes_as_many_queries_for_a_long_history_as_for_a_short(admin_client):
    job = run(WatchedEcho, "plum")
    few = len(queries(admin_client, url(job)))

    add_executions(job, 200)

    assert len(queries(admin_client, url(job))) == few


def multiply(job, times):
    """Copy a job's row in SQL, which is many times quicker than bulk_create()."""
    table = BatchJob._meta.db_table
    columns = ", ".join(f'"{field.column}"' for field in BatchJob._meta.fields[1:])
    with connection.cursor() as cursor:
        cursor.execute(
            f"INSERT INTO {table} ({columns}) SELECT {columns} "
            f"FROM {table}, generate_series(1, %s) WHERE id = %s",
            [times, job.pk],
        )


def most_rows_read(sql):
    def walk(node):
        rows = node["Actual Rows"] + node.get("Rows Removed by Filter", 0)
        return max([rows * node["Actual Loops"], *map(walk, node.get("Plans", []))])

    with connection.cursor() as cursor:
        cursor.execute(f"EXPLAIN (ANALYZE, FORMAT JSON) {sql}")
        plan = cursor.fetchone()[0]
    return walk(plan[0]["Plan"])


@pytest.mark.databases("postgresql")
def test_no_query_reads_through_newer_rows_to_reach_old_ones(admin_client):
    old = job_that_is("failed")
    add_executions(old, 4000)
    multiply(old, 20_000)
    new = run(WatchedFanOut)
    add_executions(new, 4000)
    multiply(new, 20_000)
    with connection.cursor() as cursor:
        cursor.execute("ANALYZE")

    lists = [
        "",
        "?status__exact=failed",
        f"?type={old.type}",
        f"?id__in={old.pk}",
        f"?q=%23{old.pk}",
    ]
    lists += [
        "?status__exact=running",
        "?created_at__gte=2020-01-01T00:00Z&created_at__lt=2021-01-01T00:00Z",
    ]
    paths = [url(old), url(new), *(LIST + query for query in lists)]
    statements = {sql for path in paths for sql in queries(admin_client, path)}

    assert [sql for sql in statements if most_rows_read(sql) > 2000] == []
