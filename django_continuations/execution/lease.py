"""Keeps an execution's lease while its job is slow to save, and finds out if it was replaced."""

import threading
from math import inf
from time import monotonic
from types import FrameType

from django.db import Error, connections

from django_continuations import conf, db, forks
from django_continuations.execution.pacing import TICK_SECONDS
from django_continuations.execution.store import ProgressStore
from django_continuations.recovery import db_sessions, liveness

# A takeover's alert comes before its commit, so the execution keeps asking for this long.
ALERT_SECONDS = 1.0


class LeaseKeeper:
    """Made in the job's thread. ``keep`` is then called often, in another."""

    def __init__(self, store: ProgressStore) -> None:
        self._store = store
        self._context = context = store.context
        self._liveness = liveness.strategy()
        self._interval = self._liveness.heartbeat_seconds()
        self._connection = db.connection()
        # Another connection can't see a job that a TestCase has not committed.
        self._is_visible = not db.in_test_case(self._connection)
        self._thread_id = threading.get_ident()
        self._run = context.presence_run
        # When ``_run`` changed, until a heartbeat has recorded it.
        self._changed_at = -inf
        self._due_at = monotonic() + 2 * TICK_SECONDS
        self._alert_ends = -inf
        self._open_call: FrameType | None = None
        self._silent_since = inf

    def keep(self) -> None:
        store, presence = self._store, self._context.presence
        with forks.delayed():
            self._context.poll_redis()
            if presence and presence.listen():
                self._alert_ends = monotonic() + ALERT_SECONDS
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
        is_stale = saved_at < max(now - self._interval, self._changed_at)
        return now < self._alert_ends or (now >= self._due_at and is_stale)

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
        previous = self._open_call
        self._open_call = db_sessions.open_call(self._connection, self._thread_id)
        is_waiting = previous is not None and previous is self._open_call
        if not is_waiting or db_sessions.is_executing(self._store.token):
            self._silent_since = inf
            return
        self._silent_since = min(self._silent_since, monotonic())
        if monotonic() - self._silent_since > conf.lease() / 3:
            db_sessions.sever(self._connection)
