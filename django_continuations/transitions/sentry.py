"""Tells Sentry of a failed job, if the project has set Sentry up. Its SDK is no dependency."""

import sys
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from datetime import datetime
from typing import Any

from django_continuations import masking
from django_continuations.exceptions import ChildFailedError, ShareFailedError
from django_continuations.models import BatchJob, BatchJobError, Status

Event = dict[str, Any]

# The parts of an event in which the project's own text can turn up.
_TEXT_PARTS = ("exception", "threads", "breadcrumbs", "extra", "request", "logentry", "message")
_MAX_DEPTH = 12


def report_failure(job: BatchJob, raised: BaseException | None) -> None:
    """Send one event. A share sends none, since it fails its job, which then does."""
    if (sdk := _sdk()) is None or job.is_share:
        return
    stored = job.errors.last()
    is_passed_on = isinstance(raised, ShareFailedError | ChildFailedError)
    with about(job) as scope:
        if raised is None or raised.__traceback__ is None or is_passed_on:
            # With no stack of the job's own, Sentry would group by the message, which holds ids.
            scope.fingerprint = [job.type, stored.exception_class if stored else "failed"]
            scope.set_extra("traceback", _traceback_of_cause(job))
            # This process's trail is that of other jobs, whose secrets this one doesn't know.
            scope.add_event_processor(lambda event, hint: event | {"breadcrumbs": {"values": []}})
        if raised is None:
            sdk.capture_message(f"{job} failed: {stored}", "error")
        else:
            sdk.capture_exception(raised)
    # A work horse leaves by os._exit(), which waits for no thread of Sentry's.
    sdk.flush()


@contextmanager
def about(job: BatchJob) -> Iterator[Any]:
    """Have the block's events name the job, and leave out its secrets."""
    with _new_scope() as scope:
        if scope:
            has_secrets = masking.has_secrets(job)
            scope.add_event_processor(lambda event, hint: _prepare(job, has_secrets, event))
        yield scope


@contextmanager
def muted() -> Iterator[None]:
    """Drop the events that Sentry may be set up to make of errors that the block logs."""
    with _new_scope() as scope:
        if scope:
            # An event processor runs too late: Sentry would take the real report for a repeat.
            scope.add_error_processor(lambda event, exc_info: None)
        yield


def _sdk() -> Any:
    sdk: Any = sys.modules.get("sentry_sdk")
    # Version 1 lacks this, and reports the logged errors by itself.
    return sdk if hasattr(sdk, "new_scope") and sdk.is_initialized() else None


def _new_scope() -> AbstractContextManager[Any]:
    return sdk.new_scope() if (sdk := _sdk()) else nullcontext()


def _traceback_of_cause(job: BatchJob) -> str | None:
    """Return the traceback that a failed share or child job stored, in another process."""
    errors = BatchJobError.objects.filter(job__parent_job=job.pk, job__status=Status.FAILED)
    return errors.order_by("id").values_list("traceback", flat=True).last()


def _prepare(job: BatchJob, has_secrets: bool, event: Event) -> Event:
    event.setdefault("tags", {}).update(job_type=job.type, job_id=str(job.pk))
    event["transaction"] = job.type
    if has_secrets:
        event.get("extra", {}).pop("sys.argv", None)
        event |= {part: _scrub(job, event[part]) for part in _TEXT_PARTS if part in event}
    return event


def _scrub(job: BatchJob, value: Any, depth: int = 0) -> Any:
    if isinstance(value, str):
        return masking.scrubbed(job, value)
    if isinstance(value, dict) and depth < _MAX_DEPTH:
        # Local variables go whole: one may hold a secret encoded, cut short or too short to find.
        return {key: _scrub(job, item, depth + 1) for key, item in value.items() if key != "vars"}
    if isinstance(value, list | tuple) and depth < _MAX_DEPTH:
        return [_scrub(job, item, depth + 1) for item in value]
    # Sentry would send any other object's repr.
    return value if isinstance(value, int | float | datetime | None) else masking.MASK
