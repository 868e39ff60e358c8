"""Keeps an execution's lease while its job is slow to save, and finds out if it was replaced."""

import os
import socket
import sys
import threading
from contextlib import suppress
from math import inf
from time import monotonic
from traceback import walk_stack
from types import FrameType
from typing import Any, Protocol

from django.db import Error, connections

from django_continuations import conf, db, forks
from django_continuations.execution.context import WorkerContext
from django_continuations.execution.pacing import TICK_SECONDS
from django_continuations.recovery import db_sessions, liveness

# A connection is given up when this many heartbeats in a row find that only its client is busy.
SILENT_HEARTBEATS = 3


class Store(Protocol):
    job: Any
    token: str
    beat_at: float
    is_replaced: bool


class LeaseKeeper:
    """Made in the job's thread. ``keep`` is then called often, in another."""

    def __init__(self, store: Store, context: WorkerContext) -> None:
        self._store = store
        self._context = context
        self._liveness = liveness.strategy()
        self._interval = self._liveness.heartbeat_seconds()
        self._connection = db.connection()
        # Another connection can't see a job that a TestCase has not committed.
        self._is_visible = not db.in_test_case(self._connection)
        self._thread_id = threading.get_ident()
        self._run = context.presence_run
        # When ``_run`` changed, until a heartbeat has recorded it.
        self._changed_at = monotonic() if self._run else -inf
        self._due_at = monotonic() + 2 * TICK_SECONDS
        self._open_call: FrameType | None = None
        self._silent_heartbeats = 0

    def keep(self) -> None:
        store, presence = self._store, self._context.presence
        with forks.delayed():
            self._context.poll_redis()
            if presence:
                presence.listen()
                store.is_replaced |= presence.is_evicted
            if self._is_visible and not store.is_replaced and self._is_due():
                self._send_heartbeat()
            if presence:
                presence.subscribe()

    def _is_due(self) -> bool:
        now, run = monotonic(), self._context.presence_run
        if run != self._run:
            # A save will soon record a new subscription. One that has closed looks like a death.
            self._run, self._changed_at = run, now if run else inf
            self._due_at = now + (2 * TICK_SECONDS if run else 0)
        saved_at = self._store.beat_at if self._liveness.saves_extend_lease else -inf
        return now >= self._due_at and saved_at < max(now - self._interval, self._changed_at)

    def _send_heartbeat(self) -> None:
        store = self._store
        try:
            if not self._liveness.extend_lease(store.job.pk, store.token, self._run):
                store.is_replaced = True
            self._changed_at, self._due_at = -inf, monotonic() + self._interval
            # Only a worker marks its session.
            if self._liveness.saves_extend_lease and self._context.worker_name:
                self._give_up_silent_connection()
        except Error:
            self._due_at = monotonic() + conf.lease() / 30
        finally:
            # A fleet of slow jobs would otherwise need twice the connections.
            connections.close_all()

    def _give_up_silent_connection(self) -> None:
        """Make the job's call fail if it awaits an answer that the server is not working on."""
        previous, self._open_call = self._open_call, self._database_call()
        is_waiting = previous is not None and previous is self._open_call
        if not is_waiting or db_sessions.is_executing(self._store.token):
            self._silent_heartbeats = 0
            return
        self._silent_heartbeats += 1
        if self._silent_heartbeats >= SILENT_HEARTBEATS:
            with suppress(Exception):
                descriptor = os.dup(self._connection.connection.fileno())
                with socket.socket(fileno=descriptor) as link:
                    link.shutdown(socket.SHUT_RDWR)

    def _database_call(self) -> FrameType | None:
        """Return the frame in which the job's thread has called its database's driver, if any."""
        for frame, _ in walk_stack(sys._current_frames()[self._thread_id]):
            if frame.f_code.co_name in ("_execute", "_executemany", "_commit", "_rollback"):
                caller = frame.f_locals.get("self")
                if getattr(caller, "db", caller) is self._connection:
                    return frame
        return None
