"""The job's row. It changes only through ``django_continuations.transitions``."""

from collections import Counter
from collections.abc import Callable, Collection, Iterable, Iterator
from functools import partial
from importlib import import_module
from typing import TYPE_CHECKING, Any, ClassVar, Self, cast
from uuid import uuid4

from asgiref.sync import sync_to_async
from django.core.files import File
from django.db import models
from django.db.models import Q
from django.utils import timezone
from django.utils.functional import SimpleLazyObject
from django.utils.translation import gettext_lazy as _

from django_continuations import migrating, registry
from django_continuations.db import WriterQuerySet, alias
from django_continuations.exceptions import InvalidStepError
from django_continuations.models.choices import EventKind, Status, WaitingFor
from django_continuations.models.fields import ArgumentsField, Inherited, ValueField
from django_continuations.models.history import BatchJobEvent, BatchJobExecution
from django_continuations.models.log import LogLine
from django_continuations.models.progress import Progress
from django_continuations.steps.checkpoint import Skip

if TYPE_CHECKING:
    from django_continuations import control
    from django_continuations.steps.continuation import Continuation
else:
    # It needs the models, so it is imported at its first use.
    control = SimpleLazyObject(partial(import_module, "django_continuations.control"))

# Release 1.0 would misread a job that this code has stored. Its tokens are hexadecimal, so it
# can't claim a job whose token must start with the mark.
FORMAT_VERSION = 2
TOKEN_MARK = "x"


class overridable_property[Value]:
    """Like ``property``, but a job type's own code may assign to the name."""

    def __init__(self, read: Callable[[Any], Value]) -> None:
        self._read = read
        self.__doc__ = read.__doc__

    def __get__(self, job: Any, owner: type | None = None) -> Value:
        return cast(Value, self) if job is None else self._read(job)


def owner_key(user: Any) -> str | None:
    """Return what a job stores of its owner, or None for anything but a saved user."""
    is_user = getattr(user, "is_authenticated", False) and getattr(user, "pk", None) is not None
    return str(user.pk) if is_user else None


def _refuse_unstarted(job: Any) -> Any:
    """Refuse a new job of some type that ``enqueue()`` didn't make."""
    is_by_hand = job._state.adding and job.format_version != FORMAT_VERSION
    if is_by_hand and hasattr(job, "job_type") and job.status == Status.ENQUEUED:
        name = type(job).__name__
        raise TypeError(f"No worker would ever run a job stored like this. Use {name}.enqueue().")
    return job


class JobQuerySet(WriterQuerySet):
    def started_by(self, user: object) -> Self:
        """Keep the jobs that were started with ``using(started_by=user)``."""
        key = owner_key(user)
        return self.none() if key is None else self.filter(owner_key=key)

    # A row can't load as its own class without its type, so these two always keep that.
    def only(self, *fields: Any) -> Self:
        return super().only(*fields, "type")

    def defer(self, *fields: Any) -> Self:
        return super().defer(*(field for field in fields if field != "type"))

    def bulk_create(self, objs: Iterable[Any], *args: Any, **kwargs: Any) -> list[Any]:
        return super().bulk_create([_refuse_unstarted(job) for job in objs], *args, **kwargs)


class JobManager(models.Manager[Any]):
    def get_queryset(self) -> JobQuerySet:
        jobs = JobQuerySet(self.model, using=self._db)
        if hasattr(self.model, "job_type"):
            return jobs.filter(type__in=registry.family(self.model))
        return jobs

    def started_by(self, user: object) -> JobQuerySet:
        return self.get_queryset().started_by(user)


