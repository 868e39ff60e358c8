"""Each row comes once and in the database's order, whatever the ordering and the key."""

from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from uuid import UUID

import pytest
from django.db.models import (
    Case,
    Count,
    Exists,
    F,
    FloatField,
    Func,
    IntegerField,
    Max,
    OuterRef,
    Subquery,
    When,
)
from django.db.models.fields.json import KT
from django.db.models.functions import Cast, Coalesce, Length, Lower
from django.utils import timezone
from hypothesis import given, settings
from hypothesis import strategies as st

from django_continuations.sources.queryset.source import QuerySetSource
from tests.sources.walking import assert_walks, begin, stored, walk
from tests.support.ids import stable_id
from tests.testapp.models.library import (
    Atlas,
    Book,
    Code,
    CodeKeyed,
    MomentKeyed,
    PairKeyed,
    Shelf,
    Specimen,
    TextKeyed,
    UuidKeyed,
)

pytestmark = pytest.mark.django_db

# The second 01:30 of the night on which New York's clocks go back.
MOMENT = datetime(2026, 11, 1, 6, 30, tzinfo=UTC)
TICK = timedelta(microseconds=1)


@pytest.fixture
def books():
    shelves = [None, *(Shelf.objects.create(name=name) for name in "bab")]
    for n, title in enumerate(["b", "A", "a", "", "é", "B", "a ", "100%", "e", "a"]):
        score = [2, None, 1, 2, None][n % 5]
        Book.objects.create(shelf=shelves[n % 4], rank=n % 3, score=score, title=title)


def test_the_default_is_the_primary_key_and_not_meta_ordering(books):
    assert_walks(Book.objects.all(), Book.objects.order_by("pk"))
    assert_walks(Book.objects.reverse(), Book.objects.order_by("-pk"))


@pytest.mark.parametrize(
    ("ordering", "tie"),
    [
        (["-pk"], "pk"),
        (["pk", "rank"], "pk"),
        (["rank"], "pk"),
        (["-rank"], "-pk"),
        (["-rank", "id"], "pk"),
        (["score"], "pk"),
        (["-score"], "-pk"),
        (["rank", "-score", "title"], "pk"),
        (["title"], "pk"),
        ([F("score").asc(nulls_first=True)], "pk"),
        ([F("score").asc(nulls_last=True)], "pk"),
        ([F("score").desc(nulls_first=True)], "-pk"),
        (["rank", F("score").desc(nulls_last=True)], "-pk"),
        (["shelf_id"], "pk"),
        (["shelf"], "-pk"),
        (["shelf__name", "-rank"], "-pk"),
        ([Lower("title").desc()], "-pk"),
        ([Coalesce("score", 7), Length("title")], "pk"),
        ([F("score") % 2], "pk"),
        ([F("rank") / 3], "pk"),
        ([F("rank") / Decimal("7.0")], "pk"),
        ([Case(When(rank=1, then=0), default=1)], "pk"),
        ([Exists(Shelf.objects.filter(pk=OuterRef("shelf"), name="b"))], "pk"),
        ([Subquery(Shelf.objects.filter(pk=OuterRef("shelf")).values("name"))], "pk"),
    ],
    ids=stable_id,
)
def test_an_explicit_ordering_is_followed_with_the_key_breaking_ties(books, ordering, tie):
    queryset = Book.objects.order_by(*ordering)
    assert_walks(queryset, queryset.order_by(*ordering, tie))
    assert_walks(queryset.reverse(), queryset.order_by(*ordering, tie).reverse())


@pytest.mark.parametrize("method", ["annotate", "alias"])
def test_an_annotation_can_be_the_ordering(books, method):
    queryset = getattr(Book.objects, method)(total=F("rank") + F("score"))
    assert_walks(queryset.order_by("-total"), queryset.order_by("-total", "-pk"))


@pytest.mark.parametrize(
    "aggregate",
    [Count("books"), Max("books__score")],
    ids=stable_id,
)
def test_an_aggregate_of_each_row_can_be_the_ordering(books, aggregate):
    Shelf.objects.create()
    queryset = Shelf.objects.annotate(n=aggregate)
    for ordering in (["n"], ["name", "n"], ["n", "name"]):
        assert_walks(queryset.order_by(*ordering), queryset.order_by(*ordering, "pk"))


