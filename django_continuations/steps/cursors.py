"""A step's place in its work: a cursor that it moves by hand, or the positions of its loops."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import Any, NamedTuple
from zlib import crc32

from django_continuations.exceptions import InvalidStepError
from django_continuations.sources.base import Key, Plan, Source
from django_continuations.steps.callers import Level, Reader
from django_continuations.steps.checkpoint import Record

_ADVICE = (
    "Reach the same loops in the same order in every execution. Put them back as they were and "
    "resume, or restart the job. Loops that each had a name= from the start may come and go. "
    "If a plain loop goes around this one, use name= or make that a step.iterate() too."
)


@dataclass(slots=True)
class ManualCursor:
    """The cursor of ``step.set()`` and ``step.advance()``."""

    value: Any
    is_used: bool


class Status(Enum):
    BETWEEN_ITEMS = auto()
    IN_ITEM = auto()
    # step.atomic() has saved a position past the item, whose code is still running.
    COMMITTED = auto()
    # Left by a break or an error, which look alike from here. A resume does that item again.
    ABANDONED = auto()
    # The step has gone on to a checkpoint since. A resume passes over the loop.
    CLOSED = auto()


class Mark(NamedTuple):
    """How far a loop has got."""

    after: Key | None = None
    done: int = 0
    ahead: tuple[Any, ...] = ()
    """If items past ``after`` have finished out of turn: the last key read, then each gap."""

    @property
    def last_read(self) -> Key | None:
        return self.ahead[0] if self.ahead else self.after


class LoopPlace(NamedTuple):
    """What a loop is known by when the job's code reaches it."""

    name: str | None
    site: list[Level] | None
    has_fixed_name: bool = False
    """Whether the name is written out in the code, and not worked out for each call."""
    around: Sequence[list[str]] = ()
    """What each ``for`` statement around the loop has in hand."""


@dataclass(slots=True, eq=False)
class LoopFrame:
    """One loop's position, and the item that it has in hand."""

    id: int | str
    """Its first name, or else its first number."""
    number: int
    place: LoopPlace
    plan: Plan
    mark: Mark = field(default_factory=Mark)
    status: Status = Status.BETWEEN_ITEMS
    counted_key: Key | None = None
    """An abandoned item whose state and records are saved already."""
    route: int | None = None
    """A checksum of the helpers and plain ``for`` values that led to each loop up to this one."""
    inner: dict[Any, Siblings] = field(default_factory=dict)
    """By the item that contains them, so that no other item takes their positions."""

    # The rest lasts for one execution.
    source: Source[Any] | None = None
    method: str = ""
    reader: Reader | None = None
    started_after: Key | None = None
    key: Key | None = None
    item: Any = None
    size: int = 1
    undo_state: Callable[[], None] | None = None
    """While the item of ``counted_key`` is done again, takes back its changes to the state."""
    records: list[Record] = field(default_factory=list)

    @classmethod
    def load(cls, saved: dict[str, Any]) -> LoopFrame:
        site = [Level(*level) for level in saved.get("written_in", ())]
        return cls(
            saved.get("id", saved["loop"]),
            saved["loop"],
            LoopPlace(saved.get("name"), site or None, saved.get("fixed_name", False)),
            Plan(*saved["plan"]),
            Mark(saved["after"], saved["done"], saved.get("ahead", ())),
            Status.CLOSED if saved.get("closed") else Status.BETWEEN_ITEMS,
            saved.get("counted"),
            saved.get("route"),
            {item: Siblings(loops) for item, loops in saved.get("inner", ())},
        )

    def dump(self, moving: LoopFrame | None, mark: Mark) -> dict[str, Any]:
        """Return the position as it will be once ``moving`` is at ``mark``."""
        after, done, ahead = mark if self is moving else self.mark
        saved = {"loop": self.number, "plan": list(self.plan), "after": after, "done": done}
        name, site, has_fixed_name, _ = self.place
        if site:
            saved.update(written_in=[list(level) for level in site], route=self.route)
        if name is not None:
            saved.update(id=self.id, name=name, fixed_name=has_fixed_name)
        if ahead:
            saved["ahead"] = ahead
        if self.status is Status.CLOSED:
            saved["closed"] = True
        if self.counted_key is not None and self is not moving:
            saved["counted"] = self.counted_key
        if self.inner:
            saved["inner"] = [
                [item, loops.dump(moving, mark)]
                for item, loops in self.inner.items()
                if loops.latest and not (self is moving and item == self.item_id)
            ]
        return saved

    @property
    def item_id(self) -> Any:
        """What the item in hand is known by. A row's sort value may change, so it is no part."""
        return self.label(self.key) if self.method == "iterate" else self.key

    @property
    def nested(self) -> Siblings | None:
        """The loops of the item in hand."""
        return self.inner.get(self.item_id) if self.inner else None

    @property
    def is_committed(self) -> bool:
        return self.status is Status.COMMITTED

    @property
    def past_item(self) -> Mark:
        return Mark(self.key, self.mark.done + self.size)

    def label(self, key: Key) -> Any:
        return key if self.source is None or key is None else self.source.label(key)

    def open(
        self, place: LoopPlace, number: int, route: int, source: Source[Any], method: str
    ) -> None:
        self.place, self.number, self.route = place, number, route
        self.source, self.method = source, method

    def read_by(self, reader: Reader | None) -> None:
        self.reader = reader

    def repeat_counted(self, undo_state: Callable[[], None]) -> None:
        self.undo_state = undo_state

    def take(self, key: Key, size: int, item: Any) -> None:
        self.key, self.size, self.item, self.status = key, size, item, Status.IN_ITEM
        self.started_after = self.mark.after

    def move_to(self, mark: Mark, status: Status) -> None:
        self.mark, self.status, self.counted_key, self.undo_state = mark, status, None, None
        if self.inner:
            self.inner.pop(self.item_id, None)

    def release_records(self) -> list[Record]:
        records, self.records = self.records, []
        return records

    def abandon(self) -> None:
        self.status = Status.ABANDONED
        if self.undo_state and self.key == self.counted_key:
            self.undo_state()
            self.release_records()

    def count_abandoned_item(self, *, close: bool) -> None:
        self.counted_key = None if self.key == self.mark.after else self.key
        if close:
            self.status = Status.CLOSED

    def reopen(self) -> None:
        if self.status is Status.CLOSED:
            self.status = Status.BETWEEN_ITEMS


