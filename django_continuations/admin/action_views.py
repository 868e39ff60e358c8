"""The views that change jobs: the buttons of the job page, and the actions of the list."""

from collections.abc import Callable, Iterable
from typing import Any

from django import forms
from django.contrib import messages
from django.contrib.admin import action as admin_action
from django.contrib.admin import helpers
from django.core.exceptions import PermissionDenied
from django.db import Error
from django.db.models import QuerySet
from django.http import HttpRequest, HttpResponse, HttpResponseRedirect
from django.utils.translation import gettext as _
from django.utils.translation import ngettext

from django_continuations import db, display, masking, queries
from django_continuations.admin import actions, submissions
from django_continuations.admin.actions import Action
from django_continuations.admin.base import BaseJobAdmin, JobGoneError
from django_continuations.exceptions import InvalidTransitionError, InvalidValueError
from django_continuations.models import BatchJob
from django_continuations.summary import JobSummary, summarize

# Names each job that a form showed, with its version. It is one input, as one for each job would
# pass DATA_UPLOAD_MAX_NUMBER_FIELDS.
SHOWN_INPUT = "_shown"
REASONS_SHOWN = 3
NUMBERS_SHOWN = 100


class ChooseActionForm(helpers.ActionForm):
    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        # django-unfold shows its button only for inputs that are bound to its script.
        self.fields["action"].widget.attrs["x-model"] = "action"
        self.fields["select_across"].widget.attrs["x-model"] = "selectAcross"


def buttons(admin: BaseJobAdmin, request: HttpRequest, summary: JobSummary) -> dict[str, Any]:
    """Return what the job page needs to show its buttons."""
    names, job = summary.actions, summary.job
    offered = [
        (action, admin.url(request, action.name, job.pk))
        for action in actions.ALL
        if action.name in names and _permits(admin, request, action, job)
    ]
    return {"buttons": offered, "shown_input": _shown_input([job])}


def action_view(
    admin: BaseJobAdmin, request: HttpRequest, object_id: str, action: Action
) -> HttpResponse:
    try:
        job = admin.find_job(request, object_id)
    except JobGoneError as error:
        messages.warning(request, str(error))
        return HttpResponseRedirect(admin.url(request, "changelist"))
    if not _permits(admin, request, action, job):
        raise PermissionDenied
    return _act(admin, request, action, [job], admin.url(request, "change", job.pk))


def list_action(action: Action, description: Any) -> Any:
    """Return an entry for the list's menu of actions."""

    @admin_action(description=description, permissions=[action.permission])
    def run(admin: BaseJobAdmin, request: HttpRequest, jobs: QuerySet[BatchJob]) -> HttpResponse:
        return _act_on_selected(admin, request, action, jobs)

    return run


def _act_on_selected(
    admin: BaseJobAdmin, request: HttpRequest, action: Action, in_list: QuerySet[BatchJob]
) -> HttpResponse:
    """Act on the jobs that were chosen, even those that the list's filters have since let go."""
    is_across = forms.BooleanField(required=False).clean(request.POST.get("select_across"))
    if is_across and SHOWN_INPUT not in request.POST:
        ids = list(in_list.values_list("id", flat=True)[: queries.COUNT_LIMIT + 1])
    else:
        chosen = _shown_versions(request) or request.POST.getlist(helpers.ACTION_CHECKBOX_NAME)
        ids = sorted({pk for each in chosen if (pk := queries.as_id(str(each)))}, reverse=True)
    if len(ids) > queries.COUNT_LIMIT:
        del ids[queries.COUNT_LIMIT :]
        text = _("An action takes the newest %s jobs. Filter by status, and repeat for more.")
        messages.warning(request, text % display.number(queries.COUNT_LIMIT))
    jobs = list(admin.get_queryset(request).filter(pk__in=ids).order_by("-id"))
    if gone := set(ids) - {job.pk for job in jobs}:
        messages.warning(request, _("No longer there: %s.") % _numbers(gone))
    if not jobs:
        return HttpResponseRedirect(request.get_full_path())
    return _act(admin, request, action, jobs, request.get_full_path())


