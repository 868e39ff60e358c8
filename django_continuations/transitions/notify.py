"""Tells the log, and the signals' receivers, what has been committed."""

import logging
from signal import getsignal, valid_signals
from traceback import format_exception, walk_tb
from typing import Any

from django.dispatch import Signal

from django_continuations import db, masking, signals
from django_continuations.exceptions import describe
from django_continuations.models import (
    BatchJob,
    BatchJobEvent,
    BatchJobExecution,
    EventKind,
    Status,
)
from django_continuations.transitions import sentry

logger = logging.getLogger("django_continuations")

_STATUS_SIGNALS: dict[str, Signal] = {
    Status.SUCCEEDED: signals.job_succeeded,
    Status.FAILED: signals.job_failed,
    Status.PAUSED: signals.job_paused,
    Status.CANCELLED: signals.job_cancelled,
}
_EVENT_SIGNALS: dict[str, Signal] = {
    EventKind.STEP_STARTED: signals.step_started,
    EventKind.STEP_RESUMED: signals.step_started,
    EventKind.STEP_COMPLETED: signals.step_completed,
    EventKind.ITEM_SKIPPED: signals.item_skipped,
    EventKind.INTERRUPTED: signals.execution_interrupted,
    EventKind.FAILED: signals.execution_failed,
    EventKind.LOST: signals.execution_lost,
    EventKind.RESUMED: signals.job_resumed,
    EventKind.RESTARTED: signals.job_restarted,
}
_STOPS = (EventKind.INTERRUPTED, EventKind.FAILED, EventKind.LOST, EventKind.PAUSED)


def enqueued(job: BatchJob) -> None:
    _announce(job, signals.job_enqueued, logging.INFO, f"enqueued on {job.queue_name!r}")


def unknown_type(job: BatchJob) -> None:
    _announce(job, None, logging.WARNING, "waits for a worker whose code has its type")


def status(job: BatchJob) -> None:
    has_given_way = job.status == Status.PAUSED and job.wait_began_at
    if (signal := _STATUS_SIGNALS.get(job.status)) and not has_given_way:
        level = logging.WARNING if job.status == Status.FAILED else logging.INFO
        _announce(job, signal, level, f"is now {job.status}")
    if job.status == Status.FAILED:
        db.after_commit(lambda: sentry.report_failure(job, vars(job).pop("_raised", None)))


def execution(job: BatchJob, started: BatchJobExecution) -> None:
    line = f"execution {started.pk} started"
    if logger.isEnabledFor(logging.INFO):
        line += _where(job)
    _announce(job, signals.execution_started, logging.INFO, line, execution=started)


def event(job: BatchJob, event: BatchJobEvent) -> None:
    level = logging.WARNING if event.kind == EventKind.LOST else logging.INFO
    line = _describe(job, event) if logger.isEnabledFor(level) else ""
    _announce(job, _EVENT_SIGNALS.get(event.kind), level, line, event=event)


def error(job: BatchJob, raised: BaseException) -> None:
    # Sentry gets it if the job's status turns out to be failed.
    vars(job)["_raised"] = raised
    with sentry.muted():
        _log_error(job, f"raised {type(raised).__name__}{_where(job)}", raised)


def _where(job: BatchJob) -> str:
    """Name the step that the job is in or, between steps, the last that it finished."""
    if job.current_step:
        return masking.scrubbed(job, f" in step {job.current_step!r}")
    finished = job.completed_steps
    return masking.scrubbed(job, f" after step {finished[-1]!r}") if finished else ""


def _log_error(job: BatchJob, line: str, raised: BaseException) -> None:
    traceback = "".join(format_exception(raised))
    masked = masking.scrubbed(job, traceback)
    logger.error(
        "%s %s",
        job,
        masking.scrubbed(job, line),
        exc_info=raised if masked == traceback else _stand_in(job, raised),
        extra={"job_id": job.pk, "job_type": job.type, "masked_traceback": masked.rstrip()},
    )


def _stand_in(job: BatchJob, raised: BaseException) -> Exception:
    """Return a look-alike without the secrets, for handlers that read the exception itself."""
    kind = type(raised)
    alike = type(kind.__name__, (Exception,), {"__module__": kind.__module__})
    stand_in: Exception = alike(masking.scrubbed(job, describe(raised)))
    return stand_in.with_traceback(raised.__traceback__)


def _use_masked_traceback(record: logging.LogRecord) -> bool:
    # A formatter prints exc_text, where there is one, in place of exc_info.
    record.exc_text = record.__dict__.pop("masked_traceback", record.exc_text)
    return True


logger.addFilter(_use_masked_traceback)


def _describe(job: BatchJob, event: BatchJobEvent) -> str:
    details = {
        "step": masking.masked(job, event.step) or None,
        "cursor": masking.masked(job, event.cursor),
        "reason": event.reason or None,
        "by": event.actor or None,
    }
    shown = [f"{name}={value!r:.200}" for name, value in details.items() if value is not None]
    is_between_steps = event.kind in _STOPS and not event.step
    what = event.kind.replace("_", " ") + (_where(job) if is_between_steps else "")
    return " ".join([what, *shown])


def _announce(job: BatchJob, signal: Signal | None, level: int, line: str, **named: Any) -> None:
    def send() -> None:
        logger.log(level, "%s %s", job, line, extra={"job_id": job.pk, "job_type": job.type})
        if signal and signal.has_listeners(type(job)):
            for raised in _send(signal, job, named):
                trouble = f"has a signal receiver that raised {type(raised).__name__}"
                with sentry.about(job):
                    _log_error(job, trouble, raised)

    db.after_commit(send)


def _send(signal: Signal, job: BatchJob, named: dict[str, Any]) -> list[BaseException]:
    """Send a signal, and return what its receivers raised."""
    try:
        responses = signal.send_robust(type(job), job=_copy(job), **named)
    except (Exception, SystemExit) as raised:
        if isinstance(raised, SystemExit) and _is_from_signal_handler(raised):
            raise
        return [raised]
    return [response for _, response in responses if isinstance(response, Exception)]


def _is_from_signal_handler(raised: BaseException) -> bool:
    """Tell a receiver's own exit from a shutdown, which lands wherever the process is."""
    handlers = {getattr(getsignal(signum), "__code__", None) for signum in valid_signals()}
    return any(frame.f_code in handlers for frame, _ in walk_tb(raised.__traceback__))


def _copy(job: BatchJob) -> BatchJob:
    """Return an instance that a receiver may refresh or change, since it isn't the runner's."""
    if job._continuation:
        # The runner's instance doesn't follow its row.
        stored: BatchJob = BatchJob.objects.get(pk=job.pk)
        return stored
    names = [field.attname for field in job._meta.concrete_fields if field.attname in vars(job)]
    copy = BatchJob.from_db(db.alias(), names, [vars(job)[name] for name in names])
    for name in {"arguments", "state", "cursor"}.intersection(names):
        field: Any = job._meta.get_field(name)
        text = field.get_prep_value(getattr(job, name))
        setattr(copy, name, field.from_db_value(text, None, None))
    return copy
