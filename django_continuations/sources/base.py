"""What a resumable loop needs from the thing that it walks."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextvars import ContextVar
from typing import Any, NamedTuple, Protocol

from django_continuations.exceptions import InvalidSourceError

# An item's place in its source: an immutable, storable value, and never None.
Key = Any

# Long work with no checkpoint, such as a file's first pass, calls this often. It raises to stop.
stop_check: ContextVar[Callable[[], None]] = ContextVar("stop_check", default=lambda: None)


class NoItem(NamedTuple):
    """Stands in an item's place. The position moves to its key, unseen by the job's code."""

    rejection: str | None = None
    """Why the source refused the row at this key, which is then recorded as skipped."""


class RejectedRows(NamedTuple):
    """Skipped rows of a file, as rejected.csv will hold them."""

    header: list[str]
    rows: list[list[str]]
    delimiter: str
    encoding: str


class StaleItem(BaseException):
    """Ends a ``save()`` that would undo another's write. ``except Exception`` lets it pass."""

    def __init__(self, item: Any, fresh: Any) -> None:
        super().__init__(item)
        self.item = item
        self.fresh = fresh
        """The item as it is now, or None if it is gone or has left the source."""


class Plan(NamedTuple):
    """What a loop fixes when it first begins. It is stored with the loop's position."""

    identity: Any
    """Recognises the source on resume."""

    bounds: Any
    """The stretch of the source to walk."""

    total: int | None
    """How many items that stretch holds, if they were counted."""

    is_estimate: bool = False


class Writer(Protocol):
    """Stores some fields of a source's items, many rows to a statement."""

    def is_edited(self, item: Any) -> bool:
        """Tell whether one of the fields differs from when it was read. Raise if another does."""

    def changes(self, item: Any) -> dict[str, tuple[Any, Any]]:
        """Return the old and the new value of each edited field, by its name."""

    def write(self, items: Sequence[Any]) -> None: ...

    def is_rivalled_by(self, sql: str) -> bool:
        """Tell whether a statement changes or deletes rows of a table that this writes to."""


class Source[Item](ABC):
    """A collection that can be walked from just after any of its items."""

    alias: str | None = None
    """The database on which its rows can be locked and written, if there is one."""

    offers_rejected_rows = False
    """Whether its skipped items go into rejected.csv."""

    @abstractmethod
    def plan(self, *, count: bool) -> Plan:
        """Fix the stretch to walk. Without ``count``, a total that costs extra is left out."""

    @abstractmethod
    def split(self, parts: int) -> list[Plan]:
        """Return ``parts`` counted plans of near-equal size that hold each item once."""

    @abstractmethod
    def verify(self, plan: Plan) -> None:
        """Raise ``SourceChangedError`` unless a stored ``plan`` was made for this source."""

    @abstractmethod
    def items(self, plan: Plan, after: Key | None) -> Iterator[tuple[Key, Item]]:
        """Yield each item that follows ``after``, with its key."""

    @abstractmethod
    def label(self, key: Key) -> Any:
        """Name an item as a person would look it up: its primary key, index or line."""

    def rejected_rows(self, first: Key, last: Key, reason: str) -> RejectedRows:
        """Return the rows from one key to another, each after its number and the reason."""
        raise NotImplementedError

    def narrow(self, plan: Plan, last: Key) -> Plan:
        """Return a plan that ends at ``last``, if that spares the source any reading."""
        return plan

    def is_affected_by(self, sql: str, params: Any, item: Item) -> bool:
        """Tell whether a write that was made for ``item`` could have changed other items."""
        return False

    @property
    def reads_other_items(self) -> bool:
        """Whether an item may come with values from another's row, as by a join to its parent."""
        return False

    def protect_saves(self, is_on: bool = True) -> None:
        """Have each item's own ``save()`` refresh it first, or raise ``StaleItem`` on a clash."""

    def check_finished(self, after: Key | None) -> None:
        """Raise ``SourceChangedError`` if a resume from ``after`` could repeat a finished item."""

    def refresh(self, items: Sequence[Item]) -> list[Item]:
        """Lock the items' rows, and bring model instances up to date but for what the job has set.

        Return the items whose rows are gone. The caller has a transaction open on ``alias``.
        """
        return []

    def note_stored(self, items: Sequence[Item]) -> None:
        """At the end of the transaction that refreshed them, learn which edits it has stored."""

    def reread(
        self, entries: Sequence[tuple[Key, Item]], *, always: bool = False
    ) -> dict[Key, Item | None]:
        """Lock the entries' rows, and return a new item for each that has changed since its read.

        A row that is gone, or has left the source, gives None. With ``always``, unchanged rows get
        a new item too. The caller has a transaction open on ``alias``.
        """
        return {}

    def writer(self, fields: Sequence[str]) -> Writer:
        raise InvalidSourceError("save= needs a QuerySet of model instances.")

    def batches(
        self, plan: Plan, after: Key | None, size: int, first_end: Key | None = None
    ) -> Iterator[tuple[Key, int, list[Item]]]:
        """Yield lists of up to ``size`` items, each after its last key and its length.

        With ``first_end``, the first list runs to that key, whatever its length. A ``NoItem`` ends
        the list before it, and is yielded in a list's place.
        """
        batch: list[Item] = []
        last = None
        for key, item in self.items(plan, after):
            if isinstance(item, NoItem):
                if batch:
                    yield last, len(batch), batch
                    batch, first_end = [], None
                yield key, 0, item  # type: ignore[misc]
                continue
            batch.append(item)
            last = key
            if len(batch) == size if first_end is None else key == first_end:
                yield key, len(batch), batch
                batch, first_end = [], None
        if batch:
            yield last, len(batch), batch
