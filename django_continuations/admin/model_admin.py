"""The list of jobs and the job page."""

from typing import Any

from django.contrib import admin
from django.contrib.admin import helpers
from django.contrib.admin.views.main import PAGE_VAR, ChangeList
from django.core.exceptions import PermissionDenied
from django.db import transaction
from django.db.models import QuerySet
from django.forms import CheckboxInput
from django.http import HttpRequest, HttpResponse, HttpResponseRedirect
from django.urls import URLPattern
from django.utils.safestring import SafeString
from django.utils.text import capfirst
from django.utils.translation import gettext
from django.utils.translation import gettext_lazy as _

from django_continuations import db, display, queries
from django_continuations.admin import action_views, actions, changelist, pages, search, start_views
from django_continuations.admin.base import BaseJobAdmin
from django_continuations.admin.submissions import acts_once
from django_continuations.models import BatchJob


class BatchJobAdmin(BaseJobAdmin):
    action_form = action_views.ChooseActionForm
    resume = action_views.list_action(actions.RESUME, _("Resume selected jobs"))
    pause = action_views.list_action(actions.PAUSE, _("Pause selected jobs"))
    cancel = action_views.list_action(actions.CANCEL, _("Cancel selected jobs…"))
    restart = action_views.list_action(actions.RESTART, _("Restart selected jobs…"))
    delete_selected = action_views.list_action(actions.DELETE, _("Delete selected jobs…"))
    actions = ["resume", "pause", "cancel", "restart", "delete_selected"]
    change_list_template = "django_continuations/list.html"
    list_display = [
        changelist.column("description", _("job")),
        changelist.column("badge", _("status")),
        changelist.column("position", _("step")),
        changelist.column("remarks", _("last error or wait")),
    ]
    list_filter = [
        changelist.StatusFilter,
        changelist.TypeFilter,
        "created_at",
        changelist.QueueFilter,
        changelist.ParentFilter,
    ]
    list_per_page = 50
    ordering = ["-id"]
    search_fields = ["type"]
    search_help_text = _(
        "Finds a job's number, type or date and, among the latest 10,000 jobs, an argument, who "
        "started it or the class of an error."
    )
    show_facets = admin.ShowFacets.NEVER
    show_full_result_count = False
    sortable_by = ()

    def get_urls(self) -> list[URLPattern]:
        urls = [
            self.route("start/", start_views.start_view, "start"),
            self.route("start/<path:name>/", acts_once(start_views.start_type_view), "start_type"),
            self.route(
                "<object_id>/executions/<int:execution_id>/", pages.execution_view, "execution"
            ),
            self.route("<object_id>/files/<int:index>/", pages.file_view, "file"),
        ]
        for each in actions.ALL:
            view = action_views.action_view
            # On SQLite, a hung job may hold the lock that recording the form would need.
            view = view if each is actions.FORCE_CANCEL else acts_once(view)
            if each is not actions.DELETE:  # That one is delete_view().
                urls.append(self.route(f"<object_id>/{each.name}/", view, each.name, action=each))
        urls += super().get_urls()
        for url in urls:
            # Under ATOMIC_REQUESTS, a bulk action would hold every job's lock until its end.
            transaction.non_atomic_requests(db.alias())(url.callback)
        return urls

    def has_add_permission(self, request: HttpRequest) -> bool:
        return False

    def has_module_permission(self, request: HttpRequest) -> bool:
        return super().has_module_permission(request) or self.has_view_permission(request)

    # These two make the index's "Add" lead to the start page.

    def get_model_perms(self, request: HttpRequest) -> dict[str, bool]:
        return {**super().get_model_perms(request), "add": bool(self.startable(request))}

    def add_view(
        self, request: HttpRequest, form_url: str = "", extra_context: Any = None
    ) -> HttpResponse:
        if request.method == "POST" or not self.startable(request):
            raise PermissionDenied
        return HttpResponseRedirect(self.url(request, "start"))

    def get_changelist(self, request: HttpRequest, **kwargs: Any) -> type[ChangeList]:
        return changelist.JobChangeList

    def get_paginator(  # type: ignore[override]
        self, request: HttpRequest, queryset: QuerySet[BatchJob], per_page: int, **kwargs: Any
    ) -> changelist.CappedPaginator:
        paginator = changelist.CappedPaginator(queryset, per_page, **kwargs)
        page = queries.as_id(request.GET.get(PAGE_VAR, "")) or 1
        paginator.limit = min(paginator.limit + (page - 1) * per_page, queries.LARGEST_ID - 1)
        return paginator

    def get_search_results(
        self, request: HttpRequest, queryset: QuerySet[BatchJob], search_term: str
    ) -> tuple[QuerySet[BatchJob], bool]:
        return search.search(queryset, search_term), False

    def lookup_allowed(self, lookup: str, value: str, request: Any = None) -> bool:
        column = lookup.partition("__")[0].removesuffix("_id")
        if column in changelist.CLOSED_COLUMNS or "\0" in value:
            return False
        return super().lookup_allowed(lookup, value, request)

    def action_checkbox(self, obj: BatchJob) -> SafeString:
        # The stock label is str(obj), in which a job type may put anything.
        attrs = {"class": "action-select", "aria-label": gettext("Select %s") % display.title(obj)}
        return CheckboxInput(attrs, lambda _: False).render(helpers.ACTION_CHECKBOX_NAME, obj.pk)

    @acts_once
    def changelist_view(self, request: HttpRequest, extra_context: Any = None) -> HttpResponse:
        context = {
            **self.page_context(request),
            "title": capfirst(self.opts.verbose_name_plural),
            "start_url": self.startable(request) and self.url(request, "start"),
        }
        return super().changelist_view(request, context | (extra_context or {}))

    def change_view(
        self, request: HttpRequest, object_id: str, form_url: str = "", extra_context: Any = None
    ) -> HttpResponse:
        return pages.job_view(self, request, object_id, extra_context=extra_context or {})

    def history_view(
        self, request: HttpRequest, object_id: str, extra_context: Any = None
    ) -> HttpResponse:
        job = self.find_job(request, object_id)
        return HttpResponseRedirect(f"{self.url(request, 'change', job.pk)}#requests")

    @acts_once
    def delete_view(
        self, request: HttpRequest, object_id: str, extra_context: Any = None
    ) -> HttpResponse:
        return action_views.action_view(self, request, object_id, actions.DELETE)
