"""Stands in for a courier's API. It sends nothing, and can be told to fail."""

from hashlib import sha256
from pathlib import Path

from django.conf import settings


class CourierError(Exception):
    pass


def book_parcel(order_id: int, *, idempotency_key: str) -> str:
    """Return a tracking code. Like a real API, it answers a repeated key with the same one."""
    if _outage(order_id).exists():
        _outage(order_id).unlink()
        raise CourierError(f"The courier's service was down when order {order_id} was booked.")
    return sha256(idempotency_key.encode()).hexdigest()[:12].upper()


def plan_outage(order_id: int) -> None:
    """Make the next attempt to book this order fail."""
    _outage(order_id).touch()


def _outage(order_id: int) -> Path:
    return Path(settings.DATA_DIR, f"courier-outage-{order_id}")
