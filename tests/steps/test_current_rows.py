"""In `step.atomic()`, a loop's rows are current and locked, whatever the site has done to them."""

import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from django.db import OperationalError, connection, connections, transaction
from django.db.models import F

from tests.steps.jobs import finish, make_rows, trace, traces
from tests.support.waiting import wait_until
from tests.testapp.models import Row
from tests.testapp.models.shop import Customer, Order


def table():
    return list(Row.objects.order_by("pk").values_list("value", "hits"))


def site_edits(row):
    Row.objects.filter(pk=row.pk).update(value=F("value") + 10, hits=F("hits") + 100)


def on_another_connection(function):
    def run():
        try:
            return function()
        finally:
            connections.close_all()

    return ThreadPoolExecutor(1).submit(run)


@pytest.mark.parametrize(
    "rows",
    [
        Row.objects.all(),
        Row.objects.only("hits"),
        Row.objects.annotate(double=F("value") * 2),
        Row.objects.order_by("-pk"),
    ],
    ids=["plain", "only", "annotated", "descending"],
)
def test_a_bare_save_keeps_what_the_site_wrote_after_the_page_was_read(one_step, rows):
    make_rows(2)

    @one_step
    def job(self, step):
        for row in step.iterate(rows.all()):
            site_edits(row)
            with step.atomic():
                row.hits += 1
                row.save()

    finish(job)
    assert table() == [(10, 101), (11, 101)]


def test_a_field_that_was_set_before_the_block_is_kept(one_step):
    make_rows(1)

    @one_step
    def job(self, step):
        for row in step.iterate(Row.objects.all()):
            row.hits = 7
            site_edits(row)
            with step.atomic():
                row.save()

    finish(job)
    assert table() == [(10, 7)]


def test_a_batch_is_current_and_has_lost_its_deleted_rows(one_step):
    first, second, _ = make_rows(3)

    @one_step
    def job(self, step):
        for rows in step.batches(Row.objects.all()):
            site_edits(first)
            Row.objects.filter(pk=second.pk).delete()
            with step.atomic():
                for row in rows:
                    row.hits += 1
                    row.save()
                    step.count("saved")

    assert finish(job).counts == {"saved": 2}
    assert table() == [(10, 101), (2, 1)]


def test_the_rows_of_outer_loops_and_related_rows_are_current_too(one_step):
    customer = Customer.objects.create(email="a@example.com")
    Order.objects.bulk_create(Order(customer=customer, price=1, quantity=1) for _ in range(2))

    @one_step
    def job(self, step):
        for outer in step.iterate(Customer.objects.all()):
            for order in step.iterate(Order.objects.select_related("customer")):
                Customer.objects.update(monthly_fee=F("monthly_fee") + 100)
                with step.atomic():
                    trace(order.customer.monthly_fee)
                    outer.monthly_fee += 1
                    outer.save()

    finish(job)
    assert (Customer.objects.get().monthly_fee, traces()) == (202, ["100", "201"])


@pytest.mark.parametrize(
    "write",
    [
        lambda row: row.save(),
        lambda row: row.save(update_fields=["hits"]),
        lambda row: row.refresh_from_db(),
    ],
)
def test_a_block_that_saves_a_deleted_row_is_rolled_back_and_passed_over(one_step, write):
    make_rows(3)

    @one_step
    def job(self, step):
        for row in step.iterate(Row.objects.all()):
            Row.objects.filter(pk=row.pk, value=1).delete()
            with step.skipping(Exception), step.atomic():
                trace(row.value)
                step.count("done")
                self.state["last"] = [*self.state.get("last", []), row.value]
                write(row)

    assert (finish(job).state, job.counts) == ({"last": [0, 2]}, {"done": 2})
    assert not list(job.skipped())
    assert (table(), traces()) == ([(0, 0), (2, 0)], ["0", "2"])


def test_a_deleted_outer_row_is_not_brought_back(one_step):
    make_rows(1)

    @one_step
    def job(self, step):
        for row in step.iterate(Row.objects.all()):
            for _ in step.iterate(range(2)):
                Row.objects.all().delete()
                with step.atomic():
                    row.save()

    finish(job)
    assert table() == []


@pytest.mark.databases("postgresql", "mariadb")
@pytest.mark.django_db(transaction=True)
@pytest.mark.parametrize("method", ["iterate", "batches"])
def test_the_site_cannot_take_the_row_until_the_block_ends(one_step, method):
    make_rows(1)
    errors = []

    @transaction.atomic
    def lock():
        Row.objects.select_for_update(nowait=True).get()

    @one_step
    def job(self, step):
        for _ in getattr(step, method)(Row.objects.all()):
            with step.atomic():
                errors.append(type(on_another_connection(lock).exception()))
            errors.append(on_another_connection(lock).exception())

    finish(job)
    assert errors == [OperationalError, None]


@pytest.mark.databases("postgresql", "mariadb")
@pytest.mark.django_db(transaction=True)
@pytest.mark.parametrize("is_inline", [False, True], ids=["enqueued", "run_now"])
def test_a_deadlock_with_the_site_is_retried_and_never_skipped(define, is_inline):
    first, second = make_rows(2)
    site_has_second, job_has_first = threading.Event(), threading.Event()

    @transaction.atomic
    def site():
        # Each server then picks the job: it has written less, and it looks for deadlocks first.
        for number in range(20):
            trace(number)
        if connection.vendor == "postgresql":
            connection.cursor().execute("SET LOCAL deadlock_timeout = '60s'")
        site_edits(second)
        site_has_second.set()
        assert job_has_first.wait(30)
        site_edits(first)

    def work(step):
        for _ in step.iterate(Row.objects.filter(pk=first.pk)):
            with step.skipping(Exception), step.atomic():
                if not job_has_first.is_set():
                    job_has_first.set()
                    wait_until(site_is_blocked)
                Row.objects.update(hits=F("hits") + 1)

    def site_is_blocked():
        with connection.cursor() as cursor:
            if connection.vendor == "postgresql":
                cursor.execute("SET LOCAL deadlock_timeout = '10ms'")
                cursor.execute("SELECT 1 FROM pg_locks WHERE NOT granted")
                return cursor.fetchone()
            return True

    job_type = define(lambda self: self.step(work))
    transaction_of_site = on_another_connection(site)
    assert site_has_second.wait(30)
    job = job_type.run_now().job if is_inline else finish(job_type.enqueue())

    transaction_of_site.result()
    assert (job.status, list(job.skipped()), table()) == ("succeeded", [], [(10, 101), (11, 101)])
    assert "deadlock" in job.errors.get().message.lower()
