"""The shop's job types. A module named ``jobs`` is found in every installed app."""

import time
from datetime import timedelta
from typing import Any

from django.core.files import File
from django.db.models import F, Sum

from django_continuations import ContinuableJob, EventTimeoutError, Spreadsheet, Step
from django_continuations.models import BatchJob
from shop import bank, courier, supplier
from shop.forms import PriceRow
from shop.models import Order, OrderLine, Product


class BackfillOrderTotals(ContinuableJob, BatchJob):
    """Work out the total of every order that has none."""

    # It touches nothing but the database, so the start form may offer a rehearsal.
    supports_dry_run = True

    class Meta:
        proxy = True

    def perform(self, sleep_seconds: float = 0.0) -> None:
        orders = Order.objects.filter(total=None).prefetch_related("lines")

        # Many orders go into one UPDATE, which commits with the count and the position. So even a
        # crash can't make the job count an order twice.
        @self.step(each=orders, save=["total"])
        def add_up(order: Order, step: Step) -> None:
            order.total = sum(line.amount for line in order.lines.all())
            step.count("orders")
            time.sleep(sleep_seconds)


class SyncStock(ContinuableJob, BatchJob):
    """Ask the supplier's slow API for the stock of every product, 32 at a time."""

    class Meta:
        proxy = True

    def perform(self) -> None:
        @self.step(
            each=Product.objects.all(),
            save=["stock"],
            parallel=32,
            rate="150/s",
            skip=(supplier.UnknownArticleError,),
        )
        def ask(product: Product, step: Step) -> None:
            product.stock = supplier.stock_of(product.sku)
            step.count("in stock" if product.stock else "sold out")
            if not product.stock:
                step.log.warning("%s is sold out.", product)


class ImportPrices(ContinuableJob, BatchJob):
    """Add or update products from a CSV or .xlsx file with the columns SKU, Name and Price."""

    class Meta:
        proxy = True

    def perform(self, price_list: File[bytes]) -> None:
        # A row that the form refuses is skipped, and offered to the user in rejected.csv.
        @self.step(each=Spreadsheet(price_list, form=PriceRow), atomic=True)
        def import_rows(row: dict[str, Any], step: Step) -> None:
            _, is_new = Product.objects.update_or_create(sku=row["sku"], defaults=row)
            step.count("added" if is_new else "updated")


class ShipOrders(ContinuableJob, BatchJob):
    """Pack the paid orders, book a parcel for each, and hand them to the courier."""

    steps = ["pack", "book_parcels", "hand_over"]
    # Wait for a person. By default, a job that was making progress resumes by itself.
    fail_on = (courier.CourierError,)

    class Meta:
        proxy = True

    def pack(self, step: Step) -> None:
        for orders in step.querysets(Order.objects.filter(status=Order.Status.PAID)):
            orders.update(status=Order.Status.PACKED)

    def book_parcels(self, step: Step) -> None:
        for order in step.iterate(Order.objects.filter(status=Order.Status.PACKED)):
            # No transaction can undo a call to an outside service. After a crash this one is
            # made again with the same key, so the courier books no second parcel.
            order.tracking_code = courier.book_parcel(
                order.pk, idempotency_key=step.idempotency_key
            )
            order.status = Order.Status.BOOKED
            order.save(update_fields=["status", "tracking_code"])

    def hand_over(self, step: Step) -> None:
        for orders in step.querysets(Order.objects.filter(status=Order.Status.BOOKED)):
            orders.update(status=Order.Status.SHIPPED)


class CountSales(ContinuableJob, BatchJob):
    """Count the units sold of each product, on several workers at once."""

    class Meta:
        proxy = True

    def perform(self, partitions: int = 4) -> None:
        # Each share gets its own part of the products, and its own copy of the state.
        @self.step(partitions=partitions)
        def count(step: Step) -> None:
            for product in step.iterate(Product.objects.all()):
                units = product.lines.aggregate(units=Sum("quantity", default=0))["units"]
                with step.atomic():
                    Product.objects.filter(pk=product.pk).update(units_sold=units)
                    self.state["units"] = self.state.get("units", 0) + units

        @self.step
        def add_up() -> None:
            self.state["units"] = sum(share.state.get("units", 0) for share in self.shares("count"))


class PayOutTakings(ContinuableJob, BatchJob):
    """Pay the takings to the owner, once someone sends the event "approval" with the value true."""

    class Meta:
        proxy = True

    def perform(self) -> None:
        @self.step
        def add_up() -> None:
            takings = Sum(F("quantity") * F("unit_price"), default=0)
            self.state["amount"] = round(OrderLine.objects.aggregate(sum=takings)["sum"], 2)

        # The job holds no worker while it waits, so it can wait for days, across deploys.
        @self.step
        def await_approval(step: Step) -> None:
            try:
                answer = step.wait_for_event("approval", timeout=timedelta(days=3))
            except EventTimeoutError:
                answer = None
            self.state["approved"] = answer is True

        if self.state["approved"]:

            @self.step
            def pay(step: Step) -> None:
                amount, key = self.state["amount"], step.idempotency_key
                self.state["transfer"] = bank.transfer(amount, idempotency_key=key)
