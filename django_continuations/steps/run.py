"""One step as it runs: keeps its cursor, the state and its records in agreement."""

import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from time import monotonic
from typing import TYPE_CHECKING, Any, NamedTuple

from django_continuations import db, serialization
from django_continuations.exceptions import InvalidStepError, InvalidValueError
from django_continuations.steps.checkpoint import Checkpoint, Record, StepProgress
from django_continuations.steps.cursors import LoopFrame, LoopStack, ManualCursor, Mark, Status
from django_continuations.steps.output import Target, Written

if TYPE_CHECKING:
    from django_continuations.steps.continuation import Continuation

# From this size on, snapshots of the state may take a twentieth of the time and no more.
LARGE_STATE_BYTES = 16 * 1024
SNAPSHOT_SPACING = 20
LAG_PATIENCE_SECONDS = 0.25

UNCHANGED: Any = object()


class Move(NamedTuple):
    """A change of position, with the records of the work that it passes."""

    records: Sequence[Record] = ()
    cursor: Any = UNCHANGED
    loop: LoopFrame | None = None
    mark: Mark = Mark()
    ends_item: bool = False
    """Whether the records include those of the item in hand."""


STAY = Move()


class StepRun:
    """Every change of position is a ``Move``.

    ``propose`` gives the checkpoint that a move would lead to, and ``accept`` makes the move: at
    once for a checkpoint, and after the commit for a transaction.
    """

    def __init__(self, continuation: Continuation, entry: Checkpoint, start: Any) -> None:
        assert entry.step is not None
        self.continuation = continuation
        self.state = continuation.state
        self.name = entry.step
        self.start = start
        self.entry = entry
        self.manual = ManualCursor(
            entry.cursor, not entry.loops and entry.cursor not in (None, start)
        )
        in_columns = {"after": entry.cursor, "done": entry.progress and entry.progress.done}
        self.loops = LoopStack(entry.loops and in_columns | entry.loops)
        # True when advance() has more to do than to add one to the cursor.
        self.needs_slow_path = True
        self.outputs: dict[str, Target] = {}
        self.items_finished = 0
        self.checkpoints_passed = 0
        self._has_ended = False
        self._handled_outside = sys.exception()
        # While the step handles an error, saves leave out what the abandoned item has done.
        self._holds_back_item = False
        self._state_at_abandon: dict[str, Any] | None = None

        self._saved = entry
        self._unsaved: list[Record] = []
        # Code that leads up to a loop runs again on resume, so its records wait for the step's end.
        self._lead_in: list[Record] = []
        # While snapshots of a large state are spaced out, the last checkpoint that has one.
        self._lagging: Checkpoint | None = None
        self._lagging_records = 0
        self._next_snapshot = 0.0

        progress = entry.progress
        self._reported = (progress.done, progress.total) if progress and not entry.loops else None
        self._timed_from = monotonic() - (progress.seconds if progress else 0.0)

    # Reading

    @property
    def advanced(self) -> bool:
        moved_by_hand = self.manual.is_used and self.manual.value != self.entry.cursor
        return moved_by_hand or self.items_finished > 0

    def cursor(self, move: Move = STAY) -> Any:
        """Return the cursor. That of a loop is the key or line of its last finished item."""
        loop = self.loops.outermost
        if loop is None or loop.source is None:
            return self.manual.value if move.cursor is UNCHANGED else move.cursor
        return loop.label((move.mark if loop is move.loop else loop.mark).after)

    def latest(self) -> Checkpoint:
        """Return the last checkpoint that the step has passed."""
        return self._lag() or self.propose(STAY, self.state.snapshot)

    def propose(self, move: Move, state: dict[str, Any]) -> Checkpoint:
        cursor, loop = self.cursor(move), self.loops.outermost
        loops = loop and self.loops.top_level.dump(move.loop, move.mark)
        progress, seconds = None, monotonic() - self._timed_from
        if self._reported:
            progress = StepProgress(self.name, *self._reported, seconds)
        elif loop and loops:
            plan = loop.plan
            progress = StepProgress(self.name, loops["done"], plan.total, seconds, plan.is_estimate)
            if loops["after"] is cursor:
                # Columns of their own hold these. Without them, most saves leave the loops alone.
                del loops["after"], loops["done"]
        is_moved = self.advanced if move.cursor is UNCHANGED else cursor != self.entry.cursor
        checkpoint = Checkpoint(
            steps_done=self.entry.steps_done,
            step=self.name,
            cursor=cursor,
            loops=loops,
            state=state,
            counts=self._saved.counts,
            skip_count=self._saved.skip_count,
            progress=progress,
            repeatable=self.entry.repeatable,
            advanced=is_moved or move.loop is not None or self.continuation.has_completed_step,
            shared=self.entry.shared,
        )
        if self._unsaved or move.records:
            return checkpoint.adding([*self._unsaved, *move.records])
        return checkpoint

    def completion(self) -> Checkpoint:
        """Return the step's last checkpoint, with all that it has done since the one before."""
        self.loops.top_level.refuse_unreached()
        self.leave_broken_off()
        abandoned = self.loops.abandoned_records()
        # A file exists even if the item that opened it was rolled back.
        opened = [Written((target, (0, 0), ())) for target in self.outputs.values()]
        move = Move([*self._lead_in, *abandoned, *self.loops.root.records, *opened])
        # Comparing would miss a nested value that gave way to an equal one of another type.
        state = self.state
        snapshot = serialization.copy(dict(state)) if state.may_differ else state.snapshot
        last = self.propose(move, snapshot)
        progress, loop = last.progress, self.loops.outermost
        if progress and progress.is_estimate and loop and loop.status is Status.BETWEEN_ITEMS:
            # A loop that has reached its end has counted its rows.
            return last._replace(progress=progress._replace(total=progress.done, is_estimate=False))
        return last

    def check(self, what: str = "A checkpoint") -> None:
        """Raise unless the position may move."""
        if self.continuation.halt:
            raise self.continuation.halt
        self.refuse_after_end()
        db.refuse_transaction(self.continuation.connections, what)

    def refuse_after_end(self) -> None:
        if self._has_ended:
            raise InvalidStepError(f"The Step of {self.name!r} was used after its step ended.")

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

    # Moving

    def add(self, record: Record) -> None:
        """Keep a record with the item in hand, to be saved once the position is past it."""
        self.refuse_after_end()
        self.leave_broken_off()
        self.loops.innermost.records.append(record)
        self.needs_slow_path = True

    def next_move(self, cursor: Any = UNCHANGED) -> Move:
        """Return the move past the item in hand or, outside loops, to a cursor."""
        loops = self.loops
        loop = loops.innermost
        records = loop.records
        if loops.abandoned and not self._holds_back_item:
            records = [*loops.abandoned_records(), *records]
        if not loops.open:
            return Move(records, cursor, ends_item=True)
        if nested := loop.nested:
            nested.refuse_unreached()
        mark = loop.mark if loop.is_committed else loop.past_item
        return Move(records, UNCHANGED, loop, mark, ends_item=True)

    def accept(self, move: Move, status: Status = Status.BETWEEN_ITEMS) -> None:
        if move.records:
            self._unsaved += move.records
            if move.ends_item:
                self.loops.innermost.release_records()
        if self.loops.abandoned and not self._holds_back_item:
            self.loops.forget_abandoned()
            self._state_at_abandon = None
        if loop := move.loop:
            self.items_finished += move.mark.done - loop.mark.done or move.mark != loop.mark
            loop.move_to(move.mark, status)
        elif move.cursor is not UNCHANGED:
            self.manual = ManualCursor(move.cursor, True)

    def checkpoint(self, move: Move) -> None:
        """Make a move, then save or stop if it is time to."""
        # Read once: a stop must never find a position whose snapshot was put off.
        is_flushing = self.continuation.flush_requested
        self._accept_with_state(move, forced=is_flushing)
        self._carry_on(is_flushing)

    def checkpoint_in_item(self) -> None:
        """Save or stop without moving: what the item has done so far doesn't count yet."""
        self.continuation.note_checkpoint()
        loops = [self.loops.innermost, *self.loops.abandoned]
        # A stop would drop the code behind a commit, or repeat the items since a lagging snapshot.
        must_go_on = any(loop.key == loop.mark.after for loop in loops) or (
            monotonic() < self._next_snapshot + LAG_PATIENCE_SECONDS and self._lag()
        )
        self._carry_on(self.continuation.flush_requested and not must_go_on)

    @contextmanager
    def transaction(self, move: Callable[[], Move], status: Status) -> Iterator[None]:
        """Commit the block's work together with a move, which is asked for at the block's end."""
        roll_back_state = self.state.savepoint()
        records = self.loops.innermost.records
        record_count, is_committed = len(records), False

        def committed() -> None:
            nonlocal is_committed
            is_committed = True
            self.state.accept(checkpoint.state, differs=self._holds_back_item)
            self.accept(made, status)
            self._lagging = None
            self.mark_saved(checkpoint)

        try:
            with self.continuation.commit(committed) as about_to_commit:
                yield
                made = move()
                checkpoint = self.propose(made, self._state_to_save())
                self.save_in_transaction(checkpoint, made)
                about_to_commit()
        except BaseException:
            # An on_commit() hook can raise, too.
            if not is_committed:
                roll_back_state()
                del records[record_count:]
            raise

    def save_in_transaction(self, checkpoint: Checkpoint, move: Move) -> None:
        self.continuation.save_with_work(checkpoint)

    def mark_saved(self, checkpoint: Checkpoint) -> None:
        is_lagging = checkpoint is self._lagging
        self._unsaved = self._unsaved[self._lagging_records :] if is_lagging else []
        self._saved, self._lagging_records = checkpoint, 0
        if self._lagging:
            self._lagging = checkpoint._replace(records=())

    # What a break or an error has left

    def leave_loop(self, loop: LoopFrame) -> None:
        self.loops.leave(loop)
        if self.loops.abandoned[-1:] == [loop] and not self.loops.open:
            with suppress(InvalidValueError):
                self._state_at_abandon = self._state_at_abandon or self.state.current()

    def leave_broken_off(self) -> None:
        if loop := self.loops.broken_off():
            self.leave_loop(loop)

    def repeat_counted(self, loop: LoopFrame) -> None:
        """Begin an item that was abandoned before. If it is again, it must not count twice."""
        roll_back_state, items_finished = self.state.savepoint(), self.items_finished

        def undo_state() -> None:
            # What the items of its inner loops have done since stands.
            if self.items_finished == items_finished and not self._has_ended:
                roll_back_state()

        loop.repeat_counted(undo_state)

    def close_abandoned_loop(self) -> None:
        """At a checkpoint outside the loops, count the abandoned item, as the step has gone on."""
        if self.loops.abandoned:
            # The step may yet raise the error that it is handling, to have the item done again.
            is_handling = sys.exception() is not self._handled_outside
            # A lagging snapshot can't tell the item's changes from those of the items before it.
            self._holds_back_item = is_handling and not self._lagging
            if not self._holds_back_item:
                self._count_abandoned(close=not is_handling, forced=True)

    def before_loop(self) -> None:
        """Keep what the loop before did in its last item, since no resume goes back there."""
        is_outermost, self._holds_back_item = not self.loops.open, False
        if is_outermost or self.loops.siblings().reached:
            self._count_abandoned(close=False, forced=is_outermost)

    def _count_abandoned(self, *, close: bool, forced: bool) -> None:
        loops = self.loops.abandoned
        self._accept_with_state(Move(self.loops.abandoned_records()), forced=forced)
        for loop in loops:
            loop.count_abandoned_item(close=close and loop is loops[-1])

    def _state_to_save(self) -> dict[str, Any]:
        if not self._holds_back_item:
            return self.state.current()
        left = self._state_at_abandon
        return self.state.changes_since(self.state.current() if left is None else left)

    def take_output_before_loop(self, *, is_new: bool) -> None:
        """Save what was written before a loop ahead of its items, and only the first time."""
        records = self.loops.innermost.records
        if is_new:
            self._unsaved += [record for record in records if type(record) is Written]
        records[:] = [record for record in records if type(record) is not Written]

    def hold_lead_in(self) -> None:
        self._lead_in += self.loops.root.release_records()

    def before_wait(self) -> None:
        """Keep what was done since the last checkpoint, unless its item is to be done again."""
        loops = self.loops
        if loops.innermost.is_committed if loops.open else not loops.abandoned:
            self._accept_with_state(self.next_move(), forced=True)

    def reopen_loop(self) -> None:
        """After an error or a wait, go on from the abandoned item, as the step may expect."""
        if (loop := self.loops.outermost) and loop.source:
            loop.reopen()

    # Progress

    def report(self, done: int, total: int | None, seconds: float | None = None) -> None:
        self._reported = done, total
        if seconds is not None:
            self._timed_from = monotonic() - seconds

    def restart_progress(self) -> None:
        self._reported, self._timed_from = None, monotonic()

    def leave_fast_path(self) -> None:
        self.needs_slow_path = True

    def before_state_change(self) -> None:
        self.needs_slow_path = True
        self.leave_broken_off()

    def end(self) -> None:
        self._has_ended = self.needs_slow_path = True

    def _carry_on(self, is_flushing: bool) -> None:
        self.checkpoints_passed += 1
        if is_flushing:
            self.continuation.flush()
        if self.manual.is_used:
            self.needs_slow_path = type(self.manual.value) is not int or self.state.may_differ
            # Checked last, since another thread may have asked for a flush in the meantime.
            if self.continuation.flush_requested:
                self.needs_slow_path = True

    def _accept_with_state(self, move: Move, *, forced: bool) -> None:
        try:
            if self.state.may_differ:
                self._snapshot(forced)
            self.accept(move)
        except InvalidValueError:
            raise
        except BaseException:
            # A signal's handler broke in, and may have left the state a move ahead of the cursor.
            self.continuation.distrust_memory()
            raise

    def _snapshot(self, forced: bool) -> None:
        if self._holds_back_item:
            self.state.accept(self._state_to_save(), differs=True)
        elif self.continuation.store.state_bytes < LARGE_STATE_BYTES:
            self.state.accept(self.state.current())
        elif (began := monotonic()) >= self._next_snapshot or forced:
            self.state.accept(self.state.current())
            self._next_snapshot = began + (monotonic() - began) * SNAPSHOT_SPACING
        else:
            if not self._lagging:
                self._lagging = self.propose(STAY, self.state.snapshot)
                self._lagging_records = len(self._unsaved)
            return
        self._lagging = None

    def _lag(self) -> Checkpoint | None:
        """Return the lagging checkpoint, unless the step has never changed the state."""
        return None if self._lagging and self.state.has_stayed(self.entry.state) else self._lagging
