"""A saved position goes only to its own database and schema, and only if its key leads back."""

from datetime import UTC, datetime, timedelta
from itertools import islice

import pytest
from django.db import connection
from django.db.models import F, Subquery
from django.db.models.functions import Cast
from django.db.models.query import ModelIterable, QuerySet

from django_continuations.exceptions import InvalidSourceError, SourceChangedError
from django_continuations.sources.queryset import movement
from django_continuations.sources.queryset.source import QuerySetSource
from tests.sources.walking import assert_walks, begin, walk
from tests.testapp.models.library import Atlas, Book, Shelf, Specimen

pytestmark = pytest.mark.django_db
books = Book.objects.all()


def execute(*statements):
    with connection.cursor() as cursor:
        for sql in statements:
            cursor.execute(sql)


class LaggingReplica:
    def db_for_read(self, model, **hints):
        return "other"


@pytest.mark.django_db(databases=["default", "other"])
def test_rows_are_read_from_the_writer_unless_a_database_is_chosen(settings):
    rows = [Book.objects.create() for _ in range(4)]
    settings.DATABASE_ROUTERS = [LaggingReplica()]
    assert not books.all().exists()
    assert_walks(Book.objects.all(), rows)
    assert list(walk(books.using("other"))) == []


@pytest.mark.django_db(databases=["default", "other"])
def test_a_position_in_another_database_is_refused():
    with pytest.raises(SourceChangedError, match=r"database 'other', but .* database 'default'"):
        QuerySetSource(books.using("other")).verify(begin(books))


@pytest.mark.databases("postgresql")
def test_a_position_in_another_schema_is_refused():
    for name in "ab":
        execute(f"CREATE SCHEMA {name}", f"CREATE TABLE {name}.testapp_book (LIKE testapp_book)")
    execute("SET LOCAL search_path = a, public")
    plan = begin(books)
    QuerySetSource(books).verify(plan)
    execute("SET LOCAL search_path = b, public")
    with pytest.raises(SourceChangedError, match=r"in the schema b, but .* in the schema a"):
        QuerySetSource(books).verify(plan)


def test_a_position_that_names_no_database_still_resumes():
    rows = [Book.objects.create(rank=1) for _ in range(2)]
    queryset = books.filter(rank=1)
    plan = begin(queryset)._replace(identity=("testapp.Book ordered by id", "rank=1"))
    assert list(walk(queryset, plan=plan)) == rows


def assert_right_or_refused(queryset, **options):
    seen = []
    with pytest.raises(InvalidSourceError, match="doesn't find its place again"):
        seen.extend(row.pk for row in walk(queryset, **options))
    expected = queryset.order_by(*queryset.query.order_by, "pk").values_list("pk", flat=True)
    assert sorted(seen) == sorted(expected[: len(seen)])


@pytest.mark.databases("mariadb")
@pytest.mark.django_db(transaction=True)
@pytest.mark.parametrize("options", [{}, {"page_size": 99, "stop_every": 1}])
@pytest.mark.parametrize(
    ("kind", "values"),
    [
        ("ENUM('new', 'paid', 'cancelled')", ["new", "paid", "cancelled"]),
        ("ENUM('a', 'c', 'b', 'd')", "acbd"),
        ("FLOAT", ["0.1", "0.7", "1"]),
    ],
)
def test_a_column_that_compares_otherwise_than_it_sorts_is_refused(kind, values, options):
    Book.objects.bulk_create(Book(title=value) for value in values for _ in range(3))
    execute(f"ALTER TABLE testapp_book MODIFY title {kind} NOT NULL")
    try:
        assert_right_or_refused(books.order_by("title"), **options)
        cast = Cast("title", Book.title.field)
        assert_walks(books.order_by(cast), books.order_by(cast, "pk"))
    finally:
        execute("ALTER TABLE testapp_book MODIFY title varchar(20) NOT NULL")


@pytest.mark.databases("postgresql")
@pytest.mark.django_db(transaction=True)
@pytest.mark.parametrize("ordering", ["moment", "-moment"])
def test_a_time_in_the_hour_that_clocks_repeat_is_refused(settings, ordering):
    start = datetime(2026, 11, 1, 5, tzinfo=UTC)
    Specimen.objects.bulk_create(
        Specimen(moment=start + timedelta(minutes=15 * n)) for n in range(16)
    )
    settings.USE_TZ, settings.TIME_ZONE = False, "America/Chicago"
    connection.close()
    assert_right_or_refused(Specimen.objects.order_by(ordering))


def test_ordering_by_an_empty_subquery_is_refused():
    nothing = Subquery(Shelf.objects.none().values("name"))
    with pytest.raises(InvalidSourceError, match="empty Subquery"):
        QuerySetSource(books.order_by(nothing))


class Children(ModelIterable):
    """Yields a child model's instances, as django-polymorphic does."""

    def __iter__(self):
        found = Atlas.objects.in_bulk(pks := [row.pk for row in super().__iter__()])
        return (found[pk] for pk in pks if pk in found)


def test_a_queryset_may_swap_its_instances_but_not_drop_them():
    rows = [Atlas.objects.create(rank=-n) for n in range(3)][::-1]
    queryset = books.order_by("rank")
    queryset._iterable_class = Children
    assert list(walk(queryset, stop_every=1)) == rows

    source = QuerySetSource(queryset)
    key, row = entry = next(source.items(begin(queryset), None))
    Atlas.objects.update(maps=4)
    assert source.reread([entry])[key].maps == 4
    assert (source.refresh([row]), row.maps) == ([], 4)

    Book.objects.create(rank=-9)
    with pytest.raises(InvalidSourceError, match="made 1 items of 2 rows"):
        list(walk(queryset))


def test_a_queryset_that_caches_its_results_is_read_past_the_cache():
    class Caching(QuerySet):
        def _fetch_all(self):
            if self._result_cache is None:
                self._result_cache = []

    rows = [Book.objects.create() for _ in range(3)]
    assert list(walk(Caching(Book))) == rows


@pytest.mark.parametrize("ending", ["stop", "meet it", "forget it"])
def test_a_row_that_is_moved_pages_after_it_was_read_is_caught(ending, monkeypatch):
    monkeypatch.setattr(movement, "REMEMBERED_ROWS", 8)
    pks = [Book.objects.create(rank=n).pk for n in range(30)]
    source = QuerySetSource(books.order_by("rank"), page_size=2)
    entries = source.items(begin(books.order_by("rank")), None)
    keys = [key for key, _ in islice(entries, 7)]
    source.check_finished(keys[1])
    books.filter(pk=pks[0]).update(rank=F("rank") + (25 if ending == "forget it" else 8))
    with pytest.raises(SourceChangedError, match=f"Row {pks[0]} changed its place"):
        source.check_finished(keys[1]) if ending == "stop" else list(islice(entries, 10))
