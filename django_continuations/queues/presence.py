"""What Redis can tell about whether an execution's process exists."""

from contextlib import suppress
from typing import Any

from redis import RedisError

from django_continuations.queues import messages

VOUCH_EVERY_SECONDS = 5
VOUCH_SECONDS = 20


class Presence:
    """A subscription, which the kernel ends together with the process."""

    def __init__(self, queue_name: str, token: str) -> None:
        self._queue_name = queue_name
        self._token = token
        self._subscription: Any = None
        self._run = ""

    def renew(self) -> str:
        """Subscribe if need be. Return the run of Redis that it counts on, or "" for none."""
        try:
            if self._subscription is None:
                redis = _redis(self._queue_name)
                run = _run(redis)
                self._subscription = redis.pubsub()
                self._subscription.subscribe(_channel(self._token))
                self._run = run
            # Reading is what notices a connection that was dropped.
            self._subscription.get_message()
        except RedisError:
            self.close()
        return self._run

    def close(self) -> None:
        subscription, self._subscription, self._run = self._subscription, None, ""
        if subscription is not None:
            subscription.close()


def has_left(queue_name: str, token: str, run: str) -> bool:
    """Tell whether a subscription is gone. After a restart of Redis, that means nothing."""
    with suppress(RedisError):
        if run:
            redis = _redis(queue_name)
            ((_, subscribers),) = redis.pubsub_numsub(_channel(token))
            return not subscribers and _run(redis) == run
    return False


def vouch(queue_name: str, job_id: int) -> None:
    """Say, as a horse's parent, that it is running, even if it holds the GIL and can't beat."""
    _redis(queue_name).set(_voucher(job_id), 1, ex=VOUCH_SECONDS)


def is_vouched_for(queue_name: str, job_id: int) -> bool:
    with suppress(RedisError):
        return bool(_redis(queue_name).exists(_voucher(job_id)))
    return False


def _redis(queue_name: str) -> Any:
    return messages.queue(queue_name).connection


def _run(redis: Any) -> str:
    return str(redis.info("server").get("run_id", ""))


def _channel(token: str) -> str:
    return f"continuations:presence:{token}"


def _voucher(job_id: int) -> str:
    return f"continuations:vouched:{job_id}"
