"""Stands in for a bank's API."""

from decimal import Decimal


def transfer(amount: Decimal, *, idempotency_key: str) -> str:
    """Return the transfer's reference, which is the same for a repeated key."""
    return f"TR-{idempotency_key[:8].upper()}"
