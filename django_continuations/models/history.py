"""A job's history. These rows are inserted, and deleted with their job, but never updated."""

from datetime import datetime
from typing import Any, NoReturn

from django.db import models
from django.utils import timezone
from django.utils.translation import gettext_lazy as _

from django_continuations.db import WriterQuerySet
from django_continuations.models.choices import ENDINGS, EventKind, Outcome
from django_continuations.models.fields import ValueField


class HistoryQuerySet(WriterQuerySet):
    def update(self, **kwargs: Any) -> NoReturn:
        raise TypeError(f"{self.model.__name__} rows are insert-only.")


class History(models.Model):
    id = models.BigAutoField(primary_key=True)

    objects = models.Manager.from_queryset(HistoryQuerySet)()

    class Meta:
        abstract = True
        base_manager_name = "objects"
        default_permissions = ()
        ordering = ["id"]

    def save(self, **kwargs: Any) -> None:
        if not self._state.adding:
            raise TypeError(f"{type(self).__name__} rows are insert-only.")
        super().save(**kwargs)


class BatchJobExecution(History):
    """One pick-up of a job."""

    job = models.ForeignKey("BatchJob", models.CASCADE, related_name="executions", db_index=False)
    started_at = models.DateTimeField(_("started at"), default=timezone.now)
    hostname = models.CharField(_("host"), max_length=255)
    pid = models.PositiveIntegerField(_("process"))
    worker_name = models.TextField(_("worker"), blank=True)

    class Meta(History.Meta):
        verbose_name = _("execution")
        verbose_name_plural = _("executions")
        indexes = [models.Index(fields=["job", "id"], name="continuations_execution_job")]

    def __str__(self) -> str:
        return f"Execution {self.pk} of job {self.job_id}"

    @property
    def ending(self) -> BatchJobEvent | None:
        """The event that ended it. Prefetch these into ``endings`` to spare the query."""
        endings = self.__dict__.get("endings")
        if endings is None and (endings := list(self.events.filter(kind__in=ENDINGS))):
            self.__dict__["endings"] = endings
        return endings[0] if endings else None

    @property
    def outcome(self) -> str:
        return ending.kind if (ending := self.ending) else Outcome.RUNNING.value

    @property
    def succeeded(self) -> bool:
        return self.outcome == Outcome.SUCCEEDED

    @property
    def ended_at(self) -> datetime | None:
        return ending.created_at if (ending := self.ending) else None

    @property
    def result(self) -> dict[str, Any] | None:
        """The job's state when this execution ended."""
        return ending.state if (ending := self.ending) else None

    @property
    def error(self) -> BatchJobError | None:
        return next(iter(self.errors.all()), None)


class BatchJobEvent(History):
    """Something that happened to a job."""

    job = models.ForeignKey("BatchJob", models.CASCADE, related_name="events", db_index=False)
    execution = models.ForeignKey(
        BatchJobExecution, models.CASCADE, related_name="events", null=True
    )
    kind = models.CharField(_("kind"), max_length=20, choices=EventKind)
    created_at = models.DateTimeField(_("time"), default=timezone.now)
    step = models.CharField(_("step"), max_length=200, blank=True)
    # How many steps come before that one.
    step_index = models.PositiveIntegerField(default=0)
    # For a skipped item, its key or line.
    cursor = ValueField(_("cursor"), null=True)
    # Kept where a step or an execution ends.
    state = ValueField(_("state"), null=True)
    reason = models.CharField(_("reason"), max_length=20, blank=True)
    message = models.TextField(_("message"), blank=True)
    actor = models.TextField(_("by"), blank=True)
    # For a lost execution, when it was last known to be working.
    last_heartbeat_at = models.DateTimeField(null=True)

    class Meta(History.Meta):
        verbose_name = _("event")
        verbose_name_plural = _("events")
        indexes = [models.Index(fields=["job", "kind", "id"], name="continuations_event_kind")]

    def __str__(self) -> str:
        return f"{self.get_kind_display()} {self.step}".rstrip()


class BatchJobError(History):
    """The error that ended an execution."""

    job = models.ForeignKey("BatchJob", models.CASCADE, related_name="errors", db_index=False)
    execution = models.ForeignKey(
        BatchJobExecution, models.CASCADE, related_name="errors", db_index=False
    )
    created_at = models.DateTimeField(_("time"), default=timezone.now)
    exception_class = models.TextField(_("exception"))
    message = models.TextField(_("message"), blank=True)
    traceback = models.TextField(_("traceback"), blank=True)
    step = models.CharField(_("step"), max_length=200, blank=True)
    cursor = ValueField(_("cursor"), null=True)
    # The key or line of the item that a loop had in hand.
    item = ValueField(_("item"), null=True)

    class Meta(History.Meta):
        verbose_name = _("error")
        verbose_name_plural = _("errors")
        indexes = [models.Index(fields=["job", "id"], name="continuations_error_job")]
        constraints = [
            models.UniqueConstraint(fields=["execution"], name="continuations_one_error")
        ]

    def __str__(self) -> str:
        return f"{self.exception_class}: {self.message}" if self.message else self.exception_class
