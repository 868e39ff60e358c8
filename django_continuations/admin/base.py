"""What the admin's views have in common."""

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any

from django.contrib import admin
from django.contrib.admin.templatetags.admin_urls import add_preserved_filters
from django.core.exceptions import PermissionDenied
from django.db.models import QuerySet
from django.http import Http404, HttpRequest
from django.template.response import TemplateResponse
from django.urls import URLPattern, path, reverse
from django.utils.translation import gettext as _

from django_continuations import permissions, queries, registry
from django_continuations.admin import submissions
from django_continuations.job import ContinuableJob
from django_continuations.models import BatchJob

if TYPE_CHECKING:
    ModelAdmin = admin.ModelAdmin[BatchJob]
else:
    ModelAdmin = admin.ModelAdmin


class JobGoneError(Http404):
    pass


class BaseJobAdmin(ModelAdmin):
    """Permissions, addresses and rendering, which the views are given as their first argument."""

    class Media:
        css = {"all": ["django_continuations/admin.css"]}
        js = ["django_continuations/live.js", "django_continuations/forms.js"]

    def route(self, pattern: str, view: Callable[..., Any], name: str, **kwargs: Any) -> URLPattern:
        view = partial(view, self)
        return path(pattern, self.admin_site.admin_view(view), kwargs, self._url_name(name))

    def url(self, request: HttpRequest, name: str, *args: object, **query: Any) -> str:
        """Return an address on this site that remembers how the list was filtered."""
        view = f"admin:{self._url_name(name)}"
        url = reverse(view, args=args, query=query, current_app=self.admin_site.name)
        filters = self.get_preserved_filters(request)
        return add_preserved_filters({"opts": self.opts, "preserved_filters": filters}, url)

    def has_view_permission(self, request: HttpRequest, obj: BatchJob | None = None) -> bool:
        may_start_jobs = obj is None and bool(self.startable(request))
        return may_start_jobs or self._has_permission(request, "view", obj)

    def has_change_permission(self, request: HttpRequest, obj: BatchJob | None = None) -> bool:
        return self._has_permission(request, "change", obj)

    def has_delete_permission(self, request: HttpRequest, obj: BatchJob | None = None) -> bool:
        return self._has_permission(request, "delete", obj)

    def _has_permission(self, request: HttpRequest, verb: str, job: BatchJob | None) -> bool:
        """Without a job, tell whether there may be any."""
        if permissions.has(request.user, verb, self.model):
            return True
        if job:
            return permissions.may(request.user, verb, job)
        types = permissions.permitted_types(request.user, verb)
        return not set(types).isdisjoint(registry.family(self.model))

    def get_queryset(self, request: HttpRequest) -> QuerySet[BatchJob]:
        jobs = super().get_queryset(request)
        # A subclass that admits a user by a rule of its own also decides what that user sees.
        is_here_by_permission = BaseJobAdmin.has_view_permission(self, request)
        return permissions.viewable(request.user, jobs) if is_here_by_permission else jobs

    def startable(self, request: HttpRequest) -> list[type[ContinuableJob]]:
        return [
            job_type
            for job_type in registry.startable().values()
            if issubclass(job_type, self.model) and permissions.has(request.user, "add", job_type)
        ]

    def find_job(self, request: HttpRequest, object_id: str) -> BatchJob:
        """Return a job that this user may see."""
        pk = queries.as_id(object_id) or 0
        job = self.get_queryset(request).filter(pk=pk).first()
        if not self.has_view_or_change_permission(request, job):
            raise PermissionDenied
        if job is None:
            error = Http404 if BatchJob.objects.filter(pk=pk).exists() else JobGoneError
            raise error(_("There is no such job. It may have been deleted."))
        return job

    def render(self, request: HttpRequest, name: str, context: dict[str, Any]) -> TemplateResponse:
        request.current_app = self.admin_site.name
        common = {
            **self.admin_site.each_context(request),
            **self.page_context(request),
            "opts": self.opts,
            "media": self.media,
            "subtitle": None,
            "list_url": self.has_view_or_change_permission(request)
            and self.url(request, "changelist"),
        }
        return TemplateResponse(request, f"django_continuations/{name}.html", common | context)

    def page_context(self, request: HttpRequest) -> dict[str, Any]:
        context = {"job_admin": self, "form_key": submissions.key_for_page(request)}
        # A live update must not use up a message that is meant for the next page.
        return {**context, "messages": ()} if "X-Live-Update" in request.headers else context

    def _url_name(self, name: str) -> str:
        return f"{self.opts.app_label}_{self.opts.model_name}_{name}"
