"""Idempotency keys: the same in every execution, and never the same for two items."""

from typing import Any
from uuid import uuid5

from django_continuations import serialization
from django_continuations.exceptions import InvalidStepError
from django_continuations.steps.callers import Expression
from django_continuations.steps.run import StepRun


class Keys:
    def __init__(self, run: StepRun) -> None:
        self._run = run
        self._place: Any = None
        self._checkpoints = 0
        self._readers: set[Expression] = set()

    def read(self, reader: Expression) -> str:
        """Return the key for the present place. ``reader`` is the code that asks."""
        run, loops = self._run, self._run.loops.open
        if loops and loops[-1].method == "querysets":
            raise InvalidStepError(
                "The rows of step.querysets() would share one idempotency_key. "
                "Use step.iterate(), which has a key for each row."
            )
        if loops:
            place: Any = [[loop.id, loop.item_id] for loop in loops]
        elif run.loops.top_level.reached:
            place = {"after loop": run.loops.top_level.reached}
        else:
            # While a resumed step has not reached its loop, the cursor is the loop's.
            place = {"cursor": run.start if run.loops.outermost else run.manual.value}
        if not loops or loops[-1].method != "iterate":
            self._refuse_sharing(place, reader)
        return key_at(run, place)

    def _refuse_sharing(self, place: Any, reader: Expression) -> None:
        if place != self._place:
            self._place, self._checkpoints = place, self._run.checkpoints_passed
            self._readers.clear()
        elif reader in self._readers or self._checkpoints != self._run.checkpoints_passed:
            raise InvalidStepError(
                "idempotency_key was read again although the cursor has not moved, so two items "
                "would share one key. Use step.iterate(), or move the cursor after each item. "
                "To use one key twice, keep it in a variable."
            )
        self._readers.add(reader)


def key_at(run: StepRun, place: Any) -> str:
    continuation = run.continuation
    parts = [run.name, continuation.share and continuation.share.number, place]
    return str(uuid5(continuation.run_key, serialization.values.dumps(parts, limited=False)))
