"""A job's status in words, for the admin and the command. Many jobs take as few queries as one."""

from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from datetime import datetime
from functools import cache, cached_property
from typing import Any

from django.db import models
from django.db.models import Count, Exists, F, OuterRef, Q, QuerySet, Subquery
from django.db.models.functions import Coalesce
from django.utils import timezone
from django.utils.text import get_text_list
from django.utils.translation import gettext as _
from django.utils.translation import ngettext, pgettext
from redis import RedisError
from rq.command import PUBSUB_CHANNEL_TEMPLATE
from rq.worker import Worker

from django_continuations import display, masking, queries
from django_continuations.broker import messages
from django_continuations.exceptions import ShareFailedError
from django_continuations.models import (
    BatchJob,
    BatchJobError,
    BatchJobEvent,
    EventKind,
    Status,
    WaitingFor,
)
from django_continuations.models.progress import Progress
from django_continuations.recovery import liveness
from django_continuations.transitions import actions, children

BULKY_COLUMNS = ("state", "cursor", "loop_position", "share_plans")
# How many generations up a running job makes those that wait for it read as running.
GENERATIONS = 4


@dataclass(frozen=True)
class JobSummary:
    """A job together with what its row leaves unsaid: its shares, last error and liveness."""

    job: BatchJob
    # For a job that reads as running but whose process is dead, its last sign of life.
    died_at: datetime | None
    error: BatchJobError | None
    shares: list[JobSummary]
    # Its current step's child jobs, counted by status.
    child_counts: Counter[str]
    has_running_descendant: bool
    skips: queries.Count
    # Given a queue's name, says why no worker would take a job from it, if none would.
    queue_trouble: Callable[[str], str]

    @property
    def is_dead(self) -> bool:
        return self.died_at is not None

    @property
    def status(self) -> str:
        """The stored status, "dead", or "running" for a job whose work others are doing."""
        running = [share for share in self.shares if share.job.status == Status.RUNNING]
        if self.job.status == Status.ENQUEUED and self.has_running_descendant:
            return "dead" if running and all(share.is_dead for share in running) else "running"
        return "dead" if self.is_dead else self.job.status

    @property
    def tone(self) -> str:
        """What colours it on a page."""
        return "skipped" if self.status == Status.SUCCEEDED and self.skips else self.status

    @property
    def label(self) -> str:
        if self.status == "dead":
            return pgettext("job status", "Dead")
        if self.job.requested_status == Status.PAUSED:
            return pgettext("job status", "Pausing")
        if self.job.requested_status:
            return pgettext("job status", "Cancelling")
        if self.tone == "skipped":
            return _("Succeeded, %s skipped") % self.skips
        return str(Status(self.status).label)

    @cached_property
    def progress(self) -> Progress:
        if self.job.is_shared_out:
            return Progress.combined(share.progress for share in self.shares)
        return self.job.progress

    @property
    def is_working(self) -> bool:
        """Whether a live process is running it or one of its shares."""
        return self.status == Status.RUNNING or any(share.is_working for share in self.shares)

    @property
    def time_left(self) -> str:
        eta = self.progress.eta
        return _("%s left") % display.duration(eta) if eta and self.is_working else ""

    @property
    def is_held_by_error(self) -> bool:
        """Whether the last error is why the job isn't running, as opposed to history."""
        return self.job.status == Status.FAILED or self.job.waiting_for == WaitingFor.RETRY

    @property
    def error_source(self) -> JobSummary:
        """The share whose error failed the job, or else the job itself."""
        failed = (share for share in self.shares if share.job.status == Status.FAILED)
        is_by_share = self.error and self.error.exception_class == ShareFailedError.__name__
        return next(failed, self) if is_by_share else self

    @property
    def has_ended(self) -> bool:
        """Whether only a restart could change anything."""
        is_over = self.job.status in (Status.SUCCEEDED, Status.CANCELLED)
        return is_over and not self.has_running_descendant

    @property
    def awaited_events(self) -> list[str]:
        """The names of the events that it, or its shares, are waiting for."""
        jobs = [each.job for each in (self, *self.shares)]
        return sorted({name for job in jobs for name in (job.awaited_event_names or {}).values()})

    @property
    def note(self) -> str:
        """What it is waiting for."""
        job, now = self.job, timezone.now()
        is_due = job.run_after is None or job.run_after <= now
        delay = display.duration((job.run_after or now) - now)
        if job.requested_status and not self.is_dead:
            return _("It will stop at its next checkpoint.")
        if self.awaited_events and job.status in children.GOING:
            names: list[Any] = [f"“{masking.scrubbed(job, name)}”" for name in self.awaited_events]
            text = _("Waiting for the event %s.") % get_text_list(names, _("or"))
            return f"{text} {_('It times out in %s.') % delay}" if job.run_after else text
        if job.waiting_for == WaitingFor.SHARES:
            done = sum(share.job.status == Status.SUCCEEDED for share in self.shares)
            text = _("Waiting for its shares: %(done)d of %(count)d finished.")
            return text % {"done": done, "count": job.share_count}
        if job.waiting_for == WaitingFor.CHILDREN:
            done, count = self.child_counts[Status.SUCCEEDED], self.child_counts.total()
            text = _("Waiting for its child jobs: %(done)s of %(count)s finished.")
            return text % {"done": display.number(done), "count": display.number(count)}
        if job.status != Status.ENQUEUED:
            is_stopping = any(share.job.requested_status for share in self.shares)
            return _("Its shares will stop at their next checkpoint.") if is_stopping else ""
        if job.waiting_for == WaitingFor.TIME and not is_due:
            return _("Waiting for its time, in %s.") % delay
        if job.waiting_for == WaitingFor.RETRY and not is_due:
            return _("Waiting for its next try, in %s.") % delay
        if job.waiting_for == WaitingFor.SLOT:
            return _("Waiting for another job of its type to end.")
        if job.waiting_for == WaitingFor.CODE:
            return _("Waiting for a worker that knows its type.")
        return _("Waiting for a worker.")

    @cached_property
    def warning(self) -> str:
        """Why it may not get any further without help."""
        job = self.job
        if self.is_dead and job.runs_inline:
            return _("Its process is dead. Resume it to go on from the last checkpoint.")
        if self.is_dead:
            trouble = self.queue_trouble(job.queue_name)
            return f"{_('Its process is dead.')} {trouble or _('A worker will take it over.')}"
        if job.status == Status.ENQUEUED and job.waiting_for not in children.JOINING:
            return self.queue_trouble(job.queue_name)
        if failed := sum(share.job.status == Status.FAILED for share in self.shares):
            return ngettext("%d share has failed.", "%d shares have failed.", failed) % failed
        if failed := self.child_counts[Status.FAILED]:
            text = ngettext("%s child job has failed.", "%s child jobs have failed.", failed)
            return text % display.number(failed)
        if dead := sum(share.is_dead for share in self.shares):
            return ngettext("%d share is dead.", "%d shares are dead.", dead) % dead
        return next(filter(None, (share.warning for share in self.shares)), "")

    @property
    def actions(self) -> set[str]:
        """What a person can usefully ask of it."""
        job = self.job
        if job.is_share:
            is_awaited = job.parent_job and job.parent_job.waiting_for == WaitingFor.SHARES
            return {"resume"} if job.status == Status.FAILED and is_awaited else set()
        names = {"resume", "pause", "cancel", "restart"}
        timed = (WaitingFor.TIME, WaitingFor.RETRY)
        if any(each.job.waiting_for in timed for each in (self, *self.shares)):
            names.add("wake")
        if self.awaited_events:
            names.add("send_event")
        allowed = {name for name in names if actions.refusal(job, name) is None}
        if job.status == Status.CANCELLED:
            allowed.discard("cancel")
        if job.requested_status:
            allowed.discard("pause" if job.requested_status == Status.PAUSED else "cancel")
        is_stopping = any(each.job.requested_status for each in (self, *self.shares))
        is_held_up = job.status == Status.CANCELLED and self.has_running_descendant
        if (is_stopping or is_held_up) and not job.parent_job_id:
            allowed.add("force_cancel")
            allowed.discard("restart")
        if self.is_dead and job.requested_status != Status.CANCELLED:
            allowed.add("resume")
        if job.status not in (Status.SUCCEEDED, Status.CANCELLED):
            allowed.add("throttle")
        if self.has_ended and not job.parent_job_id:
            allowed.add("delete")
        return allowed


