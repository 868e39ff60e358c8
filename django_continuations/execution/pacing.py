"""How often an execution saves, and when it leaves SQLite's lock to others."""

from collections import deque
from time import monotonic, sleep

TICK_SECONDS = 0.05
# A save also learns of a pause, so even a slow database gets one this often.
SLOWEST_PACE_SECONDS = 0.25
WORK_PER_SAVE = 50

# A connection that waits for SQLite's lock tries every 0.1 s, and by default gives up after 5 s.
REST_SECONDS = 0.11
STRETCH_SECONDS = 2.0
CROWDING_FRACTION = 0.75


class SavePace:
    def __init__(self) -> None:
        self._durations: deque[float] = deque([0.0], maxlen=4)

    def note(self, duration: float) -> None:
        self._durations.append(duration)

    @property
    def seconds(self) -> float:
        # The quickest of several, so that a hiccup doesn't put more work at risk.
        return min(max(min(self._durations) * WORK_PER_SAVE, TICK_SECONDS), SLOWEST_PACE_SECONDS)


class LockTurns:
    """SQLite keeps no queue for its lock, so commits back to back would shut everyone else out."""

    def __init__(self) -> None:
        self._stretch_began = self._taken_at = monotonic()
        self._held = 0.0

    def __enter__(self) -> None:
        stretch = monotonic() - self._stretch_began
        if stretch >= STRETCH_SECONDS:
            if self._held >= stretch * CROWDING_FRACTION:
                sleep(REST_SECONDS)
            self._stretch_began, self._held = monotonic(), 0.0
        self._taken_at = monotonic()

    def __exit__(self, *exc_info: object) -> None:
        self._held += monotonic() - self._taken_at
