"""The pages that start a job: the choice of types, and a type's form."""

import logging
from dataclasses import replace
from inspect import cleandoc
from typing import Any

from django.conf import settings
from django.contrib import messages
from django.core.exceptions import ImproperlyConfigured, PermissionDenied
from django.core.files.base import File
from django.db import DatabaseError
from django.http import Http404, HttpRequest, HttpResponse, HttpResponseRedirect
from django.utils.translation import gettext as _

from django_continuations import arguments, display, forms, registry
from django_continuations.admin import submissions
from django_continuations.admin.base import BaseJobAdmin
from django_continuations.admin.forms import StartOptionsForm
from django_continuations.exceptions import InvalidValueError
from django_continuations.job import ContinuableJob
from django_continuations.models import BatchJob, Status

logger = logging.getLogger("django_continuations")


def start_view(admin: BaseJobAdmin, request: HttpRequest) -> HttpResponse:
    job_types = admin.startable(request)
    if not job_types:
        raise PermissionDenied
    choices = [_describe(admin, request, job_type) for job_type in job_types]
    choices.sort(key=lambda choice: choice["title"])
    return admin.render(request, "start", {"title": _("Start a job"), "choices": choices})


def start_again_links(
    admin: BaseJobAdmin, request: HttpRequest, job: BatchJob
) -> list[tuple[str, str]]:
    """Return the labels and addresses of forms that are filled in with a stopped job's values."""
    has_stopped = job.status in (Status.FAILED, Status.CANCELLED, Status.SUCCEEDED)
    if job.parent_job_id or not has_stopped or type(job) not in admin.startable(request):
        return []
    links = [(_("Start again"), admin.url(request, "start_type", job.type, like=job.pk))]
    if job.dry_run_report is not None:
        url = admin.url(request, "start_type", job.type, like=job.pk, real=1)
        links.append((_("Start for real"), url))
    return links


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

    like = admin.find_job(request, request.GET["like"]) if "like" in request.GET else None
    if like and like.type != name:
        raise Http404(_("That job is of another type."))
    data, files = (request.POST, request.FILES) if request.method == "POST" else (None, None)
    form = form_class(data, files, like)
    was_dry_run = like is not None and like.dry_run_report is not None
    options = StartOptionsForm(job_type, data, dry_run=was_dry_run and "real" not in request.GET)
    if submissions.may_act(request) and form.is_valid() and options.is_valid():
        queue = like.queue_name if like and like.queue_name in settings.RQ_QUEUES else None
        chosen = {"queue": queue, "started_by": request.user, **options.cleaned_data}
        if job := _enqueue(job_type, form, like, chosen):
            messages.success(request, _("Started %s.") % display.title(job))
            may_view = admin.has_view_or_change_permission(request, job)
            url = admin.url(request, "change", job.pk) if may_view else context["start_url"]
            return HttpResponseRedirect(url)
    if form.is_bound:
        form.ask_again_for_what_is_lost()
    # In a template, "form.errors" would find a parameter of that name.
    context |= {
        "form": form,
        "options": options,
        "was_sent": form.is_bound,
        "problems": form.non_field_errors(),
        "asked_again": " ".join(sorted(form.asked_again)),
    }
    return admin.render(request, "start_type", context)


def _enqueue(
    job_type: type[ContinuableJob],
    form: forms.ArgumentsForm,
    like: BatchJob | None,
    options: dict[str, Any],
) -> BatchJob | None:
    """Start the job, or else add the reason to the form's errors."""
    args, kwargs = form.call()
    try:
        starter = replace(job_type.using(**options), slot_group=like.slot_group if like else None)
        return starter.enqueue(*args, **kwargs)
    except (InvalidValueError, ImproperlyConfigured) as error:
        form.add_error(None, str(error))
    except Exception as error:
        # Storage backends share no class of error.
        if isinstance(error, DatabaseError) or not list(arguments.find([args, kwargs], File)):
            raise
        logger.exception("A file for %s could not be stored.", job_type.job_type)
        cause = getattr(error, "strerror", None) or type(error).__name__
        form.add_error(None, _("The file could not be stored (%s).") % cause)
    return None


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
