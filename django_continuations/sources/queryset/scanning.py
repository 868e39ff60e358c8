"""Reading a range of keys piece by piece, so that no statement's cost grows with the table."""

from collections.abc import Callable
from time import monotonic
from typing import Any, NamedTuple

from django_continuations.sources.base import Key
from django_continuations.sources.queryset import statements
from django_continuations.sources.queryset.keyset import KeyRange, Keyset
from django_continuations.sources.queryset.table import FEW_ROWS, Table

# How long one statement, or one batch's locks, should last.
TARGET_SECONDS = 0.05


class Piece(NamedTuple):
    """What one read found."""

    keys: list[Key]
    """Every key, or just the last if nothing needs the others."""
    size: int
    is_full: bool
    content: Any = None


class TimedSize:
    """A size that follows how long its work takes."""

    def __init__(self, least: int, most: int, growth: int) -> None:
        self.value = self._least = min(least, most)
        self._most, self._growth = most, growth
        self._target = TARGET_SECONDS
        # What the least size takes. Where that is mostly a fixed cost, shrinking wouldn't help.
        self._overhead = 0.0

    def adjust(self, seconds: float, *, may_grow: bool = True) -> None:
        self._overhead = seconds if self.value == self._least else min(self._overhead, seconds)
        budget = max(self._target, 1.5 * self._overhead)
        factor = min(budget / max(seconds, 1e-6), self._growth if may_grow else 1)
        self.value = max(self._least, min(int(self.value * factor), self._most))

    def cut(self, seconds: float) -> None:
        """Shrink after work that was ended at a time limit, and stay well within that limit."""
        self.value = max(1, self.value // self._growth)
        self._least = min(self._least, self.value)
        self._target = min(self._target, seconds / 4)
        self._overhead = 0.0


class Scan:
    """Moves through a range. A filter is tried on one window of the table's keys at a time."""

    def __init__(self, table: Table, keyset: Keyset, rest: KeyRange | None) -> None:
        self.rest = rest
        """What hasn't been read yet."""
        self._table, self._keyset = table, keyset
        self._width = TimedSize(FEW_ROWS, 2**62, growth=8)
        self._has_timed_out = False
        self._window_end: Key | None = None
        self._may_be_in_gap = True

    def read(self, reader: Callable[[KeyRange, int], Piece], size: int) -> Piece:
        """Read up to ``size`` more rows. A piece may be empty though there are more to come."""
        rest = self.rest
        assert rest is not None
        is_windowed = self._is_windowed()
        while True:
            began = monotonic()
            try:
                with statements.catching_timeouts(self._table.matching.db):
                    end = self._end_of_window(rest) if is_windowed else rest.last
                    piece = reader(rest._replace(last=end), size)
                break
            except statements.StatementTimeout:
                if not self._table.is_in_index_order or self._width.value == 1:
                    raise
                self._width.cut(monotonic() - began)
                self._window_end = None
                is_windowed = self._has_timed_out = True
        self._width.adjust(monotonic() - began, may_grow=not piece.is_full)
        reached = piece.keys[-1] if piece.is_full else end
        self._window_end = None if reached == end else end
        self._may_be_in_gap = not piece.size
        self.skip_to(reached)
        return piece

    def skip_to(self, key: Key) -> None:
        self.rest = self.rest and self.rest.beyond(key)

    def _is_windowed(self) -> bool:
        # Finding the end of a window of other keys than numbers costs as much as an indexed read.
        pays = self._table.needs_scan or self._keyset.is_numbered
        return self._has_timed_out or (pays and self._table.needs_windows)

    def _end_of_window(self, rest: KeyRange) -> Key:
        table, keyset, width = self._table, self._keyset, self._width.value
        if keyset.is_numbered:
            start = rest.after
            if self._may_be_in_gap:
                start = keyset.nth(table.all, rest, 0)
            if start is None or abs(rest.last - start) <= width:
                return rest.last
            return start + (width if start < rest.last else -width)
        if self._window_end is not None:
            return self._window_end
        end = keyset.nth(table.all if self._has_timed_out else table.indexed, rest, width - 1)
        return rest.last if end is None else end