def summarize(jobs: Sequence[BatchJob]) -> list[JobSummary]:
    """Return each job's summary, with those of the shares of its latest partitioned step."""
    shares = BatchJob.objects.filter(
        _shares_of(jobs), share_step=F("parent_job__share_step"), run_key=F("parent_job__run_key")
    )
    shares = shares.defer("arguments", *BULKY_COLUMNS).order_by("share_index")
    ids = [job.pk for job in jobs]
    ids += [share.pk for share in shares if share.status in (Status.RUNNING, Status.FAILED)]
    dead = {each.token: liveness.last_sign_of_life(each) for each in liveness.dead(ids)}
    errors, skips, child_counts = _last_errors(ids), _skip_counts(jobs), _child_counts(jobs)
    ancestors = ancestors_of_running_jobs()
    trouble = cache(_queue_trouble)
    shares_by_parent: dict[int | None, list[JobSummary]] = defaultdict(list)

    def summary(job: BatchJob) -> JobSummary:
        return JobSummary(
            job,
            died_at=dead.get(job.execution_token),
            error=errors.get(job.pk),
            shares=shares_by_parent[job.pk],
            child_counts=child_counts[job.pk],
            has_running_descendant=job.pk in ancestors,
            skips=queries.Count.capped(skips[job.pk]),
            queue_trouble=trouble,
        )

    for share in shares:
        shares_by_parent[share.parent_job_id].append(summary(share))
    return [summary(job) for job in jobs]


