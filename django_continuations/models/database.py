"""The database that holds the records: its alias, its transactions and its clock."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from django.apps import apps
from django.db import connections, models, router
from django.db import transaction as django_transaction
from django.db.backends.base.base import BaseDatabaseWrapper

from django_continuations.steps.guard import in_test_case

CLOCK_SQL = {
    "postgresql": "date_part('epoch', statement_timestamp())",
    "mysql": "(TIMESTAMPDIFF(MICROSECOND, '1970-01-01', UTC_TIMESTAMP(6)) / 1e6)",
    "sqlite": "((julianday('now') - 2440587.5) * 86400.0)",
}


def alias() -> str:
    """Return the writer's alias. Reads use it too, since a replica may lag."""
    return router.db_for_write(apps.get_registered_model("django_continuations", "BatchJob"))


def connection() -> BaseDatabaseWrapper:
    return connections[alias()]


def is_in_memory() -> bool:
    database: Any = connection()
    return bool(database.vendor == "sqlite" and database.is_in_memory_db())


@contextmanager
def transaction(database: Any = None) -> Iterator[None]:
    """Like ``atomic()``, for a block that is going to write."""
    database = database or connection()
    if database.vendor != "sqlite" or database.in_atomic_block:
        with django_transaction.atomic(database.alias):
            yield
        return
    # SQLite waits for the write lock at BEGIN, but fails at once if a reader asks for it later.
    database.ensure_connection()
    mode = database.transaction_mode
    database.transaction_mode = "IMMEDIATE"
    try:
        with django_transaction.atomic(database.alias):
            database.transaction_mode = mode
            yield
    finally:
        database.transaction_mode = mode


def after_commit(callback: Callable[[], object]) -> None:
    """Like ``on_commit()``, but at once in a ``TestCase``, whose transaction never commits."""
    database = connection()
    if in_test_case(database):
        callback()
    else:
        database.on_commit(callback)


class Clock(models.Func):
    """Seconds since 1970 by the database's clock, the only one that every host shares."""

    output_field = models.FloatField()

    def as_sql(self, compiler: Any, connection: Any, *args: Any, **kwargs: Any) -> tuple[str, Any]:
        return CLOCK_SQL[connection.vendor], ()


class WriterQuerySet(models.QuerySet[Any]):
    @property
    def db(self) -> str:
        return self._db or alias()  # type: ignore[attr-defined]
