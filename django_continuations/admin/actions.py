"""What a person can do to a job in the admin, and on which version of it."""

from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any
from zlib import crc32

from django.db.models import OuterRef, Q, Subquery
from django.forms import Form
from django.utils.translation import gettext as _
from django.utils.translation import gettext_lazy, ngettext_lazy, pgettext_lazy

from django_continuations import control, display, queries
from django_continuations.admin.forms import EventForm, RestartForm, SpeedForm
from django_continuations.exceptions import InvalidTransitionError
from django_continuations.models import BatchJob, BatchJobExecution, Status
from django_continuations.pruning import referred_to
from django_continuations.recovery import takeover
from django_continuations.transitions import children, rows

if TYPE_CHECKING:
    from django_stubs_ext import StrOrPromise


def versions(job_ids: list[int]) -> dict[int, str]:
    """Return "run.status.execution.waits" for each job, by which a stale form is recognised."""
    executions = queries.newest(BatchJobExecution.objects.all(), "job_id", OuterRef("pk"))
    jobs = BatchJob.objects.filter(pk__in=job_ids)
    found = jobs.values_list("id", "run_key", "status", Subquery(executions.values("id")[:1]))
    waits = _waits(job_ids)
    return {
        pk: f"{run.hex[:12]}.{status}.{last or 0}.{crc32(ascii(waits[pk]).encode()):x}"
        for pk, run, status, last in found
    }


def _waits(job_ids: list[int]) -> dict[int, list[object]]:
    """Return what the jobs and their shares wait for. A wait ends before any execution begins."""
    family = BatchJob.objects.filter(
        Q(pk__in=job_ids) | Q(parent_job__in=job_ids, parent_step_name=None)
    )
    columns = ("id", "parent_job", "parent_step_name", "run_after", "awaited_event_names")
    waits: dict[int, list[object]] = defaultdict(list)
    for pk, parent, child_step, until, names in sorted(family.values_list(*columns)):
        if until or names:
            # Only the dict's keys, since an event's name may hold a secret.
            waits[parent if parent and not child_step else pk].append((until, sorted(names or ())))
    return waits


@dataclass(frozen=True)
class Action:
    name: str
    label: StrOrPromise
    run: Callable[..., object]
    done: StrOrPromise
    # An action with a question asks it first.
    question: StrOrPromise = ""
    form: Callable[[BatchJob, Any], Form] | None = None
    permission: str = "change"
    is_destructive: bool = False
    # Whether it is only for the job exactly as the form showed it, and not just for that run.
    is_exact: bool = False

    def is_stale(self, job_id: int, shown: str | None) -> bool:
        """Tell whether a job has moved on from the version that a form showed."""
        if shown is None:
            return False
        parts = None if self.is_exact else 1
        return shown.split(".")[:parts] != versions([job_id]).get(job_id, shown).split(".")[:parts]

    def apply(self, job: BatchJob, shown: str | None, **options: Any) -> None:
        # The first look takes no lock, which a job that is running again may be holding.
        self._refuse_stale(job, shown)
        if not self.is_exact:
            self.run(job, **options)
            return
        takeover.recover_family(job)
        with rows.locked(job.pk):
            self._refuse_stale(job, shown)
            self.run(job, **options)

    def _refuse_stale(self, job: BatchJob, shown: str | None) -> None:
        if self.is_stale(job.pk, shown):
            text = _("%s has changed since the page showed it. Look at it before you ask again.")
            raise InvalidTransitionError(text % display.title(job))


def _delete(job: BatchJob, by: str) -> None:
    with rows.locked(job.pk) as stored:
        if reason := _reason_to_keep(stored):
            raise InvalidTransitionError(reason % display.title(job))
        stored.delete()


