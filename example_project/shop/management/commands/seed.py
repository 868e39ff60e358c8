from decimal import Decimal
from itertools import product as combinations
from random import Random
from typing import Any

from django.core.management.base import BaseCommand, CommandError, CommandParser
from django.db import transaction

from shop.models import Order, OrderLine, Product

COLOURS = ["Black", "Blue", "Brown", "Green", "Grey", "Orange", "Pink", "Red", "White", "Yellow"]
MATERIALS = ["bamboo", "enamel", "glass", "steel", "stoneware"]
ARTICLES = ["bowl", "cup", "jar", "jug", "mug", "plate", "tray", "vase"]


class Command(BaseCommand):
    help = "Fill the empty shop with generated products and orders."

    def add_arguments(self, parser: CommandParser) -> None:
        parser.add_argument("--orders", type=int, default=20_000)

    @transaction.atomic
    def handle(self, *args: Any, orders: int, **options: Any) -> None:
        if Product.objects.exists():
            raise CommandError("The shop has products already.")
        random = Random(0)
        products = Product.objects.bulk_create(
            Product(
                sku=f"P-{number:04}",
                name=" ".join(words),
                price=Decimal(random.randrange(300, 6000)) / 100,
            )
            for number, words in enumerate(combinations(COLOURS, MATERIALS, ARTICLES), start=1)
        )
        # The latest tenth is still to be shipped.
        placed = Order.objects.bulk_create(
            Order(status=Order.Status.SHIPPED if number < orders * 0.9 else Order.Status.PAID)
            for number in range(orders)
        )
        lines = OrderLine.objects.bulk_create(
            OrderLine(
                order=order,
                product=product,
                quantity=random.randint(1, 4),
                unit_price=product.price,
            )
            for order in placed
            for product in random.sample(products, random.randint(1, 3))
        )
        self.stdout.write(
            f"Added {len(products):,} products and {orders:,} orders with {len(lines):,} lines."
        )
