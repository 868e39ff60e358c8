"""How far a job's step has got."""

from collections.abc import Iterable
from dataclasses import dataclass
from datetime import timedelta
from typing import Self


@dataclass(frozen=True)
class Progress:
    done: int = 0
    total: int | None = None
    seconds: float = 0.0
    """Time spent working, which leaves out waits, pauses and time in the queue."""
    is_estimate: bool = False
    """Whether ``total`` is the database's guess instead of a count."""

    @classmethod
    def combined(cls, shares: Iterable[Progress]) -> Self:
        """Add up shares that run side by side. The total is known once each share's is."""
        shares = list(shares)
        totals = [share.total for share in shares if share.total is not None]
        return cls(
            sum(share.done for share in shares),
            sum(totals) if totals and len(totals) == len(shares) else None,
            max((share.seconds for share in shares), default=0.0),
            any(share.is_estimate for share in shares),
        )

    @property
    def fraction(self) -> float | None:
        if self.total is None:
            return None
        return min(self.done / self.total, 1.0) if self.total else 1.0

    @property
    def rate(self) -> float | None:
        """Items a second."""
        return self.done / self.seconds if self.done and self.seconds else None

    @property
    def eta(self) -> timedelta | None:
        """The working time that is left at the rate so far."""
        if self.total is None or self.rate is None:
            return None
        left = max(self.total - self.done, 0) / self.rate
        return timedelta(seconds=min(left, timedelta.max.total_seconds() / 2))