def _permits(admin: BaseJobAdmin, request: HttpRequest, action: Action, job: BatchJob) -> bool:
    if not getattr(admin, f"has_{action.permission}_permission")(request, job):
        return False
    # Resuming a child may resume the jobs above it.
    parent = job.parent_job if action is actions.RESUME else None
    return parent is None or _permits(admin, request, action, parent)


def _act(
    admin: BaseJobAdmin, request: HttpRequest, action: Action, jobs: list[BatchJob], back: str
) -> HttpResponse:
    """Ask for confirmation if it is still needed, or else act and redirect to ``back``."""
    is_confirmed = submissions.may_act(request) and ("post" in request.POST or not action.question)
    shown, form = _shown_versions(request), None
    if action.form and len(jobs) == 1:
        form = action.form(jobs[0], request.POST if is_confirmed else None)
    # A form's choices may be wrong only because the job has moved on, which _apply() then says.
    is_stale = len(jobs) == 1 and action.is_stale(jobs[0].pk, shown.get(jobs[0].pk))
    if not is_confirmed or (form and not is_stale and not form.is_valid()):
        context = {
            "title": action.label,
            "action": action,
            "jobs": jobs,
            "shown": summarize(jobs[: admin.list_per_page]),
            "shown_input": _shown_input(jobs),
            "form": form,
            "back": back,
        }
        return admin.render(request, "confirm", context)

    def act(job: BatchJob) -> None:
        if not _permits(admin, request, action, job):
            raise InvalidTransitionError(_("You may not change %s.") % display.title(job))
        action.apply(job, shown.get(job.pk), by=request.user.get_username(), **options)

    options = form.cleaned_data if form and form.is_valid() else {}
    changed = _apply(request, action, jobs, act)
    if action is actions.DELETE and changed:
        # No event is left to say who did this.
        deleted: Any = [BatchJob(pk=job.pk, type=job.type) for job in changed]
        admin.log_deletions(request, deleted)
        if "action" not in request.POST:
            back = admin.url(request, "changelist")
    return HttpResponseRedirect(back)


def _apply(
    request: HttpRequest, action: Action, jobs: list[BatchJob], act: Callable[[BatchJob], None]
) -> list[BatchJob]:
    """Act on each job that allows it, name the others, and return those that were changed."""
    reasons = {}
    for job in jobs:
        try:
            act(job)
        except (InvalidTransitionError, InvalidValueError, BatchJob.DoesNotExist) as error:
            reasons[job.pk] = masking.scrubbed(job, str(error))
        except Error as error:
            if not db.is_transient(error):
                raise
            reasons[job.pk] = _("The database was too busy for %s.") % display.title(job)
    if changed := [job for job in jobs if job.pk not in reasons]:
        messages.success(request, action.done % len(changed))
    if count := len(reasons):
        left = ngettext("%d job was left as it was.", "%d jobs were left as they were.", count)
        sentences = [left % count, *list(reasons.values())[:REASONS_SHOWN]]
        if others := list(reasons)[REASONS_SHOWN:]:
            sentences.append(_("The others: %s.") % _numbers(others))
        messages.warning(request, " ".join(sentences))
    return changed


def _numbers(ids: Iterable[int]) -> str:
    numbers = [f"#{pk}" for pk in sorted(ids)]
    return ", ".join(numbers[:NUMBERS_SHOWN] + ["…"] * (len(numbers) > NUMBERS_SHOWN))


def _shown_input(jobs: list[BatchJob]) -> str:
    versions = actions.versions([job.pk for job in jobs])
    return ",".join(f"{job.pk}:{versions.get(job.pk)}" for job in jobs)


def _shown_versions(request: HttpRequest) -> dict[int, str]:
    pairs = (each.partition(":") for each in request.POST.get(SHOWN_INPUT, "").split(","))
    return {pk: version for text, _colon, version in pairs if (pk := queries.as_id(text))}
