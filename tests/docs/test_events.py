"""The examples of events and child jobs."""

from django_continuations.testing import assert_resumable
from tests.docs.pages import examples
from tests.testapp.models.shop import Customer, Tenant

PAGE = "docs/events.md"

pytestmark = [examples(PAGE, "Waiting for an event")]


@examples(PAGE, "Testing events")
def test_the_page_s_own_tests_pass(db, shop):
    shop.tests.test_an_approved_charge_is_made_once(db)
    shop.tests.test_nothing_is_charged_without_an_answer(db)


@examples(PAGE, "One approval for each item")
def test_each_customer_gets_the_fee_that_was_sent_for_them(db, shop):
    keys = [Customer.objects.create().pk for _ in range(2)]

    fees = assert_resumable(
        shop.jobs.RaiseFees,
        events={f"fee {pk}": fee for pk, fee in zip(keys, [5, 7], strict=True)},
        observe=lambda: Customer.objects.order_by("pk").values_list("monthly_fee", flat=True),
        sample=3,
    )

    assert fees == [5, 7]


@examples(PAGE, "Child jobs")
def test_each_tenant_is_closed_once(db, shop):
    Tenant.objects.bulk_create([Tenant(), Tenant()])

    assert shop.jobs.CloseAllTenants.run_now("2027-01-05").result == {"closed": 2}

    assert [tenant.days_closed for tenant in Tenant.objects.all()] == [1, 1]
