"""One `save=` backfill, started in every way, and on tables that are not the easy kind."""

import time
from contextlib import contextmanager, nullcontext
from functools import partial

from django.db import connection
from django.utils import timezone

from tests.benchmarks import pages, tables
from tests.benchmarks.app.item_jobs import Shout, shout_and_save
from tests.benchmarks.app.models import WIDE_COLUMNS, CompositeRow, Row, UuidRow, WideRow
from tests.benchmarks.lab import interleave, timed
from tests.benchmarks.report import figure, ratio
from tests.support.network import Link

ROUND_TRIP = 0.002
# For each table, SQL for its columns besides `text`, in terms of the row's number.
COLUMNS = {
    Row: {"id": "n"},
    WideRow: {"id": "n", **dict.fromkeys(WIDE_COLUMNS, "md5(n::text)")},
    UuidRow: {"id": "md5(n::text)::uuid"},
    CompositeRow: {"tenant": "n % 100", "number": "n / 100"},
}


class DistantLink(Link):
    def _pass_on(self, selector, source):
        if source.getsockname()[1] == self.port:
            time.sleep(ROUND_TRIP)
        super()._pass_on(selector, source)


def backfill(lab):
    """A `save=` backfill, from the request to start it to its end."""
    yield from _ways_to_start(lab)
    yield from _kinds_of_table(lab)
    yield (
        "The times of the command and the migration include starting Python and Django. The kinds"
        " of table go through `run_now`, and their speed-up is over a plain loop of `save()` on the"
        " same kind. The distant database is behind a relay that holds each request back."
    )


def _ways_to_start(lab):
    client = pages.log_in()
    settings = {"MIGRATION_MODULES": {"app": "tests.benchmarks.app.requiring"}}
    lab.manage("migrate", "--fake", settings=settings)
    lab.workers.start()

    def start_page():
        response = client.post(pages.url("start_type", Shout.job_type), {"how": "save"})
        assert response.status_code == 302, response.text

    def migrate():
        tables.execute("DELETE FROM django_migrations WHERE app = 'app'")
        lab.manage("migrate", "app", settings=settings)

    ways = {
        "`run_now`": partial(Shout.run_now, "save"),
        "a worker": partial(Shout.enqueue, "save"),
        "the admin's start page": start_page,
        "the command": partial(lab.manage, "continuations", "run", Shout.job_type, "how=save"),
        "a migration": migrate,
    }

    def trial(count, way):
        Shout.objects.all().delete()
        _fill(Row, count)
        began = timezone.now()
        ways[way]()
        job = tables.finish(Shout.objects.get())
        _check(Row, count)
        return (job.finished_at - began).total_seconds()

    for count, rounds in ((10, lab.size(3, 1)), (lab.size(100_000, 2000), 1)):
        seconds = interleave(rounds, ways, partial(trial, count))
        inline = seconds.pop("`run_now`")
        yield figure(f"{count:,} rows through `run_now`", inline)
        for way, samples in seconds.items():
            yield ratio(f"{count:,} rows through {way}", samples, inline)
    lab.stop_workers()


def _kinds_of_table(lab):
    few, many = lab.size((400, 50_000), (50, 2000))

    def plain_loop(model):
        for row in model.objects.order_by("pk").iterator():
            shout_and_save(row)

    def item_step(model):
        tables.run_now(Shout, "save", model.__name__)

    def seconds_a_row(work, model, count):
        _fill(model, count)
        seconds = timed(work, model)
        _check(model, count)
        return [seconds / count]

    for name, model, place in (
        ("narrow rows", Row, nullcontext()),
        (f"rows of {len(WIDE_COLUMNS)} more columns", WideRow, nullcontext()),
        ("UUID keys", UuidRow, nullcontext()),
        ("composite keys", CompositeRow, nullcontext()),
        ("a database 2 ms away", Row, _far_away(lab)),
    ):
        with place:
            plain = seconds_a_row(plain_loop, model, few)
            ours = seconds_a_row(item_step, model, many)
        yield ratio(f"A row among {many:,}, speed-up: {name}", ours, plain, at_least=5)


@contextmanager
def _far_away(lab):
    with DistantLink(lab.database_port) as link:
        connection.close()
        connection.settings_dict["PORT"] = link.port
        yield
        connection.close()
        connection.settings_dict["PORT"] = lab.database_port


def _fill(model, count):
    table, columns = model._meta.db_table, {**COLUMNS[model], "text": "md5(n::text)"}
    tables.execute(
        f"TRUNCATE {table}",
        f"INSERT INTO {table} ({', '.join(columns)})"
        f" SELECT {', '.join(columns.values())} FROM generate_series(1, {count}) n",
        f"VACUUM ANALYZE {table}",
    )


def _check(model, count):
    changed_once = model.objects.filter(text__endswith="!").exclude(text__endswith="!!")
    assert changed_once.count() == count
