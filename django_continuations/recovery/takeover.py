"""Takes a job from an execution whose process died."""

from collections.abc import Iterable

from django_continuations.models import BatchJob, EventKind, Status
from django_continuations.recovery import liveness, lockfile
from django_continuations.transitions import children, executions, policy, rows


def family(job: BatchJob) -> list[int]:
    """Return the ids of the running shares and children below a job, and its own."""
    return [*children.descendants_with(job, Status.RUNNING), job.pk]


def recover_family(job: BatchJob) -> list[int]:
    return recover_dead(family(job))


def recover_dead(job_ids: Iterable[int]) -> list[int]:
    """Recover those of the jobs whose process is dead, and return their ids."""
    return [job.job_id for job in liveness.dead(job_ids) if recover(job.job_id, job.token)]


def recover(job_id: int, token: str, *, wait: bool = True) -> bool:
    """Record the holder of ``token`` as lost, unless the job has already moved on."""
    owned = BatchJob.objects.filter(pk=job_id, execution_token=token).only("parent_job").first()
    if owned is None:
        return False
    last_sign = next(map(liveness.last_sign_of_life, liveness.running([job_id])), None)
    evict(token)
    with executions.family_transaction(owned, wait=wait) as parent:
        job = rows.lock(job_id, wait=wait) if parent or not owned.parent_job_id else None
        if job is None or job.execution_token != token:
            return False
        ending = executions.Ending(
            EventKind.LOST,
            advanced=job.has_advanced,
            repeatable=job.is_repeatable,
            last_heartbeat_at=last_sign,
        )
        execution_id = job.executions.values_list("id", flat=True).latest("id")
        executions.end(job, parent, execution_id, ending, policy.decide(job, ending))
    lockfile.remove(token)
    return True


def evict(token: str) -> None:
    """Tell an execution that it is about to lose its job, and free its database locks."""
    liveness.strategy().evict(token)
