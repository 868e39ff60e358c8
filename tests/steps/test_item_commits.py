"""`save=` and `atomic=True` beside a site that writes to the same rows, and with bad rows."""

import pytest
from django.db import DatabaseError, IntegrityError, OperationalError, connection, transaction
from django.db.models import F, OuterRef, Subquery

from django_continuations.steps.items import driver, pace
from tests.steps.items import add_rows, as_the_site, hits, really_commits
from tests.steps.jobs import Flaky, failure, finish, outcomes, run_once
from tests.testapp.models import Row
from tests.testapp.models.library import Book, Shelf

pytestmark = really_commits

WRITING = [{"save": ["hits"]}, {"save": ["hits"], "parallel": 3}, {}, {"parallel": 3}]


def add_one(row, options):
    row.hits += 1
    if "save" not in options:
        row.save()


@pytest.mark.parametrize("options", WRITING, ids=str)
@pytest.mark.parametrize("edited", [2, 5], ids=["in hand", "read ahead"])
def test_no_edit_of_the_sites_is_lost_and_no_deleted_row_comes_back(item_step, options, edited):
    add_rows(8)
    once = [True]

    def edit():
        Row.objects.filter(pk=edited).update(hits=F("hits") + 100, value=-1)
        Row.objects.filter(pk=8).delete()

    @item_step(**options)
    def job(self, row, step):
        if row.pk == 2 and once and once.pop():
            as_the_site(edit)
        add_one(row, options)
        step.count("done")

    finish(job)
    assert hits() == [101 if pk == edited else 1 for pk in range(1, 8)]
    assert Row.objects.get(pk=edited).value == -1
    assert job.counts["done"] in ((7, 8) if "parallel" in options else (7,))


@pytest.mark.parametrize("options", [{"save": ["hits"]}, {"atomic": True}], ids=str)
def test_a_row_that_has_left_the_filter_is_passed_over(item_step, options, monkeypatch):
    add_rows(3)
    monkeypatch.setattr(pace, "FIRST_GROUP", 1)

    @item_step(each=Row.objects.filter(hits=0), **options)
    def job(self, row, step):
        if row.pk == 1:
            transaction.on_commit(lambda: Row.objects.filter(pk=3).update(hits=50))
        add_one(row, options)

    finish(job)
    assert hits() == [1, 1, 50]


def test_a_row_that_changes_under_every_call_is_locked_in_the_end(item_step):
    add_rows(2)
    calls = []

    @item_step(save=["hits"])
    def job(self, row, step):
        calls.append(row.pk)
        if row.pk == 1 and not connection.in_atomic_block:
            as_the_site(lambda: Row.objects.filter(pk=1).update(hits=F("hits") + 100))
        row.hits += 1

    finish(job)
    assert hits() == [100 * driver.UNLOCKED_CALLS + 1, 1]
    assert calls.count(2) == 1


@pytest.mark.parametrize("options", [{"save": ["hits"]}, {}], ids=str)
def test_a_rerun_does_not_count_twice_in_the_state(item_step, options):
    add_rows(3)
    once = [True]

    @item_step(**options)
    def job(self, row, step):
        self.state["sum"] = self.state.get("sum", 0) + row.value
        if row.pk == 2 and once and once.pop():
            as_the_site(lambda: Row.objects.filter(pk=2).update(value=10, hits=5))
        add_one(row, options)

    assert finish(job).state == {"sum": 12}


@pytest.mark.parametrize("mistake", ["sets another field", "saves"])
def test_a_change_that_save_would_lose_or_double_fails_the_job(item_step, mistake):
    add_rows(1)

    @item_step(save=["hits"], skip=Exception)
    def job(self, row, step):
        row.hits += 1
        row.save() if mistake == "saves" else setattr(row, "value", 5)

    assert failure(job).startswith("InvalidStepError")


BULK = [{"save": ["shelf", "rank"]}, {"save": ["shelf", "rank"], "atomic": True}, {"atomic": True}]


@pytest.mark.parametrize("options", BULK, ids=str)
@pytest.mark.parametrize("field", ["shelf_id", "rank"], ids=["at the commit", "in the statement"])
@pytest.mark.parametrize("skip", [(), IntegrityError], ids=["failing", "skipping"])
def test_a_row_that_the_database_refuses_is_found_and_named(item_step, options, field, skip):
    Book.objects.bulk_create(Book(pk=pk) for pk in range(1, 21))

    @item_step(each=Book.objects.all(), skip=skip, **options)
    def job(self, book, step):
        book.rank += 1
        if book.pk == 11:
            setattr(book, field, 404 if field == "shelf_id" else None)
        if "save" not in options:
            book.save()

    ranks = lambda: list(Book.objects.order_by("pk").values_list("rank", flat=True))  # noqa: E731
    if skip:
        assert [each.key for each in finish(job).skipped()] == [11]
        assert ranks() == [1] * 10 + [0] + [1] * 9
    else:
        assert failure(job).startswith("IntegrityError")
        assert {error.item for error in job.errors.all()} == {11}
        assert ranks()[:11] == [1] * 10 + [0]
        assert set(ranks()) == {0, 1}