@pytest.mark.parametrize(
    ("field", "samples"),
    {
        "moment": [MOMENT + TICK, MOMENT, MOMENT - timedelta(hours=1), MOMENT - TICK],
        "day": [date(2026, 1, 2), date(1999, 12, 31)],
        "clock": [time(1, 2, 3, 2), time(1, 2, 3, 1), time(0)],
        "span": [TICK, -TICK, timedelta(days=400)],
        "price": [Decimal("0.1001"), Decimal("0.1"), Decimal("-99999999.9999")],
        "ratio": [0.1 + 0.2, 0.3, 1e-300, -1e300],
        "blob": [b"\xff", b"\x00\x01", b"\x00", b""],
        "flag": [True, False],
        "token": [UUID(int=2**127), UUID(int=1), UUID(int=2**64)],
        "address": ["10.0.0.10", "10.0.0.9", "::1"],
        "code": [Code(10), Code(9)],
    }.items(),
)
def test_values_of_every_type_survive_a_stop(field, samples):
    Specimen.objects.bulk_create(Specimen(**{field: value}) for value in [*samples, None] * 2)
    assert_walks(Specimen.objects.order_by(field), Specimen.objects.order_by(field, "pk"))
    assert_walks(
        Specimen.objects.order_by(f"-{field}"), Specimen.objects.order_by(f"-{field}", "-pk")
    )


@pytest.mark.parametrize(
    "term",
    ["size", "doubled", "created", "created__year", Cast(KT("data__n"), IntegerField())],
    ids=stable_id,
)
def test_choices_and_values_that_the_database_computes_survive_a_stop(term):
    Specimen.objects.bulk_create(
        Specimen(size=size, ratio=ratio, data={"n": n})
        for size in Specimen.Size
        for n, ratio in [(10, 0.1), (9, None), (10, 0.7)]
    )
    assert_walks(Specimen.objects.order_by(term), Specimen.objects.order_by(term, "pk"))


def test_a_decimal_with_more_places_than_its_field_shows_keeps_its_place():
    Specimen.objects.bulk_create(Specimen(price=price) for price in [2, 1, 2, 1, 1])
    Specimen.objects.update(price=F("price") / Decimal("3.1"))
    assert_walks(Specimen.objects.order_by("price"), Specimen.objects.order_by("price", "pk"))


@pytest.mark.databases("postgresql")
def test_single_precision_floats_such_as_search_ranks_keep_their_place():
    Specimen.objects.bulk_create(Specimen(ratio=ratio) for ratio in [0.1, 0.7, 0.1, 0.7, 0.1])
    real = Func("ratio", template="%(expressions)s::real", output_field=FloatField())
    assert_walks(Specimen.objects.order_by(real), Specimen.objects.order_by(real, "pk"))


def test_long_texts_that_differ_only_at_the_end_each_come_once():
    rows = [Specimen.objects.create(text="x" * 5000 + end) for end in "cabca"]
    walked = walk(Specimen.objects.order_by("text"), stop_every=1)
    assert sorted(row.pk for row in walked) == [row.pk for row in rows]


def test_a_loop_stopped_in_one_time_zone_resumes_in_another():
    rows = [Specimen.objects.create(moment=MOMENT + n * TICK) for n in range(4)]
    walked = walk(Specimen.objects.order_by("moment"), stop_every=1)
    for row, zone in zip(rows, ["America/New_York", "Asia/Kathmandu"] * 2, strict=True):
        with timezone.override(zone):
            assert next(walked) == row
    assert list(walked) == []


@pytest.mark.parametrize(
    ("model", "keys"),
    [
        (Book, [3, -1, 2**40, 7]),
        (Atlas, [3, 1, 2, 7]),
        (UuidKeyed, [UUID(int=n * 2**124 + 15 - n, version=4) for n in (9, 1, 15, 4)]),
        (TextKeyed, ["b", "", "A", "é", "a'%s"]),
        (MomentKeyed, [MOMENT + TICK, MOMENT, MOMENT - TICK]),
    ],
)
def test_any_primary_key_is_walked_and_labels_its_row(model, keys):
    for n, key in enumerate(keys):
        model.objects.create(id=key, rank=n % 2)
    for ordering in (["pk"], ["-pk"], ["id"], ["rank"], ["-rank", "pk"]):
        queryset = model.objects.order_by(*ordering)
        assert_walks(queryset, queryset.order_by(*ordering, "pk"))
        source = QuerySetSource(queryset)
        for key, row in source.items(begin(queryset), None):
            assert source.label(stored(key)) == row.pk


