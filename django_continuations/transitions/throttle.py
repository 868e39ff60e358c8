"""Sets the share of the time that a job may work. Its executions read that as they save."""

from django.db.models import OuterRef, Subquery

from django_continuations.exceptions import InvalidTransitionError
from django_continuations.models import BatchJob, BatchJobEvent, EventKind, Status, WaitingFor
from django_continuations.models.choices import ENDINGS
from django_continuations.steps.checkpoint import Reason
from django_continuations.transitions import enqueue, rows


def set_duty_cycle(job_id: int, fraction: float | None, actor: str) -> None:
    """Throttle a job, with all the shares and children below it."""
    if fraction is not None and (isinstance(fraction, bool) or not 0 < fraction <= 1):
        raise ValueError(
            f"throttle() takes a fraction above 0 and up to 1, or None, not {fraction!r}."
        )
    duty_cycle = None if fraction is None or fraction == 1 else float(fraction)
    with rows.locked(job_id) as job:
        if job.is_share:
            raise InvalidTransitionError(
                f"{job} is a share of job {job.parent_job_id}: throttle that job instead."
            )
        if job.status in (Status.SUCCEEDED, Status.CANCELLED):
            raise InvalidTransitionError(f"Can't throttle {job}: its status is {job.status}.")
        rows.record(job, EventKind.THROTTLED, actor=actor, message=f"{(duty_cycle or 1) * 100:g}%")
        # Parents before their children, which is the order of every transition's locks.
        left = [job.pk]
        while ids := left[: rows.BATCH]:
            BatchJob.objects.filter(pk__in=ids).update(duty_cycle=duty_cycle)
            _end_rests(ids)
            below = BatchJob.objects.filter(parent_job__in=ids).exclude(status=Status.SUCCEEDED)
            left[: len(ids)] = below.values_list("id", flat=True)


def _end_rests(job_ids: list[int]) -> None:
    """Wake the jobs that gave up their worker to rest, since the old throttle set that wait."""
    endings = BatchJobEvent.objects.filter(job_id=OuterRef("pk"), kind__in=ENDINGS)
    waiting = BatchJob.objects.filter(pk__in=job_ids, waiting_for=WaitingFor.TIME)
    resting = waiting.alias(reason=Subquery(endings.order_by("-id").values("reason")[:1]))
    if found := list(resting.filter(reason=Reason.RESTING.value).values_list("id", flat=True)):
        enqueue.send_anew(BatchJob.objects.filter(pk__in=found), len(found))
