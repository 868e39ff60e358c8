"""Refuses writes that look like part of a step's transaction, but are on another connection."""

import os
import re
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, NamedTuple

from django.db import connections
from django.db.backends.signals import connection_created

from django_continuations import db
from django_continuations.exceptions import InvalidStepError

WRITE = re.compile(r"\s*(INSERT|UPDATE|DELETE|REPLACE|MERGE)\b", re.IGNORECASE)
_POOLS = ("concurrent.futures.thread", "multiprocessing.pool")


class _Block(NamedTuple):
    """A transaction that is open now."""

    connection: Any
    threads_at_start: list[threading.Thread]
    """Those from before the execution, which are not the job's."""
    threads_at_block: list[threading.Thread]
    halt: Callable[[InvalidStepError], InvalidStepError]


# asyncio.run() and sync_to_async() pass this on. A thread pool doesn't.
_current: ContextVar[_Block | None] = ContextVar("block", default=None)
_in_main_thread: list[_Block] = []


class ThreadGuard:
    def __init__(self, connection: Any, halt: Callable[[Any], Any]) -> None:
        self._connection, self._halt = connection, halt
        self._threads = threading.enumerate()
        # Elsewhere, as in a web server, new threads may have nothing to do with the job.
        self._owns_process = threading.current_thread() is threading.main_thread()
        connection_created.connect(_watch)

    def refuse_event_loop(self) -> None:
        if connections[self._connection.alias] is not self._connection:
            raise self._halt(
                InvalidStepError(
                    "An event loop is running in the step's thread, as under Playwright's sync "
                    "API, so Django has given it other connections than the one that saves the "
                    "position. Close it before the transaction, or keep it in a thread of its own."
                )
            )

    @contextmanager
    def block(self) -> Iterator[None]:
        """Guard a step's transaction."""
        block = _Block(self._connection, self._threads, threading.enumerate(), self._halt)
        token, outer = _current.set(block), _in_main_thread[:]
        if self._owns_process:
            _in_main_thread[:] = [block]
        try:
            yield
        finally:
            _current.reset(token)
            if self._owns_process:
                _in_main_thread[:] = outer


def _watch(connection: Any, **kwargs: Any) -> None:
    is_main = threading.current_thread() is threading.main_thread()
    if not (is_main and _current.get() is None):
        db.add_execute_wrapper(connection, _refuse_write)


def _refuse_write(execute: Any, sql: Any, params: Any, many: bool, context: Any) -> Any:
    block, connection = _current.get() or _started_this_thread(), context["connection"]
    own = block.connection if block else connection
    if block and connection is not own and connection.alias == own.alias and WRITE.match(str(sql)):
        raise block.halt(
            InvalidStepError(
                "A thread or an event loop wrote to the database inside a step's transaction. It "
                "is on another connection, so its write would stay after a rollback and be made "
                "twice. Have it return its results, and write them in the step's own thread."
            )
        )
    return execute(sql, params, many, context)


def _started_this_thread() -> _Block | None:
    for block in _in_main_thread[:]:
        thread = threading.current_thread()
        is_pooled = getattr(getattr(thread, "_target", None), "__module__", "") in _POOLS
        if thread not in (block.threads_at_start if is_pooled else block.threads_at_block):
            return block
    return None


def _forget_in_child() -> None:
    _in_main_thread.clear()
    _current.set(None)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_forget_in_child)
