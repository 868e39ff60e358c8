"""The positions of a step's loops, which may nest and may follow one another.

A loop is known by its number among the loops of the step, or of the item, that contains it.
Only the latest loop of each keeps a position: those before it are finished.
"""

from collections.abc import Callable
from dataclasses import dataclass, field
from types import FrameType
from typing import Any, NamedTuple, Self
from zlib import crc32

from django_continuations.exceptions import InvalidStepError
from django_continuations.sources.base import Key, Plan, Source

_ADVICE = (
    "Reach the same loops in the same order in every execution, or give each loop a step of "
    "its own."
)


class Site(NamedTuple):
    """Where a loop is written. Lines can be compared for as long as the function is unchanged."""

    function: int = 0
    line: int = 0

    @classmethod
    def of(cls, frame: FrameType) -> Self:
        code = frame.f_code
        return cls(crc32(code.co_code + code.co_linetable), frame.f_lineno - code.co_firstlineno)


@dataclass(slots=True, eq=False)
class Loop:
    number: int
    site: Site
    plan: Plan
    after: Key | None = None
    done: int = 0
    # By the item that contains it, so that no other item takes its position.
    inner: dict[Key, "Loop"] = field(default_factory=dict)

    # The rest describes the item in hand, and isn't saved.
    source: Source[Any] | None = None
    method: str = ""
    key: Key | None = None
    size: int = 1
    loops_reached: int = 0
    committed: bool = False

    @classmethod
    def load(cls, saved: dict[str, Any]) -> "Loop":
        inner = {item: cls.load(loop) for item, loop in saved.get("inner", ())}
        site, plan = Site(*saved["site"]), Plan(*saved["plan"])
        return cls(saved["loop"], site, plan, saved["after"], saved["done"], inner)

    @property
    def item(self) -> Any:
        """What the item in hand is known by. A row's sort value may change, so it is no part."""
        return self.label(self.key) if self.method == "iterate" else self.key

    @property
    def nested(self) -> "Loop | None":
        """The latest loop of the item in hand."""
        return self.inner.get(self.item) if self.inner else None

    def label(self, key: Key) -> Any:
        return key if self.source is None or key is None else self.source.label(key)

    def dump(self, passing: "Loop | None" = None) -> dict[str, Any]:
        """Return the position, as it will be once ``passing`` has finished its item."""
        after, done = self.reach(passing)
        saved = {
            "loop": self.number,
            "site": list(self.site),
            "plan": list(self.plan),
            "after": after,
            "done": done,
        }
        if self.inner:
            saved["inner"] = [
                [item, loop.dump(passing)]
                for item, loop in self.inner.items()
                if not (self is passing and item == self.item)
            ]
        return saved

    def reach(self, passing: "Loop | None") -> tuple[Key | None, int]:
        return (self.key, self.done + self.size) if self is passing else (self.after, self.done)

    def pass_item(self) -> None:
        self.after = self.key
        self.done += self.size
        if self.inner:
            self.inner.pop(self.item, None)

    def refuse_unreached(self) -> None:
        """Raise if loops were passed over as finished, but the saved one never came."""
        saved = self.nested
        if saved and 0 < self.loops_reached <= saved.number:
            raise InvalidStepError(
                f"The saved position is in loop {saved.number + 1}, but this execution reached "
                f"only {self.loops_reached}. {_ADVICE}"
            )

    def resume(self, site: Site, source: Source[Any]) -> None:
        """Check that the saved position is this loop's, as it isn't once an ``if`` drops one."""
        if site.function == self.site.function and site.line != self.site.line:
            raise InvalidStepError(
                f"The saved position is in another loop than the one reached now. {_ADVICE}"
            )
        source.verify(self.plan)
        self.site = site


class Loops:
    def __init__(self, saved: dict[str, Any] | None) -> None:
        # The step itself is the one item of a loop at the root.
        self.root = Loop(0, Site(), Plan(None, None, None))
        if saved:
            self.root.inner[None] = Loop.load(saved)
        self.open: list[Loop] = []

    @property
    def outermost(self) -> Loop | None:
        return self.root.inner.get(None)

    @property
    def has_saved_loop_ahead(self) -> bool:
        parent = self.open[-1] if self.open else self.root
        saved = parent.nested
        return saved is not None and parent.loops_reached <= saved.number

    def enter(self, site: Site, source: Source[Any], plan: Callable[[int], Plan]) -> Loop | None:
        """Begin or resume the next loop. Return None if an earlier execution got past it."""
        parent = self.open[-1] if self.open else self.root
        if parent.committed:
            raise InvalidStepError(
                "A loop can't follow step.atomic() for the same item, because that commit "
                "finished the item. Put the inner loop first."
            )
        number = parent.loops_reached
        parent.loops_reached += 1
        loop = parent.nested
        if loop and number < loop.number:
            return None
        if loop and number == loop.number:
            loop.resume(site, source)
        else:
            loop = parent.inner[parent.item] = Loop(number, site, plan(number))
        loop.source = source
        self.open.append(loop)
        return loop

    def leave(self, loop: Loop) -> None:
        if loop in self.open:
            del self.open[self.open.index(loop) :]

    def return_to(self, loop: Loop) -> None:
        """Drop inner loops that were broken off, but are still referred to."""
        if loop not in self.open:
            raise InvalidStepError(
                "Two of a step's loops were advanced side by side. Nest them, or run one after "
                "the other."
            )
        del self.open[self.open.index(loop) + 1 :]

    def check_finished_items(self) -> None:
        loop = self.outermost
        while loop and loop.source:
            loop.source.check_finished(loop.after)
            loop = loop.nested

    def item_in_hand(self) -> Any:
        """Return the key or line of the current item, or a list of them in nested loops."""
        labels = [loop.label(loop.key) for loop in self.open if loop.key is not None]
        return labels[0] if len(labels) == 1 else labels or None
