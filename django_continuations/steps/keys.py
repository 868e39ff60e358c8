"""Idempotency keys: the same in every execution, and never the same for two items."""

from typing import Any
from uuid import UUID, uuid5

from django_continuations import serialization
from django_continuations.exceptions import InvalidStepError
from django_continuations.steps.instruction import Instruction
from django_continuations.steps.tracker import Tracker


class Keys:
    def __init__(self, tracker: Tracker) -> None:
        self._tracker = tracker
        self._place: Any = None
        self._checkpoints = 0
        self._readers: set[Instruction] = set()

    def read(self, reader: Instruction) -> str:
        """Return the key for the present place. ``reader`` is the code that asks."""
        tracker, loops = self._tracker, self._tracker.loops.open
        if loops and loops[-1].method == "querysets":
            raise InvalidStepError(
                "The rows of step.querysets() would share one idempotency_key. "
                "Use step.iterate(), which has a key for each row."
            )
        if loops:
            place: Any = [[loop.number, loop.item] for loop in loops]
        elif tracker.loops.root.loops_reached:
            place = {"after loop": tracker.loops.root.loops_reached}
        else:
            # While a resumed step has not reached its loop, the cursor is the loop's.
            place = {"cursor": tracker.start if tracker.loops.outermost else tracker.cursor}
        if not loops or loops[-1].method != "iterate":
            self._refuse_sharing(place, reader)
        continuation = tracker.continuation
        share = continuation.share and continuation.share.number
        return str(_key(continuation.run_key, [tracker.name, share, place]))

    def _refuse_sharing(self, place: Any, reader: Instruction) -> None:
        if place != self._place:
            self._place, self._checkpoints, self._readers = place, self._tracker.checkpoints, set()
        elif reader in self._readers or self._checkpoints != self._tracker.checkpoints:
            raise InvalidStepError(
                "idempotency_key was read again although the cursor has not moved, so two items "
                "would share one key. Use step.iterate(), or move the cursor after each item. "
                "To use one key twice, keep it in a variable."
            )
        self._readers.add(reader)


def _key(run_key: UUID, parts: list[Any]) -> UUID:
    return uuid5(run_key, serialization.values.dumps(parts, limited=False))
