"""How many items go into a transaction, and when the next one may start."""

from collections import deque
from collections.abc import Callable
from math import inf
from time import monotonic

from django_continuations.steps.items.options import Rate

# The site's writes to these rows wait this long at most, unless one item takes longer.
TRANSACTION_SECONDS = 0.05
# On a distant database a transaction may last this many times what an empty one would.
OVERHEADS = 4
FIRST_GROUP = 4
LARGEST_GROUP = 5000

# A longer gap between two items gives up the worker.
LONGEST_REST_SECONDS = 5.0
# Starts are booked at most this far ahead, and one that is missed by as much is dropped.
BOOKING_SECONDS = 0.05


class GroupSize:
    def __init__(self) -> None:
        self.items = FIRST_GROUP
        self._overhead = inf

    def note(self, items: int, seconds: float, overhead: float = 0.0) -> None:
        # Fewer items would not shorten the round trips, but only multiply them.
        self._overhead = min(self._overhead, overhead)
        allowed = max(TRANSACTION_SECONDS, OVERHEADS * self._overhead)
        fitting = int(items * allowed / max(seconds, 1e-6))
        # A short transaction is mostly overhead, so it says little about a long one.
        if seconds > allowed or items >= self.items:
            self.items = max(1, min(fitting, 4 * self.items, LARGEST_GROUP))

    def limit(self, items: int) -> None:
        self.items = max(1, items)


class RateLimit:
    """Spaces starts evenly. They are booked in SQL, so shares and later executions keep to it."""

    def __init__(
        self, rate: Rate, book: Callable[[float, float], float], *, is_shared: bool
    ) -> None:
        self._rate, self._book = rate, book
        # A start may come late in another share or thread, unseen here, so leave room for that.
        self._interval = (rate.seconds + BOOKING_SECONDS * is_shared) / rate.items
        self._booked: deque[float] = deque()
        self._at_a_time, self._used = 1, 0
        self._started: deque[float] = deque(maxlen=rate.items)

    def delay(self) -> float:
        """Return the seconds until an item may start. No transaction is open."""
        while self._booked and monotonic() > self._booked[0] + BOOKING_SECONDS:
            self._booked.popleft()
        if not self._booked:
            # What this process books and doesn't use is lost to the other shares.
            count = 2 * self._used if self._used == self._at_a_time else self._used
            self._at_a_time = max(1, min(count, int(BOOKING_SECONDS / self._interval)))
            delay = self._book(self._at_a_time * self._interval, LONGEST_REST_SECONDS)
            if delay > LONGEST_REST_SECONDS:
                return delay
            first, self._used = monotonic() + delay, 0
            self._booked.extend(first + n * self._interval for n in range(self._at_a_time))
        return max(self._next_start() - monotonic(), 0.0)

    def try_start(self) -> bool:
        now = monotonic()
        if not self._booked or self._next_start() > now:
            return False
        self._booked.popleft()
        self._started.append(now)
        self._used += 1
        return True

    def _next_start(self) -> float:
        # Starts that came late must not crowd a period together with those that follow on time.
        is_full = len(self._started) == self._rate.items
        return max(self._booked[0], self._started[0] + self._rate.seconds if is_full else 0.0)
