"""The mixin that makes a proxy of ``BatchJob`` a job type."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from datetime import datetime, timedelta
from functools import cache
from typing import TYPE_CHECKING, Any, ClassVar, Self, TypedDict, Unpack, overload
from uuid import UUID

from asgiref.sync import sync_to_async
from django.db.models.signals import class_prepared

from django_continuations import registry
from django_continuations.conf import Duration, option
from django_continuations.exceptions import InvalidStepError
from django_continuations.steps.definition import Definition

if TYPE_CHECKING:
    from django_continuations.models import BatchJob as Base
    from django_continuations.models import BatchJobExecution
    from django_continuations.starter import Starter
else:
    Base = object

Errors = type[BaseException] | Sequence[type[BaseException]]


class StepOptions(TypedDict, total=False):
    name: str | None
    start: Any
    isolated: bool
    atomic: bool
    repeatable: bool
    partitions: int | None
    each: Any
    save: Sequence[str] | None
    skip: Errors
    skip_limit: int | None
    parallel: int | None
    rate: str | None


class ContinuableJob(Base):
    # Migrations name a proxy's bases by module, so this keeps them on the public path.
    __module__ = "django_continuations"

    job_type: ClassVar[str]
    steps: ClassVar[Sequence[str]] = ()

    queue: ClassVar[str] = option()
    resume_errors_after_advancing: ClassVar[bool] = option()
    resume_wait: ClassVar[Duration] = option()
    max_resumptions: ClassVar[int | None] = option()
    max_runtime: ClassVar[Duration | None] = option()
    retry_on: ClassVar[Errors] = option()
    max_retries: ClassVar[int] = option()
    fail_on: ClassVar[Errors] = option()
    stall_timeout: ClassVar[Duration | None] = option()
    restartable: ClassVar[bool] = option()
    sensitive_arguments: ClassVar[Sequence[str]] = option()
    public_arguments: ClassVar[Sequence[str]] = option()
    concurrency: ClassVar[int | None] = option()

    if TYPE_CHECKING:

        def perform(self, *args: Any, **kwargs: Any) -> None: ...

    else:

        def perform(self) -> None:
            """Run the listed ``steps``. Override this to take arguments or to branch."""
            for name in self.steps:
                self.step(name)

    def execution_context(self) -> AbstractContextManager[object]:
        """Return a context manager to wrap around each execution."""
        return nullcontext()

    @overload
    def step(self, fn: str | Callable[..., object], **options: Unpack[StepOptions]) -> bool: ...

    @overload
    def step(self, **options: Unpack[StepOptions]) -> Callable[[Callable[..., object]], bool]: ...

    def step(
        self, fn: str | Callable[..., object] | None = None, **options: Any
    ) -> bool | Callable[[Callable[..., object]], bool]:
        """Run a step unless it is finished, and tell whether it ran. With no ``fn``, decorate."""
        continuation = self._continuation
        if continuation is None:
            raise InvalidStepError(
                "Steps run only inside an execution. Start the job with "
                f"{type(self).__name__}.enqueue() or .run_now() instead of calling perform()."
            )
        if fn is None:
            return continuation.order.decorator(lambda fn: self.step(fn, **options))
        return continuation.reach(Definition.for_call(self, fn, **options))

    @classmethod
    def using(
        cls,
        *,
        queue: str | None = None,
        run_after: datetime | timedelta | None = None,
        once_per: str | None = None,
        started_by: object = "",
        concurrency_key: str | int | UUID | None = None,
        dry_run: bool = False,
    ) -> Starter[Self]:
        """Choose how to start a job, apart from its arguments."""
        from django_continuations.starter import Starter

        return Starter(
            cls,
            queue=queue,
            run_after=run_after,
            once_per=once_per,
            started_by=started_by,
            concurrency_key=concurrency_key,
            dry_run=dry_run,
        )

    @classmethod
    def enqueue(cls, /, *args: Any, **kwargs: Any) -> Self:
        """Store a job for a worker to run, and return it."""
        return cls.using().enqueue(*args, **kwargs)

    @classmethod
    async def aenqueue(cls, /, *args: Any, **kwargs: Any) -> Self:
        return await sync_to_async(cls.enqueue)(*args, **kwargs)

    @classmethod
    def run_now(cls, /, *args: Any, **kwargs: Any) -> BatchJobExecution:
        """Run a job in this process, with no Redis, and return its last execution."""
        return cls.using().run_now(*args, **kwargs)

    @classmethod
    def has_work(cls) -> bool:
        return bool(cls.steps) or cls.perform is not ContinuableJob.perform

    def __setattr__(self, name: str, value: Any) -> None:
        # "self.state |= ..." assigns the object that is already there.
        if (
            self._continuation
            and name in _field_names(type(self))
            and not (name == "state" and value is self.state)
        ):
            raise InvalidStepError(
                f"self.{name} belongs to the job's own row, which is the runner's while the "
                "job runs. Use another name, or a key of self.state inside a step."
            )
        super().__setattr__(name, value)


@cache
def _field_names(job_type: type[ContinuableJob]) -> frozenset[str]:
    """Return the names of the row's columns, and of its history."""
    fields = job_type._meta.concrete_fields
    columns = (name for field in fields for name in (field.name, field.attname))
    return frozenset({*columns, "errors", "events", "executions", "progress"})


def _register(sender: type, **kwargs: Any) -> None:
    # Migrations build stand-ins for job types, in a module of this name.
    if issubclass(sender, ContinuableJob) and sender.__module__ != "__fake__":
        if "job_type" not in vars(sender):
            sender.job_type = sender._meta.label
        registry.register(sender)


class_prepared.connect(_register)
