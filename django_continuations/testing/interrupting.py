"""The ``with`` helpers: each stops or crashes a job once, at a point that the test names."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, field
from typing import Any

from django_continuations.execution.runner import Runner
from django_continuations.job import ContinuableJob
from django_continuations.models import BatchJob
from django_continuations.signals import execution_failed
from django_continuations.testing.faults import Moment, Point, crash, observing, stop

__tracebackhide__ = True

CURSORS_SHOWN = 8


def interrupt_during_step(
    job_type: type[ContinuableJob], name: str, cursor: Any = None, *, after_items: int | None = None
) -> AbstractContextManager[None]:
    """Stop a job as a deploy would: at a cursor, after some items, or at the first checkpoint."""
    return _set(Trap(job_type, name, {Moment.CHECKPOINT}, stop, cursor, after_items))


def interrupt_after_step(job_type: type[ContinuableJob], name: str) -> AbstractContextManager[None]:
    """Stop a job as a deploy would, between a step and the next."""
    return _set(Trap(job_type, name, {Moment.BETWEEN_STEPS}, stop))


def crash_during_step(
    job_type: type[ContinuableJob], name: str, cursor: Any = None, *, after_items: int | None = None
) -> AbstractContextManager[None]:
    """End a job's execution as SIGKILL would, just before that position is saved."""
    moments = {Moment.CHECKPOINT, Moment.BEFORE_COMMIT}
    if cursor is None and after_items is None:
        # A step with no checkpoints saves only its completion.
        moments.add(Moment.BEFORE_COMPLETION)
    return _set(Trap(job_type, name, moments, crash, cursor, after_items))


def check_job_type(job_type: object) -> None:
    if not (isinstance(job_type, type) and issubclass(job_type, ContinuableJob)):
        raise TypeError(f"Pass a job type, which is a class, not {job_type!r}.")


@dataclass(eq=False)
class Trap:
    job_type: type[ContinuableJob]
    step: str
    moments: set[Moment]
    spring: Callable[[Runner], None]
    cursor: Any = None
    after_items: int | None = None

    is_sprung: bool = False
    items_by_execution: dict[int, int] = field(default_factory=dict)
    steps_seen: dict[str, None] = field(default_factory=dict)
    cursors_seen: list[Any] = field(default_factory=list)

    def __post_init__(self) -> None:
        check_job_type(self.job_type)
        if not isinstance(self.step, str):
            raise TypeError(f"Pass the step's name, not {self.step!r}.")
        if self.after_items is None:
            return
        if self.cursor is not None:
            raise TypeError("Pass either cursor or after_items, not both.")
        if self.after_items < 1:
            raise ValueError(f"after_items must be at least 1, not {self.after_items!r}.")

    def __call__(self, runner: Runner, point: Point) -> None:
        if self.is_sprung or not isinstance(runner.job, self.job_type):
            return
        self.steps_seen[point.step] = None
        if point.step != self.step or point.moment not in self.moments:
            return
        self.items_by_execution[runner.execution.pk] = point.items
        cursor = point.position.cursor
        if self.cursors_seen[-1:] != [cursor]:
            self.cursors_seen.append(cursor)
        if self.cursor in (None, cursor) and self.items >= (self.after_items or 0):
            self.is_sprung = True
            self.spring(runner)

    @property
    def items(self) -> int:
        return sum(self.items_by_execution.values())

    def miss(self) -> str:
        """Say which point was wanted, and what came in its place."""
        if Moment.BETWEEN_STEPS in self.moments:
            wanted = f"the point after step {self.step!r}"
        elif self.after_items:
            wanted = f"item {self.after_items} of step {self.step!r}"
        elif self.cursor is not None:
            wanted = f"cursor {self.cursor!r} of step {self.step!r}"
        else:
            wanted = f"a checkpoint of step {self.step!r}"
        return f"{self.job_type.__name__} never reached {wanted}. {self._seen()}"

    def _seen(self) -> str:
        if not self.steps_seen:
            return (
                "No job of that type got to a checkpoint or to the end of a step. "
                "Run one inside the with block, as with run_enqueued_jobs()."
            )
        if self.step not in self.steps_seen:
            return f"Steps seen: {', '.join(map(repr, self.steps_seen))}."
        if Moment.BETWEEN_STEPS in self.moments:
            return "That step ran, but no other step followed it in the same execution."
        if not self.cursors_seen:
            return "That step ran, but reached no checkpoint."
        shown = [repr(cursor) for cursor in self.cursors_seen]
        if len(shown) > CURSORS_SHOWN:
            shown[CURSORS_SHOWN // 2 : -CURSORS_SHOWN // 2] = ["..."]
        items = f"Items finished in its loops: {self.items}. " if self.after_items else ""
        return f"{items}Cursors seen: {', '.join(shown)}."


@contextmanager
def _set(trap: Trap) -> Iterator[None]:
    errors: list[str] = []

    def note_error(job: BatchJob, **kwargs: Any) -> None:
        if isinstance(job, trap.job_type):
            errors.append(f"\n{job} raised {job.errors.last()}")

    execution_failed.connect(note_error)
    try:
        with observing(trap):
            yield
    finally:
        execution_failed.disconnect(note_error)
    if not trap.is_sprung:
        raise AssertionError(trap.miss() + "".join(errors[-1:]))
