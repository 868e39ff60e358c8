"""On a large table, no statement reads all of it, and neither a count nor a timeout ends a loop."""

from contextlib import contextmanager
from uuid import UUID

import pytest
from django.db import OperationalError, connection
from django.db.models import BooleanField, Count, F
from django.db.models.expressions import RawSQL
from django.test.utils import CaptureQueriesContext

from django_continuations.sources.base import NoItem
from django_continuations.sources.queryset import planning, scanning, table
from django_continuations.sources.queryset import source as source_module
from django_continuations.sources.queryset.source import QuerySetSource
from tests.sources.walking import begin, stored, walk, work_of
from tests.testapp.models.library import Book, Shelf, Specimen, Topic, UuidKeyed

pytestmark = pytest.mark.django_db
ROWS = 2000
servers = pytest.mark.databases("postgresql", "mariadb")


@pytest.fixture(autouse=True)
def small_limits(monkeypatch):
    """Make 2,000 rows a large table."""
    for module in (table, scanning):
        monkeypatch.setattr(module, "FEW_ROWS", 20)
    monkeypatch.setattr(planning, "COUNTED_ROWS", 200)
    monkeypatch.setattr(planning, "STRIPS", 20)
    monkeypatch.setattr(planning, "STRIP_WIDTH", 10)
    monkeypatch.setattr(planning, "COUNT_SECONDS", 60)


@pytest.fixture
def clock(monkeypatch):
    """A clock that moves only when the test moves it."""

    class Clock:
        now = 0.0

    for module in (source_module, scanning):
        monkeypatch.setattr(module, "monotonic", lambda: Clock.now)
    return Clock


@pytest.fixture
def steady_windows(monkeypatch):
    """Every statement is over its time, so that no window widens."""
    monkeypatch.setattr(scanning.TimedSize, "adjust", lambda *args, **kwargs: None)


def fill(model=Book, keys=range(1, ROWS + 1), rank=lambda n: n % 7):
    """Add rows, of which each 500th has a score. Only `rank` and `year` lead an index."""
    with connection.cursor() as cursor:
        if model is Book:
            cursor.executemany(
                "INSERT INTO testapp_book (id, score, title, done, "
                f"{connection.ops.quote_name('rank')}) VALUES (%s, %s, '', false, %s)",
                [(key, 1 if n % 500 == 250 else None, rank(n)) for n, key in enumerate(keys)],
            )
        else:
            UuidKeyed.objects.bulk_create(
                UuidKeyed(id=UUID(int=n * 2**116, version=4), rank=n % 500) for n in range(ROWS)
            )
        if connection.vendor == "postgresql":
            cursor.execute(f"ANALYZE {model._meta.db_table}")


sparse = Book.objects.filter(score=1)
SPARSE = {
    "numbers": sparse,
    "descending": sparse.order_by("-pk"),
    "two columns": sparse.order_by("rank", "score"),
    "aggregated": sparse.annotate(n=Count("topics")).filter(n=0),
    "UUIDs": UuidKeyed.objects.filter(rank=250),
}


@pytest.mark.parametrize("name", SPARSE)
@pytest.mark.parametrize("method", ["items", "batches", "ranges"])
def test_a_loop_can_stop_and_resume_while_it_finds_nothing(name, method, monkeypatch):
    monkeypatch.setattr(scanning, "FEW_ROWS", 150)
    queryset = SPARSE[name]
    fill(queryset.model)
    plan, after, found, empty = begin(queryset), None, [], 0
    options = [] if method == "items" else [1]
    while entry := next(getattr(QuerySetSource(queryset), method)(plan, after, *options), None):
        after, item = stored(entry[0]), entry[-1]
        if isinstance(item, NoItem):
            empty += 1
        else:
            found += [item] if method == "items" else item
    assert found == list(queryset.order_by(*queryset.query.order_by, "pk"))
    assert (len(found), empty > 0) == (4, True)


@pytest.mark.parametrize("name", ["numbers", "descending"])
def test_a_window_reads_only_its_part_of_the_table(name, steady_windows):
    fill()
    whole = work_of(lambda: list(sparse.order_by()))
    source, plans = QuerySetSource(SPARSE[name]), []
    assert work_of(lambda: plans.append(source.plan(count=False))) < whole / 4
    entries = source.items(plans[0], None)
    assert max(work_of(lambda: next(entries)) for _ in range(20)) < whole / 4


@pytest.mark.parametrize("gap", [1, 10**6])
def test_windows_widen_quickly_while_reads_are_quick(clock, gap):
    fill(keys=range(gap, gap * ROWS + 1, gap))
    with CaptureQueriesContext(connection) as queries:
        plan = QuerySetSource(sparse).plan(count=False)
        assert len(list(walk(sparse, page_size=1000, plan=plan))) == 4
    assert sum("testapp_book" in query["sql"] for query in queries) <= 30


def test_a_few_rows_that_an_index_finds_need_no_window_and_are_counted():
    fill()
    shelf, topic = Shelf.objects.create(), Topic.objects.create()
    sparse.update(shelf=shelf)
    topic.books.set(sparse)
    for queryset in (shelf.books.filter(done=False), topic.books.filter(done=False)):
        plan = begin(queryset)
        assert (plan.total, plan.is_estimate) == (4, False)
        assert [row for _, row in QuerySetSource(queryset).items(plan, None)] == list(
            sparse.order_by("pk")
        )


