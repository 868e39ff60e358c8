"""The shop's own pages. Job types need no registering."""

from typing import TYPE_CHECKING, Any

from django.contrib import admin

from shop.models import Order, Product

if TYPE_CHECKING:
    ModelAdmin = admin.ModelAdmin[Any]
else:
    ModelAdmin = admin.ModelAdmin


@admin.register(Product)
class ProductAdmin(ModelAdmin):
    list_display = ["sku", "name", "price", "units_sold"]
    search_fields = ["sku", "name"]


@admin.register(Order)
class OrderAdmin(ModelAdmin):
    list_display = ["__str__", "status", "total", "tracking_code"]
    list_filter = ["status", ("total", admin.EmptyFieldListFilter)]
