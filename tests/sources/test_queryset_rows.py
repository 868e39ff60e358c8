"""Rows come out as the user's QuerySet gives them, or the QuerySet is refused."""

import pytest
from django.db.models import Count, F, OuterRef, Subquery, Sum, Window
from django.db.models.functions import Now, Random, Rank

from django_continuations.exceptions import InvalidSourceError, SourceChangedError
from django_continuations.sources.queryset.source import QuerySetSource
from tests.sources.walking import assert_walks, begin, walk
from tests.testapp.models.library import Atlas, Book, Shelf, Specimen, Topic

pytestmark = pytest.mark.django_db


@pytest.fixture
def shelf():
    shelf = Shelf.objects.create(name="top")
    topics = [Topic.objects.create(name=name) for name in "xxy"]
    for n in range(7):
        book = Atlas.objects.create(shelf=shelf if n else None, rank=n % 3, title=f"t{n % 2}")
        book.topics.set(topics[: n % 4])
    return shelf


books = Book.objects.all()
SHAPES = {
    "values": books.values(),
    "some values": books.values("title", "shelf__name"),
    "computed values": books.values("title", twice=F("rank") * 2),
    "values, then annotate": books.values("title").annotate(twice=F("rank") * 2),
    "values_list": books.annotate(twice=F("rank") * 2).values_list(),
    "some values_list": books.values_list("title", "rank", "title"),
    "flat": books.values_list("title", flat=True),
    "named": books.values_list("title", "rank", named=True),
    "all named": books.values_list(named=True),
    "only": books.only("title"),
    "defer": books.defer("rank"),
    "annotate": books.annotate(n=Count("topics")),
    "filtered aggregate": books.annotate(n=Count("topics")).filter(n__gt=1),
    "aggregate values": books.annotate(n=Count("topics")).values("title", "n"),
    "grouped by key": books.values("pk").annotate(n=Count("topics")),
    "distinct": books.filter(topics__name="x").distinct(),
    "distinct values": books.filter(topics__name="x").values("pk", "title").distinct(),
    "or": books.filter(rank=0) | books.filter(title="t1"),
    "exclude": books.exclude(topics__name="y"),
    "extra": books.extra(select={"one": "1"}),
    "inherited": Atlas.objects.only("maps"),
    "inherited distinct values": Atlas.objects.values("id").distinct(),
}


def looks(row):
    if isinstance(row, Book):
        return type(row), {name: value for name, value in vars(row).items() if name != "_state"}
    return type(row), repr(row)


@pytest.mark.combinations
@pytest.mark.parametrize("ordering", ["pk", "rank"])
@pytest.mark.parametrize("shape", SHAPES)
def test_rows_look_as_the_queryset_gives_them(shelf, shape, ordering):
    queryset = SHAPES[shape].order_by(ordering)
    expected = queryset.order_by(ordering, "pk")
    assert_walks(queryset, expected)
    assert list(map(looks, walk(queryset))) == list(map(looks, expected))


@pytest.mark.parametrize("ordering", ["pk", "shelf__name"])
def test_related_rows_are_loaded_with_the_page(shelf, ordering, django_assert_num_queries):
    queryset = books.select_related("shelf").prefetch_related("topics").order_by(ordering)
    rows = list(walk(queryset))
    with django_assert_num_queries(0):
        assert sum(row.shelf == shelf for row in rows) == 6
        assert sum(len(row.topics.all()) for row in rows) == 9


def test_a_related_manager_keeps_its_parent(shelf):
    assert [book.shelf is shelf for book in walk(shelf.books.all())] == [True] * 6
    topic = Topic.objects.first()
    assert_walks(topic.books.order_by("rank"), topic.books.order_by("rank", "pk"))


@pytest.mark.parametrize("ordering", ["pk", "rank"])
def test_a_row_that_a_filter_joins_many_times_comes_once(shelf, ordering):
    queryset = books.filter(topics__name="x").order_by(ordering)
    assert queryset.count() > queryset.distinct().count()
    assert_walks(queryset, queryset.distinct().order_by(ordering, "pk"))


@pytest.mark.django_db(databases=["default", "other"])
def test_using_picks_the_database(shelf):
    others = [Book.objects.using("other").create(title="other", rank=n) for n in range(4)]
    assert_walks(books.using("other").order_by("rank"), others)
    assert {book._state.db for book in walk(books.using("other"))} == {"other"}


