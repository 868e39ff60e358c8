"""What a person can do to jobs, and the messages that say what came of it."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from django.contrib import messages
from django.http import HttpRequest
from django.utils.translation import gettext as _
from django.utils.translation import gettext_lazy, ngettext, ngettext_lazy

from django_continuations import display, masking
from django_continuations.exceptions import InvalidTransitionError
from django_continuations.models import BatchJob, Status
from django_continuations.pruning import referred_to
from django_continuations.transitions import children, rows

if TYPE_CHECKING:
    from django_stubs_ext import StrOrPromise

REASONS_SHOWN = 3


@dataclass(frozen=True)
class Action:
    name: str
    label: "StrOrPromise"
    run: Callable[..., object]
    done: "StrOrPromise"
    # An action with a question asks it first.
    question: "StrOrPromise" = ""
    permission: str = "change"

    def apply(
        self,
        request: HttpRequest,
        jobs: Sequence[BatchJob],
        is_permitted: Callable[[BatchJob], bool],
        **options: Any,
    ) -> list[BatchJob]:
        """Act on each job that allows it, say what happened, and return those jobs."""
        changed, reasons = [], []
        for job in jobs:
            try:
                if not is_permitted(job):
                    raise InvalidTransitionError(_("You may not change %s.") % display.title(job))
                self.run(job, by=request.user.get_username(), **options)
            except (InvalidTransitionError, BatchJob.DoesNotExist) as error:
                reasons.append(masking.scrubbed(job, str(error)))
            else:
                changed.append(job)
        if changed:
            messages.success(request, self.done % len(changed))
        if count := len(reasons):
            left = ngettext("%d job was left as it was.", "%d jobs were left as they were.", count)
            more = ["…"] if count > REASONS_SHOWN else []
            messages.warning(request, " ".join([left % count, *reasons[:REASONS_SHOWN], *more]))
        return changed


def _delete(job: BatchJob, by: str) -> None:
    with rows.locked(job.pk) as stored:
        if reason := _reason_to_keep(stored):
            raise InvalidTransitionError(reason % display.title(job))
        stored.delete()


def _reason_to_keep(job: BatchJob) -> str | None:
    if job.parent_job_id:
        return _("%s is a share, and is deleted only with its job.")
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
    gettext_lazy("Resume"),
    lambda job, by: job.resume(by=by),
    ngettext_lazy("Resumed %d job.", "Resumed %d jobs."),
)
PAUSE = Action(
    "pause",
    gettext_lazy("Pause"),
    lambda job, by: job.pause(by=by),
    ngettext_lazy("Paused %d job.", "Paused %d jobs."),
)
CANCEL = Action(
    "cancel",
    gettext_lazy("Cancel"),
    lambda job, by: job.cancel(by=by),
    ngettext_lazy("Cancelled %d job.", "Cancelled %d jobs."),
)
RESTART = Action(
    "restart",
    gettext_lazy("Restart"),
    lambda job, by, from_step=None: job.restart(from_step, by=by),
    ngettext_lazy("Restarted %d job.", "Restarted %d jobs."),
    gettext_lazy(
        "A restart does finished work again, with new idempotency keys, so mail may be sent and "
        "cards charged twice. To go on from where a job stopped, resume it instead."
    ),
)
FORCE_CANCEL = Action(
    "force_cancel",
    gettext_lazy("Force cancel"),
    lambda job, by: job.cancel(force=True, by=by),
    ngettext_lazy("Cancelled %d job by force.", "Cancelled %d jobs by force."),
    gettext_lazy(
        "This is for a job that hangs and reaches no checkpoint. Its execution loses the job at "
        "once and can save nothing more, but a call that it is in the middle of may still finish."
    ),
)
DELETE = Action(
    "delete",
    gettext_lazy("Delete"),
    _delete,
    ngettext_lazy("Deleted %d job.", "Deleted %d jobs."),
    gettext_lazy(
        "Deleting a job also deletes its history, its shares and its uploaded files, and lets a "
        "job with the same once_per start again. Only succeeded and cancelled jobs are deleted."
    ),
    permission="delete",
)

ALL = (RESUME, PAUSE, RESTART, CANCEL, FORCE_CANCEL, DELETE)
