"""Which jobs need a person: a query for monitoring. It changes nothing, and needs no Redis."""

from dataclasses import dataclass
from datetime import timedelta

from django.db.models import Exists, OuterRef, Q, QuerySet
from django.utils import timezone

from django_continuations.db import Clock
from django_continuations.models import BatchJob, Status, WaitingFor
from django_continuations.recovery import liveness

OVERDUE_AFTER = timedelta(minutes=15)


@dataclass(frozen=True)
class Report:
    failed: QuerySet[BatchJob]
    """Jobs that wait for someone to resume or cancel them."""
    dead: QuerySet[BatchJob]
    """Jobs and shares whose process is gone, and that no worker has recovered yet."""
    overdue: QuerySet[BatchJob]
    """Jobs and shares that should by now have started, reached a checkpoint or made progress."""

    @property
    def ok(self) -> bool:
        return not any(jobs.exists() for jobs in (self.failed, self.dead, self.overdue))

    def counts(self) -> dict[str, int]:
        return {name: jobs.count() for name, jobs in vars(self).items()}


def report(
    *, overdue_after: timedelta = OVERDUE_AFTER, no_progress_after: timedelta | None = None
) -> Report:
    """``no_progress_after`` gives jobs that keep calling ``step.wait()`` a limit of their own."""
    jobs = BatchJob.objects.order_by("id")
    running = jobs.filter(status=Status.RUNNING)
    dead_tokens = [job.token for job in liveness.dead(running.values_list("id", flat=True))]
    late = Clock() - overdue_after.total_seconds()
    overdue = (
        Q(message_sent_at__lte=late)
        | Q(wake_at__lte=late)
        # Workers that lack its type put it off again and again, so its own times stay fresh.
        | Q(waiting_for=WaitingFor.CODE, created_at__lte=timezone.now() - overdue_after)
    )
    # A job that runs its shares or children inline has its checkpoints in theirs.
    waits_for_others = Exists(running.filter(parent_job=OuterRef("pk")))
    stalled = Q(~waits_for_others, status=Status.RUNNING, heartbeat_at__lte=late)
    limit = overdue_after if no_progress_after is None else no_progress_after
    polling = Q(
        no_progress_since__lte=timezone.now() - limit,
        status__in=[Status.ENQUEUED, Status.RUNNING],
        has_advanced=False,
    )
    return Report(
        failed=jobs.filter(status=Status.FAILED, parent_job=None),
        dead=running.filter(execution_token__in=dead_tokens),
        overdue=jobs.filter(Q(overdue, status=Status.ENQUEUED) | stalled | polling),
    )
