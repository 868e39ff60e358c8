"""Stores a job's log apart from its transactions, so that a rollback takes no line with it."""

import threading
from collections import deque
from collections.abc import Callable
from contextlib import AbstractContextManager
from time import monotonic
from typing import Any

from django.utils import timezone

from django_continuations import db, masking
from django_continuations.models import BatchJob, LogLine
from django_continuations.serialization import storable

# A longer log loses its middle.
FIRST_LINES = 1000
LAST_LINES = 9000
# A line that follows a quiet time this long is written at once, so that a slow item shows it.
QUIET_SECONDS = 0.25


class JobLog:
    def __init__(
        self,
        job: BatchJob,
        owning: Callable[[], AbstractContextManager[None]],
        *,
        is_eager: bool = True,
    ) -> None:
        self._quiet_seconds = QUIET_SECONDS if is_eager else float("inf")
        self._job = job
        self._owning = owning
        self._connection = db.connection()
        self._thread = threading.current_thread()
        # Items in other threads add lines, too.
        self._lock = threading.Lock()
        self._first: list[dict[str, Any]] = []
        self._last: deque[dict[str, Any]] = deque(maxlen=LAST_LINES)
        self._written_at = float("-inf")

    def add(self, step: str, item: Any, level: int, message: str) -> tuple[str, dict[str, Any]]:
        message = masking.scrubbed(self._job, message)
        line = {"step": step, "item": item, "level": level, "message": storable(message)}
        with self._lock:
            lines = self._first if len(self._first) < FIRST_LINES else self._last
            lines.append({**line, "created_at": timezone.now()})
        is_quiet = monotonic() - self._written_at > self._quiet_seconds
        if is_quiet and threading.current_thread() is self._thread and self._connection.autocommit:
            self.write()
        return message, {"job_id": self._job.pk, "job_type": self._job.type, "job_step": step}

    def write(self) -> None:
        if not self._first:
            return
        with self._lock:
            lines, self._first = [*self._first, *self._last], []
            self._last.clear()
        try:
            with self._owning():
                rows = (LogLine(job_id=self._job.pk, **line) for line in lines)
                LogLine.objects.bulk_create(rows, batch_size=500)
                self._drop_middle()
        except BaseException:
            with self._lock:
                self._first[:0] = lines
            raise
        self._written_at = monotonic()

    def _drop_middle(self) -> None:
        lines = LogLine.objects.filter(job_id=self._job.pk)
        ids = lines.values_list("id", flat=True)
        for newest_to_drop in ids.reverse()[LAST_LINES : LAST_LINES + 1]:
            lines.filter(id__gt=ids[FIRST_LINES - 1], id__lte=newest_to_drop).delete()
