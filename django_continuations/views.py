"""A job's status and files, for its owner and for staff. To anyone else the job doesn't exist."""

from typing import Any

from django.core.files import File
from django.http import FileResponse, Http404, HttpRequest, HttpResponse, JsonResponse
from django.shortcuts import get_object_or_404
from django.template.loader import render_to_string
from django.utils.cache import add_never_cache_headers
from django.views.decorators.cache import never_cache
from django.views.decorators.http import require_safe

from django_continuations import control, outputs, permissions
from django_continuations.models import BatchJob
from django_continuations.models.job import owner_key
from django_continuations.summary import BULKY_COLUMNS
from django_continuations.templatetags.continuations import progress_context


@require_safe
@never_cache
def status(request: HttpRequest, job_id: int) -> JsonResponse:
    return JsonResponse(control.as_dict(_visible_job(request, job_id)))


@require_safe
@never_cache
def progress(request: HttpRequest, job_id: int) -> HttpResponse:
    """What ``{% job_progress %}`` fetches to stay current."""
    context = progress_context(_visible_job(request, job_id))
    return HttpResponse(render_to_string("django_continuations/progress_region.html", context))


@require_safe
def download(request: HttpRequest, job_id: int, name: str) -> FileResponse:
    files = outputs.finished(_visible_job(request, job_id))
    if name not in files:
        raise Http404
    return download_response(files[name])


def download_response(file: File[Any]) -> FileResponse:
    """Send one of a job's files, so that no browser shows it as a page and no cache keeps it."""
    try:
        file.open("rb")
    except FileNotFoundError:
        raise Http404 from None
    response = FileResponse(file, as_attachment=True, filename=file.name or "")
    response["X-Content-Type-Options"] = "nosniff"
    response["Content-Security-Policy"] = "sandbox"
    add_never_cache_headers(response)
    return response


def _visible_job(request: HttpRequest, job_id: int) -> BatchJob:
    user: Any = getattr(request, "user", None)
    if (key := owner_key(user)) is None:
        raise Http404
    job: BatchJob = get_object_or_404(BatchJob.objects.defer(*BULKY_COLUMNS), pk=job_id)
    is_staff = getattr(user, "is_staff", False)
    if job.owner_key != key and not (is_staff and permissions.may(user, "view", job)):
        raise Http404
    return job
