"""Turns a call of ``enqueue`` or ``run_now`` into a job."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass
from datetime import datetime, timedelta
from hashlib import sha256
from typing import Any
from uuid import UUID

from asgiref.sync import sync_to_async
from django.conf import settings
from django.core.exceptions import ImproperlyConfigured
from django.core.files import File
from django.db import IntegrityError
from django.utils import timezone

from django_continuations import arguments, db, migrating, registry
from django_continuations.broker.messages import is_synchronous
from django_continuations.exceptions import InvalidStepError, InvalidValueError
from django_continuations.execution import dry_run, inline
from django_continuations.job import ContinuableJob
from django_continuations.models import BatchJob, BatchJobExecution
from django_continuations.models.job import FORMAT_VERSION, owner_key
from django_continuations.serialization import storable
from django_continuations.steps.definition import refuse_lazy
from django_continuations.steps.waits import Child
from django_continuations.transitions import enqueue


def once_key(once_per: str) -> str:
    # A digest, because MariaDB compares text without regard to case or trailing spaces.
    return sha256(once_per.encode(errors="surrogatepass")).hexdigest()


def _has_files(named: dict[str, Any]) -> bool:
    return bool(list(arguments.find(named, File)))


@dataclass(frozen=True)
class Starter[Job: ContinuableJob]:
    """What ``Type.using()`` returns."""

    job_type: type[Job]
    queue: str | None = None
    run_after: datetime | timedelta | None = None
    once_per: str | None = None
    started_by: object = ""
    concurrency_key: str | int | UUID | None = None
    dry_run: bool = False
    slot_group: str | None = None
    """In place of a ``concurrency_key``, what an earlier job has stored of its own."""

    def __post_init__(self) -> None:
        name = self.job_type.__name__
        if not self.job_type.has_work():
            raise InvalidStepError(f"{name} has nothing to run: define perform() or list steps.")
        refuse_lazy(self.job_type.perform, f"{name}.perform()")
        if not self.job_type._meta.proxy:
            raise ImproperlyConfigured(f"{name} needs proxy = True in its Meta.")
        if registry.find(self.job_type.job_type) is not self.job_type:
            raise ImproperlyConfigured(f"Another class has the same job_type as {name}.")
        if not isinstance(self.run_after, datetime | timedelta | None):
            raise TypeError(f"run_after takes a datetime or a timedelta, not {self.run_after!r}.")
        if isinstance(self.run_after, datetime) and (
            timezone.is_aware(self.run_after) != settings.USE_TZ
        ):
            kind = "an aware" if settings.USE_TZ else "a naive"
            raise ValueError(f"With USE_TZ = {settings.USE_TZ}, run_after takes {kind} datetime.")
        if self.once_per is not None and not (isinstance(self.once_per, str) and self.once_per):
            raise TypeError(f'once_per takes text such as "2027-01", not {self.once_per!r}.')
        if not isinstance(self.concurrency_key, str | int | UUID | None):
            raise TypeError(
                f"concurrency_key takes text, a number or a UUID, not {self.concurrency_key!r}."
            )
        if self.concurrency_key is not None and self.job_type.concurrency is None:
            raise ImproperlyConfigured(f"concurrency_key needs a limit: set {name}.concurrency.")
        if self.dry_run:
            if getattr(self.job_type, "supports_dry_run", False) is not True:
                raise InvalidStepError(
                    f"{name} can't have a dry run. Make sure that it has no effects outside the "
                    "database while self.is_dry_run, and then set supports_dry_run = True."
                )
            # That text is the real run's to use.
            object.__setattr__(self, "once_per", None)

    @property
    def queue_name(self) -> str:
        return self.queue or self.job_type.queue

    def enqueue(self, /, *args: Any, **kwargs: Any) -> Job:
        self._check_queue()
        named = arguments.bind(self.job_type.perform, args, kwargs)
        if self.once_per is not None:
            return self._enqueue_once(named, self.once_per)
        with db.transaction() if _has_files(named) else nullcontext(), self._new(named) as job:
            self._create(job)
        return job

    async def aenqueue(self, /, *args: Any, **kwargs: Any) -> Job:
        return await sync_to_async(self.enqueue)(*args, **kwargs)

    def run_now(self, /, *args: Any, **kwargs: Any) -> BatchJobExecution:
        if self.run_after is not None:
            raise TypeError("run_after applies to enqueue(), not to run_now().")
        migrating.refuse_live_models("run_now()")
        inline.refuse_transaction("run_now()")
        named = arguments.bind(self.job_type.perform, args, kwargs)
        with self._new(named) as job:
            if self.once_per is None:
                return inline.start(job)
            job.once_key = once_key(self.once_per)
            try:
                return inline.start(job)
            except IntegrityError:
                if job.pk is not None:
                    raise
        return inline.finish(self._enqueue_once(named, self.once_per), str(self.started_by))

    def as_child(
        self,
        parent: BatchJob,
        args: tuple[Any, ...],
        kwargs: dict[str, Any],
        key_for: Callable[[str], str],
    ) -> Child:
        """Make the job for ``step.enqueue()``. ``key_for`` turns the call into its unique key."""
        job_type, is_dry = self.job_type, parent.dry_run_report is not None
        if is_dry and getattr(job_type, "supports_dry_run", False) is not True:
            raise InvalidStepError(
                f"A dry run can't start {job_type.__name__}, which lacks supports_dry_run."
            )
        if not parent.runs_inline:
            self._check_queue()
            if is_synchronous(self.queue_name) and not is_synchronous(parent.queue_name):
                raise ImproperlyConfigured(
                    f"No worker would run a child on {self.queue_name!r}, whose ASYNC is False."
                )
        named = arguments.bind(job_type.perform, args, kwargs)
        # Without the defaults, which a deploy may change between two executions.
        given = arguments.signature(job_type.perform).bind(*args, **kwargs).arguments
        call = [job_type.job_type, arguments.comparable({name: named[name] for name in given})]
        once_per = None if is_dry else self.once_per
        key = once_key(once_per or key_for(once_key(arguments.codec.dumps(call, limited=False))))
        stored = BatchJob.objects.filter(type=job_type.job_type, once_key=key)
        has_files = _has_files(named)
        # Code that runs again must not leave another copy of its files.
        is_repeat = once_per is None and has_files and stored.exists()
        with dry_run.own_writes(parent) if has_files else nullcontext():
            job = self._unsaved({} if is_repeat else named)
        job.once_key, job.dry_run_report = key, {} if is_dry else job.dry_run_report
        delay = self.run_after
        job.run_after = timezone.now() + delay if isinstance(delay, timedelta) else delay
        return Child(job, once_per)

    def _check_queue(self) -> None:
        if self.queue_name not in settings.RQ_QUEUES:
            known = ", ".join(map(repr, settings.RQ_QUEUES))
            raise ImproperlyConfigured(f"RQ_QUEUES has no queue {self.queue_name!r}, only {known}.")

    def _create(self, job: Job) -> None:
        enqueue.create(job, self.run_after)
        inline.run_if_synchronous(job)

    def _enqueue_once(self, named: dict[str, Any], once_per: str) -> Job:
        key = once_key(once_per)
        same = BatchJob.objects.filter(type=self.job_type.job_type, once_key=key)
        connection = db.connection()
        if connection.vendor == "sqlite" and connection.in_atomic_block:
            # This changes nothing, but a transaction that reads first can't wait for the lock.
            same.update(once_key=key)
        job: Job | None = same.first()
        if job is None:
            try:
                with self._new(named) as job, db.transaction():
                    job.once_key = key
                    self._create(job)
                    return job
            except IntegrityError:
                job = same.get()
        self._refuse_other_arguments(job, named)
        return job

    def _refuse_other_arguments(self, job: BatchJob, named: dict[str, Any]) -> None:
        # A parameter that a deploy has added since is given its default.
        parameters = arguments.signature(self.job_type.perform).parameters
        added = {name: parameters[name].default for name in named.keys() - job.arguments.keys()}
        stored, given = arguments.comparable(job.arguments), arguments.comparable(named)
        names = [name for name in added if named[name] != added[name]]
        names += [name for name in stored if name in parameters and stored[name] != given.get(name)]
        if names:
            raise InvalidValueError(
                f"{job} was started with once_per={self.once_per!r} and another value of "
                f"{names[0]!r}, so this call's work would never run. Put what tells them apart "
                "in once_per."
            )

    def _unsaved(self, named: dict[str, Any]) -> Job:
        key = self.concurrency_key
        return self.job_type(
            type=self.job_type.job_type,
            arguments=arguments.keep(named),
            masked_names=list(self.job_type.sensitive_arguments),
            queue_name=self.queue_name,
            started_by=storable(str(self.started_by)),
            owner_key=owner_key(self.started_by),
            slot_group=self.slot_group if key is None else once_key(str(key)),
            format_version=FORMAT_VERSION,
            dry_run_report={} if self.dry_run else None,
        )

    @contextmanager
    def _new(self, named: dict[str, Any]) -> Iterator[Job]:
        """Yield the unsaved job. Its files stay only if it gets saved."""
        job = self._unsaved(named)
        try:
            yield job
        finally:
            if job.pk is None:
                arguments.discard_files(job.arguments)
