"""Rows that were read earlier are locked and brought up to date, or read anew."""

import copy
import pickle
from contextlib import suppress

import pytest
from django.db import OperationalError, connection, connections, transaction
from django.db.models import Count, F, Model
from django.db.models.functions import Random
from django.db.models.signals import post_init

from django_continuations.sources.base import StaleItem
from django_continuations.sources.queryset.source import QuerySetSource
from tests.sources.walking import create_keyed
from tests.testapp.models.library import (
    Atlas,
    Book,
    CodeKeyed,
    MomentKeyed,
    PairKeyed,
    RankTotal,
    Shelf,
    Specimen,
    TextKeyed,
    Topic,
    UuidKeyed,
)

pytestmark = pytest.mark.django_db
books = Book.objects.all()


def read(queryset):
    source = QuerySetSource(queryset)
    return source, list(source.items(source.plan(count=False), None))


def read_one(queryset):
    source, [(_, row)] = read(queryset)
    return source, row


@pytest.fixture
def atlas():
    atlas = Atlas.objects.create(shelf=Shelf.objects.create(name="top"), title="old", rank=1)
    atlas.topics.add(Topic.objects.create(name="x"), Topic.objects.create(name="x"))
    return atlas


SHAPES = {
    "plain": books,
    "filtered": books.filter(rank=1),
    "ordered": books.order_by("shelf__name"),
    "related": books.select_related("shelf", "atlas").prefetch_related("topics"),
    "only": books.only("title", "rank"),
    "aggregated": books.annotate(n=Count("topics")).filter(rank=1),
    "joined": books.filter(topics__name="x", rank=1).distinct(),
    "inherited": Atlas.objects.all(),
}
shapes = pytest.mark.parametrize("queryset", SHAPES.values(), ids=SHAPES)


@shapes
def test_a_save_after_a_refresh_keeps_the_sites_write_and_the_jobs(atlas, queryset):
    source, row = read_one(queryset)
    row.title = "job"
    books.update(rank=2, score=5, title="site")
    assert source.refresh([row]) == []
    row.save()
    assert books.values_list("title", "rank", "score").get() == ("job", 2, 5)


@shapes
def test_a_deleted_row_is_reported(atlas, queryset):
    source, entries = read(queryset)
    [(key, row)] = entries
    books.delete()
    assert source.refresh([row]) == [row]
    assert source.reread(entries) == {key: None}


@shapes
@pytest.mark.databases("postgresql", "mariadb")
@pytest.mark.django_db(transaction=True)
@pytest.mark.parametrize("method", ["refresh", "reread"])
def test_the_row_is_locked_and_its_related_rows_are_not(atlas, queryset, method):
    source, entries = read(queryset)
    site = connections.create_connection("default")
    try:
        with transaction.atomic(), site.cursor() as cursor:
            getattr(source, method)(entries if method == "reread" else [entries[0][1]])
            cursor.execute("SELECT 1 FROM testapp_shelf FOR UPDATE NOWAIT")
            for table in {"testapp_book", queryset.model._meta.db_table}:
                with pytest.raises(OperationalError, match=r"(?i)lock"):
                    cursor.execute(f"SELECT 1 FROM {table} FOR UPDATE NOWAIT")
    finally:
        site.close()


def test_a_row_that_the_job_deleted_or_copied_is_left_alone():
    Book.objects.bulk_create([Book(), Book()])
    source, [(_, deleted), (_, copied)] = read(books)
    deleted.delete()
    copied.pk = None
    copied.save()
    books.exclude(pk=copied.pk).update(rank=9)
    assert source.refresh([deleted, copied]) == []
    assert copied.rank == 0


def test_annotations_and_related_rows_become_current_in_place(atlas, django_assert_num_queries):
    source, row = read_one(SHAPES["related"].annotate(twice=F("rank") * 2))
    shelf, child = row.shelf, row.atlas
    child.title = "job"
    Shelf.objects.update(name="site")
    Atlas.objects.update(rank=4, maps=3)
    source.refresh([row])
    with django_assert_num_queries(0):
        assert (row.shelf is shelf, shelf.name, row.twice) == (True, "site", 8)
        assert (row.atlas.title, child.maps, len(row.topics.all())) == ("job", 3, 2)


@pytest.mark.parametrize("queryset", [books, books.select_related("shelf")])
def test_a_foreign_key_follows_the_site_unless_the_job_set_it(atlas, queryset):
    source, row = read_one(queryset)
    sites, jobs = Shelf.objects.create(), Shelf.objects.create()
    assert row.shelf == atlas.shelf
    books.update(shelf=sites)
    source.refresh([row])
    assert row.shelf == sites
    row.shelf = jobs
    books.update(shelf=None)
    source.refresh([row])
    assert row.shelf is jobs


