"""Lets a stop through during long work that has no checkpoint, and that can be begun again."""

from collections.abc import Iterator
from contextlib import contextmanager
from time import monotonic
from typing import TYPE_CHECKING

from django_continuations.exceptions import Interrupt
from django_continuations.sources.base import stop_check

if TYPE_CHECKING:
    from django_continuations.steps.continuation import Continuation

# A stop throws the work away, so it waits for work that is short.
PATIENCE_SECONDS = 5.0


@contextmanager
def stoppable(continuation: Continuation) -> Iterator[None]:
    patient_until = monotonic() + PATIENCE_SECONDS

    def check() -> None:
        continuation.note_checkpoint()
        if monotonic() >= patient_until and (reason := continuation.store.reason_to_stop(False)):
            raise continuation.halt_with(Interrupt(reason))

    token = stop_check.set(check)
    try:
        yield
    finally:
        stop_check.reset(token)
