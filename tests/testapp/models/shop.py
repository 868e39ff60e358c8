"""What the examples in the docs import from `shop.models`."""

from datetime import date

from django.db import models
from django.db.models import F


class Product(models.Model):
    sku = models.CharField(max_length=20, unique=True)
    price = models.DecimalField(max_digits=8, decimal_places=2, default=0)

    def __str__(self):
        return self.sku


class Tenant(models.Model):
    time_zone = models.CharField(max_length=40, default="UTC")
    days_closed = models.IntegerField(default=0)
    is_balanced = models.BooleanField(default=True)

    def __str__(self):
        return f"Tenant {self.pk}"

    def close_day(self, day):
        Tenant.objects.filter(pk=self.pk).update(days_closed=F("days_closed") + 1)
        if not self.is_balanced:
            raise ValueError(f"The till is off on {day}.")


class Customer(models.Model):
    email = models.EmailField()
    crm_id = models.IntegerField(null=True, unique=True)
    monthly_fee = models.IntegerField(default=0)
    subscribed_on = models.DateField(default=date(2020, 1, 1))
    is_active = models.BooleanField(default=True)

    def __str__(self):
        return self.email


class Order(models.Model):
    customer = models.ForeignKey(Customer, models.CASCADE)
    price = models.DecimalField(max_digits=8, decimal_places=2)
    quantity = models.IntegerField()
    total = models.DecimalField(max_digits=8, decimal_places=2, null=True)

    def __str__(self):
        return f"Order {self.pk}"


class Invoice(models.Model):
    customer = models.ForeignKey(Customer, models.PROTECT, null=True)
    month = models.DateField()
    amount = models.IntegerField()
    charge_id = models.CharField(max_length=40, blank=True)

    class Meta:
        constraints = [models.UniqueConstraint(fields=["customer", "month"], name="one_invoice")]

    def __str__(self):
        return f"Invoice {self.pk}"