class Siblings:
    """The loops that follow one another in a step, or in one item of an outer loop.

    Only the latest keeps a position: those before it are finished. They are known by their order,
    or by their names if each has one.
    """

    def __init__(self, saved: dict[str, Any] | None = None) -> None:
        self.latest = LoopFrame.load(saved) if saved else None
        self.reached = self._route = 0
        # None once a loop without a name has run.
        self._finished_names: dict[str, None] | None = {}
        # Half-done loops that a new one has come in front of.
        self._overtaken: dict[str | None, LoopFrame] = {}
        self._reached_names: set[str] = set()
        if saved:
            names = saved.get("finished")
            self._finished_names = None if names is None else dict.fromkeys(names)
            overtaken = map(LoopFrame.load, saved.get("overtaken", ()))
            self._overtaken = {loop.place.name: loop for loop in overtaken}

    def dump(self, moving: LoopFrame | None, mark: Mark) -> dict[str, Any]:
        assert self.latest is not None
        saved = self.latest.dump(moving, mark)
        if self._finished_names is not None:
            saved["finished"] = list(self._finished_names)
            saved["overtaken"] = [loop.dump(None, mark) for loop in self._overtaken.values()]
        return saved

    @property
    def has_saved_loop_ahead(self) -> bool:
        return bool(self._overtaken) or (self.latest is not None and self.latest.source is None)

    def reach(
        self,
        place: LoopPlace,
        plain_from: int,
        source: Source[Any],
        method: str,
        plan: Callable[[Any], Plan],
    ) -> LoopFrame | None:
        """Begin or resume the next loop. Return None if an earlier execution got past it.

        The first ``plain_from`` statements around it are an outer loop's, which checks them.
        """
        number, name = self.reached, place.name
        self.reached += 1
        way = [level.helper for level in place.site or ()], place.around[plain_from:]
        self._route = crc32(ascii(way).encode(), self._route)
        if name in self._reached_names:
            raise InvalidStepError(f"The loop {name!r} was reached twice. Each needs its own name.")
        if name is not None:
            self._reached_names.add(name)
        saved = self.latest if self.latest and self.latest.source is None else None
        if self._finished_names is not None:
            if name in self._finished_names:
                return None
            loop = self._find_by_name(place, saved)
        elif saved and number < saved.number:
            return None
        elif (loop := saved) and not _is_same_loop(place, self._route, saved):
            raise InvalidStepError(
                f"The saved position is in another loop than the one reached now. {_ADVICE}"
            )
        if loop:
            source.verify(loop.plan)
        else:
            loop_id = number if name is None else name
            loop = LoopFrame(loop_id, number, place, plan(loop_id))
        self._make_latest(loop, name)
        loop.open(place, number, self._route, source, method)
        return loop

    def refuse_unreached(self) -> None:
        """Raise if loops were passed over as finished, but the saved one never came."""
        if self.latest and self.reached and self._finished_names is None and not self.latest.source:
            raise InvalidStepError(
                f"The saved position is in loop {self.latest.number + 1}, but this execution "
                f"reached only {self.reached}. {_ADVICE}"
            )

    def _find_by_name(self, place: LoopPlace, saved: LoopFrame | None) -> LoopFrame | None:
        unfinished = self._overtaken | ({saved.place.name: saved} if saved else {})
        if place.name in unfinished:
            return unfinished[place.name]
        for loop in unfinished.values():
            # Under another name, the same loop would start again and repeat its items.
            is_renamed = loop.place.has_fixed_name and _is_written_alike(place, loop.place)
            if place.name is None or is_renamed:
                raise InvalidStepError(
                    f"The saved position is in the loop {loop.place.name!r}, but the loop reached "
                    f"now is {'unnamed' if place.name is None else 'renamed'}. {_ADVICE}"
                )
        return None

    def _make_latest(self, loop: LoopFrame, name: str | None) -> None:
        before, self.latest = self.latest, loop
        self._overtaken.pop(name, None)
        if name is None:
            self._finished_names = None
        elif self._finished_names is not None and before and before is not loop:
            if before.source is None:
                self._overtaken[before.place.name] = before
            else:
                self._finished_names[str(before.place.name)] = None


