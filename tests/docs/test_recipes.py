from datetime import date
from decimal import Decimal

import django
import pytest
from django.core import mail

from django_continuations.testing import assert_resumable, crash_during_step, run_enqueued_jobs
from tests.docs.pages import examples
from tests.support.variants import variant
from tests.testapp.models.shop import Customer, Invoice, Order, Tenant

PAGE = "docs/recipes.md"
JANUARY = {"year": 2027, "month": 1}

pytestmark = [pytest.mark.django_db, examples(PAGE, "Recipes")]


def make_orders(count, **customer):
    buyer = Customer.objects.create(**customer)
    for index in range(count):
        Order.objects.create(customer=buyer, price=Decimal("2.50"), quantity=index + 1)
    return buyer


@examples(PAGE, "A sync")
def test_the_sync_gets_every_page_through_rate_limits_and_outages(shop):
    crm = shop.crm
    crm.contacts = {key: f"{key}@example.com" for key in range(5)}
    Customer.objects.create(crm_id=3, email="old@example.com")

    def reset():
        crm.troubles = [crm.Unavailable, None, crm.RateLimited, crm.RateLimited]

    def observe():
        return Customer.objects.values_list("crm_id", "email")

    observed = assert_resumable(shop.jobs.SyncCustomers, observe=observe, reset=reset)
    assert observed == list(crm.contacts.items())


@pytest.fixture
def subscribers():
    return [Customer.objects.create(monthly_fee=fee) for fee in (10, 20, 30, 0)]


@examples(PAGE, "Monthly billing")
@pytest.mark.parametrize("search_lags", [variant(False), True])
def test_billing_charges_each_customer_once(shop, subscribers, search_lags):
    payments = shop.payments

    def reset():
        payments.__init__()
        payments.bad_cards = {subscribers[1].pk}
        payments.answers_to_lose, payments.search_lags = 1, search_lags

    def observe():
        skipped = [skip.message for skip in shop.jobs.BillMonth.objects.get().skipped()]
        return payments.amounts(), Invoice.objects.values_list("amount", "charge_id"), skipped

    assert assert_resumable(
        shop.jobs.BillMonth, observe=observe, arguments=JANUARY, reset=reset
    ) == ([10, 30], [(10, "charge-0"), (20, ""), (30, "charge-1")], ["The card has expired."])


@examples(PAGE, "Monthly billing")
def test_billing_never_charges_twice_whoever_restarts_it_and_however_late(shop, subscribers):
    payments, bill = shop.payments, shop.jobs.BillMonth
    payments.bad_cards = {subscribers[2].pk}
    job = bill.enqueue(**JANUARY)
    with crash_during_step(bill, "collect", after_items=2):
        run_enqueued_jobs()
    # As if the worker had died before it wrote to the ledger, and the provider's keys expired.
    Invoice.objects.filter(amount=20).update(charge_id="")
    payments.by_key.clear()

    job.cancel()
    job.restart()
    bill.enqueue(**JANUARY)
    run_enqueued_jobs(until_done=True)
    assert payments.amounts() == [10, 20]

    payments.bad_cards.clear()
    Customer.objects.create(monthly_fee=40, subscribed_on=date(2027, 2, 1))
    job.restart()
    run_enqueued_jobs(until_done=True)
    assert payments.amounts() == [10, 20, 30]
    assert not Invoice.objects.filter(charge_id="").exists()


@examples(PAGE, "Erasing")
def test_erasing_removes_one_customer_everywhere_and_keeps_the_books(shop):
    leaver, stayer = make_orders(3, crm_id=1), make_orders(1, crm_id=2)
    Invoice.objects.create(customer=leaver, month=date(2027, 1, 1), amount=10)

    def reset():
        shop.crm.contacts = {1: "leaver@example.com", 2: "stayer@example.com"}
        shop.crm.troubles = [shop.crm.Unavailable] * 2

    def observe():
        return (
            Customer.objects.values_list("pk", "is_active"),
            Order.objects.values_list("customer", flat=True),
            Invoice.objects.values_list("customer", "amount"),
            shop.crm.contacts.keys(),
        )

    assert assert_resumable(
        shop.jobs.EraseCustomer, observe=observe, arguments={"customer_id": leaver.pk}, reset=reset
    ) == ([(stayer.pk, True)], [stayer.pk], [(None, 10)], [2])


@examples(PAGE, "A nightly")
def test_the_nightly_job_closes_each_tenant_once_and_reports_the_bad_one(shop, settings):
    settings.ADMINS = ["ops@example.com" if django.VERSION >= (6,) else ("Ops", "ops@example.com")]
    if django.VERSION >= (6, 1):
        settings.MAILERS = {"default": {"BACKEND": "django.core.mail.backends.locmem.EmailBackend"}}
    tenants = [Tenant.objects.create(is_balanced=index != 1) for index in range(3)]

    def observe():
        closed = Tenant.objects.order_by("pk").values_list("days_closed", flat=True)
        return closed, {message.body for message in mail.outbox}

    assert assert_resumable(
        shop.jobs.CloseDay,
        observe=observe,
        arguments={"day": date(2027, 1, 3)},
        reset=mail.outbox.clear,
    ) == ([1, 0, 1], {f"Tenant {tenants[1].pk}: The till is off on 2027-01-03."})
