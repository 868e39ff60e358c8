"""Loops that change their own rows, ranges, shares, and what a page costs."""

import weakref
from functools import partial

import pytest
from django.db import connection, transaction
from django.db.models import Count, F
from django.test.utils import CaptureQueriesContext

from django_continuations.exceptions import SourceChangedError
from django_continuations.sources.queryset import source as module
from django_continuations.sources.queryset.source import QuerySetSource
from tests.sources.walking import begin, stored, walk, work_of
from tests.testapp.models.library import Atlas, Book, PairKeyed, Shelf, Topic, UuidKeyed

pytestmark = pytest.mark.django_db
stops = pytest.mark.parametrize("stop_every", [None, 1, 3])


@pytest.fixture
def pks():
    shelves = [Shelf.objects.create(name=name) for name in "mn"]
    return [Book.objects.create(rank=n, shelf=shelves[n // 5]).pk for n in range(10)]


@stops
@pytest.mark.parametrize("ordering", ["pk", "rank"])
def test_the_loop_may_delete_each_row(pks, ordering, stop_every):
    seen = []
    for book in walk(Book.objects.order_by(ordering), stop_every=stop_every):
        seen.append(book.pk)
        book.delete()
    assert seen == pks


@stops
@pytest.mark.parametrize("ordering", ["pk", "rank"])
def test_the_loop_may_move_each_row_out_of_its_filter(pks, ordering, stop_every):
    seen = []
    for book in walk(Book.objects.filter(rank__lt=10).order_by(ordering), stop_every=stop_every):
        seen.append(book.pk)
        book.rank += 30
        book.save()
    assert seen == pks


@pytest.mark.parametrize("ordering", ["pk", "-pk", "rank", "done"])
def test_rows_that_the_loop_inserts_are_left_out(pks, ordering):
    seen = []
    Book.objects.filter(pk=pks[-1]).update(done=True)
    for book in walk(Book.objects.order_by(ordering), stop_every=3):
        seen.append(book.pk)
        Book.objects.create(rank=book.rank + 1)
    assert sorted(seen) == pks


def test_a_loop_that_inserts_composite_keys_ends():
    rows = [PairKeyed.objects.create(shelf=Shelf.objects.create(), slot=0) for _ in range(3)]
    seen = []
    for row in walk(PairKeyed.objects.all(), stop_every=1):
        seen.append(row)
        PairKeyed.objects.create(shelf=row.shelf, slot=row.slot + 1)
    assert seen == rows


def test_a_loop_that_inserts_random_keys_ends():
    rows = [UuidKeyed.objects.create() for _ in range(10)]
    seen = []
    for row in walk(UuidKeyed.objects.all(), stop_every=1):
        seen.append(row)
        UuidKeyed.objects.create(rank=1)
    assert [row for row in seen if not row.rank] == list(
        UuidKeyed.objects.filter(rank=0).order_by("pk")
    )
    assert set(rows) <= set(seen)


def run(rows, body):
    for row in rows:
        body(row)


def test_a_saved_change_to_the_ordering_is_caught_before_the_next_row(pks):
    def demote(book):
        book.rank += 5
        book.save()

    with pytest.raises(SourceChangedError, match=f"Row {pks[0]} changed its place.*rank, id"):
        run(walk(Book.objects.order_by("rank"), page_size=10), demote)
    assert Book.objects.get(pk=pks[1]).rank == 1


def test_an_unsaved_change_to_the_ordering_is_harmless(pks):
    seen = []
    for book in walk(Book.objects.order_by("rank")):
        book.rank += 5
        seen.append(book.pk)
    assert seen == pks


@stops
def test_an_update_of_the_ordering_is_caught_before_a_row_repeats(pks, stop_every):
    seen = []

    def demote(pk):
        seen.append(pk)
        Book.objects.filter(pk=pk).update(rank=F("rank") + 3)

    queryset = Book.objects.order_by("rank").values_list("pk", flat=True)
    with pytest.raises(SourceChangedError, match="changed its place"):
        run(walk(queryset, stop_every=stop_every), demote)
    assert seen == pks[: len(seen)]


def test_moving_a_related_row_is_caught_though_the_row_left_the_filter(pks):
    def finish(book):
        Book.objects.filter(pk=book.pk).update(done=True)
        Shelf.objects.filter(pk=book.shelf_id).update(name="a")

    with pytest.raises(SourceChangedError, match="changed its place"):
        run(walk(Book.objects.filter(done=False).order_by("shelf__name")), finish)


@pytest.mark.parametrize("method", ["batches", "ranges"])
def test_a_batch_that_moves_its_rows_is_caught(pks, method):
    queryset = Book.objects.order_by("rank")
    batches = getattr(QuerySetSource(queryset), method)(begin(queryset), None, 3)
    assert next(batches)[1] == 3
    Book.objects.filter(pk=pks[1]).update(rank=7)
    with pytest.raises(SourceChangedError, match=f"Row {pks[1]} changed its place"):
        next(batches)


@pytest.mark.parametrize("method", ["batches", "ranges"])
def test_batches_resume_at_each_boundary(pks, method):
    plan, after, found = begin(Book.objects.all()), None, []
    while batch := next(getattr(QuerySetSource(Book.objects.all()), method)(plan, after, 3), None):
        after = stored(batch[0])
        found.append((after, batch[1], sorted(book.pk for book in batch[2])))
    chunks = [pks[start : start + 3] for start in range(0, 10, 3)]
    assert found == [(chunk[-1], len(chunk), chunk) for chunk in chunks]


RANGED = {
    "plain": Atlas.objects.all(),
    "descending": Book.objects.reverse(),
    "ordered": Book.objects.order_by("-score"),
    "ordered by a relation": Book.objects.order_by("shelf__name"),
    "ordered by a parent's column": Atlas.objects.order_by("score"),
    "joined": Book.objects.filter(topics__name=""),
    "aggregated": Book.objects.annotate(n=Count("topics")).filter(n=2),
    "ordered by an aggregate": Book.objects.annotate(n=Count("topics")).order_by("n"),
}


@pytest.mark.parametrize("name", RANGED)
def test_ranges_update_and_delete_each_row_once(name):
    topics = [Topic.objects.create(), Topic.objects.create()]
    for n in range(8):
        shelf = Shelf.objects.create(name=str(n % 3)) if n % 4 else None
        Atlas.objects.create(shelf=shelf, score=n % 3 or None, done=n == 4).topics.set(topics)
    queryset = RANGED[name].filter(done=False)
    source, plan = QuerySetSource(queryset), begin(queryset)

    assert [rows.update(rank=F("rank") + 1) for *_, rows in source.ranges(plan, None, 3)] == [
        3,
        3,
        1,
    ]
    assert sorted(Book.objects.values_list("rank", "done")) == [(0, True)] + [(1, False)] * 7
    for *_, rows in source.ranges(plan, None, 3):
        rows.delete()
    assert Book.objects.get().done


@pytest.mark.parametrize(("parts", "totals"), [(1, [7]), (3, [3, 2, 2]), (9, [1] * 7 + [0, 0])])
def test_shares_are_balanced_by_rows_however_keys_are_spread(parts, totals):
    pks = [1, 2, 3, 4, 5, 10**6, 10**12]
    Book.objects.bulk_create(Book(pk=pk) for pk in pks)
    queryset = Book.objects.values_list("pk", flat=True)
    plans = QuerySetSource(queryset).split(parts)
    shares = [list(walk(queryset, plan=plan, stop_every=1)) for plan in plans]
    assert [plan.total for plan in plans] == list(map(len, shares)) == totals
    assert [pk for share in shares for pk in share] == pks


def test_there_is_no_offset_and_no_count_unless_asked(pks):
    source = QuerySetSource(Book.objects.order_by("rank"), page_size=2)
    with CaptureQueriesContext(connection) as queries:
        plan = source.plan(count=False)
        assert len(list(source.items(plan, None))) == 10
    assert plan.total is None
    assert not [q for q in queries if "OFFSET" in q["sql"] or "COUNT" in q["sql"]]


def test_a_loop_goes_on_through_pgbouncer_and_a_new_connection(pgbouncer, pks):
    seen = []
    for book in walk(Book.objects.order_by("rank")):
        seen.append(book.pk)
        connection.close()
    assert seen == pks


def test_only_a_page_of_rows_is_in_memory():
    Book.objects.bulk_create(Book() for _ in range(300))
    alive, most = weakref.WeakSet(), 0
    for book in walk(Book.objects.all(), page_size=20):
        alive.add(book)
        most = max(most, len(alive))
    assert most == 20


@pytest.mark.parametrize(
    ("seconds", "sizes"), [(0, [10, 40, 160, 640, 2000]), (1 / 16, [10, 16, 16]), (60, [10, 2, 2])]
)
def test_pages_start_small_and_follow_the_pace_of_the_loop(monkeypatch, seconds, sizes):
    Book.objects.bulk_create(Book() for _ in range(sum(sizes)))
    plan, now = begin(Book.objects.all()), 0
    monkeypatch.setattr(module, "monotonic", lambda: now)
    with CaptureQueriesContext(connection) as queries:
        for _ in QuerySetSource(Book.objects.all()).items(plan, None):
            now += seconds
    reads = [query["sql"] for query in queries if "SAVEPOINT" not in query["sql"]]
    assert [int(sql.rpartition("LIMIT")[2]) for sql in reads] == sizes


@pytest.mark.django_db(transaction=True)
@pytest.mark.parametrize("ranks", [2, 5000])
def test_a_late_page_of_a_two_column_ordering_is_an_index_seek(ranks):
    Book.objects.bulk_create(
        Book(rank=n % ranks, score=n * 7 % 5003 if n % 5 else None) for n in range(20_000)
    )
    Book.objects.update(year=F("score"))
    with connection.cursor() as cursor:
        cursor.execute(f"ANALYZE {'TABLE' * (connection.vendor == 'mysql')} testapp_book")
    for ordering in (["rank", "score"], ["-rank", "-score"], ["year"], ["-year"], ["pk"]):
        queryset = Book.objects.order_by(*ordering)
        source = QuerySetSource(queryset)
        plan = source.plan(count=False)
        for after in [None, *(share.bounds[0] for share in source.split(12)[1:])]:
            with transaction.atomic():
                work = work_of(partial(next, source.batches(plan, after, 20)))
            assert work < 500, (ordering, after)
