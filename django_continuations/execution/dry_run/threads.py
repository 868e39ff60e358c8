"""Refuses a dry run's writes on the connections of other threads, which nothing would roll back."""

import re
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass
from functools import cache, partial, wraps
from typing import Any

from django.db import connections
from django.db.backends.signals import connection_created

from django_continuations import db
from django_continuations.exceptions import InvalidStepError

_READ = re.compile(r"[\s(]*(SELECT|BEGIN|SAVEPOINT|RELEASE|ROLLBACK|SET|SHOW|PRAGMA)\b", re.I)

Halt = Callable[[InvalidStepError], InvalidStepError]


@dataclass
class _DryRun:
    halt: Halt
    has_ended: bool = False


_current: ContextVar[_DryRun | None] = ContextVar("dry_run", default=None)


@contextmanager
def refusing_writes(halt: Halt) -> Iterator[None]:
    """Guard all that the block hands to threads, pools and event loops."""
    _follow_into_threads()
    dry_run = _DryRun(halt)
    try:
        with _inside(dry_run):
            yield
    finally:
        dry_run.has_ended = True


@contextmanager
def _inside(dry_run: _DryRun | None) -> Iterator[None]:
    token = _current.set(dry_run)
    try:
        yield
    finally:
        _current.reset(token)


@cache
def _follow_into_threads() -> None:
    """Python passes no context on to a thread, and a web server has threads of its own."""
    start = threading.Thread.start
    submit: Any = ThreadPoolExecutor.submit

    @wraps(start)
    def start_inside(thread: Any) -> None:
        if dry_run := _current.get():
            thread.run = partial(_call_inside, dry_run, thread.run)
        start(thread)

    @wraps(submit)
    def submit_inside(pool: Any, function: Any, /, *args: Any, **kwargs: Any) -> Any:
        if dry_run := _current.get():
            function = partial(_call_inside, dry_run, function)
        # A thread that the pool starts for this call may go on to serve others.
        with _inside(None):
            return submit(pool, function, *args, **kwargs)

    threading.Thread.start = start_inside  # type: ignore[method-assign,assignment]
    ThreadPoolExecutor.submit = submit_inside  # type: ignore[method-assign]
    connection_created.connect(_watch)


def _call_inside(dry_run: _DryRun, function: Any, /, *args: Any, **kwargs: Any) -> Any:
    with _inside(dry_run):
        for connection in connections.all(initialized_only=True):
            _watch(connection)
        return function(*args, **kwargs)


def _watch(connection: Any, **kwargs: Any) -> None:
    if _current.get():
        db.add_execute_wrapper(connection, _refuse_write)


def _refuse_write(execute: Any, sql: Any, params: Any, many: bool, context: Any) -> Any:
    dry_run = _current.get()
    if (
        dry_run is None
        or db.in_dry_run(context["connection"])
        or _READ.match(str(sql))
        # A daemon that stays on is a library's service, which the job merely happened to start.
        or (dry_run.has_ended and threading.current_thread().daemon)
    ):
        return execute(sql, params, many, context)
    raise dry_run.halt(
        InvalidStepError(
            "A thread or an event loop wrote to the database in a dry run. It is on another "
            "connection, where the write can't be rolled back. Have it return its results, "
            "or leave the write out while self.is_dry_run."
        )
    )
