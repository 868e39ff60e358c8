"""``self.state`` while a job runs, and the snapshots of it that go with the cursor."""

from collections.abc import Callable
from itertools import chain, repeat
from typing import Any, Self

from django_continuations import serialization
from django_continuations.exceptions import InvalidStepError


def _outside_step() -> None:
    raise InvalidStepError(
        "self.state was changed outside a step. That code runs again in every execution, so "
        "move the change into a step."
    )


class State(dict[Any, Any]):
    """A dict that notices changes to its own keys, and finds deeper ones by comparing."""

    def __init__(self, saved: dict[Any, Any]) -> None:
        super().__init__(serialization.copy(saved))
        self._on_change: Callable[[], None] = _outside_step
        self.accept(saved)

    def watch(self, on_change: Callable[[], None] = _outside_step) -> None:
        self._on_change = on_change

    def accept(self, snapshot: dict[Any, Any], *, differs: bool = False) -> None:
        """Make ``snapshot`` the state as of the latest checkpoint."""
        self.snapshot = snapshot
        self._touched = differs
        is_flat = serialization.SCALARS.issuperset(map(type, snapshot.values()))
        self.may_differ = differs or not is_flat

    def current(self) -> dict[Any, Any]:
        """Return a snapshot of the present contents: the latest one if it still holds."""
        if self._touched or (self.may_differ and self != self.snapshot):
            snapshot: dict[Any, Any] = serialization.copy(dict(self))
            return snapshot
        return self.snapshot

    def changes_since(self, earlier: dict[Any, Any]) -> dict[Any, Any]:
        """Return the latest snapshot, with only the keys that have changed since ``earlier``."""
        now = self.current()
        kept = {key: old for key, old in self.snapshot.items() if key in now or key not in earlier}
        return kept | {key: new for key, new in now.items() if earlier.get(key, ...) != new}

    def has_stayed(self, snapshot: dict[Any, Any]) -> bool:
        """Tell whether no change has been seen since ``snapshot`` was accepted."""
        return self.snapshot is snapshot and not self._touched and self == snapshot

    def savepoint(self) -> Callable[[], None]:
        """Return a function that puts the present contents back."""
        snapshot = self.current()
        live = dict(self) if self.may_differ else {}

        def roll_back() -> None:
            self._put_back(snapshot, live)

        return roll_back

    def take_changes(self) -> dict[Any, Any] | None:
        """Go back to the latest snapshot. Return the contents as they were, if they differed."""
        changed = self.current()
        if changed is self.snapshot:
            return None
        self.restore(self.snapshot)
        return changed

    def restore(self, snapshot: dict[Any, Any]) -> None:
        self._on_change()
        self._put_back(snapshot, dict(self))

    def refuse_changes(self) -> None:
        """Raise if a nested value was changed since the last step ended."""
        if self.current() is not self.snapshot:
            _outside_step()

    def _put_back(self, snapshot: dict[Any, Any], live: dict[Any, Any]) -> None:
        _overwrite(self, snapshot, live, set())
        self.accept(self.snapshot)
        if snapshot is not self.snapshot:
            self._touch()

    def _touch(self) -> None:
        self._on_change()
        self._touched = self.may_differ = True

    def __setitem__(self, key: Any, value: Any) -> None:
        self._touch()
        serialization.check(key)
        # "state[key] += [item]" assigns the same list again; the checkpoint will look at it.
        if value is not self.get(key):
            serialization.check(value)
        super().__setitem__(key, value)

    def __delitem__(self, key: Any) -> None:
        self._touch()
        super().__delitem__(key)

    def __ior__(self, other: Any) -> Self:  # type: ignore[misc]
        self.update(other)
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        # A copy is a plain dict, free of the job.
        return dict, (dict(self),)

    def update(self, *args: Any, **kwargs: Any) -> None:
        for key, value in dict(*args, **kwargs).items():
            self[key] = value

    def setdefault(self, key: Any, default: Any = None) -> Any:
        if key not in self:
            self[key] = default
        return self[key]

    def pop(self, *args: Any) -> Any:
        self._touch()
        return super().pop(*args)

    def popitem(self) -> tuple[Any, Any]:
        self._touch()
        return super().popitem()

    def clear(self) -> None:
        self._touch()
        super().clear()


def _overwrite(
    target: dict[Any, Any], snapshot: dict[Any, Any], live: dict[Any, Any], reused: set[int]
) -> None:
    dict.clear(target)
    for key, value in snapshot.items():
        dict.__setitem__(target, key, _restored(live.get(key), value, reused))


def _restored(live: Any, value: Any, reused: set[int]) -> Any:
    """Refill lists and dicts in place, since the step may hold on to them."""
    if type(value) not in (dict, list) or type(live) is not type(value) or id(live) in reused:
        return serialization.copy(value)
    reused.add(id(live))
    if type(live) is dict:
        _overwrite(live, value, dict(live), reused)
    else:
        pairs = zip(chain(live, repeat(None)), value, strict=False)
        live[:] = [_restored(old, item, reused) for old, item in pairs]
    return live
