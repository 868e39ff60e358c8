"""The page of a job, and the page of one of its executions."""

import logging
from collections.abc import Callable
from operator import attrgetter
from typing import Any

from django.core.exceptions import PermissionDenied
from django.db.models import Count, Q, QuerySet
from django.http import Http404, HttpRequest, HttpResponse, HttpResponseBase
from django.utils.translation import gettext as _
from django.utils.translation import pgettext

from django_continuations import arguments, display, masking, outputs, queries, registry
from django_continuations.admin import action_views, start_views, steps, timeline, tracebacks
from django_continuations.admin.base import BaseJobAdmin, JobGoneError
from django_continuations.admin.changelist import STATUS_ORDER
from django_continuations.execution import dry_run
from django_continuations.files import StoredFile
from django_continuations.models import BatchJob, BatchJobError, BatchJobEvent, EventKind, Status
from django_continuations.models.job import counts_of, log_lines_of
from django_continuations.summary import BULKY_COLUMNS, summarize
from django_continuations.views import download_response

PAGE_SIZE = 20
EVENTS_PAGE_SIZE = 100
LOG_PAGE_SIZE = 50
LOG_LEVELS = {"INFO": logging.INFO, "WARNING": logging.WARNING, "ERROR": logging.ERROR}
RECENT_EXECUTIONS = 5
REQUESTS = (
    *(EventKind.PAUSED, EventKind.RESUMED, EventKind.CANCELLED, EventKind.RESTARTED),
    *(EventKind.THROTTLED, EventKind.EVENT_SENT, EventKind.WOKEN),
)


def _finds_job(view: Callable[..., HttpResponse]) -> Callable[..., HttpResponse]:
    """Give a view its job. A deleted one gets a page, which a live one can turn into."""

    def wrapper(
        admin: BaseJobAdmin, request: HttpRequest, object_id: str, **kwargs: Any
    ) -> HttpResponse:
        try:
            job = admin.find_job(request, object_id)
        except JobGoneError as error:
            response = admin.render(request, "gone", {"title": _("No such job"), "reason": error})
            response.status_code = 404
            return response
        return view(admin, request, job, **kwargs)

    return wrapper


@_finds_job
def job_view(
    admin: BaseJobAdmin, request: HttpRequest, job: BatchJob, extra_context: dict[str, Any]
) -> HttpResponse:
    if request.method not in ("GET", "HEAD"):
        raise PermissionDenied
    (summary,) = summarize([job])
    viewable = admin.get_queryset(request)
    history = timeline.executions(job.pk)
    executions = queries.page(request.GET, "executions_before", history, PAGE_SIZE)
    recent = [execution.pk for execution in executions.rows[:RECENT_EXECUTIONS]]
    # Share by share, as the index has them: any other order would sort them all.
    skips = job.skipped_events().order_by("-job_id", "-id")
    context = {
        "title": display.title(job),
        "job": job,
        "summary": summary,
        "is_known": registry.find(job.type) is not None,
        "error_source": summary.error_source,
        "error": summary.error_source.error,
        "traceback": _traceback(job, summary.error_source.error),
        "first_started_at": history.reverse().values_list("started_at", flat=True).first(),
        "executions": executions,
        "execution_count": queries.count(history),
        "bars": timeline.bars(summary, executions.rows),
        "requests": _requests(request, job),
        "skips": queries.page(request.GET, "skips_before", skips, PAGE_SIZE, _past_skip),
        "skip_count": queries.count(skips),
        "events": _events(recent)[:PAGE_SIZE],
        "counts": list(masking.counts(job, counts_of(job)).items()),
        "report": None if job.dry_run_report is None else dry_run.report(job),
        "files": _files(job),
        **_log_context(request, job),
        **_children_context(job, viewable),
        "steps": steps.step_rows(summary, viewable),
        **action_views.buttons(admin, request, summary),
        "start_links": start_views.start_again_links(admin, request, job),
    }
    return admin.render(request, "job", context | extra_context)


def file_view(
    admin: BaseJobAdmin, request: HttpRequest, object_id: str, index: int
) -> HttpResponseBase:
    """Send a file by its place on the job's page, since its name may hold a sensitive value."""
    job = admin.find_job(request, object_id)
    files = _files(job)
    if index >= len(files):
        raise Http404(_("This job has no such file."))
    file = files[index][1]
    return download_response(StoredFile(file.storage_name, masking.scrubbed(job, file.name or "")))


def _files(job: BatchJob) -> list[tuple[str, StoredFile]]:
    inputs = arguments.find(masking.masked(job, job.arguments), StoredFile)
    return [
        *((pgettext("file of a job", "Input"), file) for file in inputs),
        *((pgettext("file of a job", "Output"), file) for file in outputs.finished(job).values()),
    ]


def _log_context(request: HttpRequest, job: BatchJob) -> dict[str, Any]:
    lines = log_lines_of(job).order_by("-id")
    name = request.GET.get("level", "")
    chosen = lines.filter(level__gte=LOG_LEVELS[name]) if name in LOG_LEVELS else lines
    return {
        "has_log": lines.exists(),
        "log": queries.page(request.GET, "log_before", chosen, LOG_PAGE_SIZE),
        "log_levels": LOG_LEVELS,
        "log_level": name if name in LOG_LEVELS else "",
    }


def _children_context(job: BatchJob, viewable: QuerySet[BatchJob]) -> dict[str, Any]:
    is_child = Q(parent_job=job.pk, parent_step_index__isnull=False)
    counts = dict(BatchJob.objects.filter(is_child).values_list("status").annotate(Count("id")))
    failed = (
        viewable.filter(is_child, status=Status.FAILED)
        .defer(*BULKY_COLUMNS)
        .order_by(queries.newest_sorted())
    )
    return {
        "child_counts": [(status, counts[status]) for status in STATUS_ORDER if status in counts],
        "failed_children": summarize(list(failed[:PAGE_SIZE])) if Status.FAILED in counts else [],
    }


@_finds_job
def execution_view(
    admin: BaseJobAdmin, request: HttpRequest, job: BatchJob, execution_id: int
) -> HttpResponse:
    execution = timeline.executions(job.pk).filter(pk=execution_id).first()
    if execution is None:
        raise Http404(_("This job has no such execution."))
    (summary,) = summarize([job])
    context = {
        "title": _("Execution #%d") % execution.pk,
        "job": job,
        "bar": timeline.bars(summary, [execution])[0],
        "execution": execution,
        "error": execution.error,
        "traceback": _traceback(job, execution.error),
        "events": queries.page(request.GET, "before", _events([execution.pk]), EVENTS_PAGE_SIZE),
    }
    return admin.render(request, "execution", context)


def _traceback(job: BatchJob, error: BatchJobError | None) -> tracebacks.Traceback:
    return tracebacks.Traceback(masking.scrubbed(job, error.traceback) if error else "")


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
