"""One run of a job for ``assert_resumable``, from ``enqueue()`` to ``observe()``."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any
from uuid import UUID, uuid4

from django.db.models import Q

from django_continuations.arguments import discard_files
from django_continuations.execution.runner import Runner
from django_continuations.job import ContinuableJob
from django_continuations.models import BatchJob, BatchJobError, Status, WaitingFor
from django_continuations.testing import faults
from django_continuations.testing.events import Events
from django_continuations.testing.executing import EndlessError, run_until_done
from django_continuations.testing.faults import Moment, Point
from django_continuations.testing.observations import frozen
from django_continuations.testing.sandbox import Sandbox, sandbox
from django_continuations.testing.trials import Fault, Place, Trial

__tracebackhide__ = True

MAX_POINTS = 200_000


@dataclass(frozen=True)
class Subject:
    """What is being tested."""

    job_type: type[ContinuableJob]
    arguments: dict[str, Any]
    observe: Callable[[], object]
    reset: Callable[[], object] | None
    max_rounds: int
    events: Events | None
    # The same in every run, so that idempotency keys are too.
    run_key: UUID = field(default_factory=uuid4)


class RunAbandoned(BaseException):
    """Ends a job that has been seen to be wrong. No option of the job's can retry it."""


class Run:
    def __init__(
        self, subject: Subject, trial: Trial | None = None, max_points: int | None = None
    ) -> None:
        self.subject = subject
        self.trial = trial
        # Each point that the job passed, and whether its step is repeatable.
        self.places: dict[Place, bool] = {}
        # The trial's fault and position in words, once it has happened.
        self.fault = ""
        # Why the job didn't succeed, if it didn't.
        self.problem = ""
        self.observed: Any = None
        self._max_points = max_points or MAX_POINTS
        self._turns: Counter[tuple[str, Moment]] = Counter()

    def perform(self) -> Run:
        subject = self.subject
        with sandbox() as box:
            if subject.reset:
                subject.reset()
            job = subject.job_type.enqueue(**subject.arguments)
            try:
                BatchJob.objects.filter(pk=job.pk).update(run_key=subject.run_key)
                self.problem = self._run_to_end(job, box)
                if not self.problem:
                    self.observed = frozen(subject.observe())
            except Exception as error:
                error.add_note(f"This was in the run with {self.fault or 'no fault'}.")
                raise
            finally:
                discard_files(job.arguments)
        return self

    def _run_to_end(self, job: BatchJob, box: Sandbox) -> str:
        def observer(runner: Runner, point: Point) -> None:
            box.run_commit_hooks()
            if runner.job.pk == job.pk or runner.job.parent_job_id:
                self._pass(runner, point)

        # No other job is run here, so any later one with a parent is below this one.
        family = BatchJob.objects.filter(Q(pk=job.pk) | Q(pk__gt=job.pk, parent_job__isnull=False))
        if self.trial and self.trial.fault == Fault.LATE_CRASH:
            faults.unsaved_steps[self.trial.place.step] = self.trial.place.moment
        try:
            with faults.observing(observer):
                run_until_done(
                    family, self.subject.max_rounds, self.subject.events, box.run_commit_hooks
                )
        except EndlessError as error:
            return f"doesn't end\n\n{error}"
        finally:
            faults.unsaved_steps.clear()
        job.refresh_from_db()
        if self.problem or job.status == Status.SUCCEEDED:
            return self.problem
        if waiting := family.filter(waiting_for=WaitingFor.EVENT).first():
            name = min(waiting.awaited_event_names.values())
            return f"waits for the event {name!r}. Pass events={{{name!r}: its value}}."
        # A child's own error says more than its parent's.
        failed = family.filter(status=Status.FAILED).order_by("id").last()
        cause = failed and BatchJobError.objects.filter(job=failed).last()
        return f"ends as {job.status}\n\n{(cause.traceback or cause) if cause else ''}".rstrip()

    def _pass(self, runner: Runner, point: Point) -> None:
        self._turns[point.step, point.moment] += 1
        place = Place(point.step, point.moment, self._turns[point.step, point.moment])
        self.places[place] = point.position.repeatable
        if len(self.places) > self._max_points:
            self.problem = (
                f"doesn't end\n\nAfter {self._max_points:,} checkpoints and commits it is still "
                f"in step {point.step!r}, at cursor {point.position.cursor!r}."
            )
        if self.problem:
            raise RunAbandoned(self.problem)
        if self.trial and self.trial.place == place:
            share = runner.job.share_index if runner.job.is_share else None
            self.fault = self.trial.describe(point.position.cursor, share)
            faults.unsaved_steps.clear()
            (faults.stop if self.trial.fault == Fault.STOP else faults.crash)(runner)
