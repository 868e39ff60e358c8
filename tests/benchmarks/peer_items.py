"""Item steps beside the fastest ways that the peers offer for the same work."""

import time

from django.db.models import Count, Min

from tests.benchmarks import environments, peers, tables
from tests.benchmarks.app.models import Row
from tests.benchmarks.lab import interleave
from tests.benchmarks.peers import Contender
from tests.benchmarks.report import figure
from tests.support.waiting import wait_until

WAIT = 0.05
SAVE = Contender("django-continuations, `save=`", "continuations")
BACKFILLS = [
    SAVE,
    Contender("django-maintenance-tasks, `save()` for each row", "maintenance_tasks", each=True),
    Contender("django-maintenance-tasks, `bulk_update` of 1,000", "maintenance_tasks"),
    Contender("DBOS, `bulk_update` of 1,000", "dbos"),
]
BACKFILL_GUARANTEES = """\
The guarantees differ. `save=` commits the rows with the position, so each changes exactly once, and
it works a row out again if the site has changed it meanwhile. The peers save their position after
the work, so a crash repeats a batch, and they overwrite an edit that the site made after the read.
`save()` for each row is what the README of django-maintenance-tasks shows. Making each item a range
of keys for `bulk_update` is faster, so that is measured too."""
PARALLEL = Contender("django-continuations, `parallel=`", "continuations")
GATHERED = Contender("DBOS, async steps under `gather`", "dbos")
ONE_BY_ONE = Contender("django-maintenance-tasks, one at a time", "maintenance_tasks")
PARALLEL_GUARANTEES = """\
The guarantees differ. DBOS commits a row for each item, so a crash repeats only those in flight.
`parallel=` saves about every 50 ms, so a crash also repeats those since the last save. A stop
repeats none here, and those in flight in DBOS. django-maintenance-tasks has no way to run items
side by side. A pool of your own inside one step or item would bring either peer near the bare
limit, the width divided by 50 ms, but a crash would repeat all of that pool's items."""


def backfill(lab):
    """Reading each row, setting a column in Python and storing it. Times are for each row."""

    def trial(contender):
        rows = lab.size(2000, 200) if contender.each else lab.size(20_000, 3000)
        worker = peers.start(lab, contender, rows, kind="stamp")
        last = Row.objects.filter(pk=rows, touched_at__isnull=False)
        wait_until(lambda: last.exists() or not worker.running, 120, interval=0.005)
        ended = time.time()
        found = Row.objects.aggregate(done=Count("touched_at"), began=Min("touched_at"))
        assert found["done"] == rows, worker.log
        return (ended - found["began"]) / rows

    peers.migrate(lab)
    seconds = interleave(lab.size(2, 1), BACKFILLS, trial)
    for contender in BACKFILLS:
        yield figure(contender.name, seconds[contender])
    yield peers.against_the_best("Backfill rate", seconds, SAVE)
    yield environments.describe()
    yield BACKFILL_GUARANTEES


def parallel(lab):
    """Async items that wait 50 ms, from the start of the first until the last is recorded."""

    def trial(contender):
        count = 10 if contender is ONE_BY_ONE else width * lab.size(20, 4)
        worker = peers.start(lab, contender, 2, kind="fetch", count=count, width=width, pause=WAIT)
        tables.wait_for_row(2, worker)
        return tables.tally().seconds / count

    peers.migrate(lab)
    for width, contenders in ((32, [PARALLEL, GATHERED, ONE_BY_ONE]), (200, [PARALLEL, GATHERED])):
        seconds = interleave(lab.size(2, 1), contenders, trial)
        for contender in contenders:
            rates = [1 / each for each in seconds[contender]]
            yield figure(f"Items a second, {width} wide: {contender.name}", rates, "")
        yield peers.against_the_best(f"Parallel rate, {width} wide", seconds, PARALLEL)
    yield environments.describe()
    yield PARALLEL_GUARANTEES
