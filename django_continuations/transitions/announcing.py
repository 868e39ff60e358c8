"""Tells the log, and the signals' receivers, what has been committed."""

import logging
from traceback import format_exception
from typing import Any

from django.dispatch import Signal

from django_continuations import masking, signals
from django_continuations.models import (
    BatchJob,
    BatchJobEvent,
    BatchJobExecution,
    Kind,
    Status,
    database,
)

logger = logging.getLogger("django_continuations")

_STATUS_SIGNALS: dict[str, Signal] = {
    Status.SUCCEEDED: signals.job_succeeded,
    Status.FAILED: signals.job_failed,
    Status.PAUSED: signals.job_paused,
    Status.CANCELLED: signals.job_cancelled,
}
_EVENT_SIGNALS: dict[str, Signal] = {
    Kind.STEP_STARTED: signals.step_started,
    Kind.STEP_RESUMED: signals.step_started,
    Kind.STEP_COMPLETED: signals.step_completed,
    Kind.ITEM_SKIPPED: signals.item_skipped,
    Kind.INTERRUPTED: signals.execution_interrupted,
    Kind.FAILED: signals.execution_failed,
    Kind.LOST: signals.execution_lost,
    Kind.RESUMED: signals.job_resumed,
    Kind.RESTARTED: signals.job_restarted,
}


def enqueued(job: BatchJob) -> None:
    _announce(job, signals.job_enqueued, logging.INFO, f"enqueued on {job.queue_name!r}")


def status(job: BatchJob) -> None:
    if signal := _STATUS_SIGNALS.get(job.status):
        level = logging.WARNING if job.status == Status.FAILED else logging.INFO
        _announce(job, signal, level, f"is now {job.status}")


def execution(job: BatchJob, started: BatchJobExecution) -> None:
    line = f"execution {started.pk} started"
    _announce(job, signals.execution_started, logging.INFO, line, execution=started)


def event(job: BatchJob, event: BatchJobEvent) -> None:
    level = logging.WARNING if event.kind == Kind.LOST else logging.INFO
    line = _describe(job, event) if logger.isEnabledFor(level) else ""
    _announce(job, _EVENT_SIGNALS.get(event.kind), level, line, event=event)


def error(job: BatchJob, raised: BaseException) -> None:
    traceback = masking.scrubbed(job, "".join(format_exception(raised))).rstrip()
    logger.error(
        "%s raised %s%s",
        job,
        type(raised).__name__,
        f" in step {job.current_step!r}" if job.current_step else "",
        exc_info=raised,
        extra={"job_id": job.pk, "job_type": job.type, "masked_traceback": traceback},
    )


def _use_masked_traceback(record: logging.LogRecord) -> bool:
    # A formatter prints exc_text, where there is one, in place of exc_info.
    record.exc_text = record.__dict__.pop("masked_traceback", record.exc_text)
    return True


logger.addFilter(_use_masked_traceback)


def _describe(job: BatchJob, event: BatchJobEvent) -> str:
    details = {
        "step": event.step or None,
        "cursor": masking.masked(job, event.cursor),
        "reason": event.reason or None,
        "by": event.actor or None,
    }
    shown = [f"{name}={value!r:.200}" for name, value in details.items() if value is not None]
    return " ".join([event.kind.replace("_", " "), *shown])


def _announce(job: BatchJob, signal: Signal | None, level: int, line: str, **named: Any) -> None:
    def send() -> None:
        logger.log(level, "%s %s", job, line, extra={"job_id": job.pk, "job_type": job.type})
        if signal:
            signal.send_robust(type(job), job=job, **named)

    database.after_commit(send)
