"""Helpers for testing jobs. They need no Redis and no worker, and they never sleep."""

from django_continuations.testing.events import TIMEOUT, pass_timeout
from django_continuations.testing.executing import run_enqueued_jobs
from django_continuations.testing.interrupting import (
    crash_during_step,
    interrupt_after_step,
    interrupt_during_step,
)
from django_continuations.testing.resumable import assert_resumable

__all__ = [
    "TIMEOUT",
    "assert_resumable",
    "crash_during_step",
    "interrupt_after_step",
    "interrupt_during_step",
    "pass_timeout",
    "run_enqueued_jobs",
]
