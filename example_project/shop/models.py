from decimal import Decimal

from django.core.validators import MinValueValidator
from django.db import models


class Product(models.Model):
    sku = models.SlugField("SKU", max_length=20, unique=True)
    name = models.CharField(max_length=100)
    price = models.DecimalField(
        max_digits=8, decimal_places=2, validators=[MinValueValidator(Decimal("0.01"))]
    )
    units_sold = models.PositiveIntegerField(default=0)
    # Empty until SyncStock has asked the supplier.
    stock = models.PositiveIntegerField(null=True, blank=True)

    def __str__(self) -> str:
        return self.name


class Order(models.Model):
    class Status(models.TextChoices):
        PAID = "paid"
        PACKED = "packed"
        BOOKED = "booked"
        SHIPPED = "shipped"

    status = models.CharField(max_length=10, choices=Status, default=Status.PAID, db_index=True)
    # Empty until BackfillOrderTotals has got to it.
    total = models.DecimalField(max_digits=10, decimal_places=2, null=True, blank=True)
    tracking_code = models.CharField(max_length=20, blank=True)

    def __str__(self) -> str:
        return f"Order {self.pk}"


class OrderLine(models.Model):
    order = models.ForeignKey(Order, models.CASCADE, related_name="lines")
    product = models.ForeignKey(Product, models.PROTECT, related_name="lines")
    quantity = models.PositiveIntegerField()
    unit_price = models.DecimalField(max_digits=8, decimal_places=2)

    def __str__(self) -> str:
        return f"{self.quantity} x {self.product}"

    @property
    def amount(self) -> Decimal:
        return self.quantity * self.unit_price
