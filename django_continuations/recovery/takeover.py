"""Takes a job from an execution whose process died."""

from collections.abc import Iterable

from django_continuations.models import BatchJob, BatchJobExecution, EventKind, Status
from django_continuations.recovery import db_sessions, liveness, lockfile
from django_continuations.transitions import executions, policy, rows


def family(job: BatchJob) -> list[int]:
    """Return the ids of a job's running shares, and its own."""
    return [*job.share_jobs.filter(status=Status.RUNNING).values_list("id", flat=True), job.pk]


def recover_family(job: BatchJob) -> list[int]:
    return recover_dead(family(job))


def recover_dead(job_ids: Iterable[int]) -> list[int]:
    """Recover those of the jobs whose process is dead, and return their ids."""
    return [pulse.job_id for pulse in liveness.dead(job_ids) if recover(pulse.job_id, pulse.token)]


def recover_worker(job_id: int, worker_name: str) -> None:
    """Recover a job for a worker that has seen its horse die, and so needs no witness."""
    for pulse in liveness.pulses([job_id]):
        latest = BatchJobExecution.objects.filter(job_id=job_id).last()
        if latest and latest.worker_name == worker_name:
            recover(job_id, pulse.token)


def recover(job_id: int, token: str, *, wait: bool = True) -> bool:
    """Record the holder of ``token`` as lost, unless the job has already moved on."""
    owned = BatchJob.objects.filter(pk=job_id, execution_token=token).only("parent_job").first()
    if owned is None:
        return False
    evict(token)
    with executions.family_transaction(owned, wait=wait) as parent:
        job = rows.lock(job_id, wait=wait) if parent or not owned.parent_job_id else None
        if job is None or job.execution_token != token:
            return False
        ending = executions.Ending(
            EventKind.LOST, advanced=job.has_advanced, repeatable=job.is_repeatable
        )
        execution_id = job.executions.values_list("id", flat=True).latest("id")
        executions.end(job, parent, execution_id, ending, policy.decide(job, ending))
    lockfile.remove(token)
    return True


def evict(token: str) -> None:
    """Free the database locks of an execution that is about to lose its job."""
    db_sessions.end(token)
    if lockfile.is_sole_witness():
        # SQLite has no sessions to end, so the execution is asked to end itself.
        lockfile.evict(token)
