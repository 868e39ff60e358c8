"""Item steps beside the bare limits: a plain loop, `bulk_update` and a pool."""

import asyncio
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from functools import partial

from django.db import connection, connections, transaction

from django_continuations.models import BatchJob
from tests.benchmarks import tables
from tests.benchmarks.app import item_jobs, jobs
from tests.benchmarks.app.models import Row
from tests.benchmarks.lab import interleave, timed
from tests.benchmarks.loops import RSS_UNIT
from tests.benchmarks.report import SAME, figure, ratio
from tests.support.waiting import wait_until

WAIT = 0.05


def plain_loop():
    for row in Row.objects.order_by("pk").iterator():
        item_jobs.shout_and_save(row)


def locked_pages():
    rows, after = Row.objects.order_by("pk").select_for_update(), 0
    while after is not None:
        with transaction.atomic():
            page = list(rows.filter(pk__gt=after)[:1000])
            for row in page:
                item_jobs.shout(row)
            Row.objects.bulk_update(page, ["text"])
        after = page[-1].pk if page else None


def seconds_a_row(count, work):
    tables.fill(count)
    seconds = timed(work)
    assert Row.objects.filter(text__endswith="!").exclude(text__endswith="!!").count() == count
    return seconds / count


def backfill(lab):
    """Changing one column in Python, through `run_now`. Times are for each row."""
    few, many = lab.size((1500, 100_000), (300, 20_000))
    shout = partial(partial, tables.run_now, item_jobs.Shout)
    trials = {
        "plain": (few, plain_loop),
        "pages": (few, locked_pages),
        "save": (many, shout("save")),
        "atomic": (4 * few, shout("atomic")),
        "each": (few, shout("each")),
    }
    seconds = interleave(
        lab.size(3 if lab.database == "postgresql" else 2, 1),
        trials,
        lambda name: seconds_a_row(*trials[name]),
    )
    plain, target = seconds["plain"], 12 if connection.vendor == "postgresql" else 5
    yield figure("A plain loop of `save()`", plain)
    yield ratio("Locked pages and `bulk_update`, speed-up", seconds["pages"], plain, at_least=1)
    yield ratio("`save=`, speed-up", seconds["save"], plain, at_least=target)
    yield ratio("`atomic=True` with `row.save()`", seconds["atomic"], plain, at_most=0.9)
    yield ratio("`each=` alone with `row.save()`", seconds["each"], plain)


def growth(lab):
    """`save=` on a worker, on a small table and a large one."""
    sizes = lab.size((100_000, 1_000_000), (10_000, 100_000), full=(100_000, 5_000_000))
    lab.workers.start()

    def trial(count):
        tables.fill(count)
        job = tables.finish(item_jobs.Shout.enqueue("save"))
        return job.state["peak"] * RSS_UNIT, job.progress.seconds / count

    (least, quick), (most, slow) = map(trial, sizes)
    yield figure(f"Memory, {sizes[0]:,} rows", [least], "MB")
    yield ratio(f"Memory, {sizes[1]:,} rows", [most], [least], "MB", at_most=SAME)
    yield figure(f"A row among {sizes[0]:,}", [quick])
    yield ratio(f"A row among {sizes[1]:,}", [slow], [quick], at_most=SAME)


def parallel(lab):
    """Items that wait 50 ms, through `run_now`."""

    def bare_threads(count, width):
        with ThreadPoolExecutor(width) as pool:
            list(pool.map(time.sleep, [WAIT] * count))

    def bare_tasks(count, width):
        async def work():
            for _ in range(count // width):
                await asyncio.sleep(WAIT)

        async def together():
            await asyncio.gather(*(work() for _ in range(width)))

        asyncio.run(together())

    def item_step(is_async, count, width):
        tables.run_now(item_jobs.Fetch, count, WAIT, width, is_async)

    for name, width, bare, target in (
        ("32 threads", 32, bare_threads, 600),
        ("200 tasks", 200, bare_tasks, 3000),
    ):
        count, ours = width * lab.size(60, 10), partial(item_step, bare is bare_tasks)
        seconds = interleave(lab.size(2, 1), [bare, ours], partial(timed_with, count, width))
        limit, rates = ([count / each for each in seconds[work]] for work in (bare, ours))
        yield figure(f"Items a second, {name}: a bare pool", limit, "")
        yield figure(f"Items a second, {name}: `parallel={width}`", rates, "", at_least=target)


def timed_with(count, width, work):
    return timed(work, count, width)


def skips(lab):
    """A stop while a step skips every item, 2 ms away from its database."""

    def trial():
        worker, job = lab.workers.start(), item_jobs.SkipAll.enqueue()
        stored = BatchJob.objects.filter(pk=job.pk)
        wait_until(lambda: stored.filter(skip_count__gt=5000).exists(), 60)
        began = time.perf_counter()
        worker.signal()
        wait_until(lambda: stored.filter(status="enqueued").exists(), 120, interval=0.002)
        seconds = time.perf_counter() - began
        job.cancel()
        lab.stop_workers()
        return seconds

    yield figure("From SIGTERM to the queue", [trial() for _ in range(3)], at_most=0.5)


def snapshot(lab):
    """`step.atomic()` for each row while another session holds a snapshot, as `pg_dump` does."""
    count = lab.size(30_000, 6000)
    lap = count // 6
    tables.fill(count)
    with closing(connections.create_connection("default")) as dump, dump.cursor() as cursor:
        cursor.execute("BEGIN ISOLATION LEVEL REPEATABLE READ")
        cursor.execute(f"SELECT count(*) FROM {Row._meta.db_table}")
        tables.run_now(jobs.Backfill, atomic=True)
    at = dict(
        Row.objects.filter(pk__in=[1, lap, count - lap + 1, count]).values_list("pk", "touched_at")
    )
    first, last = at[lap] - at[1], at[count] - at[count - lap + 1]
    yield figure(f"The first {lap:,} rows of {count:,}", [first])
    yield ratio(f"The last {lap:,}", [last], [first], at_most=1.3)
