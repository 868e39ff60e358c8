"""What a deploy relies on: the throttle, and this app's own migration."""

from datetime import timedelta

from django.core.management import call_command
from django.db import connection
from django.test import override_settings

from django_continuations.models import BatchJob
from tests.benchmarks import tables
from tests.benchmarks.app.jobs import Backfill
from tests.benchmarks.lab import interleave, timed
from tests.benchmarks.report import Line, figure


def throttle(lab):
    """A worker's rows a second at `throttle(0.25)`, as a share of its rate at full speed."""
    rows = lab.size(400, 100)
    lab.start_workers(1)

    def trial(fraction):
        tables.fill(rows)
        job = Backfill.using(run_after=timedelta(seconds=0.3)).enqueue(pause=0.005)
        job.throttle(fraction)
        tables.finish(job)
        return tables.tally().seconds

    seconds = interleave(1, [None, 0.25], trial)
    shares = [full / slow for full, slow in zip(seconds[None], seconds[0.25], strict=True)]
    line = figure("Share of the time worked at throttle(0.25)", shares, "")
    is_met = all(0.2 <= share <= 0.3 for share in shares)
    yield Line(line.measure, line.figure, "", "0.2 to 0.3", "met" if is_met else "**missed**")


def upgrade(lab):
    """The migration from release 1.0, during which the jobs' table is locked."""
    count = lab.size(1_000_000, 10_000)

    @override_settings(INSTALLED_APPS=["django_continuations"])
    def migrate(*args):
        call_command("migrate", "django_continuations", *args, verbosity=0)

    tables.run_now(Backfill)
    migrate("--fake")
    migrate("0001")
    with connection.cursor() as cursor:
        described = connection.introspection.get_table_description(cursor, BatchJob._meta.db_table)
    columns = ", ".join(f'"{column.name}"' for column in described if column.name != "id")
    tables.execute(
        f"INSERT INTO {BatchJob._meta.db_table} ({columns})"
        f" SELECT {columns} FROM {BatchJob._meta.db_table}, generate_series(2, {count})",
        "VACUUM ANALYZE",
    )
    yield figure(f"migrate, with {count:,} jobs", [timed(migrate)])
