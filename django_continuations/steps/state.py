"""``self.state`` while a job runs, and the snapshots of it that go with the cursor."""

from collections.abc import Callable
from typing import Any, Self

from django_continuations.exceptions import InvalidStepError
from django_continuations.steps import codec


def _outside_step() -> None:
    raise InvalidStepError(
        "self.state was changed outside a step. That code runs again in every execution, so "
        "move the change into a step."
    )


class State(dict[Any, Any]):
    """A dict that notices changes to its own keys, and finds deeper ones by comparing."""

    def __init__(self, saved: dict[Any, Any]) -> None:
        super().__init__(codec.copy(saved))
        self._on_change: Callable[[], None] = _outside_step
        self.accept(saved)

    def watch(self, on_change: Callable[[], None] = _outside_step) -> None:
        self._on_change = on_change

    def accept(self, snapshot: dict[Any, Any]) -> None:
        """Make ``snapshot`` the state as of the latest checkpoint."""
        self.snapshot = snapshot
        self._touched = False
        self.may_differ = not codec.SCALARS.issuperset(map(type, snapshot.values()))

    def current(self) -> dict[Any, Any]:
        """Return a snapshot of the present contents: the latest one if it still holds."""
        if self._touched or (self.may_differ and self != self.snapshot):
            snapshot: dict[Any, Any] = codec.copy(dict(self))
            return snapshot
        return self.snapshot

    def restore(self, snapshot: dict[Any, Any]) -> None:
        self._touch()
        _overwrite(self, snapshot)

    def refuse_changes(self) -> None:
        """Raise if a nested value was changed since the last step ended."""
        if self.current() is not self.snapshot:
            _outside_step()

    def _touch(self) -> None:
        self._on_change()
        self._touched = self.may_differ = True

    def __setitem__(self, key: Any, value: Any) -> None:
        self._touch()
        codec.check(key)
        # "state[key] += [item]" assigns the same list again; the checkpoint will look at it.
        if value is not self.get(key):
            codec.check(value)
        super().__setitem__(key, value)

    def __delitem__(self, key: Any) -> None:
        self._touch()
        super().__delitem__(key)

    def __ior__(self, other: Any) -> Self:  # type: ignore[override, misc]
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


def _overwrite(target: dict[Any, Any], snapshot: dict[Any, Any]) -> None:
    """Restore in place, since the step may hold on to the state's lists and dicts."""
    before = dict(target)
    dict.clear(target)
    for key, value in snapshot.items():
        live = before.get(key)
        if type(live) is type(value) is dict:
            _overwrite(live, value)
        elif type(live) is type(value) is list:
            live[:] = codec.copy(value)
        else:
            live = codec.copy(value)
        dict.__setitem__(target, key, live)
