"""What the admin's views have in common."""

from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, Any

from django.contrib import admin
from django.contrib.admin.templatetags.admin_urls import add_preserved_filters
from django.contrib.auth import get_permission_codename
from django.core.exceptions import PermissionDenied
from django.http import Http404, HttpRequest, HttpResponse
from django.template.response import TemplateResponse
from django.urls import URLPattern, path, reverse
from django.utils.translation import gettext as _

from django_continuations import queries, registry
from django_continuations.admin.actions import Action
from django_continuations.job import ContinuableJob
from django_continuations.models import BatchJob

if TYPE_CHECKING:
    ModelAdmin = admin.ModelAdmin[BatchJob]
else:
    ModelAdmin = admin.ModelAdmin


class BaseJobAdmin(ModelAdmin):
    class Media:
        css = {"all": ["django_continuations/admin.css"]}
        js = ["django_continuations/live.js"]

    def route(
        self, pattern: str, view: Callable[..., HttpResponse], name: str, **kwargs: Any
    ) -> URLPattern:
        """Return the URL pattern of a view that takes this admin as its first argument."""
        view = partial(view, self)
        return path(pattern, self.admin_site.admin_view(view), kwargs, self._url_name(name))

    def url(self, request: HttpRequest, name: str, *args: object) -> str:
        """Return an address on this site that remembers how the list was filtered."""
        url = reverse(f"admin:{self._url_name(name)}", args=args, current_app=self.admin_site.name)
        filters = self.get_preserved_filters(request)
        return add_preserved_filters({"opts": self.opts, "preserved_filters": filters}, url)

    def has_start_permission(self, request: HttpRequest, job_type: type[ContinuableJob]) -> bool:
        opts = job_type._meta
        return request.user.has_perm(f"{opts.app_label}.{get_permission_codename('add', opts)}")

    def startable(self, request: HttpRequest) -> list[type[ContinuableJob]]:
        return [
            job_type
            for job_type in registry.startable().values()
            if issubclass(job_type, self.model) and self.has_start_permission(request, job_type)
        ]

    def may(self, request: HttpRequest, action: Action, job: BatchJob) -> bool:
        return bool(getattr(self, f"has_{action.permission}_permission")(request, job))

    def find_job(self, request: HttpRequest, object_id: str) -> BatchJob:
        """Return a job that this user may see."""
        job = self.get_queryset(request).filter(pk=queries.as_id(object_id) or 0).first()
        if not self.has_view_or_change_permission(request, job):
            raise PermissionDenied
        if job is None:
            raise Http404(_("There is no such job. It may have been deleted."))
        return job

    def render(self, request: HttpRequest, name: str, context: dict[str, Any]) -> TemplateResponse:
        request.current_app = self.admin_site.name
        common = {
            **self.admin_site.each_context(request),
            **self.live_context(request),
            "opts": self.opts,
            "media": self.media,
            "subtitle": None,
            "list_url": self.has_view_or_change_permission(request)
            and self.url(request, "changelist"),
        }
        return TemplateResponse(request, f"django_continuations/{name}.html", common | context)

    def live_context(self, request: HttpRequest) -> dict[str, Any]:
        # A live update must not use up a message that is meant for the next page.
        return {"messages": ()} if "X-Live-Update" in request.headers else {}

    def _url_name(self, name: str) -> str:
        return f"{self.opts.app_label}_{self.opts.model_name}_{name}"
