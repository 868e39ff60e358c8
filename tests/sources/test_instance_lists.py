"""A list of model instances loses no write of the site's, and none of the job's."""

import pytest
from django.db import transaction
from django.db.models import F, Prefetch

from django_continuations.steps.step import as_source
from tests.sources.walking import create_keyed
from tests.steps.items import item_step
from tests.steps.jobs import Flaky, define, enqueued, finish, one_step
from tests.testapp.models.library import (
    Book,
    CodeKeyed,
    MomentKeyed,
    PairKeyed,
    RankTotal,
    Shelf,
    TextKeyed,
    UuidKeyed,
)

__all__ = ["define", "enqueued", "item_step", "one_step"]

pytestmark = pytest.mark.django_db
books = Book.objects.order_by("pk")


def table():
    return list(books.values_list("title", "rank"))


def retitled(queryset=books):
    rows = list(queryset.all())
    for row in rows:
        row.title = "job"
    return rows


@pytest.mark.parametrize("queryset", [books, books.only("rank")])
def test_a_block_sees_the_sites_writes_and_what_was_set_before_the_loop(one_step, queryset):
    first, _, _ = (Book.objects.create() for _ in range(3))

    @one_step
    def job(self, step):
        for book in step.iterate(retitled(queryset)):
            books.update(rank=F("rank") + 10)
            books.filter(pk=first.pk).delete()
            with step.atomic():
                book.rank += 1
                book.save()

    finish(job)
    assert table() == [("job", 31), ("job", 31)]


def test_a_prefetched_list_is_current_though_it_changed_before_its_loop(one_step):
    own = Shelf.objects.create()
    gone, _ = (Book.objects.create(shelf=own) for _ in range(2))

    @one_step
    def job(self, step):
        for shelf in step.iterate(Shelf.objects.prefetch_related(Prefetch("books", to_attr="all"))):
            books.update(rank=10)
            books.filter(pk=gone.pk).delete()
            for book in step.iterate(shelf.all):
                with step.atomic():
                    book.rank += 1
                    book.save()

    finish(job)
    assert table() == [("", 11)]


def test_an_atomic_item_starts_afresh_after_a_rollback(item_step):
    *_, bad = (Book.objects.create(score=2) for _ in range(30))
    flaky = Flaky(bad.pk)

    @item_step(
        each=lambda: retitled(books.annotate(more=F("score"))), atomic=True, skip=(ValueError,)
    )
    def job(self, book, step):
        book.rank += book.more
        book.save()
        books.filter(pk=book.pk + 1).update(rank=10)
        flaky(book.pk)

    finish(job)
    assert table() == [("job", 2), *[("job", 12)] * 28, ("", 10)]


def test_an_item_runs_again_if_its_save_would_undo_a_write(item_step):
    Book.objects.create()

    @item_step(each=retitled)
    def job(self, book, step):
        books.filter(rank__lt=20).update(rank=F("rank") + 10)
        book.rank += 1
        book.save()

    finish(job)
    assert table() == [("job", 21)]


def test_instances_that_are_not_stored_are_still_saved(one_step):
    deleted = Book.objects.create(title="deleted")
    books.delete()

    @one_step
    def job(self, step):
        for book in step.iterate([deleted, Book(pk=deleted.pk + 1, title="new")]):
            with step.atomic():
                book.save()

    finish(job)
    assert table() == [("deleted", 0), ("new", 0)]


def test_instances_without_a_table_are_left_alone(one_step):
    @one_step
    def job(self, step):
        for total in step.iterate(list(RankTotal.objects.raw("SELECT 1 AS id, 5 AS books"))):
            with step.atomic():
                step.count("books", total.books)

    assert finish(job).counts == {"books": 5}


@pytest.mark.parametrize("model", [UuidKeyed, TextKeyed, CodeKeyed, MomentKeyed, PairKeyed])
def test_rows_are_found_by_any_primary_key(model):
    create_keyed(model, 2)
    source = as_source(list(model.objects.all()))
    entries = list(source.items(source.plan(count=False), None))
    gone, kept = (row for _, row in entries)
    model.objects.filter(pk=gone.pk).delete()
    model.objects.update(rank=1)
    with transaction.atomic():
        assert source.reread(entries) == {0: None, 1: kept}
        assert (source.refresh([gone, kept]), kept.rank) == ([gone], 1)
