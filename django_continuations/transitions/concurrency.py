"""``concurrency``: a running job holds one of its line's numbered slots, which are unique.

A line is the jobs of one type and ``concurrency_key``. Only those whose turn has come have a
message, so that a job that can't run costs no worker anything.
"""

from collections import Counter
from collections.abc import Collection, Iterable
from functools import partial
from typing import Any, NamedTuple

from django.db import IntegrityError
from django.db.models import Count, F, QuerySet

from django_continuations import conf, db, registry
from django_continuations.broker import messages
from django_continuations.db import Clock
from django_continuations.models import BatchJob, WaitingFor
from django_continuations.transitions import dispatch, rows

# How long a job whose message no worker takes holds up the jobs of its line on other queues.
PATIENCE_SECONDS = 1.0


class Line(NamedTuple):
    type: str
    slot_group: str | None

    @property
    def limit(self) -> int | None:
        known = registry.find(self.type)
        return known.concurrency if known else None

    def jobs(self) -> QuerySet[Any]:
        return BatchJob.objects.filter(**self._asdict())

    def free_slots(self, limit: int) -> list[int]:
        holders = self.jobs().filter(concurrency_slot__isnull=False)
        held = set(holders.values_list("concurrency_slot", flat=True))
        # Numbers are unique in the whole type, so each key has a range of its own.
        first = int(self.slot_group, 16) % 2**30 if self.slot_group else 0
        free = [slot for slot in range(first, first + limit) if slot not in held]
        # After the limit is lowered, slots past it still count.
        return free[: max(limit - len(held), 0)]

    def next_up(self, count: int) -> set[int]:
        """Return the jobs that may take ``count`` free slots, which are the oldest."""
        line = self.jobs().filter(concurrency_slot=None).exclude(rows.IS_SHARE).order_by("id")
        sent = line.filter(waiting_for=WaitingFor.WORKER)
        offers = list(
            sent.values_list("id", "queue_name", Clock() - F("message_sent_at"))[: rows.BATCH]
        )
        # A queue that may have no worker gets a turn of its own, beside the others'.
        slow = {queue for _, queue, age in offers if age > PATIENCE_SECONDS}
        waiting = line.filter(waiting_for=WaitingFor.SLOT).values_list("id", flat=True)
        found: set[int] = set()
        for own in (None, *slow):
            ids = [pk for pk, queue, _ in offers if (queue if queue in slow else None) == own]
            rest = waiting.filter(queue_name=own) if own else waiting.exclude(queue_name__in=slow)
            found.update(sorted([*ids, *rest[:count]])[:count])
        return found


def line_of(job: BatchJob) -> Line:
    return Line(job.type, job.slot_group)


def needs_slot(job: BatchJob) -> bool:
    """Tell whether a job runs in a slot. A share uses its parent's."""
    return conf.of(job, "concurrency") is not None and not job.is_share


def waits_in_line(job: BatchJob) -> bool:
    """Tell whether a job that is due gets its message only when its turn comes."""
    return needs_slot(job) and not messages.is_synchronous(job.queue_name)


def take(job: BatchJob, *, in_turn: bool = True) -> bool:
    """Give a locked job a slot if it needs one and it is its turn. Tell whether it may run."""
    if not needs_slot(job) or job.concurrency_slot is not None:
        return True
    line = line_of(job)
    # Under REPEATABLE READ, a slot that was just taken goes on looking free.
    tried = set()
    while (free := line.free_slots(conf.of(job, "concurrency"))) and free[0] not in tried:
        first = line.next_up(len(free)) if in_turn else set()
        # It may have come straight from a wait, and so not be in the line yet.
        if job.pk not in first and sum(pk < job.pk for pk in first) >= len(free):
            break
        try:
            with db.transaction():
                return rows.change(job, concurrency_slot=free[0])
        except IntegrityError:
            tried.add(free[0])
    return False


def admit_next(*jobs: BatchJob, at_back: Iterable[BatchJob] = ()) -> None:
    """After the commit, move on the lines that these jobs have joined, left or freed a slot in."""
    newcomers = {job.pk for job in at_back}
    for line in dict.fromkeys(line_of(job) for job in jobs if needs_slot(job)):
        db.after_commit(partial(_admit, line, newcomers))


def admit_all() -> None:
    """Move on every line that has room, as after a running job was deleted."""
    jobs = BatchJob.objects.order_by()
    columns = ("type", "slot_group", "queue_name")
    waiting = jobs.filter(waiting_for=WaitingFor.SLOT).values_list(*columns).distinct()
    if not waiting:
        return
    types = jobs.filter(type__in={row[0] for row in waiting})
    holders = types.filter(concurrency_slot__isnull=False)
    held = Counter(holders.values_list("type", "slot_group"))
    sent = types.filter(waiting_for=WaitingFor.WORKER, concurrency_slot=None).exclude(rows.IS_SHARE)
    offers = {row[:3]: row[3] for row in sent.values_list(*columns).annotate(Count("id"))}
    with_room = {
        line
        for row in waiting
        if (line := Line(*row[:2])).limit is None or held[line] + offers.get(row, 0) < line.limit
    }
    for line in with_room:
        if registry.find(line.type):
            _admit(line, ())


def _admit(line: Line, newcomers: Collection[int]) -> None:
    waiting = line.jobs().filter(waiting_for=WaitingFor.SLOT).order_by("id")
    if line.limit is not None:
        free = line.free_slots(line.limit)
        waiting = waiting.filter(pk__in=line.next_up(len(free)) if free else ())
    if not waiting.exists():
        return
    with rows.transaction():
        jobs = dispatch.lock_enqueued(waiting, rows.BATCH)
        dispatch.end_waits([job for job in jobs if job.pk in newcomers], dispatch.columns())
        # These have waited already, and their slot would idle behind the queue's backlog.
        waited = [job for job in reversed(jobs) if job.pk not in newcomers]
        dispatch.end_waits(waited, dispatch.columns(), at_front=True)
