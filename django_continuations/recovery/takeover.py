"""Takes a job from an execution whose process died."""

from collections.abc import Iterable

from django_continuations.exceptions import ExecutionLostError
from django_continuations.models import BatchJob, EventKind, Status
from django_continuations.recovery import liveness, lockfile
from django_continuations.transitions import executions, policy, rows


def family(job: BatchJob) -> list[int]:
    """Return the ids of a job's running shares, and its own."""
    return [*job.share_jobs.filter(status=Status.RUNNING).values_list("id", flat=True), job.pk]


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


def fail_unclaimed(job_id: int, traceback: str) -> None:
    """Fail an enqueued job whose messages keep failing before they can claim it."""
    cause = traceback.strip().rpartition("\n")[2] or "RQ gave no reason."
    error = ExecutionLostError(f"Workers took the job, but could not start it: {cause}")
    error.add_note(traceback)
    stored = BatchJob.objects.filter(pk=job_id).only("parent_job").first()
    if stored is None:
        return
    with executions.family_transaction(stored) as parent:
        if claim := executions.claim(job_id, executions.make_token(), ""):
            ending = executions.Ending(EventKind.FAILED, error=error)
            decision = policy.decide(claim.job, ending)
            executions.end(claim.job, parent, claim.execution.pk, ending, decision)


def evict(token: str) -> None:
    """Tell an execution that it is about to lose its job, and free its database locks."""
    liveness.strategy().evict(token)
