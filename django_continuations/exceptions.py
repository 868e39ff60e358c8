"""What the app raises, and help with wording its messages."""

from collections.abc import Iterable
from difflib import get_close_matches
from typing import Any

from django.core.exceptions import NON_FIELD_ERRORS, ValidationError


class ContinuationError(Exception):
    """A fault that running the job again would not mend, so it never resumes by itself."""


class CheckpointError(ContinuationError):
    """A checkpoint was reached inside a transaction."""


class InvalidStepError(ContinuationError):
    """A step is written in a way that would skip or repeat work."""


class UnadvanceableCursorError(ContinuationError):
    """``advance()`` was called on something other than an integer."""


class InvalidValueError(ContinuationError, TypeError, ValueError):
    """A cursor, state or argument can't be stored and brought back unchanged."""


class InvalidSourceError(InvalidStepError, ValueError):
    """A QuerySet, sequence or file can't be walked in a way that resumes."""


class SourceChangedError(ContinuationError):
    """A loop's source is no longer the one that its saved position refers to."""


class ResumeLimitError(ContinuationError):
    """The job has used up its ``max_resumptions``."""


class SkipLimitError(ContinuationError):
    """More items were skipped than ``step.skipping()`` allows."""


class StallError(ContinuationError):
    """An execution reached no checkpoint within its ``stall_timeout``."""


class ExecutionLostError(ContinuationError):
    """An execution's process died, and the job may not go on by itself."""


class ShareFailedError(ContinuationError):
    """A share of a partitioned step failed."""


class ChildFailedError(ContinuationError):
    """A job that a step started with ``step.enqueue()`` failed."""


class EventTimeoutError(ContinuationError):
    """No event came in time. A step may catch or skip it; otherwise it fails the job."""


class InvalidTransitionError(ContinuationError):
    """The job's stored status doesn't allow the call."""


class Interrupt(BaseException):
    """Unwinds a job from a checkpoint. ``except Exception`` lets it pass."""

    def __init__(
        self,
        reason: str,
        wait: float = 0.0,
        *,
        events: tuple[Any, ...] = (),
        children: tuple[Any, ...] = (),
    ) -> None:
        super().__init__(reason)
        self.reason = reason
        self.wait = wait
        # What would end the wait sooner, and the child jobs that must start before it.
        self.events = events
        self.children = children


def describe(error: BaseException) -> str:
    """Return an exception's message, even if its ``__str__`` is broken."""
    try:
        return _sentences(error) if isinstance(error, ValidationError) else str(error)
    except Exception:
        return f"<unprintable {type(error).__name__}>"


def _sentences(error: ValidationError) -> str:
    """Its own text is the repr of a list or a dict."""
    by_field = error.message_dict if hasattr(error, "error_dict") else {"": error.messages}
    return " ".join(
        message if field in ("", NON_FIELD_ERRORS) else f"{field}: {message}"
        for field, messages in by_field.items()
        for message in messages
    )


def closest(name: str, known: Iterable[str], cutoff: float = 0.6) -> str | None:
    """Return the known name that a mistyped one was meant to be, if any is near."""
    by_lower_case = {each.lower(): each for each in known}
    matches = get_close_matches(name.lower(), by_lower_case, 1, cutoff)
    return by_lower_case[matches[0]] if matches else None


def suggestion(name: str, known: Iterable[str]) -> str:
    """Return a sentence that offers the closest name, or else all of them."""
    known = list(known)
    if match := closest(name, known):
        return f"Did you mean {match!r}?"
    return f"Choose from: {', '.join(known)}." if known else "There are none."
