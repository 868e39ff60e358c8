"""The items that have been read and are not finished, which may finish in any order."""

from collections import deque
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from itertools import filterfalse
from typing import Any

from django_continuations.exceptions import Interrupt
from django_continuations.sources.base import Key, NoItem
from django_continuations.steps.checkpoint import Record
from django_continuations.steps.cursors import LoopFrame, Mark
from django_continuations.steps.loop import ResumableLoop
from django_continuations.steps.output import Rank

# In place of an item that is skipped, or whose row is gone.
PASSED_OVER = NoItem()


@dataclass(slots=True, eq=False)
class Task:
    """One item, and what the latest call of the step's function made of it."""

    before: Key | None
    key: Key
    ordinal: int
    item: Any
    """A ``NoItem`` if there is nothing to do but to move past it."""
    records: list[Record]
    has_item: bool = True
    size: int = 1
    calls: int = 0
    is_edited: bool = False
    wrote_to_table: bool = False
    """The call itself changed rows of the table that ``save=`` writes to."""
    state: dict[str, Any] | None = None
    """The job's state as the call left it, if that must wait for the item's commit."""
    error: BaseException | None = None
    wait: Interrupt | None = None

    def start_over(self, item: Any) -> None:
        """Forget the latest call."""
        self.item, self.has_item = item, type(item) is not NoItem
        self.records, self.is_edited, self.wrote_to_table = [], False, False
        self.state = self.error = self.wait = None


class Window:
    """The position is the last key that was read, less the gaps that unfinished items leave.

    So its size is that of the work in hand, however far the rest has run ahead of a slow item.
    """

    def __init__(
        self,
        reader: ResumableLoop[Any],
        loop: LoopFrame,
        entries: Iterator[tuple[Any, ...]],
        *,
        in_turn: bool,
    ) -> None:
        self.loop, self.source = loop, reader.source
        self._reader, self._entries = reader, entries
        self._unfinished: dict[Task, None] = {}
        self._returned: deque[Task] = deque()
        # Those that read_again() has asked for, and the entries that will renew them.
        self._outdated: set[Task] = set()
        self._second_reading = entries
        self._last_read, self._done = loop.mark.last_read, loop.mark.done
        self._shared_rank = (1, self._done) if in_turn else None
        self._next_ordinal = self._done + sum(gap[-1] for gap in loop.mark.ahead[1:])
        for gap in loop.mark.ahead[1:]:
            self._read_gap(*gap)

    def take(self) -> Task | None:
        if self._returned:
            task = self._returned.popleft()
            if task in self._outdated:
                self._outdated.remove(task)
                self._fill(task, next(new for key, new in self._second_reading if key == task.key))
            return task
        for key, item in self._entries:
            task = self._add(self._last_read, key, self._next_ordinal, item)
            self._last_read = key
            self._next_ordinal += task.size
            return task
        return None

    def put_back(self, tasks: list[Task]) -> None:
        self._returned.extendleft(reversed(tasks))

    def read_again(self) -> None:
        """Have the items that were put back read anew as each is taken.

        A spreadsheet's form may have looked at the work of a transaction that has rolled back.
        """
        tasks = [task for task in self._returned if task.has_item or task.item.rejection]
        self._outdated = {task for task in tasks if not task.error}
        if self._outdated:
            self._second_reading = self.source.items(self.loop.plan, tasks[0].before)

    def rank(self, task: Task) -> Rank:
        """Return where an item's part goes in an output. In turn, one rank serves them all."""
        return self._shared_rank or (1, task.ordinal)

    def mark_past(self, tasks: Collection[Task]) -> Mark:
        """Return the position as it will be once these have finished."""
        finishing, last_read = set(tasks), self._last_read
        # Each holds the key before it, its last key, its first item's ordinal and its length.
        gaps: list[tuple[Any, ...]] = []
        for task in filterfalse(finishing.__contains__, self._unfinished):
            if gaps and gaps[-1][1] == task.before:
                before, _, ordinal, size = gaps[-1]
                gaps[-1] = before, task.key, ordinal, size + task.size
            else:
                gaps.append((task.before, task.key, task.ordinal, task.size))
        if gaps and gaps[-1][1] == last_read:
            last_read = gaps.pop()[0]
        done = self._done + sum([task.size for task in tasks])
        return Mark(gaps[0][0], done, (last_read, *gaps)) if gaps else Mark(last_read, done)

    def finish(self, tasks: Collection[Task]) -> None:
        for task in tasks:
            del self._unfinished[task]
            self._done += task.size

    def _add(self, before: Key | None, key: Key, ordinal: int, item: Any) -> Task:
        task = Task(before, key, ordinal, item, [])
        if type(item) is NoItem:
            self._fill(task, item)
            task.size = int(item.rejection is not None)
        self._unfinished[task] = None
        return task

    def _fill(self, task: Task, item: Any) -> None:
        task.start_over(item)
        if not task.has_item:
            task.records = self._reader.rejection(task.key, item, self.rank(task))

    def _read_gap(self, before: Key, last: Key, ordinal: int, size: int) -> None:
        source, found = self.source, 0
        for key, item in source.items(source.narrow(self.loop.plan, last), before):
            task = self._add(before, key, ordinal + min(found, max(size - 1, 0)), item)
            self._returned.append(task)
            before, found = key, found + task.size
            if key == last:
                break
        # Rows that have gone count as done, so that no later item takes an earlier one's ordinal.
        self._done += max(size - found, 0)
