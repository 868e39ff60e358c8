"""The start page."""

from inspect import cleandoc
from typing import Any

from django.contrib import messages
from django.contrib.auth import get_permission_codename
from django.core.exceptions import ImproperlyConfigured, PermissionDenied
from django.http import Http404, HttpRequest, HttpResponse, HttpResponseRedirect
from django.urls import URLPattern
from django.utils.translation import gettext as _

from django_continuations import display, forms, registry
from django_continuations.admin.base import BaseJobAdmin
from django_continuations.exceptions import InvalidValueError
from django_continuations.job import ContinuableJob


class StartingAdmin(BaseJobAdmin):
    def get_urls(self) -> list[URLPattern]:
        return [
            self.route("start/", self.start_view, "start"),
            self.route("start/<path:name>/", self.start_type_view, "start_type"),
            *super().get_urls(),
        ]

    def has_start_permission(self, request: HttpRequest, job_type: type[ContinuableJob]) -> bool:
        opts = job_type._meta
        return request.user.has_perm(f"{opts.app_label}.{get_permission_codename('add', opts)}")

    def startable(self, request: HttpRequest) -> list[type[ContinuableJob]]:
        return [
            job_type
            for job_type in registry.startable().values()
            if issubclass(job_type, self.model) and self.has_start_permission(request, job_type)
        ]

    def has_add_permission(self, request: HttpRequest) -> bool:
        return False

    # These three lead from the index to the start page, even for someone who may not see jobs.

    def has_module_permission(self, request: HttpRequest) -> bool:
        return super().has_module_permission(request) or bool(self.startable(request))

    def get_model_perms(self, request: HttpRequest) -> dict[str, bool]:
        return {**super().get_model_perms(request), "add": bool(self.startable(request))}

    def add_view(
        self, request: HttpRequest, form_url: str = "", extra_context: Any = None
    ) -> HttpResponse:
        if request.method == "POST" or not self.startable(request):
            raise PermissionDenied
        return HttpResponseRedirect(self.url(request, "start"))

    def start_view(self, request: HttpRequest) -> HttpResponse:
        job_types = self.startable(request)
        if not job_types:
            raise PermissionDenied
        choices = [self._describe(request, job_type) for job_type in job_types]
        choices.sort(key=lambda choice: choice["title"])
        return self.render(request, "start", {"title": _("Start a job"), "choices": choices})

    def start_type_view(self, request: HttpRequest, name: str) -> HttpResponse:
        job_type = registry.startable().get(name)
        if job_type is None:
            raise Http404(_("There is no such job type."))
        if job_type not in self.startable(request):
            raise PermissionDenied
        context = {**self._describe(request, job_type), "start_url": self.url(request, "start")}
        try:
            form_class = forms.form_class(job_type)
        except forms.UnsupportedParameterError as error:
            return self.render(request, "start_type", {**context, "refusal": str(error)})

        # Keeps the values out of Django's error reports.
        request.sensitive_post_parameters = "__ALL__"  # type: ignore[attr-defined]
        form = form_class(request.POST, request.FILES) if request.method == "POST" else form_class()
        if form.is_valid():
            args, kwargs = form.call()
            try:
                job = job_type.using(started_by=request.user.get_username()).enqueue(
                    *args, **kwargs
                )
            except (InvalidValueError, ImproperlyConfigured) as error:
                form.add_error(None, str(error))
            else:
                messages.success(request, _("Started %s.") % display.title(job))
                if self.has_view_or_change_permission(request, job):
                    return HttpResponseRedirect(self.url(request, "change", job.pk))
                return HttpResponseRedirect(context["start_url"])
        # In a template, "form.errors" would find a parameter of that name.
        context |= {"form": form, "errors": form.errors, "problems": form.non_field_errors()}
        return self.render(request, "start_type", context)

    def _describe(self, request: HttpRequest, job_type: type[ContinuableJob]) -> dict[str, Any]:
        doc = job_type.__doc__ or ""
        # Django gives a model without a docstring its list of fields for one.
        doc = "" if doc.startswith(f"{job_type.__name__}(id, ") else cleandoc(doc)
        return {
            "title": display.type_name(job_type.job_type),
            "type": job_type.job_type,
            "paragraphs": doc.split("\n\n") if doc else [],
            "url": self.url(request, "start_type", job_type.job_type),
        }
