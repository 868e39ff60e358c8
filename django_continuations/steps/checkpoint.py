"""What is saved of a job's progress, and what the steps need from the store that saves it."""

from collections.abc import Callable, Iterable
from contextlib import AbstractContextManager
from enum import StrEnum
from typing import Any, NamedTuple, Protocol

from django_continuations.sources.base import Plan, Source
from django_continuations.steps.waits import Family


class Reason(StrEnum):
    """Why an execution was interrupted."""

    STOPPING = "stopping"
    ISOLATING = "isolating"
    TIME_SLICE = "time_slice"
    WAITING = "waiting"
    AWAITING_EVENT = "awaiting_event"
    RESTING = "resting"
    SHARING = "sharing"
    JOINING = "joining"
    GIVING_WAY = "giving_way"
    PAUSED = "paused"
    CANCELLED = "cancelled"
    # The last two end an execution without being recorded as interruptions.
    SHARE_DONE = "share_done"
    REPLACED = "replaced"


class StepProgress(NamedTuple):
    step: str
    done: int
    total: int | None
    seconds: float
    is_estimate: bool = False


class Share(NamedTuple):
    """The part of a partitioned step that a child job runs."""

    step: str
    number: int
    of: int


class Skip(NamedTuple):
    step: str
    key: Any
    message: str


class Rejection(Skip):
    """A row that its source refused. It counts towards no limit."""


class Count(NamedTuple):
    name: str
    amount: int


# What an item leaves besides its work, such as a Skip or a Count. It is saved with the first
# checkpoint that is past the item, and so exactly once.
Record = Any


class Checkpoint(NamedTuple):
    """Everything that a resume needs. A save writes this and nothing else."""

    steps_done: int = 0
    step: str | None = None
    cursor: Any = None
    loops: Any = None
    state: dict[str, Any] = {}
    counts: dict[str, int] = {}
    """Those of the step."""
    skip_count: int = 0
    records: tuple[Record, ...] = ()
    """Those since the last save, less the counts, which are added up."""
    progress: StepProgress | None = None
    repeatable: bool = True
    advanced: bool = False
    shared: bool = False
    """Whether the step has been handed to shares."""

    def adding(self, records: Iterable[Record]) -> Checkpoint:
        counts, others = dict(self.counts), []
        for record in records:
            if type(record) is Count:
                counts[record.name] = counts.get(record.name, 0) + record.amount
            else:
                others.append(record)
        skips = sum(type(record) is Skip for record in others)
        return self._replace(
            counts=counts, skip_count=self.skip_count + skips, records=(*self.records, *others)
        )


class Sharing(Protocol):
    def finished(self, step: str) -> tuple[StepProgress, dict[str, int]] | None:
        """Return the shares' joint progress and counts if they have all succeeded."""

    def plan(self, loop: int | str, source: Source[Any]) -> Plan:
        """Return this share's part of a loop. The first share to get there splits it for all."""

    def book_starts(self, step: str, seconds: float, patience: float) -> float:
        """Return how long it is until the step's ``rate`` is free, for any share to use.

        If that is within ``patience``, take ``seconds`` of it from then on.
        """

    def skips_of_others(self) -> int: ...


class Log(Protocol):
    def add(self, step: str, item: Any, level: int, message: str) -> tuple[str, dict[str, Any]]:
        """Keep a line. Return its text with secrets masked, and the fields for a log record."""

    def write(self) -> None:
        """Store the lines so far. No transaction is open."""


class Rests(Protocol):
    duty_cycle: float | None
    """The share of the time that a throttled job may work."""

    longest: float
    """A longer rest gives up the worker."""

    def seconds_left(self) -> float:
        """Return how much longer the job should rest, for its throttle or its ``back_off()``."""


class DryRun(Protocol):
    def roll_back(self) -> None:
        """Undo what this thread has written, unless it is in a transaction."""

    def note_changes(self, item: Any, changes: dict[str, tuple[Any, Any]]) -> None:
        """Offer the old and new values of an item's fields for the report's sample."""


class Store(Protocol):
    """Writes for one execution. Each write raises ``Interrupt`` once the job is another's."""

    connection: Any
    dry_run: DryRun | None
    state_bytes: int
    """The size of the state when it was last written."""

    @property
    def sharing(self) -> Sharing: ...

    @property
    def family(self) -> Family: ...

    @property
    def log(self) -> Log: ...

    @property
    def rests(self) -> Rests: ...

    def transaction(self, committed: Callable[[], None]) -> AbstractContextManager[None]:
        """Open a transaction that calls ``committed`` before any of the job's own hooks."""

    def save(self, checkpoint: Checkpoint) -> None: ...

    def start_step(self, checkpoint: Checkpoint, *, resumed: bool) -> None: ...

    def complete_step(self, checkpoint: Checkpoint) -> None: ...

    def save_is_due(self) -> bool: ...

    def extend_time_slice(self, seconds: float) -> None: ...

    def reason_to_stop(self, advanced: bool) -> Reason | None: ...
