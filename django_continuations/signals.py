"""Lifecycle signals. Each is sent after the commit, with the job's class as the sender.

Every receiver gets ``job``, which is a copy. One that raises is logged, and changes nothing.
"""

from typing import Any

from django import dispatch


class Signal(dispatch.Signal):
    """The one use of a private part of Django's dispatcher, which has no public switch for it."""

    def _log_robust_failure(self, receiver: Any, err: Exception) -> None:
        """Leave this to the sender, which masks. Django's own also fails on a ``partial``."""


job_enqueued = Signal()
job_succeeded = Signal()
job_failed = Signal()
job_paused = Signal()
job_cancelled = Signal()

# With ``execution``.
execution_started = Signal()

# With ``event``.
execution_interrupted = Signal()
execution_failed = Signal()
execution_lost = Signal()
step_started = Signal()
step_completed = Signal()
item_skipped = Signal()
job_resumed = Signal()
job_restarted = Signal()
