"""``step.atomic()``: a transaction that stores the position, on current, locked rows."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any

from django.core.exceptions import ObjectDoesNotExist
from django.db import IntegrityError, connections
from django.db.models import Model

from django_continuations import db
from django_continuations.exceptions import InvalidStepError
from django_continuations.sources.base import Source
from django_continuations.steps.cursors import LoopFrame, Status
from django_continuations.steps.run import UNCHANGED, StepRun


class _RowIsGone(BaseException):
    """The block has saved the loop's row, which somebody has deleted."""


@contextmanager
def atomic(run: StepRun, cursor: Any) -> Iterator[None]:
    run.check("step.atomic()")
    if cursor is not UNCHANGED:
        cursor = run.own_cursor(cursor)
    loops = run.loops
    run.leave_broken_off()
    if loops.innermost.is_committed:
        raise InvalidStepError(
            "An item can have only one step.atomic() block, because its commit finishes "
            "the item. Put the work in one block."
        )
    if not loops.open:
        run.close_abandoned_loop()
    gone: list[Any] = []
    try:
        with (
            run.transaction(partial(run.next_move, cursor), Status.COMMITTED),
            ExitStack() as stack,
        ):
            stack.enter_context(run.continuation.threads.block())
            gone = _lock_rows(loops.open, run.continuation.store.connection, stack)
            try:
                yield
            finally:
                for row in gone:
                    _disable_save(row, in_block=False)
    except _RowIsGone, ObjectDoesNotExist, IntegrityError:
        # The item is passed over, as it would be had its row been deleted a little sooner.
        if not gone or loops.innermost.is_committed:
            raise
    if not loops.open:
        run.checkpoint(run.next_move())


def _lock_rows(loops: list[LoopFrame], own: Any, stack: ExitStack) -> list[Any]:
    """Refresh each loop's rows, outermost first. Return the innermost's row if it is gone."""
    aliases, gone_in_hand = {own.alias}, []
    for loop in loops:
        source, is_innermost = loop.source, loop is loops[-1]
        if source is None or source.alias is None or loop.method == "querysets":
            continue
        if source.alias not in aliases:
            # It commits just before the position does, so a crash between them skips nothing.
            aliases.add(source.alias)
            stack.enter_context(db.transaction(connections[source.alias]))
        rows = [loop.item] if loop.method == "iterate" else loop.item
        if loop.method == "batches" and not is_innermost:
            rows = [row for row in rows if row is loops[-1].item] or rows
        if not is_innermost:
            stack.enter_context(_noting_stored(source, rows))
        for row in source.refresh(rows):
            if row is loops[-1].item:
                gone_in_hand = [row]
            elif is_innermost:
                rows.remove(row)
            _disable_save(row, in_block=row is loops[-1].item)
    return gone_in_hand


@contextmanager
def _noting_stored(source: Source[Any], rows: list[Any]) -> Iterator[None]:
    """An outer loop's rows meet the next block, where what this one stored is no edit any more."""
    yield
    if not connections[str(source.alias)].needs_rollback:
        source.note_stored(rows)


def _disable_save(row: Model, *, in_block: bool) -> None:
    """Keep ``save()`` from inserting a deleted row again. A copy under a new key is still saved."""
    deleted_key = row.pk

    def save(*args: Any, **kwargs: Any) -> None:
        if row.pk != deleted_key:
            type(row).save(row, *args, **kwargs)
        elif in_block:
            raise _RowIsGone

    vars(row)["save"] = save
