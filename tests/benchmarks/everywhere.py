"""Each feature, started in every way, and on tables that are not the easy kind."""

import csv
import time
from contextlib import contextmanager, nullcontext
from functools import partial
from itertools import groupby
from operator import attrgetter
from typing import NamedTuple
from uuid import NAMESPACE_OID, uuid5

from django.db import connection
from django.utils import timezone

from django_continuations.models import BatchJob
from tests.benchmarks import pages, tables
from tests.benchmarks.app.feature_jobs import Feature, key_columns
from tests.benchmarks.app.item_jobs import shout_and_save
from tests.benchmarks.app.models import WIDE_COLUMNS, CompositeRow, Row, UuidRow, WideRow
from tests.benchmarks.lab import timed
from tests.benchmarks.report import grid, ratio
from tests.support.network import Link

ROUND_TRIP = 0.002
PLAIN, DRY = "A plain loop of `save()`", "A dry run of `save=`"
# For each table, the values besides `text` of the row with a given number.
VALUES = {
    WideRow: lambda number: {"id": number, **dict.fromkeys(WIDE_COLUMNS, f"{number:032}")},
    UuidRow: lambda number: {"id": uuid5(NAMESPACE_OID, str(number))},
    CompositeRow: lambda number: {"tenant": number % 100, "number": number // 100},
}


class Work(NamedTuple):
    title: str
    feature: str
    # Enough for a rate, and smaller where a row takes statements or a job of its own.
    rows: int


SAVE = Work("`save=`", "save", 10_000)
FEATURES = [
    SAVE,
    Work("`save=`, `parallel=8`", "parallel", 10_000),
    Work("`save=`, `partitions=2`", "partitions", 10_000),
    Work("`save=`, a count and a log line", "log", 10_000),
    Work("`save=`, a row of output", "output", 10_000),
    Work("`querysets`", "querysets", 10_000),
    Work("`atomic=True`", "atomic", 400),
    Work("`each=` alone", "each", 400),
    Work("`iterate`", "iterate", 400),
    Work("`Spreadsheet`, `atomic=True`", "spreadsheet", 400),
    Work("An event sent and taken", "events", 20),
    Work("A child job", "children", 20),
]


class DistantLink(Link):
    def _pass_on(self, selector, source):
        if source.getsockname()[1] == self.port:
            time.sleep(ROUND_TRIP)
        super()._pass_on(selector, source)


def ways_to_start(lab):
    """One change to every row, from the request to start the job to its end."""
    client = pages.log_in()
    migrations = {"MIGRATION_MODULES": {"app": "tests.benchmarks.app.requiring"}}
    lab.manage("migrate", "--fake", settings={**migrations, "BENCH_ARGUMENTS": {}})
    lab.workers.start()

    def start_page(**arguments):
        response = client.post(pages.url("start_type", Feature.job_type), arguments)
        assert response.status_code == 302, response.text

    def command(**arguments):
        values = [f"{name}={value}" for name, value in arguments.items()]
        lab.manage("continuations", "run", Feature.job_type, *values, timeout=tables.PATIENCE)

    def migrate(**arguments):
        tables.execute("DELETE FROM django_migrations WHERE app = 'app'")
        settings = {**migrations, "BENCH_ARGUMENTS": arguments}
        lab.manage("migrate", "app", settings=settings, timeout=tables.PATIENCE)

    ways = {
        "`run_now`": Feature.run_now,
        "A worker": Feature.enqueue,
        "The admin": start_page,
        "The command": command,
        "A migration": migrate,
    }

    def trial(work, count, start):
        BatchJob.objects.all().delete()
        tables.fill(count)
        arguments = _arguments(lab, work, Row)
        began = timezone.now()
        start(**arguments)
        job = tables.finish(Feature.objects.get(parent_job=None), interval=0.02)
        assert _changed_once(Row) == count, work.title
        return (job.finished_at - began).total_seconds()

    cases = [*((work, 10) for work in FEATURES), (SAVE, lab.size(50_000, 2000, full=5_000_000))]
    yield grid(
        {
            f"{work.title}: {count:,} rows": {way: trial(work, count, ways[way]) for way in ways}
            for work, count in cases
        }
    )
    yield "The times of the command and the migration include starting Python and Django."


def kinds_of_table(lab):
    """One change to every row, through `run_now`. Times are the whole job's, for each row."""
    kinds = {
        "Narrow": (Row, nullcontext()),
        "Wide": (WideRow, nullcontext()),
        "UUID keys": (UuidRow, nullcontext()),
        "Composite keys": (CompositeRow, nullcontext()),
    }
    if lab.database_server:
        kinds["2 ms away"] = (Row, _far_away(lab))
    works = [Work(DRY, "save", SAVE.rows), *FEATURES, Work(PLAIN, "", 400)]
    seconds = {work.title: {} for work in [works[-1], *FEATURES, works[0]]}

    def plain_loop(model):
        for row in model.objects.order_by("pk").iterator():
            shout_and_save(row)

    def trial(work, model, count):
        model.objects.update(text="a row's text")
        job_type = Feature.using(dry_run=True) if work.title == DRY else Feature
        job = partial(tables.run_now, job_type, **_arguments(lab, work, model))
        took = timed(job) if work.feature else timed(plain_loop, model)
        assert _changed_once(model) == (0 if work.title == DRY else count), work.title
        return took / count

    for kind, (model, place) in kinds.items():
        with place:
            for rows, alike in groupby(sorted(works, key=attrgetter("rows")), attrgetter("rows")):
                count = lab.size(rows, rows // 10)
                _fill(model, count)
                for work in alike:
                    seconds[work.title][kind] = trial(work, model, count)

    for kind in kinds:
        ours, plain = ([seconds[title][kind]] for title in (SAVE.title, PLAIN))
        yield ratio(f"{kind}: `save=`, speed-up over the plain loop", ours, plain, at_least=5)
    yield grid(seconds)
    yield (
        f"A wide row has {len(WIDE_COLUMNS)} more columns. The distant database is behind a relay"
        " that holds each request back."
    )


@contextmanager
def _far_away(lab):
    with DistantLink(lab.database_port) as link:
        connection.close()
        connection.settings_dict["PORT"] = link.port
        yield
        connection.close()
        connection.settings_dict["PORT"] = lab.database_port


def _fill(model, count):
    if model is Row:
        tables.fill(count)
        return
    model.objects.all().delete()
    rows = (model(**VALUES[model](number)) for number in range(1, count + 1))
    model.objects.bulk_create(rows, batch_size=1000)
    if connection.vendor == "postgresql":
        tables.execute(f"VACUUM ANALYZE {model._meta.db_table}")


def _arguments(lab, work, model):
    path, columns = lab.directory / "keys.csv", key_columns(model)
    if work.feature == "spreadsheet":
        with path.open("w", newline="") as file:
            csv.writer(file).writerows([columns, *model.objects.values_list(*columns)])
    return {"feature": work.feature, "model": model.__name__, "path": str(path)}


def _changed_once(model):
    return model.objects.filter(text__endswith="!").exclude(text__endswith="!!").count()
