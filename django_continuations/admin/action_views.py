"""The views that change jobs: the buttons of the job page, and the actions of the list."""

from collections.abc import Sequence
from functools import partial
from typing import Any

from django import forms
from django.contrib import messages
from django.core.exceptions import PermissionDenied
from django.db.models import QuerySet
from django.http import HttpRequest, HttpResponse, HttpResponseNotAllowed, HttpResponseRedirect
from django.utils.translation import gettext as _
from django.utils.translation import gettext_lazy

from django_continuations import display, masking, queries
from django_continuations.admin import actions
from django_continuations.admin.actions import Action
from django_continuations.admin.base import BaseJobAdmin
from django_continuations.models import BatchJob
from django_continuations.summary import JobSummary, summarize
from django_continuations.transitions.actions import reached_steps


class RestartForm(forms.Form):
    from_step = forms.TypedChoiceField(
        label=gettext_lazy("Restart from"), coerce=int, required=False
    )

    def __init__(self, job: BatchJob, data: Any) -> None:
        super().__init__(data)
        self._steps = reached_steps(job)
        # Steps go by number, since a name may hold a sensitive value.
        later = [
            (index, f"{index + 1}. {masking.scrubbed(job, name)}")
            for index, name in enumerate(self._steps)
        ][1:]
        self.fields["from_step"].choices = [(0, _("The top")), *later]  # type: ignore[attr-defined]

    def options(self) -> dict[str, Any]:
        index = self.cleaned_data["from_step"]
        return {"from_step": self._steps[index] if index else None}


def buttons(
    admin: BaseJobAdmin, request: HttpRequest, summary: JobSummary
) -> list[tuple[Action, str]]:
    names = summary.actions
    if summary.has_ended and not summary.job.parent_job_id:
        names.add(actions.DELETE.name)
    return [
        (action, admin.url(request, action.name, summary.job.pk))
        for action in actions.ALL
        if action.name in names and admin.may(request, action, summary.job)
    ]


def action_view(
    admin: BaseJobAdmin, request: HttpRequest, object_id: str, action: Action
) -> HttpResponse:
    job = admin.find_job(request, object_id)
    if not admin.may(request, action, job):
        raise PermissionDenied
    if request.method != "POST" and not action.question:
        return HttpResponseNotAllowed(["POST"])
    return _act(admin, request, action, [job], admin.url(request, "change", job.pk))


def act_on_selected(
    admin: BaseJobAdmin, request: HttpRequest, action: Action, selected: QuerySet[BatchJob]
) -> HttpResponse:
    jobs = list(selected[: queries.COUNT_LIMIT + 1])
    if len(jobs) > queries.COUNT_LIMIT:
        del jobs[-1]
        text = _("An action takes the newest %s jobs. Filter by status, and repeat for more.")
        messages.warning(request, text % display.number(queries.COUNT_LIMIT))
    return _act(admin, request, action, jobs, request.get_full_path())


def _act(
    admin: BaseJobAdmin, request: HttpRequest, action: Action, jobs: Sequence[BatchJob], back: str
) -> HttpResponse:
    is_confirmed = "post" in request.POST
    form = None
    if action is actions.RESTART and len(jobs) == 1:
        form = RestartForm(jobs[0], request.POST if is_confirmed else None)
    if action.question and not (is_confirmed and (form is None or form.is_valid())):
        context = {
            "title": action.label,
            "action": action,
            "jobs": jobs,
            "shown": summarize(jobs[: admin.list_per_page]),
            # One field, as a field for each job would pass DATA_UPLOAD_MAX_NUMBER_FIELDS.
            "job_ids": ",".join(str(job.pk) for job in jobs),
            "form": form,
            "back": back,
        }
        return admin.render(request, "confirm", context)

    if "job_ids" in request.POST:
        # Jobs that have joined the list since the question was asked were never confirmed.
        confirmed = set(request.POST["job_ids"].split(","))
        jobs = [job for job in jobs if str(job.pk) in confirmed]
    is_permitted = partial(admin.may, request, action)
    changed = action.apply(request, jobs, is_permitted, **(form.options() if form else {}))
    if action is actions.DELETE and changed:
        # No event is left to say who did this.
        gone: Any = [BatchJob(pk=job.pk, type=job.type) for job in changed]
        admin.log_deletions(request, gone)
        if "action" not in request.POST:
            back = admin.url(request, "changelist")
    return HttpResponseRedirect(back)
