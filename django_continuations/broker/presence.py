"""An execution's subscription in Redis, by which other machines can tell that its process exists.

The kernel closes it when the process dies. A pause of the network leaves it open.
"""

import re
from contextlib import suppress
from functools import cache
from time import monotonic
from typing import Any

from django.utils.encoding import force_str
from redis import RedisError

from django_continuations.broker import messages

RETRY_SECONDS = 1.0


class Presence:
    def __init__(self, queue_name: str, token: str) -> None:
        # Which run of the Redis server has the subscription, or "" while there is none.
        self.run = ""
        self._queue_name = queue_name
        self._token = token
        self._connection: Any = None
        self._retry_at = 0.0

    def subscribe(self) -> None:
        if self.run or monotonic() < self._retry_at:
            return
        self._retry_at = monotonic() + RETRY_SECONDS
        try:
            # Not redis-py's PubSub, which would reconnect without saying so.
            pool = _redis(self._queue_name).connection_pool
            self._connection = connection = pool.connection_class(**pool.connection_kwargs)
            connection.connect()
            connection.send_command("INFO", "server")
            found = re.search(r"run_id:(\w+)", str(connection.read_response()))
            connection.send_command("SUBSCRIBE", _channel(self._token))
            self._read()
            self.run = found[1] if found else ""
        except RedisError:
            pass
        if not self.run:
            self.close()

    def listen(self) -> bool:
        """Notice a dropped connection, and tell whether an ``alert`` has come. It never waits."""
        try:
            if self.run and self._connection.can_read():
                self._read()
                return True
        except RedisError:
            self.close()
        return False

    def close(self) -> None:
        """In a forked child, this closes only the child's copy of the socket."""
        connection, self._connection, self.run = self._connection, None, ""
        if connection is not None:
            connection.disconnect()

    def _read(self) -> None:
        self._connection.read_response(push_request=True)


class Subscriptions:
    """The executions' subscriptions at one moment. Each queue's Redis is asked once, for all."""

    def __init__(self) -> None:
        self._look = cache(_look)

    def exists(self, queue_name: str, token: str, run: str) -> bool | None:
        """Return None if Redis can't tell, as when it has restarted since ``run``."""
        if not run:
            return None
        channels, current_run = self._look(queue_name)
        if _channel(token) in channels:
            return True
        return False if run == current_run else None


def _look(queue_name: str) -> tuple[set[str], str]:
    """Return the channels that have a subscriber, and the run of the server that says so."""
    try:
        redis = _redis(queue_name)
        channels = set(map(force_str, redis.pubsub_channels(_channel("*"))))
        return channels, redis.info("server").get("run_id", "")
    except RedisError:
        return set(), ""


def alert(queue_name: str, token: str) -> None:
    """Have an execution ask SQL whether it still has its job, sooner than it otherwise would."""
    with suppress(RedisError):
        _redis(queue_name).publish(_channel(token), "alert")


def _redis(queue_name: str) -> Any:
    return messages.queue(queue_name).connection


def _channel(token: str) -> str:
    return f"continuations:presence:{token}"
