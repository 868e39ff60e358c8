"""A job's status in words, for the admin and the command. Many jobs take as few queries as one."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache, cached_property

from django.db.models import F, OuterRef, Subquery
from django.utils import timezone
from django.utils.translation import gettext as _
from django.utils.translation import ngettext
from redis import RedisError
from rq.command import PUBSUB_CHANNEL_TEMPLATE
from rq.worker import Worker

from django_continuations import display, queries
from django_continuations.broker import messages
from django_continuations.broker.presence import Inquiry
from django_continuations.exceptions import ShareFailedError
from django_continuations.models import BatchJob, BatchJobError, Status, WaitingFor
from django_continuations.models.progress import Progress
from django_continuations.recovery import liveness
from django_continuations.transitions import actions

BULKY_COLUMNS = ("state", "cursor", "loop_position", "share_plans")


@dataclass(frozen=True)
class JobSummary:
    """A job together with what its row leaves unsaid: its shares, last error and liveness."""

    job: BatchJob
    is_dead: bool
    error: BatchJobError | None
    shares: list["JobSummary"]
    queue_trouble: Callable[[str], str]

    @property
    def tone(self) -> str:
        """The status that colours it on a page."""
        return "dead" if self.is_dead else self.job.status

    @property
    def label(self) -> str:
        if self.is_dead:
            return _("Dead")
        if self.job.requested_status:
            is_pause = self.job.requested_status == Status.PAUSED
            return _("Pausing") if is_pause else _("Cancelling")
        return str(Status(self.job.status).label)

    @cached_property
    def progress(self) -> Progress:
        if self.job.is_shared_out:
            return Progress.combined(share.progress for share in self.shares)
        return self.job.progress

    @property
    def is_working(self) -> bool:
        """Whether a live process is running it or one of its shares."""
        return self.tone == Status.RUNNING or any(share.is_working for share in self.shares)

    @property
    def time_left(self) -> str:
        eta = self.progress.eta
        return _("%s left") % display.duration(eta) if eta and self.is_working else ""

    @property
    def is_held_by_error(self) -> bool:
        """Whether the last error is why the job isn't running, as opposed to history."""
        return self.job.status == Status.FAILED or self.job.waiting_for == WaitingFor.RETRY

    @property
    def error_source(self) -> "JobSummary":
        """The share whose error failed the job, or else the job itself."""
        failed = (share for share in self.shares if share.job.status == Status.FAILED)
        is_by_share = self.error and self.error.exception_class == ShareFailedError.__name__
        return next(failed, self) if is_by_share else self

    @property
    def has_ended(self) -> bool:
        """Whether only a restart could change anything."""
        is_over = self.job.status in (Status.SUCCEEDED, Status.CANCELLED)
        return is_over and all(share.job.status != Status.RUNNING for share in self.shares)

    @property
    def note(self) -> str:
        """What it is waiting for."""
        job = self.job
        if job.requested_status and not self.is_dead:
            return _("It will stop at its next checkpoint.")
        if job.waiting_for == WaitingFor.SHARES:
            done = sum(share.job.status == Status.SUCCEEDED for share in self.shares)
            text = _("Waiting for its shares: %(done)d of %(count)d finished.")
            return text % {"done": done, "count": job.share_count}
        if job.status != Status.ENQUEUED:
            is_stopping = any(share.job.requested_status for share in self.shares)
            return _("Its shares will stop at their next checkpoint.") if is_stopping else ""
        left = job.run_after - timezone.now() if job.run_after else None
        return display.wait(job.waiting_for, left)

    @cached_property
    def warning(self) -> str:
        """Why it may not get any further without help."""
        job = self.job
        if self.is_dead and job.runs_inline:
            return _("Its process is dead. Resume it to go on from the last checkpoint.")
        if self.is_dead:
            trouble = self.queue_trouble(job.queue_name)
            return f"{_('Its process is dead.')} {trouble or _('A worker will take it over.')}"
        if job.status == Status.ENQUEUED and job.waiting_for != WaitingFor.SHARES:
            return self.queue_trouble(job.queue_name)
        if failed := sum(share.job.status == Status.FAILED for share in self.shares):
            return ngettext("%d share has failed.", "%d shares have failed.", failed) % failed
        if dead := sum(share.is_dead for share in self.shares):
            return ngettext("%d share is dead.", "%d shares are dead.", dead) % dead
        return next(filter(None, (share.warning for share in self.shares)), "")

    @property
    def actions(self) -> set[str]:
        """What a person can usefully ask of it."""
        job = self.job
        if job.parent_job_id:
            return set()
        names = ("resume", "pause", "cancel", "restart")
        allowed = {name for name in names if actions.refusal(job, name) is None}
        if job.status == Status.CANCELLED:
            allowed.discard("cancel")
        if job.requested_status:
            allowed.discard("pause" if job.requested_status == Status.PAUSED else "cancel")
        if any(each.job.requested_status for each in (self, *self.shares)):
            allowed.add("force_cancel")
            allowed.discard("restart")
        if self.is_dead and job.requested_status != Status.CANCELLED:
            allowed.add("resume")
        return allowed


def summarize(jobs: Sequence[BatchJob]) -> list[JobSummary]:
    """Return each job's summary, with that of the shares of its latest partitioned step."""
    shares = BatchJob.objects.filter(
        parent_job__in=[job.pk for job in jobs],
        share_step=F("parent_job__share_step"),
        run_key=F("parent_job__run_key"),
    )
    shares = shares.defer("arguments", *BULKY_COLUMNS).order_by("share_index")
    everyone = [*shares, *jobs]
    ids = [job.pk for job in jobs]
    ids += [share.pk for share in shares if share.status in (Status.RUNNING, Status.FAILED)]
    dead = dead_tokens(ids)
    errors = _last_errors(ids)
    trouble = cache(_queue_trouble)

    children: dict[int | None, list[JobSummary]] = defaultdict(list)
    summaries = []
    for job in everyone:
        is_dead = job.execution_token in dead
        summaries.append(JobSummary(job, is_dead, errors.get(job.pk), children[job.pk], trouble))
        children[job.parent_job_id].append(summaries[-1])
    return summaries[len(shares) :]


def dead_tokens(job_ids: list[int]) -> set[str]:
    """Look twice, since an execution that ends while it is judged also lets go of its job."""
    inquiry = Inquiry()
    suspects = {
        pulse.token
        for pulse in liveness.pulses(job_ids)
        if liveness.judge(pulse, inquiry) is not liveness.Verdict.ALIVE
    }
    return suspects & {pulse.token for pulse in liveness.pulses(job_ids)}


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
