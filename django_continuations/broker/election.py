"""Picks the one process of a fleet that sweeps, at the cost of one Redis command a sweep.

The leader announces itself on a channel before each sweep, and the others listen. One that hears
nothing starts to lead. Two leaders do no harm, and the one that began later gives way.
"""

import logging
import random
import time
from typing import Any

from redis import RedisError, ResponseError

logger = logging.getLogger("django_continuations")

# Not the module's own generator, which every process of a pool inherits in the same state.
_jitter = random.SystemRandom()


class Election:
    def __init__(self, redis: Any, channel: str, interval: float) -> None:
        self._redis = redis
        self._channel = channel
        self._interval = interval
        self._subscription: Any = None
        # When this process began to lead, or None while another does.
        self._leads_since: float | None = time.time()
        self._due_at = 0.0
        self._is_refused = False

    def wait(self) -> bool:
        """Wait for the time of the next sweep, and tell whether it falls to this process."""
        try:
            return self._listen_and_announce()
        except RedisError as error:
            if self._subscription is not None:
                self._subscription.close()
            self._subscription = None
            time.sleep(2 * self._interval)
            if not isinstance(error, ResponseError):
                return False
            if not self._is_refused:
                logger.warning("Every worker will sweep, as Redis refuses the channel: %s", error)
            self._is_refused = True
            return True

    def stand_back(self, seconds: float) -> None:
        """Leave the lead to the others for a while."""
        # Its own last announcement is still to be heard, and must not cut this short.
        self._leads_since, self._due_at = None, max(self._due_at, time.monotonic() + seconds)

    def _listen_and_announce(self) -> bool:
        if self._subscription is None:
            self._subscription = self._redis.pubsub()
            self._subscription.subscribe(self._channel)
        while True:
            left = self._due_at - time.monotonic()
            message = self._subscription.get_message(timeout=max(left, 0))
            if message is None and left <= 0:
                break
            is_announcement = message and message["type"] == "message"
            if is_announcement and float(message["data"]) < (self._leads_since or float("inf")):
                self.stand_back(self._interval * _jitter.uniform(1.4, 1.8))
                return False
        self._leads_since = self._leads_since or time.time()
        self._due_at = time.monotonic() + self._interval
        self._redis.publish(self._channel, repr(self._leads_since))
        return True
