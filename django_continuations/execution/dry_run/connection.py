"""Keeps a connection from committing, while Django and the job's code see it commit as usual."""

import re
from collections import Counter
from collections.abc import Callable
from contextlib import closing, suppress
from time import monotonic
from typing import Any

from django.db import Error, connections, transaction

from django_continuations import db
from django_continuations.exceptions import InvalidStepError

# Code that reaches no checkpoint keeps its changes, and so its locks, for about this long.
HOLD_SECONDS = 1.0

_COMMENTS = r"(?:\s|\(|/\*.*?\*/|--[^\n]*)*+"
_VERB = re.compile(rf"{_COMMENTS}(ROLLBACK\s+TO|\w*)", re.IGNORECASE | re.DOTALL)
_WRITE = re.compile(
    r"(?<!FOR )(?<!KEY )\b(INSERT|REPLACE|UPDATE|DELETE)\s+"
    r"(?:(?:OR\s+\w+|IGNORE|INTO|FROM|ONLY)\s+)*"
    r"((?:\"[^\"]+\"|`[^`]+`|[\w.])+)",
    re.IGNORECASE,
)
_SESSION_SETTING = re.compile(
    r"\s*(SET\s+(?!LOCAL|CONSTRAINTS|TRANSACTION)\w|RESET\s|SELECT\s+set_config\(.*,\s*false\s*\))",
    re.IGNORECASE | re.DOTALL,
)
_LATER_COMMIT = re.compile(r";\s*COMMIT\b", re.IGNORECASE)
# MariaDB commits when this is turned on.
_AUTOCOMMIT = re.compile(r"\s*SET\b.*\bautocommit\b", re.IGNORECASE | re.DOTALL)
_WRITES = ("INSERT", "REPLACE", "UPDATE", "DELETE", "WITH")
_ENDS_A_TRANSACTION = ("BEGIN", "START", "COMMIT", "END", "ROLLBACK", "ABORT")
# MariaDB commits before most others, such as TRUNCATE and CREATE.
_READS = ("SELECT", "SHOW", "EXPLAIN", "DESCRIBE")
_SAFE_ON_MARIADB = (*_READS, *_WRITES, "SAVEPOINT", "RELEASE", "ROLLBACK TO", "SET")
_REPLACED_METHODS = (
    "connect",
    "set_autocommit",
    "commit",
    "rollback",
    "on_commit",
    "chunked_cursor",
)

# Rows, by their table and "inserted", "updated" or "deleted".
RowCounts = Counter[tuple[str, str]]


