"""The list of jobs: its filters, its search and its counts."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

from django.conf import settings
from django.contrib.admin import SimpleListFilter
from django.contrib.admin.views.main import ChangeList
from django.core.paginator import Paginator
from django.db.models import Exists, OuterRef, Q, QuerySet
from django.http import HttpRequest
from django.utils.translation import gettext_lazy as _

from django_continuations import display, queries, registry
from django_continuations.models import BatchJob, BatchJobError, Status
from django_continuations.recovery import liveness
from django_continuations.summary import BULKY_COLUMNS, summarize

SEARCH_DEPTH = 10_000
SEARCH_WORDS = 8
STATUS_ORDER = (
    *(Status.FAILED, Status.RUNNING, Status.ENQUEUED),
    *(Status.PAUSED, Status.SUCCEEDED, Status.CANCELLED),
)

# The admin would filter on any column, and so let a visitor guess a masked value bit by bit.
_OPEN_COLUMNS = {"id", "status", "type", "queue_name", "started_by", "created_at", "finished_at"}
CLOSED_COLUMNS = {field.name for field in BatchJob._meta.fields} - _OPEN_COLUMNS


class ColumnFilter(SimpleListFilter):
    """Takes its choices from the code, where the stock filter would read the whole table."""

    column: str

    def has_output(self) -> bool:
        return len(self.lookup_choices) > 1 or self.value() is not None

    def queryset(self, request: HttpRequest, queryset: QuerySet[Any]) -> QuerySet[Any]:
        value = self.value()
        return queryset if value is None else queries.newest(queryset, self.column, value)


class StatusFilter(ColumnFilter):
    title = _("status")
    column = "status"
    parameter_name = "status__exact"

    def lookups(self, request: HttpRequest, model_admin: Any) -> list[tuple[str, str]]:
        return [(status.value, str(status.label)) for status in STATUS_ORDER]


class TypeFilter(ColumnFilter):
    title = _("type")
    column = parameter_name = "type"

    def lookups(self, request: HttpRequest, model_admin: Any) -> list[tuple[str, str]]:
        names = registry.startable().keys() & registry.family(model_admin.model)
        return sorted(((name, display.type_name(name)) for name in names), key=lambda x: x[::-1])


class QueueFilter(ColumnFilter):
    title = _("queue")
    column = parameter_name = "queue_name"

    def lookups(self, request: HttpRequest, model_admin: Any) -> list[tuple[str, str]]:
        return [(name, name) for name in getattr(settings, "RQ_QUEUES", {})]


def search(jobs: QuerySet[Any], text: str) -> QuerySet[Any]:
    """Match each word. Arguments, state and messages are left out: they may hold secrets."""
    words = text.split()[:SEARCH_WORDS]
    if not words:
        return jobs
    if len(words) == 1 and (job_id := queries.as_id(words[0].removeprefix("#"))):
        return jobs.filter(pk=job_id)
    latest = BatchJob.objects.order_by("-id").values_list("id", flat=True).first() or 0
    floor = latest - SEARCH_DEPTH
    recent_errors = BatchJobError.objects.filter(job=OuterRef("pk"), job_id__gt=floor)
    for word in words:
        types = [
            name
            for name in registry.startable()
            if word.casefold() in f"{name} {display.type_name(name)}".casefold()
        ]
        errors = recent_errors.filter(exception_class__icontains=word)
        in_text = Q(type__icontains=word) | Q(started_by__icontains=word) | Exists(errors)
        jobs = jobs.filter(Q(type__in=types) | Q(in_text, pk__gt=floor))
    return jobs


class CappedPaginator(Paginator):  # type: ignore[type-arg]
    """Counts only some way past the page in view, so that paging on finds more pages."""

    limit = queries.COUNT_LIMIT

    @cached_property
    def found(self) -> queries.Count:
        return queries.count(self.object_list, self.limit)  # type: ignore[arg-type]

    @cached_property
    def count(self) -> int:
        return self.found.number


@dataclass(frozen=True)
class StatusCount:
    status: Status
    count: queries.Count
    dead: int
    is_selected: bool


class JobChangeList(ChangeList):
    def get_queryset(self, request: HttpRequest, *args: Any, **kwargs: Any) -> QuerySet[Any]:
        jobs: QuerySet[Any] = super().get_queryset(request, *args, **kwargs)
        return jobs.filter(parent_job=None).defer(*BULKY_COLUMNS)

    def get_ordering(self, request: HttpRequest, queryset: QuerySet[Any]) -> list[Any]:
        """Put the newest first, by way of a filter's index where there is one."""
        for each in (StatusFilter, TypeFilter):
            if each.parameter_name in self.params:
                return [f"-{each.column}", "-id"]
        return ["-id"]

    def get_results(self, request: HttpRequest) -> None:
        super().get_results(request)
        if not self.params:
            # Otherwise the search bar offers to "Show all" of a list that is whole.
            self.full_result_count = self.result_count
        for each in summarize(list(self.result_list)):
            each.job._summary = each  # type: ignore[attr-defined]

    def status_counts(self) -> list[StatusCount]:
        jobs = self.root_queryset.filter(parent_job=None)
        running = queries.newest(jobs, "status", Status.RUNNING).values_list("id", flat=True)
        # No job is number 0: it keeps the number of queries the same when none is running.
        dead = len(liveness.dead([0, *running[: queries.COUNT_LIMIT]]))
        return [
            StatusCount(
                status,
                queries.count(queries.newest(jobs, "status", status)),
                dead if status == Status.RUNNING else 0,
                self.params.get(StatusFilter.parameter_name) == status,
            )
            for status in STATUS_ORDER
        ]
