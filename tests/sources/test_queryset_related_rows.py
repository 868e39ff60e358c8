"""Saving a joined or prefetched instance in a step's transaction loses no write of the site's."""

from contextlib import closing

import pytest
from django.db import OperationalError, connection
from django.db.models import F, Prefetch

from tests.steps.jobs import define, enqueued, finish, one_step
from tests.testapp.models.library import Atlas, Book, Shelf

__all__ = ["define", "enqueued", "one_step"]

pytestmark = pytest.mark.django_db
shelves = Shelf.objects.order_by("pk")
READS = {
    "prefetched list": (shelves.prefetch_related("books"), lambda shelf: shelf.books.all()[0]),
    "to_attr": (shelves.prefetch_related(Prefetch("books", to_attr="held")), lambda s: s.held[0]),
    "prefetched row": (Book.objects.prefetch_related("atlas"), lambda book: book.atlas),
}
reads = pytest.mark.parametrize(("rows", "pick"), READS.values(), ids=READS)


@pytest.fixture
def atlas():
    return Atlas.objects.create(shelf=Shelf.objects.create(name="old"), title="old")


def site(*statements):
    """Return a function that writes once, unseen by Django's connection."""
    left = list(statements)

    def write():
        while left:
            with closing(connection.connection.cursor()) as cursor:
                cursor.execute(left.pop(0))

    return write


@reads
@pytest.mark.parametrize(("column", "expected"), [("score", (1, 10)), ("year", (11, None))])
def test_the_sites_write_to_any_field_is_kept(one_step, atlas, rows, pick, column, expected):
    Book.objects.update(year=0)
    write = site(f"UPDATE testapp_book SET {column} = 10")

    @one_step
    def job(self, step):
        for row in step.iterate(rows.all()):
            write()
            with step.skipping(Exception), step.atomic():
                pick(row).year += 1
                pick(row).save()

    assert (list(finish(job).skipped()), job.errors.count()) == ([], int(column == "year"))
    assert Book.objects.values_list("year", "score").get() == expected


def test_a_deleted_row_is_not_brought_back(one_step, atlas):
    write = site("DELETE FROM testapp_atlas", "DELETE FROM testapp_book")

    @one_step
    def job(self, step):
        for shelf in step.iterate(shelves.prefetch_related("books")):
            write()
            with step.atomic():
                for book in shelf.books.all():
                    book.save()

    finish(job)
    assert not Book.objects.exists()


@pytest.mark.databases("postgresql", "mariadb")
@pytest.mark.django_db(transaction=True)
@pytest.mark.parametrize("style", ["iterate", "batches", "item step", "atomic item step"])
def test_a_joined_row_loses_no_write_that_comes_during_the_block(enqueued, atlas, style):
    Book.objects.create(shelf=Shelf.objects.create(name="old"))
    books, left = Book.objects.select_related("shelf"), [atlas.shelf_id]

    def work(book):
        if book.shelf_id in left:
            with closing(connection.copy()) as other, other.temporary_connection():
                write = f"UPDATE testapp_shelf SET name = 'site' WHERE id = {left.pop()}"
                other.connection.cursor().execute(write)
        book.shelf.name += "!"
        book.shelf.save()

    def loop(step):
        for held in getattr(step, style)(books.all()):
            with step.atomic():
                for book in held if style == "batches" else [held]:
                    work(book)

    options = {"each": books.all, "atomic": "atomic" in style} if "item" in style else {}
    finish(enqueued(lambda self: self.step(work if options else loop, **options)))
    assert [shelf.name for shelf in shelves.all()] == ["site!", "old!"]


@pytest.mark.databases("postgresql", "mariadb")
@pytest.mark.django_db(transaction=True)
def test_a_batchs_related_rows_are_locked_from_the_first_save_of_one(one_step, atlas):
    Book.objects.create(shelf=Shelf.objects.create())
    lock = f"SELECT 1 FROM testapp_shelf WHERE id = {shelves.last().pk} FOR UPDATE NOWAIT"

    @one_step
    def job(self, step):
        for books in step.batches(Book.objects.select_related("shelf")):
            with closing(connection.copy()) as other, step.atomic():
                other.cursor().execute(lock)
                books[0].shelf.save()
                with pytest.raises(OperationalError, match=r"(?i)lock"):
                    other.cursor().execute(lock)

    assert not finish(job).errors.exists()


@reads
@pytest.mark.parametrize("by_key", [False, True])
def test_a_save_still_goes_over_the_jobs_own_update(one_step, atlas, rows, pick, by_key):
    @one_step
    def job(self, step):
        for row in step.iterate(rows.all()):
            with step.atomic():
                Book.objects.filter(**{"pk": atlas.pk} if by_key else {}).update(title="", rank=5)
                pick(row).title, pick(row).rank = "old", 6
                pick(row).save()

    assert not finish(job).errors.exists()
    assert Book.objects.values_list("title", "rank").get() == ("old", 6)


def test_a_batch_may_save_one_row_through_several_instances(one_step, atlas):
    Book.objects.create(shelf=atlas.shelf, title="new")

    @one_step
    def job(self, step):
        for books in step.batches(Book.objects.select_related("shelf")):
            with step.atomic():
                for book in books:
                    book.shelf.name = f"{book.title} book"
                    book.shelf.save()

    assert (finish(job).errors.exists(), shelves.get().name) == (False, "new book")


def test_the_instance_behind_a_related_manager_keeps_what_the_job_set(one_step, atlas):
    @one_step
    def job(self, step):
        shelf = shelves.get()
        shelf.name = "job"
        for book in step.iterate(shelf.books.prefetch_related("topics")):
            with step.atomic():
                book.shelf.save()

    finish(job)
    assert shelves.get().name == "job"


@pytest.mark.parametrize("as_source", [lambda rows: rows, list])
def test_what_bulk_update_stored_gives_way_to_the_sites_later_write(one_step, atlas, as_source):
    @one_step
    def job(self, step):
        for books in step.batches(as_source(Book.objects.all())):
            for _ in step.iterate(range(3)):
                with step.atomic():
                    books[0].rank += 1
                    Book.objects.bulk_update(books, ["rank"])
                Book.objects.update(rank=F("rank") + 10)

    finish(job)
    assert Book.objects.get().rank == 33
