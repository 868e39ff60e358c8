"""What ``observe()`` returns: keeping it past the end of its run, and showing how two differ."""

from collections import Counter
from collections.abc import Iterator, Mapping, MappingView
from copy import deepcopy
from difflib import unified_diff
from pprint import pformat
from typing import Any

from django.db.models import AutoField, Model, QuerySet

LINES_COMPARED = 1000
LINES_SHOWN = 30
LINE_WIDTH = 200
CONTEXT = 2


def frozen(value: Any) -> Any:
    """Return a copy that neither the rollback nor ``reset()`` can change."""
    if isinstance(value, QuerySet):
        # all(), because a QuerySet that an earlier run has read would answer from its cache.
        rows = [frozen(row) for row in value.all()]
        return rows if value.ordered else sorted(rows, key=repr)
    if isinstance(value, Model):
        # Instances are equal when their keys are, whatever the job did to them.
        return {
            field.attname: frozen(field.get_prep_value(field.value_from_object(value)))
            for field in value._meta.concrete_fields
            if not _differs_by_run(field)
        }
    if isinstance(value, Mapping):
        return {key: frozen(item) for key, item in value.items()}
    if isinstance(value, list | Iterator | MappingView):
        return [frozen(item) for item in value]  # type: ignore[union-attr]
    # Subclasses too: deepcopy() of a mock's call makes a new call, in place of a copy.
    if isinstance(value, tuple):
        return tuple(frozen(item) for item in value)
    return bytes(value) if isinstance(value, memoryview) else deepcopy(value)


def _differs_by_run(field: Any) -> bool:
    is_generated_key = isinstance(field, AutoField) or (field.primary_key and field.has_default())
    return is_generated_key or any(getattr(field, on, False) for on in ("auto_now", "auto_now_add"))


def difference(expected: Any, found: Any, label: str) -> str:
    """Show the first differences between a run straight through and another."""
    before, after = (pformat(value, width=100).splitlines() for value in (expected, found))
    # difflib can take quadratic time, so it gets only a stretch from the first difference on.
    pairs = enumerate(zip(before, after, strict=False))
    first = next((number for number, (old, new) in pairs if old != new), 0)
    stretch = slice(max(first - CONTEXT, 0), first + LINES_COMPARED)
    diff = unified_diff(
        before[stretch], after[stretch], "straight through", label, n=CONTEXT, lineterm=""
    )
    lines = [line[:LINE_WIDTH] for line in diff if not line.startswith("@@")]
    if len(lines) > LINES_SHOWN:
        lines[LINES_SHOWN:] = ["..."]
    if not lines:
        lines = [f"Both print alike, but they are not ==: {before[0][:LINE_WIDTH]}"]
    if isinstance(expected, list) and isinstance(found, list):
        lines += _tally(expected, found)
    return "\n".join(lines)


def _tally(expected: list[Any], found: list[Any]) -> list[str]:
    before, after = Counter(map(repr, expected)), Counter(map(repr, found))
    if before == after:
        return ["The items are the same. If their order doesn't matter, sort them in observe()."]
    return [
        f"{heading} ({items.total():,}): {', '.join(items.elements()):.{LINE_WIDTH}}"
        for heading, items in (("Missing", before - after), ("Extra", after - before))
        if items
    ]
