"""What is saved of a job's progress, and what the steps need from whoever saves it."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any, NamedTuple, Protocol

from django_continuations.sources.base import Plan, Source


class Reason(StrEnum):
    """Why an execution was interrupted."""

    STOPPING = "stopping"
    ISOLATING = "isolating"
    TIME_SLICE = "time_slice"
    WAITING = "waiting"
    SHARING = "sharing"
    PAUSED = "paused"
    CANCELLED = "cancelled"
    # The last two end an execution without being recorded as interruptions.
    SHARE_DONE = "share_done"
    REPLACED = "replaced"


class Report(NamedTuple):
    """A step's progress."""

    step: str
    done: int
    total: int | None
    seconds: float


class Skip(NamedTuple):
    step: str
    key: Any
    message: str


class Share(NamedTuple):
    """The part of a partitioned step that a child job runs."""

    step: str
    number: int
    of: int


@dataclass(slots=True)
class Position:
    """Everything that a resume needs. Its parts agree with one another, and never change."""

    steps_done: int = 0
    step: str | None = None
    cursor: Any = None
    loops: Any = None
    state: dict[str, Any] = field(default_factory=dict)
    skip_count: int = 0
    report: Report | None = None
    repeatable: bool = True
    advanced: bool = False
    # The step has been handed to shares.
    shared: bool = False


class Moment(StrEnum):
    """The points at which the test helpers can step in."""

    CHECKPOINT = "checkpoint"
    BEFORE_COMMIT = "before_commit"
    AFTER_COMMIT = "after_commit"
    BEFORE_COMPLETION = "before_completion"
    BETWEEN_STEPS = "between_steps"
    BEFORE_SUCCESS = "before_success"


class Point(NamedTuple):
    moment: Moment
    step: str
    position: Position
    items: int
    """How many items the step's loops, at any depth, have finished in this execution."""


class Sharing(Protocol):
    def finished(self, step: str) -> Report | None:
        """Return the shares' joint progress if they have all succeeded."""

    def plan(self, loop: int, source: Source[Any]) -> Plan:
        """Return this share's part of a loop. The first share to get there splits it for all."""

    def skips_of_others(self) -> int: ...


class ProgressStore(Protocol):
    """Writes for one execution. Each write raises ``Interrupt`` once the job is another's."""

    state_bytes: int
    """The size of the state when it was last written."""

    @property
    def sharing(self) -> Sharing: ...

    def transaction(self, committed: Callable[[], None]) -> AbstractContextManager[None]:
        """Open a transaction that calls ``committed`` before any of the job's own hooks."""

    def is_foreign(self, connection: object) -> bool:
        """Tell whether a connection is another than the one that positions are saved on."""

    def save(self, position: Position, skips: Sequence[Skip]) -> None: ...

    def start_step(self, position: Position, *, resumed: bool) -> None: ...

    def complete_step(self, name: str, position: Position, skips: Sequence[Skip]) -> None: ...

    def save_is_due(self) -> bool: ...

    def reason_to_stop(self, advanced: bool) -> Reason | None: ...
