"""Marks a worker's database session, so that a takeover can end it.

A frozen process keeps its open transaction, and that transaction's locks would block whoever
takes the job over.
"""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

from django.db import Error, connections
from django.db.backends.signals import connection_created

from django_continuations import db

# application_name follows a client through PgBouncer, where a session lock would not.
_OWN_NAME = "split_part(current_setting('application_name'), ' job:', 1)"
_MARK = {
    "postgresql": f"SELECT set_config('application_name', left({_OWN_NAME}, 26) || %s, false)",
    "mysql": "SELECT GET_LOCK(%s, 1)",
}
_UNMARK = {
    "postgresql": f"SELECT set_config('application_name', {_OWN_NAME}, false), %s",
    "mysql": "SELECT RELEASE_LOCK(%s)",
}
_FIND = {
    "postgresql": (
        "SELECT pid FROM pg_stat_activity WHERE right(application_name, 37) = %s"
        " AND xact_start IS NOT NULL AND pid <> pg_backend_pid()"
    ),
    "mysql": "SELECT NULLIF(IS_USED_LOCK(%s), CONNECTION_ID())",
}
_END = {"postgresql": "SELECT pg_terminate_backend(%s)", "mysql": "KILL %s"}


@contextmanager
def marked(token: str, *, reused: bool) -> Iterator[None]:
    own = db.connection()
    if own.vendor not in _MARK:
        yield
        return

    def mark_again(connection: Any, **kwargs: Any) -> None:
        if connection is own:
            # The server may not have noticed that the old one is gone, and still hold its locks.
            end(token)
            _run(_MARK, _mark(token))

    _run(_MARK, _mark(token))
    connection_created.connect(mark_again)
    try:
        yield
    finally:
        connection_created.disconnect(mark_again)
        if reused:
            with suppress(Error):
                _run(_UNMARK, _mark(token))


def end(token: str) -> None:
    if db.connection().vendor in _MARK:
        # The session may be gone already, or another role's.
        with suppress(Error), db.transaction():
            for (session,) in _run(_FIND, _mark(token)):
                if session:
                    _run(_END, session)


def close_all() -> None:
    """Close this thread's connections and the pools behind them, as before a fork."""
    for connection in connections.all(initialized_only=True):
        if not connection.in_atomic_block:
            connection.close()
            if connection.settings_dict["OPTIONS"].get("pool"):
                connection.close_pool()  # type: ignore[attr-defined]


def close_dropped() -> None:
    for connection in connections.all(initialized_only=True):
        if connection.connection and not connection.in_atomic_block and not connection.is_usable():
            connection.close()


def _mark(token: str) -> str:
    return f" job:{token}"


def _run(statements: dict[str, str], value: str | int) -> list[Any]:
    connection = db.connection()
    with connection.cursor() as cursor:
        cursor.execute(statements[connection.vendor], [value])
        return list(cursor.fetchall()) if cursor.description else []
