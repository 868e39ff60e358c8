"""Matches the events that were sent to a job with its waits. Shares use their parent's events."""

from collections.abc import Iterable
from hashlib import sha256
from typing import Any

from django.db.models import Exists, F, Min, QuerySet

from django_continuations.db import Clock
from django_continuations.models import BatchJob, EventDeadline, SentEvent, WaitingFor
from django_continuations.steps.waits import Answer, EventWait
from django_continuations.transitions import children, enqueue, rows

# The deadline of a wait that has timed out for good: no event was sent that early.
TIMED_OUT = 0.0


def add(job: BatchJob, name: str, value: Any) -> None:
    """Store an event for a locked job, and hand it to whichever waits for it."""
    SentEvent.objects.create(job_id=job.pk, name_key=_key(name), value=value, sent_at=Clock())
    waiting = [job]
    if job.is_shared_out:
        shares = children.of_current_step(job).filter(waiting_for=WaitingFor.EVENT)
        waiting = list(shares.only(*rows.STATUS_COLUMNS))
    for each in waiting:
        if each.waiting_for != WaitingFor.EVENT:
            continue
        places = [place for place, awaited in each.awaited_event_names.items() if awaited == name]
        # A share that a worker has taken since looks for itself.
        current = each if each is job or not places else rows.lock(each.pk)
        if not current or current.waiting_for != WaitingFor.EVENT:
            continue
        answers = (take(current, name, place) for place in places)
        if any(answer and not answer.timed_out for answer in answers):
            enqueue.make_due([current], run_after=None)
            return


def recall(job: BatchJob, name: str, place: str) -> Answer | None:
    """Return the answer that a wait has been given, if any."""
    for value in _events(job, name).filter(taken_by=place).values_list("value", flat=True):
        return Answer(value)
    has_expired = EventDeadline.objects.filter(place=place, expires_at=TIMED_OUT).exists()
    return Answer(timed_out=True) if has_expired else None


def take(job: BatchJob, name: str, place: str) -> Answer | None:
    """Answer a wait for good: with the oldest event that came in time, or with its timeout."""
    # An execution that has been replaced, perhaps by a restart, must not use up an event.
    is_owner = Exists(BatchJob.objects.filter(pk=job.pk, execution_token=job.execution_token))
    deadline = EventDeadline.objects.filter(place=place)
    while (answer := recall(job, name, place)) is None:
        expires_at, now = deadline.values_list("expires_at", Clock()).first() or (None, None)
        untaken = _events(job, name).filter(is_owner, taken_by="").order_by("id")
        in_time = untaken if expires_at is None else untaken.filter(sent_at__lte=expires_at)
        if oldest := in_time.values_list("id", flat=True).first():
            # If another wait gets there first, the loop tries the next event.
            untaken.filter(pk=oldest).update(taken_by=place)
            continue
        has_expired = expires_at is not None and expires_at <= now
        if not (has_expired and deadline.filter(is_owner).update(expires_at=TIMED_OUT)):
            break
    return answer


def take_any(job: BatchJob, names: dict[str, str]) -> bool:
    """Answer what can be answered of a job's waits, by place, and tell whether any was."""
    answers = [take(job, name, place) for place, name in names.items()]
    return any(answers)


def start_timeouts(job: BatchJob, waits: Iterable[EventWait]) -> float | None:
    """Fix the deadlines of waits that are new, and return the seconds until the nearest."""
    timeouts = {wait.place: wait.timeout for wait in waits if wait.timeout is not None}
    if not timeouts:
        return None
    stored = EventDeadline.objects.filter(place__in=timeouts)
    new = timeouts.keys() - set(stored.values_list("place", flat=True))
    EventDeadline.objects.bulk_create(
        EventDeadline(place=place, job_id=job.pk, expires_at=Clock() + timeouts[place])
        for place in new
    )
    left: float = stored.aggregate(left=Min(F("expires_at") - Clock()))["left"]
    return left


def _events(job: BatchJob, name: str) -> QuerySet[Any]:
    owner = job.parent_job_id if job.is_share else job.pk
    return SentEvent.objects.filter(job_id=owner, name_key=_key(name))


def _key(name: str) -> str:
    return sha256(name.encode()).hexdigest()