@pytest.mark.parametrize("options", [{}, {"parallel": 4}], ids=str)
def test_a_changed_row_is_done_again_even_if_another_spoils_its_commit(item_step, options):
    add_rows(4)
    once = [True]

    @item_step(save=["hits"], skip=IntegrityError, **options)
    def job(self, row, step):
        if row.pk == 1 and once and once.pop():
            as_the_site(lambda: Row.objects.filter(pk=1).update(hits=100))
        row.hits = None if row.pk == 2 else row.hits + 1

    with pytest.MonkeyPatch.context() as patch:
        # So that the two share a commit, however slow the machine.
        patch.setattr(driver.Driver, "_is_due", lambda self: False)
        finish(job)
    assert hits() == [101, 0, 1, 1]


@pytest.mark.parametrize("options", [{}, {"parallel": 2}], ids=str)
@pytest.mark.parametrize("each", [Row.objects.all(), Row.objects.filter(value=0)], ids=["all", "0"])
def test_a_function_that_updates_its_own_row_beside_save_is_refused(item_step, each, options):
    add_rows(1)

    @item_step(each=each, save=["hits"], **options)
    def job(self, row, step):
        Row.objects.filter(pk=row.pk).update(value=F("value") + 1)
        row.hits += 1

    assert "updates its item's row itself" in failure(job)


def test_a_save_that_always_clashes_with_its_own_function_names_the_cause(item_step):
    add_rows(1)

    @item_step
    def job(self, row, step):
        Row.objects.filter(pk=row.pk).update(hits=F("hits") + 10)
        add_one(row, {})

    assert "Call refresh_from_db() in between" in failure(job)


@pytest.mark.parametrize("way", ["instance", "queryset"])
def test_an_item_that_deletes_its_own_row_keeps_its_counts(item_step, way):
    add_rows(3)

    @item_step(save=["hits"])
    def job(self, row, step):
        step.count("seen")
        row.hits += 1
        if row.pk == 2:
            (row if way == "instance" else Row.objects.filter(pk=2)).delete()

    assert (finish(job).counts, hits()) == ({"seen": 3}, [1, 1])
    assert not job.errors.exists()


@pytest.mark.parametrize("use", ["reads", "writes", "joins"])
def test_an_item_sees_the_fields_that_earlier_ones_have_set(item_step, use):
    add_rows(9)
    before = Subquery(Row.objects.filter(pk=OuterRef("pk") - 1).values("hits"))
    rows = Row.objects.annotate(before=before) if use == "joins" else Row.objects.all()

    @item_step(each=rows, atomic=True, save=["hits"])
    def job(self, row, step):
        earlier = Row.objects.filter(pk=row.pk - 1)
        if use == "writes":
            row.hits += 1
            earlier.update(hits=F("hits") + 10)
        elif row.pk > 1:
            row.hits = 1 + (row.before if use == "joins" else earlier.get().hits)

    finish(job)
    assert hits() == ([11] * 8 + [1] if use == "writes" else list(range(9)))


def test_what_a_rolled_back_call_did_to_its_item_is_undone(item_step):
    add_rows(1)
    row = Row.objects.get()
    items = [{"row": row, "amounts": [amount]} for amount in (1, 10, None, 100)]

    @item_step(each=items, atomic=True, skip=TypeError)
    def job(self, item, step):
        item["row"].hits += item["amounts"].pop()
        item["row"].save()

    assert ([skip.key for skip in finish(job).skipped()], hits()) == ([2], [111])


@pytest.mark.parametrize("options", [{"atomic": True}, *WRITING], ids=str)
def test_a_step_that_is_not_repeatable_calls_no_item_twice_unasked(item_step, options):
    add_rows(3)
    calls = []

    @item_step(repeatable=False, **options)
    def job(self, row, step):
        calls.append(row.pk)
        if row.pk == 2 and calls.count(2) == 1:
            assert "atomic" not in options
            as_the_site(lambda: Row.objects.filter(pk=2).update(hits=100))
        add_one(row, options)

    assert failure(job).startswith("AssertionError") or "repeatable=False" in failure(job)
    assert (job.errors.get().item, len(calls)) == (2, len(set(calls)))
    finish(job)
    assert hits() == [1, 1 if "atomic" in options else 101, 1]


