"""What Redis can tell about whether an execution's process exists."""

from collections.abc import Callable
from time import monotonic
from typing import Any

from redis import RedisError

from django_continuations.broker import messages

VOUCH_EVERY_SECONDS = 5
VOUCH_SECONDS = 20
RENEW_SECONDS = 0.5


class Presence:
    """A subscription, which the kernel ends together with the process."""

    def __init__(self, queue_name: str, token: str) -> None:
        self._queue_name = queue_name
        self._token = token
        self._subscription: Any = None
        self._run = ""
        self._vouched_at = monotonic()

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
            if monotonic() - self._vouched_at > RENEW_SECONDS:
                vouch(self._queue_name, self._token)
                self._vouched_at = monotonic()
        except RedisError:
            self.close()
        return self._run

    def close(self) -> None:
        subscription, self._subscription, self._run = self._subscription, None, ""
        if subscription is not None:
            subscription.close()


class Inquiry:
    """Questions about executions. A Redis that fails is asked no more, as each try may hang."""

    def __init__(self) -> None:
        self._out_of_reach: set[str] = set()

    def has_left(self, queue_name: str, token: str, run: str) -> bool:
        """Tell whether a subscription is gone. After a restart of Redis, that means nothing."""

        def question(redis: Any) -> bool:
            ((_, subscribers),) = redis.pubsub_numsub(_channel(token))
            return not subscribers and _run(redis) == run

        return bool(run) and self._ask(queue_name, question)

    def is_vouched_for(self, queue_name: str, job_id: int, token: str) -> bool:
        return self._ask(queue_name, lambda redis: redis.exists(_voucher(job_id), _voucher(token)))

    def _ask(self, queue_name: str, question: Callable[[Any], object]) -> bool:
        try:
            return queue_name not in self._out_of_reach and bool(question(_redis(queue_name)))
        except RedisError:
            self._out_of_reach.add(queue_name)
            return False


def vouch(queue_name: str, subject: int | str) -> None:
    """Say that an execution is running, for times when it can't beat.

    A horse's parent does so by the job's id, since the horse may hold the GIL. The execution does
    so by its token, since its own transaction may hold the job's row.
    """
    _redis(queue_name).set(_voucher(subject), 1, ex=VOUCH_SECONDS)


def _redis(queue_name: str) -> Any:
    return messages.queue(queue_name).connection


def _run(redis: Any) -> str:
    return str(redis.info("server").get("run_id", ""))


def _channel(token: str) -> str:
    return f"continuations:presence:{token}"


def _voucher(subject: int | str) -> str:
    return f"continuations:vouched:{subject}"
