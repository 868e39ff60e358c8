"""What the admin asks for besides a job's arguments."""

from datetime import datetime
from typing import Any

from django import forms
from django.utils import timezone
from django.utils.translation import gettext as _
from django.utils.translation import pgettext

from django_continuations import masking
from django_continuations.forms import fields, kinds
from django_continuations.job import ContinuableJob
from django_continuations.models import BatchJob
from django_continuations.summary import summarize
from django_continuations.transitions.actions import reached_steps


class StartOptionsForm(forms.Form):
    """Its cleaned data are options of ``using()``."""

    def __init__(self, job_type: type[ContinuableJob], data: Any, *, dry_run: bool) -> None:
        super().__init__(data)
        later = self.fields["run_after"] = kinds.field_for(datetime)
        later.label, later.required = _("Not before"), False
        later.help_text = f"{_('Leave it empty to start now.')} {later.help_text}"
        if getattr(job_type, "supports_dry_run", False) is True:
            self.fields["dry_run"] = forms.BooleanField(
                label=_("Dry run"),
                help_text=_("Change nothing, and report what a real run would change."),
                initial=dry_run,
                required=False,
            )

    def add_prefix(self, field_name: str) -> str:
        # No parameter's name has a hyphen.
        return f"start-{field_name}"

    def clean_run_after(self) -> datetime | None:
        run_after: datetime | None = self.cleaned_data["run_after"]
        if run_after and run_after < timezone.now():
            raise forms.ValidationError(_("That time has passed."))
        return run_after


# These ask about one job. Their cleaned data are the keyword arguments of its action.


class RestartForm(forms.Form):
    def __init__(self, job: BatchJob, data: Any) -> None:
        super().__init__(data)
        steps = reached_steps(job)
        # Steps go by number, since a name may hold a sensitive value.
        later = [(i, f"{i + 1}. {masking.scrubbed(job, name)}") for i, name in enumerate(steps)]
        self.fields["from_step"] = forms.TypedChoiceField(
            label=_("Restart from"),
            choices=[(0, _("The top")), *later[1:]],
            coerce=lambda index: steps[int(index)] if int(index) else None,
            empty_value=None,
            required=False,
        )


class SpeedForm(forms.Form):
    def __init__(self, job: BatchJob, data: Any) -> None:
        super().__init__(data)
        self.fields["percent"] = forms.IntegerField(
            label=_("Percent of the time that it may work"),
            help_text=_("100 is full speed."),
            initial=max(round(100 * (job.duty_cycle or 1)), 1),
            min_value=1,
            max_value=100,
            widget=forms.TextInput({"inputmode": "numeric"}),
        )


class EventForm(forms.Form):
    def __init__(self, job: BatchJob, data: Any) -> None:
        super().__init__(data)
        names = {masking.scrubbed(job, name): name for name in summarize([job])[0].awaited_events}
        self.fields["name"] = forms.TypedChoiceField(
            label=pgettext("sent to a job", "Event"),
            choices=[(name, name) for name in names],
            coerce=names.__getitem__,
        )
        self.fields["value"] = fields.AnyJsonField(
            label=pgettext("of an event", "Value"),
            help_text=_('In JSON, such as true, 42, "text" or null.'),
            initial="null",
            required=False,
            widget=forms.Textarea({"rows": 3}),
        )
