from django_continuations.testing import assert_resumable
from tests.docs.pages import examples
from tests.testapp.models.shop import Customer, Invoice, Order

PAGE = "docs/item-steps.md"


@examples(PAGE, "Item steps")
def test_totals_are_filled(db, shop):
    customer = Customer.objects.create()
    Order.objects.bulk_create(Order(customer=customer, price=2, quantity=n) for n in (1, 2, 3))

    totals = Order.objects.values_list("total", flat=True)
    assert assert_resumable(shop.jobs.FillTotals, observe=totals.all) == [2, 4, 6]


@examples(PAGE, "Item steps", "Writing other rows")
def test_each_active_customer_gets_one_invoice(db, shop):
    Customer.objects.bulk_create(Customer(monthly_fee=fee, is_active=fee < 9) for fee in (5, 7, 9))
    job_type = shop.jobs.WriteInvoices

    def observe():
        return Invoice.objects.values_list("amount", flat=True), job_type.objects.get().counts

    observed = assert_resumable(job_type, observe=observe, arguments={"month": "2027-01-01"})
    assert observed == ([5, 7], {"invoices": 2})


@examples(PAGE, "Item steps", "Running items side by side")
def test_contacts_are_found_and_unknown_ones_skipped(db, shop):
    Customer.objects.bulk_create(Customer(email=email) for email in ("a", "unknown", "b"))
    shop.crm.find_contact = {"a": 1, "b": 2}.__getitem__

    found = Customer.objects.order_by("pk").values_list("crm_id", flat=True)
    assert assert_resumable(shop.jobs.FindContacts, observe=found.all) == [1, None, 2]