def ancestors_of_running_jobs() -> set[int]:
    running = queries.newest(BatchJob.objects.all(), "status", Status.RUNNING)
    paths = ["__".join(["parent_job"] * depth) for depth in range(1, GENERATIONS + 1)]
    return {pk for row in running.values_list(*paths)[: queries.COUNT_LIMIT] for pk in row if pk}


def with_status(jobs: QuerySet[Any], status: str, ancestors: set[int]) -> QuerySet[Any]:
    """Filter by the status on show, by which a job is running while its shares or children are."""
    if status == Status.RUNNING and ancestors:
        return jobs.filter(Q(status=status) | Q(status=Status.ENQUEUED, pk__in=ancestors))
    jobs = queries.newest(jobs, "status", status)
    return jobs.exclude(pk__in=ancestors) if status == Status.ENQUEUED else jobs


def _shares_of(jobs: Sequence[BatchJob]) -> Q:
    # No job is number 0: it keeps the number of queries the same when none has shares.
    parents = [job.pk for job in jobs if job.share_step or job.share_count > 1]
    return Q(parent_job__in=[0, *parents], parent_step_name=None)


def _child_counts(jobs: Sequence[BatchJob]) -> dict[int, Counter[str]]:
    current = Q(parent_job=0)
    for job in jobs:
        if job.joining_step_index == job.steps_done:
            current |= Q(parent_job=job.pk, parent_step_index=job.steps_done)
    groups = BatchJob.objects.filter(current).values_list("parent_job", "status")
    counts: dict[int, Counter[str]] = defaultdict(Counter)
    for parent, status, count in groups.annotate(Count("id")):
        counts[parent][status] = count
    return counts


def _skip_counts(jobs: Sequence[BatchJob]) -> Counter[int]:
    """Count what ``skipped_events()`` holds for each job, reading little past the limit."""
    events, limit = BatchJobEvent.objects.all(), queries.COUNT_LIMIT
    skips = queries.newest(events.filter(job=OuterRef("pk")), "kind", EventKind.ITEM_SKIPPED)
    later_restarts = events.filter(
        job=OuterRef(OuterRef("whole")),
        kind=EventKind.RESTARTED,
        id__gt=OuterRef("id"),
        step_index__lte=OuterRef("step_index"),
    )
    counted = events.filter(
        job=OuterRef("pk"), kind=EventKind.ITEM_SKIPPED, id__gte=OuterRef("floor")
    )
    grouped = counted.exclude(Exists(later_restarts)).order_by().values("job")
    rows = BatchJob.objects.filter(Q(pk__in=[job.pk for job in jobs]) | _shares_of(jobs)).annotate(
        # For a share, its parent: that is where restarts are recorded.
        whole=models.Case(
            models.When(parent_step_name=None, then=Coalesce("parent_job", "id")),
            default="id",
            output_field=models.BigIntegerField(),
        ),
        # The id of the oldest skip that is worth counting.
        floor=Coalesce(
            Subquery(skips.values("id")[limit : limit + 1]),
            0,
            output_field=models.BigIntegerField(),
        ),
        number=Subquery(grouped.annotate(number=Count("id")).values("number")),
    )
    counts: Counter[int] = Counter()
    for pk, whole, number in rows.values_list("id", "whole", "number"):
        counts.update(dict.fromkeys({pk, whole}, number or 0))
    return counts


def _last_errors(job_ids: list[int]) -> dict[int, BatchJobError]:
    errors = queries.newest(BatchJobError.objects.all(), "job_id", OuterRef("pk"))
    jobs = BatchJob.objects.filter(pk__in=job_ids)
    last = jobs.annotate(last=Subquery(errors.values("id")[:1])).values_list("last", flat=True)
    found = BatchJobError.objects.filter(pk__in=[pk or 0 for pk in last]).order_by()
    return {error.job_id: error for error in found.defer("traceback")}


def _queue_trouble(name: str) -> str:
    try:
        queue = messages.queue(name)
    except RedisError:
        return _("RQ_QUEUES has no queue “%s”.") % name
    try:
        keys = Worker.all_keys(queue=queue)
        names = [key.removeprefix(Worker.redis_worker_namespace_prefix) for key in keys]
        # A killed worker stays registered for minutes, but its subscription ends with it.
        channels = [PUBSUB_CHANNEL_TEMPLATE % worker for worker in names]
        listeners = queue.connection.pubsub_numsub(*channels)
    except RedisError:
        return _("Redis is out of reach, so no worker can pick it up.")
    if any(count for _channel, count in listeners):
        return ""
    return _("No worker is listening on the queue “%s”.") % name