class BatchJob(models.Model):
    # No integer is a Positive…Field: PostgreSQL would prepare each one's check at every save.
    # Columns added since 1.0 are nullable where they can be, which spares SQLite a table copy.
    id = models.BigAutoField(primary_key=True)
    format_version = models.SmallIntegerField(default=1, db_default=1)

    # What was asked for.
    type = models.CharField(_("type"), max_length=200)
    arguments = ArgumentsField(_("arguments"), default=dict)
    # Kept on the row so that masking outlives the job's class.
    masked_names = ValueField(default=list)
    queue_name = models.CharField(_("queue"), max_length=200)
    started_by = models.TextField(_("started by"), blank=True)
    # The primary key of the user who started it, who may be on another database.
    owner_key = models.CharField(max_length=255, null=True)  # noqa: DJ001
    created_at = models.DateTimeField(_("created at"), default=timezone.now)
    once_key = models.CharField(max_length=64, null=True)  # noqa: DJ001
    # The root of its idempotency keys. A restart renews it.
    run_key = models.UUIDField(default=uuid4)
    # A digest of its concurrency_key.
    slot_group = models.CharField(max_length=64, null=True)  # noqa: DJ001
    # The share of the time that it may work, while it is throttled.
    duty_cycle = models.FloatField(null=True)
    # What a dry run would have changed. Null for a real run.
    dry_run_report = ValueField(null=True)

    # Where it stands.
    status = models.CharField(_("status"), max_length=10, choices=Status, default=Status.ENQUEUED)
    # When it last became failed, cancelled or succeeded.
    finished_at = models.DateTimeField(_("finished at"), null=True)
    resumptions = models.IntegerField(_("resumptions"), default=0)
    # Errors, and lost executions, in a row without progress.
    retry_count = models.IntegerField(default=0)
    crash_count = models.IntegerField(default=0)
    # When it began to call step.wait() without getting any further.
    no_progress_since = models.DateTimeField(null=True)
    # wake() found no wait to end, so it ends the next one.
    wake_is_pending = models.BooleanField(null=True)

    # Its saved position.
    steps_done = models.IntegerField(default=0)
    current_step = models.CharField(_("step"), max_length=200, null=True)  # noqa: DJ001
    cursor = ValueField(_("cursor"), null=True)
    loop_position = ValueField(null=True)
    state = ValueField(_("state"), default=dict)
    skip_count = models.BigIntegerField(default=0)
    # Until when the latest step with a rate has booked its starts, by the database's clock.
    rate_booking = ValueField(null=True)
    # Each step's tallies, by the step's name.
    saved_counts = ValueField(null=True)
    progress_step = models.CharField(max_length=200, blank=True)
    progress_done = models.BigIntegerField(default=0)
    progress_total = models.BigIntegerField(null=True)
    progress_seconds = models.FloatField(default=0.0)
    progress_is_estimate = models.BooleanField(null=True)
    # The index of a step whose code has ended, and which only waits for its children.
    joining_step_index = models.IntegerField(null=True)

    # While it is enqueued. The floats are readings of the database's clock.
    waiting_for = models.CharField(_("waiting for"), max_length=10, choices=WaitingFor, blank=True)
    run_after = models.DateTimeField(_("run after"), null=True)
    wait_began_at = models.DateTimeField(null=True)
    # The names of the events that would end its wait, by the place that waits for each.
    awaited_event_names = ValueField(null=True)
    wake_at = models.FloatField(null=True)
    message_sent_at = models.FloatField(null=True)
    message_key = models.CharField(max_length=32, blank=True)

    # While it is running. Only the holder of the token may write.
    execution_token = models.CharField(max_length=32, blank=True)
    heartbeat_at = models.FloatField(null=True)
    # The run of Redis on which the execution shows its presence.
    presence_run = models.CharField(max_length=40, blank=True)
    runs_inline = models.BooleanField(default=False)
    has_advanced = models.BooleanField(default=False)
    is_repeatable = models.BooleanField(default=True)
    # "paused" or "cancelled", until the execution reaches a checkpoint.
    requested_status = models.CharField(max_length=10, choices=Status, blank=True)
    concurrency_slot = models.IntegerField(null=True)

    # For a share of a partitioned step, or a child that step.enqueue() started.
    parent_job = models.ForeignKey(
        "self", models.CASCADE, related_name="share_jobs", null=True, verbose_name=_("parent")
    )
    # For a child. The index is null once a restart of the parent has gone back past that step.
    parent_step_name = models.CharField(max_length=200, null=True)  # noqa: DJ001
    parent_step_index = models.IntegerField(null=True)
    # Names the call of step.enqueue() that started it, whatever the arguments were.
    parent_call_key = models.CharField(max_length=36, null=True)  # noqa: DJ001
    # For a share, and for its parent, which keeps the plans.
    share_step = models.CharField(max_length=200, blank=True)
    share_index = models.IntegerField(default=0)
    share_count = models.IntegerField(default=1)
    share_plans = ValueField(default=dict)

    objects: ClassVar[JobManager] = JobManager()
    # The model registry: that of the migration under RequireJob, and otherwise the live one.
    apps = migrating.CurrentApps()

    # Set on the instance that is performing.
    _continuation: Continuation | None = None

    class Meta:
        verbose_name = _("job")
        verbose_name_plural = _("jobs")
        base_manager_name = "objects"
        indexes = [
            models.Index(fields=["status", "id"], name="continuations_job_status"),
            models.Index(fields=["type", "id"], name="continuations_job_type"),
            models.Index(fields=["wake_at"], name="continuations_job_wake"),
            models.Index(fields=["queue_name", "message_sent_at"], name="continuations_job_sent"),
            models.Index(fields=["waiting_for", "type", "id"], name="continuations_job_waiting"),
            models.Index(fields=["slot_group", "waiting_for", "id"], name="continuations_job_line"),
            # Led by the parent, it would serve MariaDB's foreign key, and so every change of
            # a child's status would lock the parent.
            models.Index(fields=["status", "parent_job"], name="continuations_job_family"),
            models.Index(fields=["parent_call_key"], name="continuations_job_call"),
            models.Index(fields=["owner_key", "id"], name="continuations_job_owner"),
            models.Index(fields=["no_progress_since"], name="continuations_job_idle"),
            models.Index(fields=["created_at", "id"], name="continuations_job_created"),
        ]
        constraints = [
            models.UniqueConstraint(fields=["type", "once_key"], name="continuations_once"),
            models.UniqueConstraint(fields=["type", "concurrency_slot"], name="continuations_slot"),
            models.CheckConstraint(
                condition=(Q(status="running") & ~Q(execution_token=""))
                | (~Q(status="running") & Q(execution_token="")),
                name="continuations_running_has_owner",
            ),
            models.CheckConstraint(
                condition=Q(format_version=1)
                | Q(execution_token="")
                | Q(execution_token__startswith=TOKEN_MARK),
                name="continuations_needs_newer_worker",
            ),
        ]

    def __str__(self) -> str:
        return f"{self.type} #{self.pk}"

    def save(self, **kwargs: Any) -> None:
        if self._continuation:
            raise InvalidStepError(
                f"{self} can't be saved: its row is the runner's while it runs. "
                "Keep values in self.state, which is saved with the cursor."
            )
        if not (self._state.adding or kwargs.get("update_fields")):
            raise TypeError(
                f"{self} can't be saved whole: that could undo what an execution has stored. "
                "Use resume(), pause(), cancel() or restart()."
            )
        _refuse_unstarted(self)
        super().save(**{**kwargs, "using": kwargs.get("using") or alias()})

    def clean_fields(self, exclude: Collection[str] | None = None) -> None:
        # No form edits a job, so its columns don't say that they may be blank.
        fields = self._meta.concrete_fields
        empty = {
            field.name for field in fields if field.null and getattr(self, field.attname) is None
        }
        super().clean_fields(empty.union(exclude or ()))

    @classmethod
    def from_db(
        cls, db: str | None, field_names: Collection[str], values: Collection[Any], **kwargs: Any
    ) -> Self:
        stored = dict(zip(field_names, values, strict=False)).get("type")
        own: Any = cls if stored is None else registry.find(stored) or cls._meta.concrete_model
        job = cast(Self, super(BatchJob, own).from_db(db, field_names, values, **kwargs))
        for name in ("arguments", "state"):
            if isinstance(vars(job).get(name), Inherited):
                # Left out, it is loaded if anything asks.
                del vars(job)[name]
        return job

    def delete(self, using: Any = None, keep_parents: bool = False) -> tuple[int, dict[str, int]]:
        # A router would place a job type by its own app, not by the table's.
        return super().delete(using or alias(), keep_parents)

    @property
    def completed_steps(self) -> list[str]:
        """The finished steps. They are read from the events, so a step adds one row's cost."""
        if not self.steps_done:
            return []
        completions = BatchJobEvent.objects.filter(
            job_id=self.parent_job_id if self.is_share else self.pk,
            kind=EventKind.STEP_COMPLETED,
            step_index__lt=self.steps_done,
        )
        # After a restart, the later completion takes the place of the earlier one.
        names = dict(completions.values_list("step_index", "step"))
        return [names.get(index, self.share_step) for index in range(self.steps_done)]

    @property
    def latest_execution(self) -> BatchJobExecution | None:
        return self.executions.last()

    @property
    def is_running(self) -> bool:
        """Whether a live process holds the job right now."""
        return control.is_running(self)

    @property
    def progress(self) -> Progress:
        """That of the current step or, outside a step, of the last one that reported any."""
        if self.is_shared_out:
            return Progress.combined(share.progress for share in self.shares(self.share_step))
        if self.current_step not in (None, self.progress_step):
            return Progress()
        is_estimate = bool(self.progress_is_estimate)
        return Progress(self.progress_done, self.progress_total, self.progress_seconds, is_estimate)

    @overridable_property
    def is_dry_run(self) -> bool:
        return self.dry_run_report is not None

    @overridable_property
    def counts(self) -> dict[str, int]:
        """The tallies of ``step.count()``, summed over the steps and their shares."""
        return counts_of(self)

    @overridable_property
    def log_lines(self) -> models.QuerySet[LogLine]:
        """What ``step.log`` was given, here and in the shares, oldest first."""
        return log_lines_of(self)

    @overridable_property
    def output_files(self) -> dict[str, File[bytes]]:
        """The files of ``step.output()`` by name, and rejected.csv, once the job has succeeded."""
        return control.output_files(self)

    def as_dict(self) -> dict[str, Any]:
        """Return what the job's owner may know of it, ready for JSON."""
        return control.as_dict(self)

    @property
    def is_share(self) -> bool:
        """Whether it runs a part of its parent's step. A child job has a parent too."""
        return self.parent_job_id is not None and self.parent_step_name is None

    @property
    def is_shared_out(self) -> bool:
        """Whether shares run its current step."""
        return self.current_step == self.share_step and not self.is_share

    def shares(self, step: str) -> list[Self]:
        """Return the child jobs that last ran a partitioned step, in order."""
        return list(self._latest_shares(step).order_by("share_index"))

    def _latest_shares(self, step: str) -> models.QuerySet[Any]:
        shares = self.share_jobs.filter(share_step=step, parent_step_name=None)
        latest = shares.order_by("-id").values("run_key")[:1]
        return shares.filter(run_key=models.Subquery(latest))

    def children(self, step: str) -> models.QuerySet[BatchJob]:
        """Return the jobs that a step, or its shares, started with ``step.enqueue()``."""
        return BatchJob.objects.filter(
            parent_job__in=[self.pk, *self._latest_shares(step).values_list("id", flat=True)],
            parent_step_name=step,
            parent_step_index__isnull=False,
        ).order_by("id")

    def skipped_events(self) -> models.QuerySet[BatchJobEvent]:
        """Return the events of skipped items, less those that a restart has gone over again."""
        jobs = ids_with_shares(self)
        skips = BatchJobEvent.objects.filter(job_id__in=jobs, kind=EventKind.ITEM_SKIPPED)
        restarts = self.events.filter(kind=EventKind.RESTARTED).values_list("step_index", "id")
        for step_index, restart in dict(restarts).items():
            skips = skips.exclude(step_index__gte=step_index, id__lt=restart)
        return skips

    def skipped(self) -> Iterator[Skip]:
        """Yield the step, the key or line, and the message of each skipped item."""
        skips, last = self.skipped_events().values_list("id", "step", "cursor", "message"), 0
        while page := list(skips.filter(id__gt=last)[:1000]):
            last = page[-1][0]
            yield from (Skip(*row[1:]) for row in page)

    def resume(self, *, by: object = "") -> None:
        """Go on from the saved step and cursor."""
        control.resume(self, str(by))

    def resume_now(self, *, by: object = "") -> BatchJobExecution:
        """Go on in this process, with no Redis, and return the last execution."""
        return control.resume_now(self, str(by))

    def wake(self, *, by: object = "") -> None:
        """End the job's timed wait now, or its next one if it has yet to begin."""
        control.wake(self, str(by))

    def send_event(self, name: str, value: Any = None, *, by: object = "") -> None:
        """Store an event for ``step.wait_for_event()``, with the caller's transaction."""
        control.send_event(self, name, value, str(by))

    async def asend_event(self, name: str, value: Any = None, *, by: object = "") -> None:
        await sync_to_async(BatchJob.send_event)(self, name, value, by=by)

    def pause(self, *, by: object = "") -> None:
        control.pause(self, str(by))

    def throttle(self, fraction: float | None, *, by: object = "") -> None:
        """Let the job work for this share of the time, or with ``None`` for all of it."""
        control.throttle(self, fraction, str(by))

    def cancel(self, *, force: bool = False, by: object = "") -> None:
        """End the job for good: at its next checkpoint, or with ``force`` at once."""
        control.cancel(self, str(by), force=force)

    def restart(self, from_step: str | None = None, *, by: object = "") -> None:
        """Run again from the top, or from a finished step with the state it had there."""
        control.restart(self, from_step, str(by))


# The app calls these, since a job type may have its own use for the properties' names.


def counts_of(job: BatchJob, step: str | None = None) -> dict[str, int]:
    saved = [job.saved_counts]
    # The parent takes its shares' tallies over when their step ends.
    if job.is_shared_out and not (job.saved_counts or {}).get(job.share_step):
        shares = job.share_jobs.filter(share_step=job.share_step, run_key=job.run_key)
        saved += shares.filter(parent_step_name=None).values_list("saved_counts", flat=True)
    totals: Counter[str] = Counter()
    for by_step in filter(None, saved):
        for name, counts in by_step.items():
            totals.update(counts if step in (None, name) else {})
    return dict(totals)


def log_lines_of(job: BatchJob) -> models.QuerySet[LogLine]:
    return LogLine.objects.filter(job_id__in=ids_with_shares(job))


def ids_with_shares(job: BatchJob) -> list[int]:
    return [job.pk, *job.share_jobs.filter(parent_step_name=None).values_list("id", flat=True)]
