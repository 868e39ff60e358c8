"""When a job should rest: for its throttle, or because its ``back_off()`` says so."""

import inspect
import math
from collections.abc import Callable
from datetime import timedelta
from time import monotonic
from typing import Any

from django_continuations import conf
from django_continuations.exceptions import InvalidValueError
from django_continuations.models import BatchJob
from django_continuations.steps.definition import signature_of
from django_continuations.steps.step import MAX_WAIT_SECONDS

BACK_OFF_SECONDS = 1.0
# A longer rest gives up the worker.
LONGEST_REST_SECONDS = 2.0


class Rests:
    def __init__(self, job: BatchJob) -> None:
        self.duty_cycle = job.duty_cycle
        # Nothing else is waiting for the process of an inline run.
        self.longest = math.inf if job.runs_inline else LONGEST_REST_SECONDS
        self._job = job
        self._back_off = _hook(type(job))
        self._asked_at = self._backs_off_until = -math.inf
        self._work_began: float | None = None
        self._rest_began: float | None = None

    def seconds_left(self) -> float:
        """Return how much longer to rest. Zero begins the next stretch of work."""
        # An inline run also has checkpoints while it waits, and while its shares do the work.
        if not self._job._continuation:
            return 0.0
        now = monotonic()
        self._work_began = self._work_began or now
        self._rest_began = self._rest_began or now
        # Worked out anew each time, so that a change of the throttle applies to this rest.
        owed = (self._rest_began - self._work_began) * (1 / (self.duty_cycle or 1) - 1)
        left = max(self._rest_began + owed, self._backs_off_until) - now
        if left <= 0 and self._back_off and now - self._asked_at >= BACK_OFF_SECONDS:
            left = _seconds(self._back_off(self._job))
            self._backs_off_until = monotonic() + left
            # After a rest it is asked again at once, before any more work.
            self._asked_at = -math.inf if left else now
        if left <= 0:
            self._work_began, self._rest_began = now, None
        return min(max(left, 0.0), MAX_WAIT_SECONDS)


def _hook(job_type: Any) -> Callable[[BatchJob], object] | None:
    """Return ``back_off``, unless the job type uses that name for a step or a helper of its own."""
    method = inspect.getattr_static(job_type, "back_off", None)
    if not inspect.isfunction(method) or len(signature_of(method).parameters) != 1:
        return None
    code = getattr(inspect.unwrap(job_type.perform), "__code__", None)
    used = (*job_type.steps, *code.co_names, *code.co_consts) if code else job_type.steps
    return None if "back_off" in used else method


def _seconds(answer: object) -> float:
    if answer is None:
        return 0.0
    if isinstance(answer, timedelta | int | float) and not isinstance(answer, bool):
        seconds = conf.seconds(answer)
        if seconds <= MAX_WAIT_SECONDS:
            return max(seconds, 0.0)
    raise InvalidValueError(
        f"back_off() returns a timedelta, a number of seconds or None, not {answer!r}."
    )
