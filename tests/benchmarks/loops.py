"""What checkpoints and loops cost, in time and in memory."""

import sys
from functools import partial

from tests.benchmarks import tables
from tests.benchmarks.app import jobs
from tests.benchmarks.app.models import Row, update
from tests.benchmarks.contenders import plain
from tests.benchmarks.lab import interleave, timed
from tests.benchmarks.report import SAME, figure, ratio

CSV_LINE_BYTES = 200
# The unit of ru_maxrss, in megabytes.
RSS_UNIT = 1e-6 if sys.platform == "darwin" else 1024e-6


def advance(lab):
    """One call of `step.advance()` in a running job, its saves included."""
    count = lab.size(3_000_000, 500_000)

    def trial(bare):
        result = tables.run_now(jobs.Advances, count, bare)
        assert result["cursor"] == count
        return result["seconds"]

    seconds = interleave(lab.size(11, 3), [True, False], trial)
    yield figure("A bare method that makes the guard's checks and adds one", seconds[True])
    yield ratio("`step.advance()`", seconds[False], seconds[True], at_most=1.2)


def backfills(lab):
    """Backfills through `run_now`, from the call to its return."""

    def trial(rows, work):
        tables.fill(rows)
        seconds = timed(work)
        tables.tally()
        return seconds

    rows = lab.size(4000, 300)
    loops = {
        partial(tables.run_now, jobs.Backfill): ("`iterate`", 1.03),
        partial(tables.run_now, jobs.Backfill, atomic=True): ("`atomic()` for each row", 2.3),
        partial(tables.run_now, jobs.BatchBackfill): ("`atomic()` for each 100 rows", 0.9),
    }
    seconds = interleave(lab.size(5, 2), [plain.backfill, *loops], partial(trial, rows))
    yield figure(f"A plain loop that updates {rows:,} rows", seconds[plain.backfill])
    for work, (name, target) in loops.items():
        yield ratio(name, seconds[work], seconds[plain.backfill], at_most=target)

    rows = lab.size(300_000, 30_000)
    single, ranges = partial(update, Row.objects.all()), partial(tables.run_now, jobs.RangeBackfill)
    seconds = interleave(lab.size(2, 1), [single, ranges], partial(trial, rows))
    yield figure(f"One `update()` of {rows:,} rows", seconds[single])
    yield ratio("`querysets`", seconds[ranges], seconds[single], at_most=2)


def memory(lab):
    """A work horse's peak memory, and its pace early and late in a source, with `DEBUG` on."""
    lap = lab.size(20_000, 4000)
    lab.workers.start(settings={"DEBUG": True})

    def read(count, path=None):
        state = tables.finish(jobs.Read.enqueue(lap, path)).state
        assert state["count"] == count
        return state

    def table(count):
        tables.fill(count)
        return read(count)

    def file(megabytes):
        count, path = megabytes * 10**6 // CSV_LINE_BYTES, lab.directory / "rows.csv"
        with path.open("w") as lines:
            lines.write("id,name,note\n")
            lines.writelines(f'{n:010},"Name, {n:010}",{"x" * 169}\n' for n in range(count))
        return read(count, str(path))

    for trial, unit, sizes in (
        (
            table,
            "rows",
            lab.size((100_000, 1_000_000), (10_000, 100_000), full=(100_000, 5_000_000)),
        ),
        (file, "MB of CSV", lab.size((10, 200), (2, 20), full=(10, 1000))),
    ):
        small, large = interleave(1, sizes, trial).values()
        least, most = ([run["peak"] * RSS_UNIT for run in runs] for runs in (small, large))
        first, last = ([run[end] for run in large] for end in ("first", "last"))
        yield figure(f"Memory, {sizes[0]:,} {unit}", least, "MB")
        yield ratio(f"Memory, {sizes[1]:,} {unit}", most, least, "MB", at_most=SAME)
        yield ratio(f"Its last {lap:,} items, against its first", last, first, at_most=SAME)
