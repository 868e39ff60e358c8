"""Marks an execution's database sessions, so that a takeover can find and end them.

A frozen process keeps its open transaction, and that transaction's locks would block whoever
takes the job over.
"""

import logging
import os
import socket
import sys
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from traceback import walk_stack
from types import FrameType
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

from django.db import Error, connections
from django.db.backends.signals import connection_created

from django_continuations import db, forks

logger = logging.getLogger("django_continuations")


class _Statements(NamedTuple):
    mark: str
    unmark: str
    # Each marked session that may hold locks, and whether it is running a statement. A copy of
    # the database on the same server has the same tokens.
    find: str
    end: str


# application_name follows a client through PgBouncer, where a session lock would not.
_OWN_NAME = "split_part(current_setting('application_name'), ' job:', 1)"
_STATEMENTS = {
    "postgresql": _Statements(
        mark=f"SELECT set_config('application_name', left({_OWN_NAME}, 26) || %s, false)",
        unmark=f"SELECT set_config('application_name', {_OWN_NAME}, false), %s",
        find="SELECT pid, state NOT LIKE 'idle%%' FROM pg_stat_activity"
        " WHERE right(application_name, 37) = %s AND state <> 'idle'"
        " AND datname = current_database() AND pid <> pg_backend_pid()",
        end="SELECT pg_terminate_backend(%s)",
    ),
    "mysql": _Statements(
        mark="SELECT GET_LOCK(CONCAT(%s, CONNECTION_ID()), 0)",
        unmark="SELECT RELEASE_LOCK(CONCAT(%s, CONNECTION_ID()))",
        find="SELECT id, command <> 'Sleep' FROM information_schema.processlist"
        " WHERE IS_USED_LOCK(CONCAT(%s, id)) AND db = DATABASE() AND id <> CONNECTION_ID()",
        end="KILL %s",
    ),
}

# Methods of Django's connections and cursors. The drivers share no way to ask about this.
_CALLS_TO_THE_SERVER = {
    *("_execute", "_executemany", "_commit", "_rollback", "_set_autocommit", "is_usable"),
}

_sockets: WeakKeyDictionary[Any, tuple[Any, int]] = WeakKeyDictionary()

# What a forked child has from its parent. Left to be collected, it would be closed for both.
_inherited: list[object] = []


def mark(token: str) -> None:
    """Mark this thread's session as one of the execution's."""
    db.connection().ensure_connection()
    _note_socket(db.connection())
    _run("mark", _label(token))


@contextmanager
def marked(token: str, *, reused: bool) -> Iterator[None]:
    """Mark this thread's session, and any that the process opens during the block."""
    own = db.connection()

    def mark_again(connection: Any, **kwargs: Any) -> None:
        if connection is own:
            # The server may not have noticed that the old one is gone, and still hold its locks.
            _end(token)
            mark(token)
        elif connection.alias == own.alias and connection is db.connection():
            mark(_for_other_threads(token))

    mark(token)
    connection_created.connect(mark_again)
    try:
        with forks.in_child(lambda: connection_created.disconnect(mark_again)):
            yield
    finally:
        connection_created.disconnect(mark_again)
        if reused:
            with suppress(Error):
                _run("unmark", _label(token))


def end(token: str) -> None:
    _end(token)
    _end(_for_other_threads(token))


def _for_other_threads(token: str) -> str:
    return f"t{token[1:]}"


def _end(token: str) -> None:
    try:
        with _finding(token) as sessions:
            for session, _ in sessions:
                _run("end", session)
    except Error as error:
        logger.info("A database session of an old execution could not be ended: %s", error)


def is_executing(token: str) -> bool:
    """Tell whether the server is running a statement for the execution's own thread."""
    with _finding(token) as sessions:
        return any(is_active for _, is_active in sessions)


def open_call(connection: Any, thread_id: int) -> FrameType | None:
    """Return the frame in which another thread is waiting for this connection's server, if any."""
    for frame, _ in walk_stack(sys._current_frames()[thread_id]):
        if frame.f_code.co_name in _CALLS_TO_THE_SERVER:
            caller = frame.f_locals.get("self")
            if getattr(caller, "db", caller) is connection:
                return frame
    return None


def sever(connection: Any) -> None:
    """Make another thread's call on this connection fail at once, as if the server had gone."""
    driver, descriptor = _sockets.get(connection, (None, -1))
    if driver is not None and driver is connection.connection:
        with suppress(OSError), socket.socket(fileno=os.dup(descriptor)) as link:
            link.shutdown(socket.SHUT_RDWR)


def close_all() -> None:
    """Close this thread's connections and the pools behind them, as before a fork."""
    for connection in connections.all(initialized_only=True):
        if not connection.in_atomic_block:
            connection.close()
            if connection.settings_dict["OPTIONS"].get("pool"):
                connection.close_pool()  # type: ignore[attr-defined]


def close_dropped() -> None:
    for connection in connections.all(initialized_only=True):
        _note_socket(connection)
        if connection.connection and not connection.in_atomic_block and not connection.is_usable():
            connection.close()


def disown_all() -> None:
    """In a forked child, leave the connections to the parent, so that the child opens its own."""
    for connection in connections.all(initialized_only=True):
        if not db.in_test_case(connection) and not getattr(connection, "is_in_memory_db", bool)():
            pools = getattr(connection, "_connection_pools", {})
            _inherited.append((connection.connection, pools.pop(connection.alias, None)))
            connection.connection = None
            del connections[connection.alias]


@contextmanager
def _finding(token: str) -> Iterator[list[Any]]:
    connection = db.connection()
    if connection.vendor not in _STATEMENTS:
        yield []
        return
    with db.transaction():
        if connection.settings_dict["OPTIONS"].get("assume_role"):
            # Only the role that logged in may see its sessions and end them.
            with connection.cursor() as cursor:
                cursor.execute("SET LOCAL ROLE NONE")
        yield _run("find", _label(token))
        # Also in a caller's transaction, this brings the role back.
        connection.set_rollback(True)


def _note_socket(connection: Any) -> None:
    # mysqlclient won't say while a call is waiting. SQLite has none, nor has a closed connection.
    with suppress(Exception):
        _sockets[connection] = connection.connection, connection.connection.fileno()


def _label(token: str) -> str:
    return f" job:{token}"


def _run(statement: str, value: str | int) -> list[Any]:
    connection = db.connection()
    if connection.vendor not in _STATEMENTS:
        return []
    with connection.cursor() as cursor:
        cursor.execute(getattr(_STATEMENTS[connection.vendor], statement), [value])
        return list(cursor.fetchall()) if cursor.description else []
