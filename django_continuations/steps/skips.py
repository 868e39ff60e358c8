"""Which errors may be skipped, and how many."""

from typing import Any

from django_continuations import db
from django_continuations.exceptions import (
    ContinuationError,
    EventTimeoutError,
    InvalidStepError,
    SkipLimitError,
    describe,
)
from django_continuations.steps.checkpoint import Skip
from django_continuations.steps.run import StepRun


def check_errors(errors: tuple[Any, ...], usage: str) -> None:
    if not errors or not all(isinstance(each, type | tuple) for each in errors):
        raise InvalidStepError(f"{usage}, not {errors!r}.")


class Skips:
    def __init__(self, run: StepRun) -> None:
        self._run = run
        self._count = run.entry.skip_count

    def covers(self, error: BaseException, errors: tuple[Any, ...]) -> bool:
        """Tell whether an error is one of ``errors``, and is the item's own fault."""
        is_ours = isinstance(error, ContinuationError) and not isinstance(error, EventTimeoutError)
        if is_ours or db.is_transient(error) or self._run.continuation.halt:
            return False
        return isinstance(error, Exception) and isinstance(error, errors)

    def record(self, error: BaseException, label: Any, limit: int | None) -> Skip:
        """Return the record of one more bad item, or raise at the limit."""
        sharing = self._run.continuation.store.sharing
        if limit is not None and self._count + sharing.skips_of_others() >= limit:
            raise SkipLimitError(
                f"Step {self._run.name!r} has more than {limit} bad items, its limit. "
                f"The latest: {type(error).__name__}: {describe(error)}"
            ) from error
        self._count += 1
        return Skip(self._run.name, label, describe(error) or type(error).__name__)