def test_batches_fill_up_across_windows(clock, steady_windows):
    fill()
    queryset = Book.objects.filter(done=False)
    source, plan = QuerySetSource(queryset), begin(queryset)
    assert [size for _, size, _ in source.batches(plan, None, 900)] == [900, 900, 200]
    assert [size for _, size, _ in source.batches(plan, 1000, 900, first_end=1090)] == [90, 900, 10]


@pytest.mark.parametrize(
    ("queryset", "rows"),
    [
        (Book.objects.all(), ROWS),
        (Book.objects.filter(rank__lt=3), ROWS * 3 / 7),
        (Book.objects.filter(pk__gt=500, done=False).order_by("title"), 1500),
        (UuidKeyed.objects.alias(odd=F("rank") % 2).filter(odd=1), ROWS / 2),
    ],
)
@pytest.mark.django_db(transaction=True)
def test_a_large_total_is_estimated(queryset, rows):
    fill(queryset.model)
    if connection.vendor == "mysql":
        with connection.cursor() as cursor:
            cursor.execute(f"ANALYZE TABLE {queryset.model._meta.db_table}")
    plan = begin(queryset)
    assert plan.is_estimate
    assert plan.total == pytest.approx(rows, rel=0.3)


@pytest.mark.parametrize(
    ("queryset", "keys"),
    [
        (Book.objects.all(), range(1, ROWS + 1)),
        (Book.objects.order_by("-pk"), range(-1000, 1000)),
        (Book.objects.filter(pk__gt=1000, done=False), range(1, ROWS + 1)),
        (Book.objects.all(), [*range(1, ROWS), 10**12]),
        (Book.objects.order_by("rank", "score"), range(1, ROWS + 1)),
        (Book.objects.order_by("title"), range(1, ROWS + 1)),
        (UuidKeyed.objects.all(), None),
    ],
)
def test_shares_of_a_large_table_are_even_and_hold_each_row_once(queryset, keys):
    fill(queryset.model, keys)
    queryset = queryset.values_list("pk", flat=True)
    plans = QuerySetSource(queryset).split(4)
    shares = [list(walk(queryset, plan=plan, page_size=1000)) for plan in plans]
    expected = list(queryset.order_by(*queryset.query.order_by, "pk"))
    assert [pk for share in shares for pk in share] == expected
    assert list(map(len, shares)) == pytest.approx([len(expected) / 4] * 4, rel=0.3)


@contextmanager
def statement_timeout(seconds):
    name, value = {
        "postgresql": ("statement_timeout", int(seconds * 1000)),
        "mysql": ("max_statement_time", seconds),
    }[connection.vendor]
    with connection.cursor() as cursor:
        cursor.execute(f"SET {name} = {value}")
        try:
            yield
        finally:
            cursor.execute(f"SET {name} = 0")


def slow_filter(seconds):
    sleep = {"postgresql": "pg_sleep({} + 0 * id) IS NOT NULL", "mysql": "SLEEP({} + 0 * id) = 0"}
    sql = f"CASE WHEN {sleep[connection.vendor].format(seconds)} THEN id IN (2, 3) END"
    return Book.objects.filter(RawSQL(sql, [], BooleanField()))


@servers
@pytest.mark.parametrize("parts", [1, 2])
def test_a_timeout_shrinks_the_window_and_costs_only_the_total(parts):
    fill(keys=range(1, 17))
    queryset = slow_filter(0.06).values_list("pk", flat=True)
    with statement_timeout(0.6):
        plans = QuerySetSource(queryset).split(parts)
        assert [pk for plan in plans for pk in walk(queryset, plan=plan, page_size=9)] == [2, 3]
    assert {plan.total for plan in plans} == {None}


@servers
def test_a_single_row_that_outlasts_the_timeout_raises():
    fill(keys=range(1, 4))
    with statement_timeout(0.2), pytest.raises(OperationalError, match=r"timeout|max_statement"):
        list(walk(slow_filter(60)))


@servers
def test_a_slow_count_is_given_up_and_leaves_no_limit_behind(monkeypatch):
    monkeypatch.setattr(planning, "COUNT_SECONDS", 0.05)
    fill(keys=range(1, 4))
    queryset = slow_filter(0.1)
    assert begin(queryset).total is None
    assert queryset.count() == 2


@pytest.mark.parametrize(
    ("fixed", "each", "most", "sizes"),
    [
        (0, 0, 500, [10, 40, 160, 500, 500]),
        (0, 0, 3, [3, 3, 3]),
        (0, 1 / 1024, 10_000, [10, 40, 51, 51]),
        (1, 0, 10_000, [10, 15, 22, 33]),
    ],
)
def test_ranges_start_small_and_are_sized_by_time(clock, fixed, each, most, sizes):
    fill()
    ranges = QuerySetSource(Book.objects.all()).ranges(begin(Book.objects.all()), None, most)
    for expected in sizes:
        _, size, rows = next(ranges)
        assert size == rows.count() == expected
        clock.now += fixed + each * size


def test_pages_of_wide_rows_stay_small(clock, monkeypatch):
    monkeypatch.setattr(source_module, "PAGE_CHARACTERS", 55_000)
    Specimen.objects.bulk_create(Specimen(text="x" * 10_000) for _ in range(25))
    plan = begin(Specimen.objects.all())
    with CaptureQueriesContext(connection) as queries:
        assert len(list(QuerySetSource(Specimen.objects.all()).items(plan, None))) == 25
    limits = [query["sql"].partition("LIMIT ")[2] for query in queries]
    assert list(filter(None, limits)) == ["10", "5", "5", "5"]
