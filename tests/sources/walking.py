"""Drives a QuerySetSource as a loop does: whatever outlives a stop goes through the codec."""

from itertools import islice

from django.db import connection

from django_continuations.serialization import values
from django_continuations.sources.base import NoItem, Plan
from django_continuations.sources.queryset.source import QuerySetSource
from tests.testapp.models.library import Code, CodeKeyed, MomentKeyed, PairKeyed, Shelf, TextKeyed


def create_keyed(model, count):
    shelf = Shelf.objects.create()
    for n in range(count):
        keys = {
            TextKeyed: {"id": f"%s'{n}"},
            CodeKeyed: {"id": Code(n)},
            MomentKeyed: {"id": f"2026-01-01 00:00:00.00000{n}Z"},
            PairKeyed: {"shelf": shelf, "slot": n},
        }
        model.objects.create(**keys.get(model, {}))


def stored(value):
    back = values.loads(values.dumps(value))
    assert back == value
    return back


def begin(queryset):
    return Plan(*stored(tuple(QuerySetSource(queryset).plan(count=True))))


def walk(queryset, *, page_size=2, stop_every=None, plan=None):
    """Yield each row, resuming with a new source after every `stop_every` of them."""
    plan, after = Plan(*stored(tuple(plan or begin(queryset)))), None
    for _ in range(1000):
        source = QuerySetSource(queryset, page_size=page_size)
        source.verify(plan)
        count = 0
        for key, row in islice(source.items(plan, after), stop_every):
            if not isinstance(row, NoItem):
                yield row
            after, count = stored(key), count + 1
        if count != stop_every:
            return
    raise AssertionError("The loop doesn't end.")


def work_of(action):
    """Measure, in the database's own units, how much of the table `action` reads."""
    if connection.vendor == "sqlite":
        steps = []
        connection.connection.set_progress_handler(lambda: steps.append(1), 10)
        action()
        connection.connection.set_progress_handler(None, 0)
        return len(steps)

    def read():
        with connection.cursor() as cursor:
            if connection.vendor == "mysql":
                cursor.execute(
                    "SHOW SESSION STATUS WHERE Variable_name RLIKE '^Handler_(read|icp)'"
                )
            else:
                cursor.execute(
                    "SELECT relname, pg_stat_get_xact_tuples_returned(oid) FROM pg_class "
                    "WHERE relname LIKE 'testapp_boo%'"
                )
            return sum(int(count) for _, count in cursor.fetchall())

    before = read()
    action()
    return read() - before


def assert_walks(queryset, expected):
    """Check that every way of walking `queryset` gives the rows of `expected`, in order."""
    expected = list(expected)
    assert expected
    assert list(walk(queryset)) == expected
    assert list(walk(queryset, stop_every=1)) == expected

    source, plan = QuerySetSource(queryset), begin(queryset)
    assert plan.total == len(expected)
    assert [row for *_, rows in source.batches(plan, None, 3) for row in rows] == expected
    assert [row for share in source.split(3) for row in walk(queryset, plan=share)] == expected
    ranges = list(source.ranges(plan, None, 3))
    assert sum(count for _, count, _ in ranges) == len(expected)
    start = 0
    for _, count, rows in ranges:
        wanted = expected[start : start + count]
        assert all(row in wanted for row in rows)
        assert all(row in rows for row in wanted)
        start += count
