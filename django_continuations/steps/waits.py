"""What a step asks for when it waits for an event or starts a child, and what it is told."""

from typing import Any, NamedTuple, Protocol

from django_continuations.exceptions import InvalidValueError

MAX_NAME_LENGTH = 200


class EventWait(NamedTuple):
    name: str
    place: str
    """A digest that names this wait, the same in every execution."""
    timeout: float | None = None


class Answer(NamedTuple):
    value: Any = None
    timed_out: bool = False


class Child(NamedTuple):
    """A record of ``step.enqueue()``."""

    job: Any
    """Not yet stored. Its ``once_key`` keeps it from being stored twice."""
    once_per: str | None
    is_in_plain_loop: bool = False
    """Whether its call may be for another piece of work when the code runs again."""
    is_for_item: bool = False


class Family(Protocol):
    """Stores one execution's events and children."""

    job: Any

    def answer(self, wait: EventWait, *, may_take: bool) -> Answer | None: ...

    def has_unfinished_children(self, step_index: int) -> bool: ...

    def begin_joining(self, step_index: int) -> None:
        """Note that a step's code has ended, so that it now only waits for its children."""

    def is_joining(self, step_index: int) -> bool: ...


def check_name(name: str) -> str:
    if not (isinstance(name, str) and name.isprintable() and 0 < len(name) <= MAX_NAME_LENGTH):
        raise InvalidValueError(
            f"An event's name is printable text of 1 to {MAX_NAME_LENGTH} characters, "
            f"not {name!r:.250}."
        )
    # Plain text, even for a member of a TextChoices.
    return "".join(name)
