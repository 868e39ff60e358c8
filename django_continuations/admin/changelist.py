"""The list of jobs: its columns, its filters and its counts."""

from functools import cached_property
from typing import Any

from django.conf import settings
from django.contrib import admin
from django.contrib.admin.views.main import ChangeList
from django.core.paginator import Paginator
from django.db.models import Q, QuerySet
from django.http import HttpRequest
from django.template.loader import render_to_string
from django.utils.translation import gettext_lazy as _
from django.utils.translation import pgettext_lazy

from django_continuations import display, queries, registry
from django_continuations.admin import search
from django_continuations.models import BatchJob, Status
from django_continuations.recovery import liveness
from django_continuations.summary import (
    BULKY_COLUMNS,
    ancestors_of_running_jobs,
    summarize,
    with_status,
)

STATUS_ORDER = (
    *(Status.FAILED, Status.RUNNING, Status.ENQUEUED),
    *(Status.PAUSED, Status.SUCCEEDED, Status.CANCELLED),
)

# The admin would filter on any column, and so let a visitor guess a masked value bit by bit.
_OPEN_COLUMNS = {"id", "status", "type", "queue_name", "started_by", "created_at", "finished_at"}
CLOSED_COLUMNS = {field.name for field in BatchJob._meta.fields} - _OPEN_COLUMNS


def column(name: str, heading: Any) -> Any:
    """Return a column that renders ``cells/<name>.html``, with the summary that the list adds."""

    @admin.display(description=heading)
    def cell(job: Any) -> str:
        context = {"job": job, "summary": job._summary}
        return render_to_string(f"django_continuations/cells/{name}.html", context)

    # The admin makes the column's CSS class of it.
    cell.__name__ = name
    return cell


class ColumnFilter(admin.SimpleListFilter):
    """Takes its choices from the code, where the stock filter would read the whole table."""

    column: str

    def has_output(self) -> bool:
        return len(self.lookup_choices) > 1 or self.value() is not None

    def queryset(self, request: HttpRequest, queryset: QuerySet[Any]) -> QuerySet[Any]:
        value = self.value()
        return queryset if value is None else queries.newest(queryset, self.column, value)


class StatusFilter(ColumnFilter):
    title = pgettext_lazy("of a job", "status")
    column = "status"
    parameter_name = "status__exact"

    def lookups(self, request: HttpRequest, model_admin: Any) -> list[tuple[str, str]]:
        return [(status.value, str(status.label)) for status in STATUS_ORDER]

    def queryset(self, request: HttpRequest, queryset: QuerySet[Any]) -> QuerySet[Any]:
        value = self.value()
        return (
            queryset if value is None else with_status(queryset, value, ancestors_of_running_jobs())
        )


class TypeFilter(ColumnFilter):
    title = pgettext_lazy("of a job", "type")
    column = parameter_name = "type"

    def lookups(self, request: HttpRequest, model_admin: Any) -> list[tuple[str, str]]:
        names = registry.startable().keys() & registry.family(model_admin.model)
        return sorted(((name, display.type_name(name)) for name in names), key=lambda x: x[::-1])


class QueueFilter(ColumnFilter):
    title = pgettext_lazy("of a job", "queue")
    column = parameter_name = "queue_name"

    def lookups(self, request: HttpRequest, model_admin: Any) -> list[tuple[str, str]]:
        return [(name, name) for name in getattr(settings, "RQ_QUEUES", {})]


class ParentFilter(admin.SimpleListFilter):
    """Lists one job's children. Its page links here."""

    title = _("parent job")
    parameter_name = "parent"

    def lookups(self, request: HttpRequest, model_admin: Any) -> list[tuple[str, str]]:
        value = self.value()
        return [(value, f"#{value}")] if value else []

    def queryset(self, request: HttpRequest, queryset: QuerySet[Any]) -> QuerySet[Any]:
        if not (value := self.value()):
            return queryset
        return queryset.filter(
            parent_job=queries.as_id(value) or 0, parent_step_index__isnull=False
        )


class CappedPaginator(Paginator):  # type: ignore[type-arg]
    """Counts only some way past the page in view, so that paging on finds more pages."""

    limit = queries.COUNT_LIMIT

    @cached_property
    def found(self) -> queries.Count:
        return queries.count(self.object_list, self.limit)  # type: ignore[arg-type]

    @cached_property
    def count(self) -> int:
        return self.found.number


class JobChangeList(ChangeList):
    def get_queryset(self, request: HttpRequest, *args: Any, **kwargs: Any) -> QuerySet[Any]:
        # A share or a child job is listed only when it is asked for.
        if not self.params.get(ParentFilter.parameter_name):
            listed = Q(parent_job=None) | Q(pk__in=search.numbers(self.query))
            self.root_queryset = self.model_admin.get_queryset(request).filter(listed)
        jobs: QuerySet[Any] = super().get_queryset(request, *args, **kwargs)
        return jobs.defer(*BULKY_COLUMNS)

    def get_ordering(self, request: HttpRequest, queryset: QuerySet[Any]) -> list[Any]:
        """Put the newest first, by way of a filter's index where there is one."""
        spans_two_statuses = self.params.get(StatusFilter.parameter_name) == Status.RUNNING
        if spans_two_statuses or ParentFilter.parameter_name in self.params:
            return [queries.newest_sorted(), "-id"]
        for each in (StatusFilter, TypeFilter):
            if each.parameter_name in self.params:
                return [f"-{each.column}", "-id"]
        return ["-created_at", "-id"] if "created_at__gte" in self.params else ["-id"]

    def get_results(self, request: HttpRequest) -> None:
        if request.method == "POST":
            # An action is not to be lost because the page that it was sent from has emptied.
            self.page_num = 1
        super().get_results(request)
        if not self.params:
            # Otherwise the search bar offers to "Show all" of a list that is whole.
            self.full_result_count = self.result_count
        for each in summarize(list(self.result_list)):
            each.job._summary = each  # type: ignore[attr-defined]

    def status_counts(self) -> list[dict[str, Any]]:
        """Return what the row of counts above the list shows, for each status."""
        jobs = self.root_queryset.filter(parent_job=None)
        running = queries.newest(jobs, "status", Status.RUNNING).values_list("id", flat=True)
        # No job is number 0: it keeps the number of queries the same when none is running.
        dead = len(liveness.dead([0, *running[: queries.COUNT_LIMIT]]))
        ancestors, parameter = ancestors_of_running_jobs(), StatusFilter.parameter_name
        selected = self.params.get(parameter)
        return [
            {
                "status": each,
                "count": queries.count(with_status(jobs, each, ancestors)),
                "dead": dead if each == Status.RUNNING else 0,
                "is_selected": each == selected,
                "query_string": self.get_query_string(
                    {parameter: None if each == selected else each.value}
                ),
            }
            for each in STATUS_ORDER
        ]