def _is_same_loop(now: LoopPlace, route: int, saved: LoopFrame) -> bool:
    if now.site and saved.route not in (None, route):
        return False
    name = saved.place.name
    return _is_written_alike(now, saved.place) if name is None else now.name == name


def _is_written_alike(now: LoopPlace, saved: LoopPlace) -> bool:
    if saved.site is None:
        # An item step has no site, and neither has a position from release 1.0.
        return True
    if now.site is None:
        return len(saved.site[0].bodies) == 1
    is_as_deep = len(now.site) == len(saved.site)
    return is_as_deep and all(map(Level.is_same, now.site, saved.site, strict=True))


class LoopStack:
    """The loops that are running, outermost first. The step itself is the item of a root frame."""

    def __init__(self, saved: dict[str, Any] | None) -> None:
        self.top_level = Siblings(saved)
        self.root = LoopFrame(0, 0, LoopPlace(None, None), Plan(None, None, None))
        self.root.inner[None] = self.top_level
        self.open: list[LoopFrame] = []
        # Left by a break or an error since the position last moved, innermost first.
        self.abandoned: list[LoopFrame] = []

    @property
    def outermost(self) -> LoopFrame | None:
        return self.top_level.latest

    @property
    def innermost(self) -> LoopFrame:
        return self.open[-1] if self.open else self.root

    def siblings(self) -> Siblings:
        """Return the loops of the item in hand, for one more to join them."""
        parent = self.innermost
        if parent.is_committed:
            raise InvalidStepError(
                "A loop can't follow step.atomic() for the same item, because that commit "
                "finished the item. Put the inner loop first."
            )
        return parent.nested or parent.inner.setdefault(parent.item_id, Siblings())

    def push(self, loop: LoopFrame) -> None:
        self.open.append(loop)

    def leave(self, loop: LoopFrame) -> None:
        """Take off a loop, and any inside it, and note those that had an item in hand."""
        while loop in self.open:
            left = self.open.pop()
            if left.status is not Status.BETWEEN_ITEMS:
                left.abandon()
                self.abandoned.append(left)

    def broken_off(self) -> LoopFrame | None:
        """Return a loop that was left unnoticed, since a variable still holds its iterator."""
        for loop in self.open:
            if loop.reader and not loop.reader.is_running():
                return loop
        return None

    def return_to(self, loop: LoopFrame) -> None:
        if loop not in self.open:
            raise InvalidStepError(
                "Two of a step's loops were advanced side by side, or one was taken up again after "
                "a break. Nest them, or run one after the other."
            )
        if self.open[-1] is not loop:
            self.leave(self.open[self.open.index(loop) + 1])

    def abandoned_records(self) -> list[Record]:
        return [record for loop in reversed(self.abandoned) for record in loop.records]

    def forget_abandoned(self) -> None:
        self.abandoned = []

    def check_finished_items(self) -> None:
        loop = self.outermost
        while loop and loop.source:
            loop.source.check_finished(loop.mark.after)
            loop = loop.nested.latest if loop.nested else None

    def item_label(self, *, with_abandoned: bool = False) -> Any:
        """Return the key or line of the item in hand, or a list of them in nested loops."""
        loops = [*self.open, *reversed(self.abandoned if with_abandoned else ())]
        labels = [_describe_item(loop) for loop in loops if loop.key is not None]
        return labels[0] if len(labels) == 1 else labels or None


def _describe_item(loop: LoopFrame) -> Any:
    if loop.method in ("batches", "querysets"):
        return {"after": loop.label(loop.started_after), "through": loop.label(loop.key)}
    return loop.label(loop.key)
