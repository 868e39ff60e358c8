from decimal import Decimal

import django.core.validators
import django.db.models.deletion
from django.db import migrations, models

import django_continuations


class Migration(migrations.Migration):
    initial = True

    dependencies = [
        ("django_continuations", "0001_initial"),
    ]

    operations = [
        migrations.CreateModel(
            name="Order",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                (
                    "status",
                    models.CharField(
                        choices=[
                            ("paid", "Paid"),
                            ("packed", "Packed"),
                            ("booked", "Booked"),
                            ("shipped", "Shipped"),
                        ],
                        db_index=True,
                        default="paid",
                        max_length=10,
                    ),
                ),
                (
                    "total",
                    models.DecimalField(blank=True, decimal_places=2, max_digits=10, null=True),
                ),
                ("tracking_code", models.CharField(blank=True, max_length=20)),
            ],
        ),
        migrations.CreateModel(
            name="Product",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("sku", models.SlugField(max_length=20, unique=True, verbose_name="SKU")),
                ("name", models.CharField(max_length=100)),
                (
                    "price",
                    models.DecimalField(
                        decimal_places=2,
                        max_digits=8,
                        validators=[django.core.validators.MinValueValidator(Decimal("0.01"))],
                    ),
                ),
                ("units_sold", models.PositiveIntegerField(default=0)),
            ],
        ),
        migrations.CreateModel(
            name="BackfillOrderTotals",
            fields=[],
            options={
                "proxy": True,
                "indexes": [],
                "constraints": [],
            },
            bases=(django_continuations.ContinuableJob, "django_continuations.batchjob"),
        ),
        migrations.CreateModel(
            name="CountSales",
            fields=[],
            options={
                "proxy": True,
                "indexes": [],
                "constraints": [],
            },
            bases=(django_continuations.ContinuableJob, "django_continuations.batchjob"),
        ),
        migrations.CreateModel(
            name="ImportPrices",
            fields=[],
            options={
                "proxy": True,
                "indexes": [],
                "constraints": [],
            },
            bases=(django_continuations.ContinuableJob, "django_continuations.batchjob"),
        ),
        migrations.CreateModel(
            name="ShipOrders",
            fields=[],
            options={
                "proxy": True,
                "indexes": [],
                "constraints": [],
            },
            bases=(django_continuations.ContinuableJob, "django_continuations.batchjob"),
        ),
        migrations.CreateModel(
            name="OrderLine",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("quantity", models.PositiveIntegerField()),
                ("unit_price", models.DecimalField(decimal_places=2, max_digits=8)),
                (
                    "order",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="lines",
                        to="shop.order",
                    ),
                ),
                (
                    "product",
                    models.ForeignKey(
                        on_delete=django.db.models.deletion.PROTECT,
                        related_name="lines",
                        to="shop.product",
                    ),
                ),
            ],
        ),
    ]
