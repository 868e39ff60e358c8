"""What a job's methods call: the one way from a model to the layers that act on it."""

from typing import Any

from django_continuations import masking, outputs
from django_continuations.execution import dry_run, inline, runner
from django_continuations.models import BatchJob, BatchJobExecution
from django_continuations.models.job import counts_of
from django_continuations.recovery import liveness, takeover
from django_continuations.serialization import storable
from django_continuations.transitions import actions
from django_continuations.transitions.throttle import set_duty_cycle


def is_running(job: BatchJob) -> bool:
    return job.pk in liveness.alive([job.pk])


def output_files(job: BatchJob) -> dict[str, Any]:
    with dry_run.own_writes(job):
        return outputs.so_far(job) if job._continuation else outputs.finished(job)


def as_dict(job: BatchJob) -> dict[str, Any]:
    progress = job.progress
    return {
        "id": job.pk,
        "type": job.type,
        "status": str(job.status),
        "step": masking.masked(job, job.current_step),
        "progress": {
            "done": progress.done,
            "total": progress.total,
            "fraction": progress.fraction,
            "seconds_left": None if progress.eta is None else progress.eta.total_seconds(),
        },
        "counts": masking.counts(job, counts_of(job)),
        "skipped": job.skipped_events().count(),
        "files": list(outputs.finished(job)),
    }


def resume_now(job: BatchJob, actor: str) -> BatchJobExecution:
    return inline.resume(job, actor)


def resume(job: BatchJob, actor: str) -> None:
    recovered = takeover.recover_family(job.parent_job or job)
    inline.run_if_synchronous(actions.resume(job.pk, storable(actor), recovered))
    _refresh(job)


def pause(job: BatchJob, actor: str) -> None:
    actions.pause(job.pk, storable(actor))
    takeover.recover_family(job)
    _refresh(job)


def cancel(job: BatchJob, actor: str, *, force: bool) -> None:
    if force and not job.parent_job_id:
        for running in liveness.running(takeover.family(job)):
            takeover.evict(running.token)
    actions.cancel(job.pk, storable(actor), force=force)
    takeover.recover_family(job)
    _refresh(job)


def restart(job: BatchJob, from_step: str | None, actor: str) -> None:
    takeover.recover_family(job)
    inline.run_if_synchronous(actions.restart(job.pk, from_step, storable(actor)))
    _refresh(job)


def throttle(job: BatchJob, fraction: float | None, actor: str) -> None:
    set_duty_cycle(job.pk, fraction, storable(actor))
    _refresh(job)


def wake(job: BatchJob, actor: str) -> None:
    inline.run_if_synchronous(actions.wake(job.pk, storable(actor)))
    _refresh(job)


def send_event(job: BatchJob, name: str, value: Any, actor: str) -> None:
    target = job.parent_job_id if job.is_share else job.pk
    assert target is not None
    inline.run_if_synchronous(actions.send_event(target, name, value, storable(actor)))
    _refresh(job)


def _refresh(job: BatchJob) -> None:
    runner.alert(job.pk)
    if not job._continuation:
        job.refresh_from_db()