def test_json_that_was_changed_in_place_is_kept_and_other_json_is_refreshed():
    Specimen.objects.bulk_create(Specimen(data={"seen": [1]}) for _ in range(2))
    source, [(_, changed), (_, other)] = read(Specimen.objects.all())
    changed.data["seen"][0] = True
    Specimen.objects.update(data={"site": 1}, text="site")
    source.refresh([changed, other])
    assert (repr(changed.data), changed.text) == ("{'seen': [True]}", "site")
    assert other.data == {"site": 1}


def test_a_deferred_field_that_was_read_is_refreshed_and_one_that_was_set_is_kept(atlas):
    source, row = read_one(books.only("title"))
    row.year = row.rank
    books.update(rank=7, year=7)
    source.refresh([row])
    row.save()
    assert books.values_list("rank", "year").get() == (7, 1)


@pytest.mark.parametrize("reloads", [False, True])
def test_what_the_job_has_saved_or_reloaded_gives_way_to_a_later_write(atlas, reloads):
    source, row = read_one(books)
    for expected in (12, 23, 34):
        source.refresh([row])
        if reloads:
            books.update(rank=F("rank") + 1)
            row.refresh_from_db()
        else:
            row.rank += 1
            row.save()
        books.update(rank=F("rank") + 10)
        assert books.get().rank == expected


@pytest.mark.parametrize(
    "real", [False, pytest.param(True, marks=pytest.mark.django_db(transaction=True))]
)
def test_a_rollback_undoes_what_the_block_saved_but_not_what_was_set_before(atlas, real):
    source, row = read_one(books)
    row.title = "job"
    for fails in (True, True, False):
        with suppress(ZeroDivisionError), transaction.atomic():
            source.refresh([row])
            row.rank += 1
            row.title += "!"
            row.save()
            if fails:
                raise ZeroDivisionError
    assert books.values_list("title", "rank").get() == ("job!", 2)
    books.update(title="site")
    with transaction.atomic():
        source.refresh([row])
    assert row.title == "site"


def test_attributes_that_a_model_sets_for_itself_are_not_refreshed(atlas):
    def track(instance, **kwargs):
        instance.tracker = [instance]

    post_init.connect(track, Book)
    try:
        source, row = read_one(books)
        books.update(rank=2)
        source.refresh([row])
    finally:
        post_init.disconnect(track, Book)
    assert (row.rank, row.tracker[0] is row) == (2, True)


def test_a_model_that_tracks_its_changes_sees_only_the_jobs(monkeypatch):
    def refresh_from_db(self, *args, **kwargs):
        Model.refresh_from_db(self, *args, **kwargs)
        self.unchanged = self.rank, self.title

    Book.objects.create(title="old")
    source, row = read_one(books)
    monkeypatch.setattr(Book, "refresh_from_db", refresh_from_db)
    row.title = "job"
    books.update(rank=2)
    source.refresh([row])
    assert (row.unchanged, row.rank, row.title) == ((2, "old"), 2, "job")


def test_copies_and_pickles_of_an_instance_are_plain(atlas):
    source, row = read_one(books)
    twin = copy.copy(row)
    twin.rank = 5
    twin.save()
    source.refresh([row])
    assert row.rank == 5
    assert b"continuations" not in pickle.dumps(row)


@pytest.mark.parametrize("model", [UuidKeyed, TextKeyed, CodeKeyed, MomentKeyed, PairKeyed])
def test_rows_are_found_by_any_primary_key(model):
    create_keyed(model, 3)
    source, entries = read(model.objects.all())
    keys, rows = zip(*entries, strict=True)
    model.objects.filter(pk=rows[0].pk).delete()
    model.objects.filter(pk=rows[1].pk).update(rank=1)
    assert source.reread(entries) == {keys[0]: None, keys[1]: rows[1]}
    assert source.refresh(rows) == [rows[0]]
    assert [row.rank for row in rows] == [0, 1, 0]


@pytest.mark.django_db(transaction=True)
def test_a_view_is_left_as_it_was_read(atlas):
    with connection.cursor() as cursor:
        cursor.execute(
            "CREATE VIEW testapp_ranktotal AS "
            "SELECT b.rank AS id, COUNT(*) AS books FROM testapp_book b GROUP BY b.rank"
        )
        try:
            source, entries = read(RankTotal.objects.all())
            with transaction.atomic():
                assert source.reread(entries) == {}
                books.update(rank=2)
                assert source.refresh([entries[0][1]]) == []
        finally:
            cursor.execute("DROP VIEW testapp_ranktotal")


