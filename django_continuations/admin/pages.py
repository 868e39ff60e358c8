"""What the job page and the execution page show."""

from operator import attrgetter
from typing import Any

from django.db.models import Q, QuerySet
from django.http import Http404, HttpRequest
from django.utils.translation import gettext as _

from django_continuations import display, masking, queries, registry
from django_continuations.admin import steps, timeline, tracebacks
from django_continuations.models import BatchJob, BatchJobError, BatchJobEvent, EventKind
from django_continuations.summary import summarize

PAGE_SIZE = 20
EVENTS_PAGE_SIZE = 100
RECENT_EXECUTIONS = 5
REQUESTS = (EventKind.PAUSED, EventKind.RESUMED, EventKind.CANCELLED, EventKind.RESTARTED)


def job_page(request: HttpRequest, job: BatchJob) -> dict[str, Any]:
    (summary,) = summarize([job])
    history = timeline.executions(job.pk)
    executions = queries.page(request.GET, "executions_before", history, PAGE_SIZE)
    latest = next(iter(executions.rows if executions.is_first else history[:1]), None)
    recent = [execution.pk for execution in executions.rows[:RECENT_EXECUTIONS]]
    # Share by share, as the index has them: any other order would sort them all.
    skips = job.skipped_events().order_by("-job_id", "-id")
    return {
        "title": display.title(job),
        "job": job,
        "summary": summary,
        "is_known": registry.find(job.type) is not None,
        "error_source": summary.error_source,
        "error": summary.error_source.error,
        "traceback": _traceback(job, summary.error_source.error),
        "steps": steps.step_rows(summary, latest.ended_at if latest else None),
        "executions": executions,
        "execution_count": queries.count(history),
        "bars": timeline.bars(summary, executions.rows),
        "requests": _requests(request, job),
        "skips": queries.page(request.GET, "skips_before", skips, PAGE_SIZE, _past_skip),
        "skip_count": queries.count(skips),
        "events": _events(recent)[:PAGE_SIZE],
    }


def execution_page(request: HttpRequest, job: BatchJob, execution_id: int) -> dict[str, Any]:
    execution = timeline.executions(job.pk).filter(pk=execution_id).first()
    if execution is None:
        raise Http404(_("This job has no such execution."))
    (summary,) = summarize([job])
    return {
        "title": _("Execution #%d") % execution.pk,
        "job": job,
        "bar": timeline.bars(summary, [execution])[0],
        "execution": execution,
        "error": execution.error,
        "traceback": _traceback(job, execution.error),
        "events": queries.page(request.GET, "before", _events([execution.pk]), EVENTS_PAGE_SIZE),
    }


def _traceback(job: BatchJob, error: BatchJobError | None) -> tracebacks.Traceback:
    return tracebacks.parse(masking.scrubbed(job, error.traceback) if error else "")


def _events(execution_ids: list[int]) -> QuerySet[BatchJobEvent]:
    events = BatchJobEvent.objects.filter(execution__in=execution_ids).defer("state")
    return events.exclude(kind=EventKind.ITEM_SKIPPED).order_by("-execution_id", "-id")


def _past_skip(event_id: int) -> Q:
    job_id = BatchJobEvent.objects.filter(pk=event_id).values_list("job_id", flat=True).first() or 0
    return Q(job_id__lte=job_id) & (Q(job_id__lt=job_id) | Q(pk__lt=event_id))


def _requests(request: HttpRequest, job: BatchJob) -> queries.Page[BatchJobEvent]:
    """Return who did what. Each kind is read apart, straight from the index."""
    events = job.events.defer("state", "cursor")
    pages = [
        queries.page(
            request.GET, "requests_before", queries.newest(events, "kind", kind), PAGE_SIZE
        )
        for kind in REQUESTS
    ]
    rows = sorted((row for page in pages for row in page.rows), key=attrgetter("pk"), reverse=True)
    has_more = len(rows) > PAGE_SIZE or any(page.next_before for page in pages)
    next_before = rows[PAGE_SIZE - 1].pk if has_more else None
    return queries.Page(rows[:PAGE_SIZE], pages[0].parameter, pages[0].is_first, next_before)
