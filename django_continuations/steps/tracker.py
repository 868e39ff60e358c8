"""Keeps one step's position as it runs: cursor, loops, state and skipped items, in agreement."""

from collections.abc import Iterator
from contextlib import contextmanager
from time import monotonic
from typing import TYPE_CHECKING, Any

from django_continuations import db, serialization
from django_continuations.exceptions import InvalidStepError, InvalidValueError
from django_continuations.steps.loops import Loop, Loops
from django_continuations.steps.position import Moment, Position, Report, Skip

if TYPE_CHECKING:
    from django_continuations.steps.continuation import Continuation

# From this size on, snapshots of the state may take a twentieth of the time and no more.
LARGE_STATE_BYTES = 16 * 1024
SNAPSHOT_SPACING = 20
LAG_PATIENCE_SECONDS = 0.25

UNCHANGED: Any = object()


class Tracker:
    def __init__(
        self, continuation: "Continuation", name: str, start: Any, entry: Position
    ) -> None:
        self.continuation = continuation
        self.connections = continuation.connections
        self.state = continuation.state
        self.name = name
        self.start = start
        self.entry = entry
        self.cursor = entry.cursor
        beside = {"after": entry.cursor, "done": entry.report and entry.report.done}
        self.loops = Loops(entry.loops and beside | entry.loops)
        self.moved_by_hand = False
        self.resumed_by_hand = not entry.loops and entry.cursor not in (None, start)
        self.items = 0
        self.checkpoints = 0
        # False only while adding one to the cursor is all that a checkpoint has to do.
        self.careful = True
        self.closed = False
        self.abandoned_item: Any = None
        self.skipping_outside_loops = False

        self.skip_count = entry.skip_count
        # A skip is saved only with a position that is past its item, so it is recorded once.
        self.skips_in_hand: list[tuple[int, Skip]] = []
        self.unsaved_skips: list[Skip] = []

        self.reported: tuple[int, int | None] | None = None
        self.timed_from = monotonic()
        if entry.report:
            self.timed_from -= entry.report.seconds
            if not entry.loops:
                self.reported = entry.report.done, entry.report.total

        # The last position that agrees with the snapshot, while snapshots are being spaced out.
        self._held: Position | None = None
        self._next_snapshot = 0.0

    @property
    def advanced(self) -> bool:
        return bool(self.items) or (self.moved_by_hand and self.cursor != self.entry.cursor)

    def shown_cursor(self, passing: Loop | None = None) -> Any:
        """Return the cursor. That of a loop is the key or line of its last finished item."""
        loop = self.loops.outermost
        if loop is None or not loop.method:
            return self.cursor
        return loop.label(loop.reach(passing)[0])

    def position(self) -> Position:
        """Return the position at the latest checkpoint."""
        return self._lagging() or self._position(self.state.snapshot)

    def position_now(self) -> Position:
        """Return the position with every change to the state, as at the end of the step."""
        # Comparing would miss a nested value that gave way to an equal one of another type.
        state = self.state
        return self._position(
            serialization.copy(dict(state)) if state.may_differ else state.snapshot
        )

    def last_item(self) -> Any:
        """Return the key or line of the item that an error happened on."""
        return self.loops.item_in_hand() if self.abandoned_item is None else self.abandoned_item

    def on_state_change(self) -> None:
        self.careful = True

    def check(self, what: str = "A checkpoint") -> None:
        """Raise unless the position may move."""
        if self.continuation.halt:
            raise self.continuation.halt
        if self.closed:
            raise InvalidStepError(f"The Step of {self.name!r} was used after its step ended.")
        db.refuse_transaction(self.connections, what)

    def own_cursor(self, value: Any) -> Any:
        """Return a private copy of a cursor that the step gave."""
        if value is None:
            raise InvalidValueError(
                "A cursor can't be set to None, which means that the step has not started. "
                "When there is no next page, end the step instead."
            )
        if self.loops.outermost:
            raise self.mixed_cursors()
        serialization.check(value)
        return serialization.copy(value)

    def mixed_cursors(self) -> InvalidStepError:
        return InvalidStepError(
            f"Step {self.name!r} has both a cursor of its own and a loop from iterate(), "
            "batches() or querysets(), which keeps the cursor itself. Use one or the other."
        )

    def checkpoint(self, cursor: Any = UNCHANGED, passing: Loop | None = None) -> None:
        """Move to a new cursor, or past a loop's item, then save or stop if it is time to."""
        # Read once: a stop must never find a position whose snapshot was put off.
        due = self.continuation.due
        try:
            if self.state.may_differ:
                self._snapshot(forced=due or self._has_skips_to_pass())
            self._move(cursor, passing)
        except InvalidValueError:
            raise
        except BaseException:
            # A signal's handler broke in, and may have left the state a move ahead of the cursor.
            self.continuation.in_doubt = True
            raise
        self._carry_on(due)

    def checkpoint_in_item(self) -> None:
        """Save or stop without moving: what the item has done to the state doesn't count yet."""
        now = self.continuation.attended_at = monotonic()
        # A stop would drop the rest of a committed item, or repeat those since a lagging position.
        waits_for_end = self.loops.open[-1].committed or (
            now < self._next_snapshot + LAG_PATIENCE_SECONDS and self._lagging()
        )
        self._carry_on(self.continuation.due and not waits_for_end)

    def before_wait(self) -> None:
        """Keep what was done since the last checkpoint, unless its item is to be done again."""
        loops = self.loops.open
        if loops[-1].committed if loops else self.abandoned_item is None:
            self._snapshot(forced=True)
            self._move(UNCHANGED, None)

    def before_loop(self) -> None:
        """Keep what a broken-off loop did in its last item, since no resume goes back there."""
        depth = len(self.loops.open)
        if not depth or self.loops.open[-1].loops_reached:
            self._snapshot(forced=not depth or self._has_skips_to_pass())
            self._pass_skips(depth + 1)

    @contextmanager
    def atomic(self, cursor: Any) -> Iterator[None]:
        self.check("step.atomic()")
        if cursor is not UNCHANGED:
            cursor = self.own_cursor(cursor)
        loop = self.loops.open[-1] if self.loops.open else None
        if loop and loop.committed:
            raise InvalidStepError(
                "An item can have only one step.atomic() block, because its commit finishes "
                "the item. Put the work in one block."
            )
        roll_back_state = self.state.savepoint()
        is_committed = False

        def committed() -> None:
            nonlocal is_committed
            is_committed = True
            self.state.accept(position.state)
            self._held = None
            self._move(cursor, loop)
            self.unsaved_skips = []
            if loop:
                loop.committed = True

        try:
            with self.continuation.commit(committed) as about_to_commit:
                yield
                if loop:
                    loop.refuse_unreached()
                position = self._position(self.state.current(), cursor, loop)
                skips = self._skips_from(len(self.loops.open))
                position.skip_count += len(skips)
                self.continuation.observe(Moment.BEFORE_COMMIT, position, loop.size if loop else 0)
                self.continuation.journal.save(position, self.unsaved_skips + skips)
                about_to_commit()
        except BaseException:
            # An on_commit() hook can raise, too.
            if not is_committed:
                roll_back_state()
            raise
        self.continuation.observe(Moment.AFTER_COMMIT, position)
        if loop is None:
            self.checkpoint()

    def _lagging(self) -> Position | None:
        """Return the held position, unless the step has never changed the state."""
        return None if self._held and self.state.has_stayed(self.entry.state) else self._held

    def _has_skips_to_pass(self) -> bool:
        return bool(self.skips_in_hand and self._skips_from(len(self.loops.open)))

    def _skips_from(self, depth: int) -> list[Skip]:
        return [skip for level, skip in self.skips_in_hand if level >= depth]

    def _pass_skips(self, depth: int) -> None:
        passed = self._skips_from(depth)
        self.skips_in_hand = [(level, skip) for level, skip in self.skips_in_hand if level < depth]
        self.unsaved_skips += passed
        self.skip_count += len(passed)

    def _move(self, cursor: Any, passing: Loop | None) -> None:
        if passing:
            passing.pass_item()
            self.items += passing.size
        elif cursor is not UNCHANGED:
            self.cursor = cursor
            self.moved_by_hand = True
        if self.skips_in_hand:
            self._pass_skips(len(self.loops.open))

    def _carry_on(self, due: bool) -> None:
        self.checkpoints += 1
        self.abandoned_item = None
        if due:
            self.continuation.attend(Moment.CHECKPOINT)
        self.careful = not (self.moved_by_hand and type(self.cursor) is int) or (
            self.state.may_differ or bool(self.skips_in_hand)
        )
        # Checked last, since another thread may have asked for attention in the meantime.
        if self.continuation.due:
            self.careful = True

    def _snapshot(self, *, forced: bool) -> None:
        if self.continuation.journal.state_bytes < LARGE_STATE_BYTES:
            self.state.accept(self.state.current())
        elif (began := monotonic()) >= self._next_snapshot or forced:
            self.state.accept(self.state.current())
            self._next_snapshot = began + (monotonic() - began) * SNAPSHOT_SPACING
        else:
            self._held = self._held or self._position(self.state.snapshot)
            return
        self._held = None

    def _position(
        self, state: dict[str, Any], cursor: Any = UNCHANGED, passing: Loop | None = None
    ) -> Position:
        loop = self.loops.outermost
        counts = self.reported or (loop and (loop.reach(passing)[1], loop.plan.total))
        shown = self.shown_cursor(passing) if cursor is UNCHANGED else cursor
        loops = loop and loop.dump(passing)
        if loops and loops["after"] is shown and not self.reported:
            # The cursor and the report hold these. Without them, most saves leave the loops alone.
            del loops["after"], loops["done"]
        return Position(
            steps_done=self.entry.steps_done,
            step=self.name,
            cursor=shown,
            loops=loops,
            state=state,
            skip_count=self.skip_count,
            report=Report(self.name, *counts, monotonic() - self.timed_from) if counts else None,
            repeatable=self.entry.repeatable,
            shared=self.entry.shared,
            advanced=self.continuation.has_completed_step
            or bool(passing)
            or (self.advanced if cursor is UNCHANGED else cursor != self.entry.cursor),
        )