@pytest.mark.parametrize("model", [Book, Atlas, UuidKeyed, TextKeyed])
def test_the_key_of_a_walk_by_primary_key_is_the_primary_key(model):
    row = model.objects.create()
    for queryset in (model.objects.all(), model.objects.values("rank").order_by("-pk")):
        assert [key for key, _ in QuerySetSource(queryset).items(begin(queryset), None)] == [row.pk]


def test_an_empty_or_zero_key_is_a_position():
    rows = TextKeyed.objects.bulk_create([TextKeyed(id=""), TextKeyed(id="a")])
    assert list(walk(TextKeyed.objects.all(), stop_every=1)) == rows
    rows = CodeKeyed.objects.bulk_create(CodeKeyed(id=Code(n)) for n in (-1, 0, 1))
    assert list(walk(CodeKeyed.objects.all(), stop_every=1)) == rows


def test_a_custom_primary_key_is_labelled_by_its_stored_value():
    CodeKeyed.objects.bulk_create(CodeKeyed(id=Code(n)) for n in (10, 9, 11, 1))
    assert_walks(CodeKeyed.objects.all(), CodeKeyed.objects.order_by("pk"))
    assert QuerySetSource(CodeKeyed.objects.all()).label(9) == 9


@pytest.mark.parametrize(
    "ordering",
    [[], ["pk"], ["rank"], ["slot"], ["-slot", "rank"]],
    ids=stable_id,
)
def test_a_composite_key_is_walked_and_labels_its_row(ordering):
    for shelf in [Shelf.objects.create() for _ in range(3)]:
        for slot in (2, 0, 1):
            PairKeyed.objects.create(shelf=shelf, slot=slot, rank=slot % 2)
    queryset = PairKeyed.objects.order_by(*ordering)
    expected = queryset.order_by(*ordering, "shelf_id", "slot")
    assert_walks(queryset, expected)
    assert_walks(queryset.reverse(), expected.reverse())
    source = QuerySetSource(queryset)
    assert all(source.label(key) == row.pk for key, row in source.items(begin(queryset), None))


small = st.integers(0, 2)
tables = st.lists(
    st.tuples(small, small, st.none() | small, st.sampled_from(["", "a", "A", "a ", "é"])),
    max_size=14,
)
terms = st.builds(
    lambda term, descending, nulls: (term.desc if descending else term.asc)(**nulls),
    st.sampled_from(
        [F("rank"), F("score"), F("title"), F("shelf__name"), F("pk"), F("rank") - F("score")]
    ),
    st.booleans(),
    st.sampled_from([{}, {"nulls_first": True}, {"nulls_last": True}]),
)


@settings(derandomize=True, database=None, deadline=None, max_examples=100)
@given(
    table=tables,
    ordering=st.lists(terms, min_size=1, max_size=3, unique_by=lambda term: term.expression),
    page_size=st.integers(1, 5),
    stop_every=st.none() | st.integers(1, 6),
    parts=st.integers(1, 4),
)
def test_each_row_comes_once_and_in_order(table, ordering, page_size, stop_every, parts):
    Book.objects.all().delete()
    shelves = [None, Shelf.objects.create(name="b"), Shelf.objects.create(name="a")]
    Book.objects.bulk_create(
        Book(shelf=shelves[shelf], rank=rank, score=score, title=title)
        for shelf, rank, score, title in table
    )
    queryset = Book.objects.order_by(*ordering)
    expected = list(queryset.order_by(*ordering, "-pk" if ordering[-1].descending else "pk"))
    source = QuerySetSource(queryset)

    walked, ranged = [], []
    for share in source.split(parts):
        walked += walk(queryset, page_size=page_size, stop_every=stop_every, plan=share)
        for _, _, rows in source.ranges(share, None, page_size):
            ranged += rows.order_by(*ordering, "-pk" if ordering[-1].descending else "pk")
    assert walked == ranged == expected