def test_the_users_queryset_is_left_alone(shelf):
    queryset = books.order_by("shelf__name").values("title")
    before = str(queryset.query)
    assert len(list(walk(queryset))) == 7
    assert (str(queryset.query), queryset._result_cache) == (before, None)


@pytest.mark.parametrize("queryset", [books.none(), books.filter(rank=9), books.filter(pk__in=[])])
def test_an_empty_queryset_has_nothing_to_walk(shelf, queryset):
    source, plan = QuerySetSource(queryset), begin(queryset)
    assert plan.total == 0
    assert [*source.items(plan, None), *source.batches(plan, None, 2)] == []
    assert list(source.ranges(plan, None, 2)) == []
    assert source.split(2) == [plan, plan]


topic_name = Subquery(Topic.objects.filter(pk=OuterRef("topics")).values("name"))
REFUSED = [
    (books[:5], "is sliced.*filter"),
    (books.order_by().union(books.order_by()), r"uses union\(\).*Combine with \|"),
    (books.order_by("?"), "at random.*drop order_by"),
    (books.annotate(luck=Random()).order_by("luck"), "at random"),
    (Specimen.objects.order_by(Now() - F("moment")), "by the clock"),
    (books.order_by("topics__name"), "ordered by '.*topic__name'.*Walk testapp.Topic"),
    (books.order_by(topic_name), "may have many"),
    (Shelf.objects.order_by("books__shelf__name"), "may have many.*Min"),
    (Shelf.objects.order_by("remarks__id"), "may have many"),
    (Shelf.objects.values("books__title"), "selects 'books__title'.*Walk testapp.Book"),
    (Shelf.objects.annotate(title=F("books__title")), "selects 'books__title'"),
    (books.values("rank").annotate(Sum("score")), r"groups rows.*list\(queryset\)"),
    (books.values("rank").distinct(), r"distinct\(\).*add \"pk\""),
    (books.order_by("rank").distinct("rank"), r"distinct\(\) with fields"),
    (books.annotate(place=Window(Rank(), order_by="rank")), "window function.*Subquery"),
    (books.order_by(Window(Rank(), order_by="rank")), "window function"),
    (books.select_for_update(), r"inside step.atomic\(\)"),
    (books.extra(order_by=["rank"]), r"extra\(\).*annotate"),
    (books.extra(select={"one": "1"}).order_by("one"), r"extra\(\).*annotate"),
    (Specimen.objects.order_by("-updated"), "'updated', which auto_now"),
    (Specimen.objects.order_by("updated__date"), "auto_now"),
    (Specimen.objects.order_by("data__n"), "JSONField.*Cast"),
]


@pytest.mark.parametrize(("queryset", "message"), REFUSED, ids=[text for _, text in REFUSED])
def test_what_cannot_be_resumed_is_refused_with_advice(
    queryset, message, django_assert_num_queries
):
    with django_assert_num_queries(0), pytest.raises(InvalidSourceError, match=message):
        QuerySetSource(queryset)


def test_another_ordering_on_resume_is_named_beside_the_saved_one(shelf):
    plan = begin(books.order_by("rank"))
    message = "now walks testapp.Book ordered by -title, -id, .* testapp.Book ordered by rank, id"
    with pytest.raises(SourceChangedError, match=message):
        QuerySetSource(books.order_by("-title")).verify(plan)


def test_other_models_orderings_and_parents_are_told_apart(shelf):
    other, (topic, second, _) = Shelf.objects.create(), Topic.objects.all()
    querysets = [
        books,
        books.reverse(),
        Atlas.objects.all(),
        books.order_by(F("score").asc(nulls_first=True)),
        books.order_by(F("score").asc(nulls_last=True)),
        books.order_by(F("rank") % 2),
        books.order_by(F("rank") % 3),
        *(shelf.books.all(), other.books.all()),
        *(topic.books.all(), second.books.all()),
        *(shelf.remarks.all(), other.remarks.all()),
    ]
    assert len({begin(queryset).identity for queryset in querysets}) == len(querysets)


def test_other_filters_and_spellings_are_the_same_source(shelf):
    respelled = books.filter(shelf__pk=shelf.pk, rank=1).order_by("id").values("title")
    plan = begin(shelf.books.all())
    QuerySetSource(respelled).verify(plan)
    with pytest.raises(SourceChangedError, match="where rank=1 and shelf="):
        QuerySetSource(shelf.books.filter(rank=2)).verify(begin(respelled))
