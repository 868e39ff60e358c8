"""Running statements that may take too long, and surviving it when they do."""

import json
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext

from django.db import OperationalError, connections, transaction

from django_continuations import db
from django_continuations.sources.queryset import internals
from django_continuations.sources.queryset.internals import Rows

# PostgreSQL's statement_timeout, MariaDB's max_statement_time and MySQL's max_execution_time.
_TIMEOUTS = {"57014", 1969, 3024}
# Neither raises a lower limit that the project has set.
_POSTGRESQL_LIMIT = (
    "SELECT set_config('statement_timeout', (1000 * least(%s, nullif(extract(epoch FROM "
    "current_setting('statement_timeout')::interval), 0)))::int::text, true)"
)
_MARIADB_LIMIT = (
    "SET STATEMENT max_statement_time = "
    "IF(@@max_statement_time, LEAST(@@max_statement_time, {0}), {0}) FOR "
)


class StatementTimeout(OperationalError):
    """The database ended a statement at its time limit. The connection is still usable."""


@contextmanager
def catching_timeouts(alias: str) -> Iterator[None]:
    """Raise a timeout as ``StatementTimeout``."""
    connection = connections[alias]
    would_abort = connection.vendor == "postgresql" and connection.in_atomic_block
    try:
        with transaction.atomic(alias) if would_abort else nullcontext():
            yield
    except OperationalError as error:
        if db.error_code(error) in _TIMEOUTS:
            raise StatementTimeout(*error.args) from error.__cause__
        raise


def count(queryset: Rows, seconds: float | None = None) -> int:
    template = "SELECT COUNT(*) FROM ({}) counted"
    if seconds is None:
        return sum(raw[0] for raw in internals.fetch(queryset, template))
    return sum(raw[0] for raw in fetch_within(seconds, queryset, template))


def fetch_within(seconds: float, queryset: Rows, template: str = "{}") -> list[internals.Raw]:
    """Fetch raw rows, or raise ``StatementTimeout`` past the time. SQLite has no such limit."""
    alias, connection = queryset.db, connections[queryset.db]
    with catching_timeouts(alias):
        if connection.vendor != "postgresql":
            limit = _MARIADB_LIMIT.format(seconds) * getattr(connection, "mysql_is_mariadb", False)
            return internals.fetch(queryset, limit + template)
        with transaction.atomic(alias):
            internals.execute(alias, _POSTGRESQL_LIMIT, [seconds])
            raws = internals.fetch(queryset, template)
            # Or the limit would outlive a savepoint.
            transaction.set_rollback(True, alias)
        return raws


def estimate_rows(table: Rows) -> int:
    """Ask how many rows a whole table has, by a way that doesn't read them."""
    connection = connections[table.db]
    if connection.vendor == "postgresql":
        return int(json.loads(table.explain(format="json"))[0]["Plan"]["Plan Rows"])
    name = connection.ops.quote_name(table.model._meta.db_table)
    if connection.vendor == "mysql":
        with connection.cursor() as cursor:
            cursor.execute(f"EXPLAIN SELECT * FROM {name}")
            column = [each[0] for each in cursor.description].index("rows")
            return int(cursor.fetchone()[column] or 0)
    sql = f"SELECT (SELECT max(rowid) FROM {name}) - (SELECT min(rowid) FROM {name}) + 1"
    return int(internals.execute(table.db, sql)[0][0] or 0)
