"""The rules that keep a job's steps in the order that its saved position assumes."""

from collections.abc import Callable
from typing import Any

from django_continuations.exceptions import InvalidStepError

_ADVICE = "Put the steps back as they were and resume, or restart the job."


class Order:
    def __init__(self, completed: list[str], current: str | None) -> None:
        self.completed = completed
        self._decorator_pending = False
        self._current = current
        self._reached: set[str] = set()
        self._inside = False

    def decorator(self, apply: Callable[[Any], bool]) -> Callable[[Any], bool]:
        """Return ``apply`` as a decorator that must be used before anything else is reached."""
        self._refuse_unapplied_decorator()
        self._decorator_pending = True

        def decorate(body: Any) -> bool:
            self._decorator_pending = False
            return apply(body)

        return decorate

    def reach(self, name: str) -> bool:
        """Check that a step may come next, and tell whether it is already finished."""
        self._refuse_unapplied_decorator()
        if name in self._reached:
            raise InvalidStepError(f"Step {name!r} was reached twice. Each needs its own name.")
        if self._inside:
            raise InvalidStepError(f"Step {name!r} can't start inside step {self._current!r}.")
        index = len(self._reached)
        expected = self.completed[index] if index < len(self.completed) else self._current
        if expected not in (None, name):
            raise InvalidStepError(f"Found step {name!r}, but expected {expected!r}. {_ADVICE}")
        self._reached.add(name)
        return index < len(self.completed)

    def enter(self, name: str, share_step: str | None) -> None:
        if share_step not in (None, name):
            raise InvalidStepError(f"Found step {name!r}, but expected {share_step!r}. {_ADVICE}")
        self._current, self._inside = name, True

    def complete(self) -> None:
        assert self._current is not None
        self.completed.append(self._current)
        self._current = None

    def leave(self) -> None:
        self._inside = False

    def finish(self, share_step: str | None) -> None:
        """Check that ``perform`` has not returned with saved work left."""
        self._refuse_unapplied_decorator()
        if self._current in self._reached:
            raise InvalidStepError(
                f"perform() returned, but step {self._current!r} did not finish: its error was "
                "caught outside it. Catch the error inside the step, or let it fail the job."
            )
        unreached = [*self.completed[len(self._reached) :], self._current or share_step]
        if unreached[0]:
            raise InvalidStepError(
                f"Found the end of perform(), but expected step {unreached[0]!r}. {_ADVICE}"
            )

    def _refuse_unapplied_decorator(self) -> None:
        if self._decorator_pending:
            raise InvalidStepError(
                "self.step() was called with no function, and its result was not used as a "
                "decorator, so that step would never run."
            )
