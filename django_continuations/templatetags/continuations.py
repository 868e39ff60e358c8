"""``{% job_progress job %}``, for a site's own pages."""

from typing import Any

from django import template

from django_continuations import display, masking, outputs
from django_continuations.exceptions import InvalidSourceError
from django_continuations.models import BatchJob, Status
from django_continuations.models.job import counts_of
from django_continuations.sources.spreadsheet.csv import CANNOT_BE_READ
from django_continuations.summary import JobSummary, summarize

register = template.Library()

# Milliseconds between updates, while the job is going and while it waits for a person.
BUSY_INTERVAL = 1000
IDLE_INTERVAL = 10_000


@register.inclusion_tag("django_continuations/progress.html", name="job_progress")
def progress_context(job: BatchJob) -> dict[str, Any]:
    (summary,) = summarize([job])
    progress, has_succeeded = summary.progress, job.status == Status.SUCCEEDED
    percent = display.percent(progress) if progress.total is not None else None
    is_going = job.status in (Status.ENQUEUED, Status.RUNNING)
    counts = masking.counts(job, counts_of(job))
    return {
        "job": job,
        "summary": summary,
        # Without a number, the bar shows that something is under way.
        "percent": 100 if has_succeeded else percent if is_going else percent or 0,
        "amount_done": display.amount_done(progress),
        "counts": [(name, display.number(count)) for name, count in counts.items()],
        "file_fault": _file_fault(summary),
        "file_names": list(outputs.finished(job)) if has_succeeded else [],
        "interval": None if summary.has_ended else BUSY_INTERVAL if is_going else IDLE_INTERVAL,
    }


def _file_fault(summary: JobSummary) -> str:
    """Return why an upload was refused. Any other error is for staff to read, in the admin."""
    error = summary.error_source.error if summary.job.status == Status.FAILED else None
    is_refusal = error and error.exception_class.endswith(InvalidSourceError.__name__)
    if error and is_refusal and CANNOT_BE_READ in error.message:
        return masking.scrubbed(summary.job, error.message)
    return ""
