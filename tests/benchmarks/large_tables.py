"""What a backfill of a large table costs the site."""

import threading
import time

from django.db import connection
from django.db.models import Min
from django.test.utils import CaptureQueriesContext

from tests.benchmarks import tables
from tests.benchmarks.app import large_jobs
from tests.benchmarks.app.models import Row
from tests.benchmarks.lab import timed
from tests.benchmarks.report import figure

TABLE = Row._meta.db_table
TRIGGERED_ROWS = 20_000


def backfill(lab):
    """Loops over a large table, through `run_now`."""
    count = lab.size(2_000_000, 400_000, full=8_000_000)
    tables.fill(count)
    yield f"The table has {count:,} rows."
    yield figure("Time to the first item, no filter", [first_item() for _ in range(5)], at_most=0.1)

    mark(150, count, "hits")
    tables.execute("SET statement_timeout = 200")
    seconds, reads = find(150, hits=1)
    tables.execute("RESET statement_timeout")
    yield figure("150 matching rows, no index, 200 ms `statement_timeout`", [seconds])
    yield figure("Its slowest read", [max(float(read["time"]) for read in reads)], at_most=0.2)

    mark(200, count, "pid")
    tables.execute(f"CREATE INDEX ON {TABLE} (pid) WHERE pid IS NOT NULL", f"ANALYZE {TABLE}")
    reads = find(200, pid=1)[1]
    yield figure("Reads for 200 matching rows, with an index", [len(reads)], "", at_most=30)

    wait = longest_wait_for_a_lock()
    yield figure("The site's longest wait for a lock, with a slow trigger", [wait], at_most=0.15)


def first_item():
    began = time.time()
    return large_jobs.FirstItem.run_now().job.state["reached_at"] - began


def mark(matching, count, column):
    step = count // matching
    Row.objects.filter(pk__in=range(step, step * matching + 1, step)).update(**{column: 1})


def find(matching, **conditions):
    """Return how long a loop over some rows takes, and its statements on their table."""
    with CaptureQueriesContext(connection) as queries:
        began = time.perf_counter()
        job = large_jobs.Matching.run_now(**conditions).job
        seconds = time.perf_counter() - began
    assert (job.status, job.state["found"]) == ("succeeded", matching)
    return seconds, [query for query in queries if f'FROM "{TABLE}"' in query["sql"]]


def longest_wait_for_a_lock():
    """The site keeps writing the first row that the job hasn't committed yet."""
    tables.execute(
        "CREATE FUNCTION slow() RETURNS trigger LANGUAGE plpgsql AS"
        " 'BEGIN IF NEW.id % 10 = 0 THEN PERFORM pg_sleep(0.0005); END IF; RETURN NEW; END'",
        f"CREATE TRIGGER slow BEFORE UPDATE ON {TABLE} FOR EACH ROW EXECUTE FUNCTION slow()",
    )
    waits, is_done = [], threading.Event()
    waiting = Row.objects.filter(pk__lte=TRIGGERED_ROWS, touched_at=None)

    def site():
        while not is_done.wait(0.002):
            pk = waiting.aggregate(first=Min("pk"))["first"]
            waits.append(timed(Row.objects.filter(pk=pk).update, text="edited"))
        connection.close()

    thread = threading.Thread(target=site)
    thread.start()
    try:
        tables.run_now(large_jobs.Ranges, TRIGGERED_ROWS)
    finally:
        is_done.set()
        thread.join()
    assert not waiting.exists()
    return max(waits)
