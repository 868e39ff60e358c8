"""The pages that start a job: the choice of types, and a type's form."""

from inspect import cleandoc
from typing import Any

from django.contrib import messages
from django.core.exceptions import ImproperlyConfigured, PermissionDenied
from django.http import Http404, HttpRequest, HttpResponse, HttpResponseRedirect
from django.utils.translation import gettext as _

from django_continuations import display, forms, registry
from django_continuations.admin.base import BaseJobAdmin
from django_continuations.exceptions import InvalidValueError
from django_continuations.job import ContinuableJob


def start_view(admin: BaseJobAdmin, request: HttpRequest) -> HttpResponse:
    job_types = admin.startable(request)
    if not job_types:
        raise PermissionDenied
    choices = [_describe(admin, request, job_type) for job_type in job_types]
    choices.sort(key=lambda choice: choice["title"])
    return admin.render(request, "start", {"title": _("Start a job"), "choices": choices})


def start_type_view(admin: BaseJobAdmin, request: HttpRequest, name: str) -> HttpResponse:
    job_type = registry.startable().get(name)
    if job_type is None:
        raise Http404(_("There is no such job type."))
    if job_type not in admin.startable(request):
        raise PermissionDenied
    context = {**_describe(admin, request, job_type), "start_url": admin.url(request, "start")}
    try:
        form_class = forms.form_class(job_type)
    except forms.UnsupportedParameterError as error:
        return admin.render(request, "start_type", {**context, "refusal": str(error)})

    # Keeps the values out of Django's error reports.
    request.sensitive_post_parameters = "__ALL__"  # type: ignore[attr-defined]
    form = form_class(request.POST, request.FILES) if request.method == "POST" else form_class()
    if form.is_valid():
        args, kwargs = form.call()
        try:
            job = job_type.using(started_by=request.user.get_username()).enqueue(*args, **kwargs)
        except (InvalidValueError, ImproperlyConfigured) as error:
            form.add_error(None, str(error))
        else:
            messages.success(request, _("Started %s.") % display.title(job))
            if admin.has_view_or_change_permission(request, job):
                return HttpResponseRedirect(admin.url(request, "change", job.pk))
            return HttpResponseRedirect(context["start_url"])
    # In a template, "form.errors" would find a parameter of that name.
    context |= {"form": form, "errors": form.errors, "problems": form.non_field_errors()}
    return admin.render(request, "start_type", context)


def _describe(
    admin: BaseJobAdmin, request: HttpRequest, job_type: type[ContinuableJob]
) -> dict[str, Any]:
    doc = job_type.__doc__ or ""
    # Django gives a model without a docstring its list of fields for one.
    doc = "" if doc.startswith(f"{job_type.__name__}(id, ") else cleandoc(doc)
    return {
        "title": display.type_name(job_type.job_type),
        "type": job_type.job_type,
        "paragraphs": doc.split("\n\n") if doc else [],
        "url": admin.url(request, "start_type", job_type.job_type),
    }