def _reason_to_keep(job: BatchJob) -> str | None:
    if job.parent_job_id:
        return _("%s is part of another job, and is deleted only with its job.")
    # This lock, unlike a transition's, also holds off new rows that would refer to the job.
    BatchJob.objects.select_for_update().only("id").get(pk=job.pk)
    if job.status not in (Status.SUCCEEDED, Status.CANCELLED):
        return _("%s has work left: cancel it first.")
    if children.any_running(job):
        return _("%s has shares that are still running.")
    if referred_to([job.pk]):
        return _("%s is kept, since another record refers to it.")
    return None


RESUME = Action(
    "resume",
    pgettext_lazy("job action", "Resume"),
    lambda job, by: job.resume(by=by),
    ngettext_lazy("Resumed %d job.", "Resumed %d jobs."),
)
PAUSE = Action(
    "pause",
    pgettext_lazy("job action", "Pause"),
    lambda job, by: job.pause(by=by),
    ngettext_lazy("Paused %d job.", "Paused %d jobs."),
)
CANCEL = Action(
    "cancel",
    pgettext_lazy("job action", "Cancel"),
    lambda job, by: job.cancel(by=by),
    ngettext_lazy("Cancelled %d job.", "Cancelled %d jobs."),
    gettext_lazy(
        "A cancelled job can't be resumed, and what it has done stays done. To stop a job for a "
        "while, pause it instead."
    ),
    is_destructive=True,
)
RESTART = Action(
    "restart",
    pgettext_lazy("job action", "Restart"),
    lambda job, by, from_step=None: job.restart(from_step, by=by),
    ngettext_lazy("Restarted %d job.", "Restarted %d jobs."),
    gettext_lazy(
        "A restart does finished work again, with new idempotency keys, so mail may be sent and "
        "cards charged twice. To go on from where a job stopped, resume it instead."
    ),
    form=RestartForm,
    is_destructive=True,
    is_exact=True,
)
FORCE_CANCEL = Action(
    "force_cancel",
    pgettext_lazy("job action", "Force cancel"),
    lambda job, by: job.cancel(force=True, by=by),
    ngettext_lazy("Cancelled %d job by force.", "Cancelled %d jobs by force."),
    gettext_lazy(
        "This is for a job that hangs and reaches no checkpoint. Its execution loses the job at "
        "once and can save nothing more, but a call that it is in the middle of may still finish."
    ),
    is_destructive=True,
)
DELETE = Action(
    "delete",
    pgettext_lazy("job action", "Delete"),
    _delete,
    ngettext_lazy("Deleted %d job.", "Deleted %d jobs."),
    gettext_lazy(
        "Deleting a job also deletes its history, its shares, its child jobs and its files, and "
        "lets a job with the same once_per start again. Only succeeded and cancelled jobs are "
        "deleted."
    ),
    permission="delete",
    is_destructive=True,
)
THROTTLE = Action(
    "throttle",
    pgettext_lazy("job action", "Set speed"),
    lambda job, by, percent: control.throttle(job, percent / 100, by),
    ngettext_lazy("Set the speed of %d job.", "Set the speed of %d jobs."),
    gettext_lazy(
        "A job that is slowed down rests between its items, and holds no lock meanwhile. Its "
        "shares and child jobs follow it."
    ),
    form=SpeedForm,
)
WAKE = Action(
    "wake",
    pgettext_lazy("job action", "Wake"),
    lambda job, by: control.wake(job, by),
    ngettext_lazy("Woke %d job.", "Woke %d jobs."),
    is_exact=True,
)
SEND_EVENT = Action(
    "send_event",
    pgettext_lazy("job action", "Send event"),
    lambda job, by, name, value: control.send_event(job, name, value, by),
    ngettext_lazy("Sent the event to %d job.", "Sent the event to %d jobs."),
    gettext_lazy("The job goes on with this value. An event can't be taken back."),
    form=EventForm,
    is_exact=True,
)

ALL = (RESUME, SEND_EVENT, WAKE, PAUSE, THROTTLE, RESTART, CANCEL, FORCE_CANCEL, DELETE)
