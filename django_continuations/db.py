"""The database that holds the records: its alias, its transactions and its clock."""

from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

from django.apps import apps
from django.db import (
    Error,
    InterfaceError,
    InternalError,
    OperationalError,
    connections,
    models,
    router,
)
from django.db import transaction as django_transaction
from django.db.backends.base.base import BaseDatabaseWrapper

from django_continuations.exceptions import CheckpointError

CLOCK_SQL = {
    "postgresql": "date_part('epoch', statement_timestamp())",
    "mysql": "(TIMESTAMPDIFF(MICROSECOND, '1970-01-01', UTC_TIMESTAMP(6)) / 1e6)",
    "sqlite": "((julianday('now') - 2440587.5) * 86400.0)",
}

# psycopg reports a connection that drops during BEGIN or COMMIT as an InternalError.
TRANSIENT_ERRORS = (OperationalError, InterfaceError, InternalError)
# The codes of faults that pass: a lost connection, a deadlock, a timeout, a full disk, a failover.
_PASSING_SQLSTATES = ("08", "40", "53", "57", "58", "55P03", "25006", "25P03", "25P04")
_PASSING_MYSQL_CODES = {
    *(1020, 1021, 1037, 1040, 1041, 1042, 1043, 1047, 1053, 1114, 1158, 1159, 1160, 1161, 1180),
    *(1203, 1205, 1213, 1226, 1290, 1317, 1792, 1836, 1927, 1969, 3024, 4031, *range(2000, 3000)),
}
_PASSING_SQLITE_NAMES = tuple(
    f"SQLITE_{name}"
    for name in [
        "BUSY",
        "LOCKED",
        "NOMEM",
        "READONLY",
        "INTERRUPT",
        "IOERR",
        "FULL",
        "CANTOPEN",
        "PROTOCOL",
    ]
)
_CODE_ATTRIBUTES = ("sqlstate", "pgcode", "sqlite_errorname")
# MariaDB's code for a row that has changed since the transaction read it.
ROW_HAS_CHANGED = 1020
_DEADLOCKS = ("40001", "40P01", ROW_HAS_CHANGED, 1213)


def is_transient(error: BaseException | None) -> bool:
    """Tell a passing fault from bad data, which drivers report with the same classes."""
    if not isinstance(error, TRANSIENT_ERRORS):
        return False
    code = error_code(error)
    if isinstance(code, int):
        return code in _PASSING_MYSQL_CODES
    # With no code, the server never answered.
    return code is None or code.startswith(_PASSING_SQLSTATES + _PASSING_SQLITE_NAMES)


def is_deadlock(error: BaseException | None) -> bool:
    """Tell whether the server rolled a transaction back to let another one through."""
    return isinstance(error, Error) and error_code(error) in _DEADLOCKS


def error_code(error: Error) -> str | int | None:
    if error.args and type(error.args[0]) is int:
        return error.args[0] or None
    codes = (getattr(error.__cause__, name, None) for name in _CODE_ATTRIBUTES)
    return next(filter(None, codes), None)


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
        is_outermost = not database.in_atomic_block and database.get_autocommit()
        try:
            with django_transaction.atomic(database.alias):
                yield
        except Error:
            if is_outermost:
                _restore_autocommit(database)
            raise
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


def add_execute_wrapper(connection: Any, wrapper: Callable[..., Any]) -> None:
    """Put a wrapper around a connection's statements, unless it is there already."""
    if wrapper not in connection.execute_wrappers:
        # At the front, because a wrapper of the project's own leaves by popping the last.
        connection.execute_wrappers.insert(0, wrapper)


class KeptCursor:
    """For a statement that ``step.atomic()`` runs on every row. A new cursor would add half."""

    def __init__(self) -> None:
        self._made_for: object = None
        self._cursor: Any = None

    def get(self, database: BaseDatabaseWrapper) -> Any:
        if self._made_for != (database, database.connection, database.queries_logged):
            self._cursor = database.cursor()
            self._made_for = database, database.connection, database.queries_logged
        return self._cursor


class Clock(models.Func):
    """Seconds since 1970 by the database's clock, the only one that every host shares."""

    output_field = models.FloatField()

    def as_sql(self, compiler: Any, connection: Any, *args: Any, **kwargs: Any) -> tuple[str, Any]:
        return CLOCK_SQL[connection.vendor], ()


class WriterQuerySet(models.QuerySet[Any]):
    @property
    def db(self) -> str:
        return self._db or alias()  # type: ignore[attr-defined]


def refuse_transaction(connections: Iterable[Any], what: str = "A checkpoint") -> None:
    for connection in connections:
        # Django turns autocommit off for an atomic block, and until it has connected.
        if connection.autocommit or connection.connection is None:
            continue
        if not connection.in_atomic_block:
            raise CheckpointError(
                f"{what} was reached with autocommit off on the database {connection.alias!r}."
            )
        if not only_in_test_case(connection):
            raise CheckpointError(
                f"{what} was reached inside a transaction on the database {connection.alias!r}. "
                "Move it out of the atomic block. To commit work together with the cursor, "
                "use step.atomic()."
            )


def in_transaction(database: Any = None) -> bool:
    """Tell whether this thread has a transaction open, other than a test case's own."""
    database = database or connection()
    return bool(database.atomic_blocks) and not database.atomic_blocks[-1]._from_testcase


def in_test_case(connection: Any) -> bool:
    """Tell whether a test has wrapped everything in a transaction that will never commit."""
    return bool(connection.atomic_blocks and connection.atomic_blocks[0]._from_testcase)


def only_in_test_case(connection: Any) -> bool:
    """Tell whether the innermost open block is a test case's, where a worker would have none."""
    return bool(connection.atomic_blocks and connection.atomic_blocks[-1]._from_testcase)


def in_dry_run(connection: Any) -> bool:
    return hasattr(connection, "in_dry_run")


def mend_test_case(connections: Iterable[Any]) -> None:
    """Undo Django's marking of a test's transaction as broken. A worker would have had none."""
    for connection in connections:
        if only_in_test_case(connection):
            connection.needs_rollback = False


def roll_back(connections: Collection[Any]) -> None:
    """End the transactions that a job's code left open, so that its outcome can be stored."""
    for connection in connections:
        with suppress(Error):
            while in_transaction(connection):
                connection.atomic_blocks[-1].__exit__(CheckpointError, None, None)
        if connection.settings_dict["AUTOCOMMIT"] and not connection.atomic_blocks:
            _restore_autocommit(connection)
    mend_test_case(connections)


def _restore_autocommit(connection: Any) -> None:
    """Outside any block, roll back what is open, or close a connection that can't.

    If one drops as a block ends, Django leaves autocommit off. The next block then fails at its
    savepoint with ``in_atomic_block`` set, and from there not even ``close()`` recovers.
    """
    connection.in_atomic_block = connection.closed_in_transaction = False
    if connection.connection and not connection.autocommit:
        try:
            connection.rollback()
            connection.set_autocommit(True)
        except Error:
            with suppress(Error):
                connection.close()
