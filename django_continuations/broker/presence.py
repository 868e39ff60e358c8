"""An execution's subscription in Redis, by which other machines can tell that its process exists.

The kernel closes it when the process dies. A pause of the network leaves it open.
"""

import re
from contextlib import suppress
from time import monotonic
from typing import Any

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
    """Looks up executions' subscriptions. A Redis that fails is not asked again, as it may hang."""

    def __init__(self) -> None:
        self._out_of_reach: set[str] = set()

    def exists(self, queue_name: str, token: str, run: str) -> bool | None:
        """Return None if Redis can't tell, as when it has restarted since ``run``."""
        if not run or queue_name in self._out_of_reach:
            return None
        try:
            redis = _redis(queue_name)
            ((_, subscribers),) = redis.pubsub_numsub(_channel(token))
            if subscribers or redis.info("server").get("run_id") == run:
                return bool(subscribers)
        except RedisError:
            self._out_of_reach.add(queue_name)
        return None


def alert(queue_name: str, token: str) -> None:
    """Have an execution ask SQL whether it still has its job, sooner than it otherwise would."""
    with suppress(RedisError):
        _redis(queue_name).publish(_channel(token), "alert")


def _redis(queue_name: str) -> Any:
    return messages.queue(queue_name).connection


def _channel(token: str) -> str:
    return f"continuations:presence:{token}"
