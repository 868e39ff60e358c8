"""What a step asks when it waits for an event, and what it is told."""

from typing import Any, NamedTuple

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


def check_name(name: str) -> str:
    if not (isinstance(name, str) and name.isprintable() and 0 < len(name) <= MAX_NAME_LENGTH):
        raise InvalidValueError(
            f"An event's name is printable text of 1 to {MAX_NAME_LENGTH} characters, "
            f"not {name!r:.250}."
        )
    # Plain text, even for a member of a TextChoices.
    return "".join(name)
