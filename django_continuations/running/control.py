"""``resume``, ``pause``, ``cancel`` and ``restart`` as a job's methods do them."""

from django_continuations.models import BatchJob, Status
from django_continuations.running import inline, liveness, recovery, runner
from django_continuations.transitions import steering
from django_continuations.transitions.text import storable


def resume(job: BatchJob, actor: str) -> None:
    target = job.parent_job or job
    was_dead = target.pk in recovery.recover_family(target)
    # Recovery may have enqueued it already, which is all that was asked for.
    if not (was_dead and BatchJob.objects.filter(pk=target.pk, status=Status.ENQUEUED).exists()):
        inline.run_if_synchronous(steering.resume(target.pk, storable(actor)))
    _refresh(job)


def pause(job: BatchJob, actor: str) -> None:
    steering.pause(job.pk, storable(actor))
    recovery.recover_family(job)
    _refresh(job)


def cancel(job: BatchJob, actor: str, *, force: bool) -> None:
    if force and not job.parent_job_id:
        for pulse in liveness.pulses(recovery.family(job)):
            recovery.evict(pulse.token)
    steering.cancel(job.pk, storable(actor), force=force)
    recovery.recover_family(job)
    _refresh(job)


def restart(job: BatchJob, from_step: str | None, actor: str) -> None:
    recovery.recover_family(job)
    inline.run_if_synchronous(steering.restart(job.pk, from_step, storable(actor)))
    _refresh(job)


def _refresh(job: BatchJob) -> None:
    runner.alert(job.pk)
    if not job._continuation:
        job.refresh_from_db()
