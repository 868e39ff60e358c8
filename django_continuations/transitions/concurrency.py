"""``concurrency``: a running job holds one of its type's numbered slots, which are unique."""

from functools import partial

from django.db import IntegrityError

from django_continuations import conf, db, registry
from django_continuations.models import BatchJob, WaitingFor
from django_continuations.transitions import enqueue, rows

BATCH = 500


def take(job: BatchJob, *, in_turn: bool = True) -> bool:
    """Give a locked job a slot if it needs one and it is its turn. Tell whether it may run."""
    limit = conf.of(job, "concurrency")
    if limit is None or job.parent_job_id or job.concurrency_slot is not None:
        return True
    # Under REPEATABLE READ, a slot that was just taken goes on looking free.
    tried = set()
    while (free := _free(job.type, limit)) and free[0] not in tried:
        if in_turn and sum(pk < job.pk for pk in _first_in_line(job.type, len(free))) == len(free):
            break
        try:
            with db.transaction():
                return rows.change(job, concurrency_slot=free[0])
        except IntegrityError:
            tried.add(free[0])
    return False


def admit_next(job: BatchJob) -> None:
    """After the commit, pass on a slot or a place in line that the job may have given up."""
    if conf.of(job, "concurrency") is not None:
        db.after_commit(partial(admit, job.type))


def admit(job_type: str) -> None:
    """Wake the jobs of a type whose turn has come."""
    known = registry.find(job_type)
    if known is None:
        return
    waiting = BatchJob.objects.filter(waiting_for=WaitingFor.SLOT, type=job_type).order_by("id")
    if known.concurrency is not None:
        next_up = _first_in_line(job_type, len(_free(job_type, known.concurrency)))
        waiting = waiting.filter(pk__in=next_up)
    if waiting.exists():
        enqueue.send_anew(waiting, BATCH)


def admit_all() -> None:
    """Make up for a slot that was freed without a wake-up, as by deleting a running job."""
    waiting = BatchJob.objects.filter(waiting_for=WaitingFor.SLOT)
    for job_type in waiting.values_list("type", flat=True).distinct():
        admit(job_type)


def _free(job_type: str, limit: int) -> list[int]:
    holders = BatchJob.objects.filter(type=job_type, concurrency_slot__isnull=False)
    held = set(holders.values_list("concurrency_slot", flat=True))
    # After the limit is lowered, slots past it still count.
    return [slot for slot in range(limit) if slot not in held][: max(limit - len(held), 0)]


def _first_in_line(job_type: str, count: int) -> list[int]:
    line = BatchJob.objects.filter(type=job_type, parent_job=None, concurrency_slot=None)
    ids = line.order_by("id").values_list("id", flat=True)
    # Two queries, since each can read its few rows straight from the index.
    waits = (WaitingFor.SLOT, WaitingFor.WORKER)
    return sorted(pk for wait in waits for pk in ids.filter(waiting_for=wait)[:count])[:count]
