from django.db import models


class Wallet(models.Model):
    """Its credit was once a decimal column. The migrations show how that was changed."""

    cents = models.BigIntegerField()

    def __str__(self) -> str:
        return f"Wallet {self.pk}"
