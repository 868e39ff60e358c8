"""The views that change jobs: the buttons of the job page, and the actions of the list."""

from collections.abc import Sequence
from functools import partial
from typing import Any

from django import forms
from django.contrib import admin, messages
from django.core.exceptions import PermissionDenied
from django.db.models import QuerySet
from django.http import HttpRequest, HttpResponse, HttpResponseNotAllowed, HttpResponseRedirect
from django.urls import URLPattern
from django.utils.translation import gettext as _
from django.utils.translation import gettext_lazy

from django_continuations import display, masking
from django_continuations.admin import actions, reading, standing
from django_continuations.admin.actions import Action
from django_continuations.admin.base import BaseJobAdmin
from django_continuations.models import BatchJob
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


class SteeringAdmin(BaseJobAdmin):
    actions = ["resume", "pause", "cancel", "restart", "delete_selected"]

    def get_urls(self) -> list[URLPattern]:
        own = [
            self.route(f"<object_id>/{each.name}/", self.action_view, each.name, action=each)
            for each in actions.ALL
            if each is not actions.DELETE
        ]
        return own + super().get_urls()

    def may(self, request: HttpRequest, action: Action, job: BatchJob) -> bool:
        return bool(getattr(self, f"has_{action.permission}_permission")(request, job))

    def buttons(self, request: HttpRequest, now: standing.Standing) -> list[tuple[Action, str]]:
        names = now.actions
        if now.has_ended and not now.job.parent_job_id:
            names.add(actions.DELETE.name)
        return [
            (action, self.url(request, action.name, now.job.pk))
            for action in actions.ALL
            if action.name in names and self.may(request, action, now.job)
        ]

    def action_view(self, request: HttpRequest, object_id: str, action: Action) -> HttpResponse:
        job = self.find_job(request, object_id)
        if not self.may(request, action, job):
            raise PermissionDenied
        if request.method != "POST" and not action.question:
            return HttpResponseNotAllowed(["POST"])
        return self._act(request, action, [job], self.url(request, "change", job.pk))

    def delete_view(
        self, request: HttpRequest, object_id: str, extra_context: Any = None
    ) -> HttpResponse:
        return self.action_view(request, object_id, actions.DELETE)

    @admin.action(description=gettext_lazy("Resume selected jobs"), permissions=["change"])
    def resume(self, request: HttpRequest, queryset: QuerySet[BatchJob]) -> HttpResponse:
        return self._act_on_selected(request, actions.RESUME, queryset)

    @admin.action(description=gettext_lazy("Pause selected jobs"), permissions=["change"])
    def pause(self, request: HttpRequest, queryset: QuerySet[BatchJob]) -> HttpResponse:
        return self._act_on_selected(request, actions.PAUSE, queryset)

    @admin.action(description=gettext_lazy("Cancel selected jobs"), permissions=["change"])
    def cancel(self, request: HttpRequest, queryset: QuerySet[BatchJob]) -> HttpResponse:
        return self._act_on_selected(request, actions.CANCEL, queryset)

    @admin.action(description=gettext_lazy("Restart selected jobs…"), permissions=["change"])
    def restart(self, request: HttpRequest, queryset: QuerySet[BatchJob]) -> HttpResponse:
        return self._act_on_selected(request, actions.RESTART, queryset)

    @admin.action(description=gettext_lazy("Delete selected jobs…"), permissions=["delete"])
    def delete_selected(self, request: HttpRequest, queryset: QuerySet[BatchJob]) -> HttpResponse:
        return self._act_on_selected(request, actions.DELETE, queryset)

    def _act_on_selected(
        self, request: HttpRequest, action: Action, selected: QuerySet[BatchJob]
    ) -> HttpResponse:
        jobs = list(selected[: reading.COUNT_LIMIT + 1])
        if len(jobs) > reading.COUNT_LIMIT:
            del jobs[-1]
            text = _("An action takes the newest %s jobs. Filter by status, and repeat for more.")
            messages.warning(request, text % display.number(reading.COUNT_LIMIT))
        return self._act(request, action, jobs, request.get_full_path())

    def _act(
        self, request: HttpRequest, action: Action, jobs: Sequence[BatchJob], back: str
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
                "shown": standing.of(jobs[: self.list_per_page]),
                # One field, as a field for each job would pass DATA_UPLOAD_MAX_NUMBER_FIELDS.
                "job_ids": ",".join(str(job.pk) for job in jobs),
                "form": form,
                "back": back,
            }
            return self.render(request, "confirm", context)

        if "job_ids" in request.POST:
            # Jobs that have joined the list since the question was asked were never confirmed.
            confirmed = set(request.POST["job_ids"].split(","))
            jobs = [job for job in jobs if str(job.pk) in confirmed]
        is_permitted = partial(self.may, request, action)
        changed = action.apply(request, jobs, is_permitted, **(form.options() if form else {}))
        if action is actions.DELETE and changed:
            # No event is left to say who did this.
            gone: Any = [BatchJob(pk=job.pk, type=job.type) for job in changed]
            self.log_deletions(request, gone)
            if "action" not in request.POST:
                back = self.url(request, "changelist")
        return HttpResponseRedirect(back)