def test_an_item_sees_what_an_earlier_one_of_its_transaction_did_to_its_row(item_step):
    add_rows(9)

    @item_step(atomic=True)
    def job(self, row, step):
        Row.objects.filter(pk=row.pk + 1).update(hits=F("hits") + 10)
        if row.pk == 6:
            Row.objects.filter(pk=7).delete()
        row.hits += 1
        row.save()

    finish(job)
    assert hits() == [1, 11, 11, 11, 11, 11, 1, 11]


def test_items_that_share_a_related_row_lose_none_of_their_changes_to_it(item_step):
    shelf = Shelf.objects.create()
    Book.objects.bulk_create(Book(shelf=shelf) for _ in range(9))

    @item_step(each=Book.objects.select_related("shelf"), atomic=True)
    def job(self, book, step):
        book.shelf.name += "x"
        book.shelf.save()

    finish(job)
    assert Shelf.objects.get().name == "x" * 9


def test_a_row_that_only_a_rolled_back_item_deleted_is_still_done(item_step):
    Book.objects.bulk_create(Book(pk=pk) for pk in (1, 2, 3))

    @item_step(each=Book.objects.all(), atomic=True, skip=IntegrityError)
    def job(self, book, step):
        if book.pk == 1:
            Book.objects.filter(pk=2).delete()
            book.shelf_id = 404
        book.rank += 1
        book.save()

    finish(job)
    assert list(Book.objects.order_by("pk").values_list("rank", flat=True)) == [0, 1, 1]


def test_an_item_that_swallows_a_database_error_is_the_one_named(item_step):
    add_rows(3)

    @item_step(atomic=True, skip=DatabaseError)
    def job(self, row, step):
        if row.pk == 2:
            with pytest.raises(IntegrityError):
                Row.objects.create(value=None)

    assert "marked for rollback" in failure(job)
    assert (job.errors.last().item, list(job.skipped())) == (2, [])


def test_a_deadlock_is_tried_again_at_once(item_step):
    add_rows(6)
    flaky = Flaky(3, error=lambda message: OperationalError(1213, message))
    job = item_step(lambda self, row, step: (add_one(row, {}), flaky(row.pk)), atomic=True)

    assert (outcomes(run_once(job)), hits()) == (["succeeded"], [1] * 6)


def test_a_hook_that_raises_does_not_have_its_items_done_again(item_step):
    add_rows(6)

    @item_step(atomic=True, skip=ZeroDivisionError)
    def job(self, row, step):
        add_one(row, {})
        if row.pk == 2:
            transaction.on_commit(lambda: 1 / 0)

    assert (outcomes(finish(job)), hits()) == (["failed", "succeeded"], [1] * 6)


def test_a_transaction_holds_few_savepoints(item_step, monkeypatch):
    monkeypatch.setattr(pace, "FIRST_GROUP", 200)
    open_hooks = []

    @item_step(each=range(150), atomic=True)
    def job(self, number, step):
        Row.objects.update_or_create(pk=number + 1, defaults={"value": number})
        transaction.on_commit(lambda: None)
        open_hooks.append(len(connection.run_on_commit))

    finish(job)
    assert Row.objects.count() == 150
    assert max(open_hooks) <= 33


@pytest.mark.django_db(transaction=True, databases=["default", "other"])
@pytest.mark.parametrize("options", [{"save": ["hits"]}, {"atomic": True}], ids=str)
def test_writes_that_could_not_commit_with_the_position_are_refused(item_step, options):
    Row.objects.using("other").create(value=0)
    each = Row.objects.using("other")
    job = item_step(lambda self, row, step: add_one(row, options), each=each, **options)

    assert "can't be exactly once" in failure(job)
    assert each.get().hits == 0


@pytest.mark.parametrize(
    ("size", "items", "seconds", "expected"),
    [(4, 4, 0.001, 16), (1000, 1000, 1.0, 50), (1000, 3, 0.002, 1000), (4, 1, 9.0, 1)],
    ids=["grows", "shrinks", "cut short", "one slow item"],
)
def test_a_transaction_is_sized_by_time(size, items, seconds, expected):
    group = pace.GroupSize()
    group.limit(size)
    group.note(items, seconds)

    assert group.items == expected


def test_round_trips_that_take_up_a_transactions_time_do_not_shrink_it_to_one_item():
    group = pace.GroupSize()
    for _ in range(20):
        group.note(group.items, 0.075 + group.items * 20e-6, overhead=0.03)

    assert group.items > 1000
