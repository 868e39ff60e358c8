"""Finds the real name that a mistyped one was meant to be."""

from collections.abc import Iterable
from difflib import get_close_matches


def closest(name: str, known: Iterable[str], cutoff: float = 0.6) -> str | None:
    by_lower_case = {each.lower(): each for each in known}
    matches = get_close_matches(name.lower(), by_lower_case, 1, cutoff)
    return by_lower_case[matches[0]] if matches else None


def suggestion(name: str, known: Iterable[str]) -> str:
    """Return a sentence that offers the closest name, or else all of them."""
    known = list(known)
    if match := closest(name, known):
        return f"Did you mean {match!r}?"
    return f"Choose from: {', '.join(known)}." if known else "There are none."