@pytest.mark.parametrize(
    "queryset",
    [books, books.values("title"), books.values_list("title", flat=True), books.order_by("rank")],
)
def test_only_changed_rows_are_read_anew(queryset, django_assert_num_queries):
    pks = [Book.objects.create().pk for _ in range(4)]
    queryset = queryset.filter(done=False)
    source, entries = read(queryset)
    keys = [key for key, _ in entries]
    books.filter(pk=pks[0]).update(title="site")
    books.filter(pk=pks[1]).update(done=True)
    found = source.reread(entries)
    assert found == {keys[0]: queryset.get(pk=pks[0]), keys[1]: None}
    with django_assert_num_queries(1):
        assert source.reread([(keys[0], found[keys[0]]), *entries[2:]]) == {}
    assert list(source.reread(entries[2:], always=True)) == keys[2:]


def test_the_jobs_own_edits_and_a_random_annotation_are_no_change():
    Specimen.objects.create(data={"seen": []})
    source, entries = read(Specimen.objects.annotate(luck=Random()))
    [(key, row)] = entries
    row.data["seen"].append(1)
    assert source.reread(entries) == {}
    assert source.reread(entries, always=True)[key].data == {"seen": []}


def test_a_change_to_a_deferred_field_counts_once_the_job_has_read_it(atlas):
    source, entries = read(books.only("title"))
    [(key, row)] = entries
    assert row.rank == 1
    books.update(score=3)
    assert source.reread(entries) == {}
    books.update(rank=2)
    assert source.reread(entries)[key].rank == 2


def read_protected(queryset):
    source = QuerySetSource(queryset)
    source.protect_saves()
    [(_, row)] = source.items(source.plan(count=False), None)
    return source, row


@shapes
def test_a_protected_save_keeps_the_sites_write_to_another_field(atlas, queryset):
    _, row = read_protected(queryset)
    same_expression = F("score")
    for score in (5, 6):
        row.title += "!"
        row.year = same_expression
        books.update(score=score, year=0)
        row.save()
    assert books.values_list("title", "score", "year").get() == ("old!!", 6, 6)


@pytest.mark.parametrize("queryset", [books, books.only("title"), Atlas.objects.all()])
def test_a_protected_save_raises_on_a_clash_or_a_deleted_row(atlas, queryset):
    source, row = read_protected(queryset)
    row.rank += 1
    books.update(rank=2)
    with pytest.raises(StaleItem) as stale, transaction.atomic():
        row.save()
    fresh = stale.value.fresh
    assert (stale.value.item is row, fresh.rank) == (True, 2)
    books.delete()
    with pytest.raises(StaleItem) as stale, transaction.atomic():
        fresh.save()
    assert (stale.value.fresh, books.count()) == (None, 0)
    source.protect_saves(False)
    Atlas.objects.create(id=row.pk, rank=7)
    row.rank = 3
    row.save()
    assert books.get().rank == 3


@pytest.mark.parametrize(
    ("queryset", "write", "expected"),
    [
        (books, lambda row: row.save(), False),
        (Atlas.objects.all(), lambda row: row.save(), False),
        (books, lambda row: Shelf.objects.update(name=""), False),
        (books, lambda row: books.filter(pk=row.pk + 1).update(rank=0), True),
        (books, lambda row: books.filter(pk__gte=row.pk).update(rank=0), True),
        (books.values(), lambda row: books.filter(pk=row["id"]).update(rank=0), True),
        (books.select_related("shelf"), lambda row: row.shelf.save(), True),
        (books.prefetch_related("topics"), lambda row: Topic.objects.update(name=""), True),
        (books.filter(rank__in=books.values("rank")), lambda row: row.save(), True),
    ],
)
def test_a_write_affects_other_items_if_it_could_change_their_rows(
    atlas, queryset, write, expected
):
    source, row = read_one(queryset)
    answers = []

    def ask(execute, sql, params, many, context):
        if sql.startswith("UPDATE"):
            answers.append(source.is_affected_by(sql, params, row))
        return execute(sql, params, many, context)

    with connection.execute_wrapper(ask):
        write(row)
    assert set(answers) == {expected}


def test_a_narrowed_plan_ends_at_the_key():
    pks = [Book.objects.create().pk for _ in range(3)]
    source = QuerySetSource(books)
    plan = source.narrow(source.plan(count=False), pks[1])
    assert [key for key, _ in source.items(plan, None)] == pks[:2]
