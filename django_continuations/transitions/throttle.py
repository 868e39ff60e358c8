"""Sets the share of the time that a job may work. Its executions read that as they run."""

from django_continuations.exceptions import InvalidTransitionError
from django_continuations.models import BatchJob, EventKind, Status
from django_continuations.transitions import rows


def set_duty_cycle(job_id: int, fraction: float | None, actor: str) -> None:
    """Throttle a job, with all the shares and children below it."""
    if fraction is not None and (isinstance(fraction, bool) or not 0 < fraction <= 1):
        raise ValueError(
            f"throttle() takes a fraction above 0 and up to 1, or None, not {fraction!r}."
        )
    duty_cycle = None if fraction in (None, 1) else float(fraction or 0)
    with rows.locked(job_id) as job:
        if job.is_share:
            raise InvalidTransitionError(
                f"{job} is a share of job {job.parent_job_id}: throttle that job instead."
            )
        if job.status in (Status.SUCCEEDED, Status.CANCELLED):
            raise InvalidTransitionError(f"Can't throttle {job}: its status is {job.status}.")
        rows.record(job, EventKind.THROTTLED, actor=actor, message=f"{(duty_cycle or 1) * 100:g}%")
        # Parents before their children, which is the order of every other transition's locks.
        generation = [job.pk]
        while generation:
            below: list[int] = []
            for start in range(0, len(generation), 1000):
                ids = generation[start : start + 1000]
                BatchJob.objects.filter(pk__in=ids).update(duty_cycle=duty_cycle)
                unfinished = BatchJob.objects.filter(parent_job__in=ids).exclude(
                    status=Status.SUCCEEDED
                )
                below += unfinished.values_list("id", flat=True)
            generation = below
