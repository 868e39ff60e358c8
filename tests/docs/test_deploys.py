from decimal import Decimal

import pytest

from django_continuations.execution import dry_run
from django_continuations.testing import assert_resumable, run_enqueued_jobs
from tests.docs.pages import blocks, examples
from tests.example.demo import EXAMPLE
from tests.testapp.models.shop import Customer, Order

PAGE = "docs/deploys.md"

pytestmark = [pytest.mark.django_db]


def make_orders(count):
    buyer = Customer.objects.create()
    for index in range(count):
        Order.objects.create(customer=buyer, price=Decimal("2.50"), quantity=index + 1)


def totals():
    return list(Order.objects.order_by("pk").values_list("total", flat=True))


@examples(PAGE, "The first deploy", "The second deploy")
def test_the_column_change_is_the_one_that_the_example_project_is_tested_with():
    # tests/example/test_column_change.py takes the first deploy's model from the page itself.
    _, *files = blocks(PAGE, "The first deploy", "The second deploy")
    assert len(files) == 3
    for block in files:
        path, _, code = block.text.partition("\n")
        assert (EXAMPLE / path.removeprefix("# ")).read_text() == code


@examples(PAGE, "Backing off")
def test_the_backfill_fills_every_row_through_spells_of_lag(shop):
    make_orders(25)

    def reset():
        shop.replicas.readings = [9, 9, 0, 9]

    observed = assert_resumable(shop.jobs.BackfillTotals, observe=totals, reset=reset)
    assert observed == [2.5 * quantity for quantity in range(1, 26)]


@examples(PAGE, "Backing off")
def test_the_backfill_writes_nothing_while_the_replica_lags(shop):
    make_orders(3)
    shop.replicas.readings = [9]
    shop.jobs.BackfillTotals.enqueue()
    (execution,) = run_enqueued_jobs()
    assert (execution.job.waiting_for, totals()) == ("time", [None] * 3)


@examples(PAGE, "Backing off", "Dry runs")
def test_the_dry_run_reports_the_change_and_sends_no_mail(shop):
    customer = Customer.objects.create(email="Ann@Example.com")
    sent = []
    shop.jobs.mail_admins = lambda *args: sent.append(args)

    job = shop.jobs.LowercaseEmails.using(dry_run=True).run_now().job
    assert [change[2:] for change in dry_run.report(job).changes] == [
        ("email", "Ann@Example.com", "ann@example.com")
    ]
    assert (Customer.objects.get().email, sent) == (customer.email, [])

    shop.jobs.LowercaseEmails.run_now()
    assert (Customer.objects.get().email, len(sent)) == ("ann@example.com", 1)