class Uncommitted:
    """One connection in a dry run.

    Between ``start()`` and ``stop()`` it is in a transaction that Django knows nothing of, in
    which a savepoint stands in for each transaction that Django opens.
    """

    def __init__(self, connection: Any, on_write: Callable[[], None]) -> None:
        self.connection = connection
        self.written: RowCounts = Counter()
        self._on_write = on_write
        self._in_test_case = db.in_test_case(connection)
        self._is_open = self._is_in_block = False
        self._first_write_at: float | None = None
        self._written_before: dict[str, RowCounts] = {}
        self._last_write: tuple[tuple[str, str], Any] | None = None
        # A test case sets some, to keep a test from the databases that it didn't ask for.
        own = vars(connection)
        self._earlier_attributes = {name: own[name] for name in _REPLACED_METHODS if name in own}
        self._settings: dict[str, Any] = {}
        self._empty_block: Any = None

    def start(self) -> None:
        vars(self.connection).update({name: getattr(self, name) for name in _REPLACED_METHODS})
        db.add_execute_wrapper(self.connection, self._execute)
        self._show_transaction(True)

    def begin_early(self) -> None:
        """Cover COPY and other uses of the driver. On SQLite, that would take the lock."""
        connection = self.connection
        if connection.connection and (connection.vendor != "sqlite" or self._in_test_case):
            self._begin()

    def stop(self) -> RowCounts:
        """Roll back, give the connection its own behaviour again, and tell what was written."""
        # A signal's handler can break in anywhere, so each part may be done twice.
        try:
            self._roll_back_all()
        finally:
            for name in _REPLACED_METHODS:
                vars(self.connection).pop(name, None)
            vars(self.connection).update(self._earlier_attributes)
            with suppress(ValueError):
                self.connection.execute_wrappers.remove(self._execute)
            self._show_transaction(False)
        written, self.written = self.written, Counter()
        return written

    @property
    def holds_changes(self) -> bool:
        return self._first_write_at is not None

    # These replace the connection's methods of the same names.

    def connect(self) -> None:
        self._is_open, self._settings = False, {}
        self.written = self.stop()
        try:
            self.connection.connect()
        finally:
            self.start()
        self.begin_early()

    def set_autocommit(self, autocommit: bool, *args: Any, **kwargs: Any) -> None:
        self.connection.validate_no_atomic_block()
        self.connection.ensure_connection()
        self.connection.autocommit = autocommit

    def commit(self) -> None:
        self.connection.validate_no_atomic_block()
        if self._is_in_block:
            if self.connection.vendor == "postgresql" and self._first_write_at:
                self._raw("SET CONSTRAINTS ALL IMMEDIATE; SET CONSTRAINTS ALL DEFERRED")
            self._raw("RELEASE SAVEPOINT dry_run_block")
        self._is_in_block = False

    def rollback(self) -> None:
        self.connection.validate_no_atomic_block()
        self.connection.needs_rollback = False
        if self._is_in_block:
            self._is_in_block = False
            self._count_last_write()
            self.written = self._written_before.pop("")
            self._raw("ROLLBACK TO SAVEPOINT dry_run_block", "RELEASE SAVEPOINT dry_run_block")

    def on_commit(self, func: Callable[[], object], robust: bool = False) -> None:
        """Drop the hook, since nothing commits."""

    def chunked_cursor(self) -> Any:
        # A server-side cursor would not outlive the next rollback.
        return self.connection.cursor()

    def _execute(self, execute: Any, sql: Any, params: Any, many: bool, context: Any) -> Any:
        connection, text = self.connection, str(sql)
        verb = " ".join(_VERB.findall(text[:1000])[0].upper().split())
        if _LATER_COMMIT.search(text) or _AUTOCOMMIT.match(text):
            verb = "COMMIT"
        if verb in _ENDS_A_TRANSACTION or (
            connection.vendor == "mysql" and verb not in _SAFE_ON_MARIADB
        ):
            raise InvalidStepError(
                f"A dry run can't undo {verb}. Leave that statement out while self.is_dry_run."
            )
        self._count_last_write()
        is_plain_read = verb == "SELECT" and connection.vendor == "sqlite" and not self._is_open
        if not (is_plain_read or self._in_test_case):
            self._prepare()
        try:
            result = execute(sql, params, many, context)
            self._note(verb, text, params, context["cursor"].cursor)
            if connection.autocommit:
                self.commit()
        except Exception:
            if connection.autocommit:
                with suppress(Error):
                    self.rollback()
            raise
        return result

    def _prepare(self) -> None:
        """Open the transaction and, if a statement could need it, the savepoint."""
        if self._is_in_block:
            return
        if self._first_write_at and monotonic() - self._first_write_at > HOLD_SECONDS:
            self._roll_back_all()
        self._begin()
        # On PostgreSQL, a statement that fails would spoil the whole transaction.
        if not self.connection.autocommit or self.connection.vendor == "postgresql":
            self._raw("SAVEPOINT dry_run_block")
            self._is_in_block, self._written_before[""] = True, self.written.copy()

    def _note(self, verb: str, sql: str, params: Any, cursor: Any) -> None:
        if verb == "SAVEPOINT":
            self._written_before[sql.split()[-1]] = self.written.copy()
        elif verb == "ROLLBACK TO":
            self.written = self._written_before.get(sql.split()[-1], self.written).copy()
        elif self.connection.vendor == "postgresql" and _SESSION_SETTING.match(sql):
            self._settings.pop(sql, None)
            self._settings[sql] = params
        elif verb in _WRITES and (found := _WRITE.search(sql)):
            kind = {"UPDATE": "updated", "DELETE": "deleted"}.get(found[1].upper(), "inserted")
            self._last_write = (re.sub('["`]', "", found[2]), kind), cursor
            # With RETURNING, SQLite knows the number only once the rows have been fetched.
            if self.connection.vendor != "sqlite":
                self._count_last_write()
        if verb != "SELECT" or not self.connection.autocommit:
            self._first_write_at = self._first_write_at or monotonic()
            self._on_write()

    def _count_last_write(self) -> None:
        if self._last_write:
            (key, cursor), self._last_write = self._last_write, None
            self.written += Counter({key: cursor.rowcount})

    def _begin(self) -> None:
        if self._is_open:
            return
        begin = "BEGIN IMMEDIATE" if self.connection.vendor == "sqlite" else "BEGIN"
        self._raw("SAVEPOINT dry_run" if self._in_test_case else begin)
        self._is_open = True

    def _roll_back_all(self) -> None:
        self._count_last_write()
        settings = self._settings
        try:
            if self._is_open and self._in_test_case:
                self._raw("ROLLBACK TO SAVEPOINT dry_run", "RELEASE SAVEPOINT dry_run")
            elif self._is_open and self.connection.connection:
                with self.connection.wrap_database_errors:
                    self.connection.connection.rollback()
        except BaseException:
            # Whatever went wrong, the transaction must not be there for someone else to commit.
            self.connection.close()
            raise
        finally:
            self._is_open = self._is_in_block = False
            self._first_write_at, self._written_before, self._settings = None, {}, {}
        # A rollback also undoes PostgreSQL's SET, such as that of a tenant's search_path.
        for sql, params in settings.items() if self.connection.connection else ():
            self._raw(sql, params=params)

    def _show_transaction(self, is_open: bool) -> None:
        """Enter or roll back an ``atomic()`` that sends nothing and leaves Django's state as it is.

        Query caches watch these. Without one, they would serve the dry run's rows to the site.
        """
        connection, block = self.connection, self._empty_block
        if is_open == bool(block) or connections[connection.alias] is not connection:
            return
        nested = {
            "in_atomic_block": True,
            "atomic_blocks": [block],
            "savepoint_ids": [None, None],
            "needs_rollback": False,
        }
        state = {name: getattr(connection, name) for name in nested}
        try:
            vars(connection).update(nested)
            if is_open:
                self._empty_block = transaction.atomic(connection.alias, savepoint=False)
                self._empty_block.__enter__()
            else:
                self._empty_block = None
                block.__exit__(Error, Error(), None)
        finally:
            vars(connection).update(state)

    def _raw(self, *statements: str, params: Any = None) -> None:
        """Run statements that no wrapper sees, and that no test counts."""
        with (
            self.connection.wrap_database_errors,
            closing(self.connection.create_cursor()) as cursor,
        ):
            for statement in statements:
                cursor.execute(statement, params)
