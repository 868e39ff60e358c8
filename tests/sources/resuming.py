"""Drives a source as a loop does, with plans and keys passing through the codec."""

from django_continuations.serialization import values
from django_continuations.sources.base import Plan


def stored(value):
    return values.loads(values.dumps(value))


def stored_plan(plan):
    return Plan(*stored(tuple(plan)))


def walk(source, plan=None, after=None):
    plan = stored_plan(plan or source.plan(count=True))
    return [item for _, item in source.items(plan, stored(after))]


def walk_with_stops(make_source, plan, stops=None):
    """Return (key, item) pairs, with a new source after each count in `stops`, or every item."""
    plan, seen = stored_plan(plan), []
    while True:
        source = make_source()
        source.verify(plan)
        for pair in source.items(plan, stored(seen[-1][0]) if seen else None):
            seen.append(pair)
            if stops is None or len(seen) in stops:
                break
        else:
            return seen
