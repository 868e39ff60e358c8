"""Wake-up messages. Each holds only a job's id, and may be lost or doubled without harm."""

import logging
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache
from itertools import groupby
from operator import attrgetter
from typing import TYPE_CHECKING, Any, NamedTuple, Self

import django_rq
from django.conf import settings
from redis import ConnectionPool, Redis, RedisError
from redis.backoff import NoBackoff
from redis.retry import Retry
from redis.sentinel import SentinelConnectionPool
from rq import Queue

if TYPE_CHECKING:
    from django_continuations.models import BatchJob

logger = logging.getLogger("django_continuations")

FUNCTION = "django_continuations.queues.delivery.deliver"
TIMEOUT_SECONDS = 1.0

_muted = ContextVar("muted", default=False)


class Message(NamedTuple):
    queue_name: str
    job_id: int
    key: str
    job_type: str = ""

    @classmethod
    def of(cls, job: BatchJob) -> Self:
        return cls(job.queue_name, job.pk, job.message_key, job.type)

    @property
    def rq_id(self) -> str:
        return f"continuation-{self.job_id}-{self.key}"


def job_id(rq_id: str) -> int | None:
    """Return the job that an RQ job is the message of, without unpickling a plain one."""
    found = re.fullmatch(r"continuation-([0-9]+)-\w*", rq_id)
    return int(found[1]) if found else None


def send(messages: Iterable[Message], *, at_front: bool) -> None:
    """Push to Redis if it answers promptly. If not, a sweep will find the jobs."""
    by_queue = attrgetter("queue_name")
    for name, batch in groupby(sorted(messages, key=by_queue), by_queue):
        if _muted.get() or is_synchronous(name):
            continue
        prepared = [
            Queue.prepare_data(
                FUNCTION,
                [message.job_id],
                job_id=message.rq_id,
                description=f"{message.job_type} #{message.job_id}",
                # RQ's default of 180 s would end a healthy job.
                timeout=-1,
                at_front=at_front,
            )
            for message in batch
        ]
        try:
            # Unlike enqueue(), this is not put off by django-rq's COMMIT_MODE.
            queue(name).enqueue_many(prepared)
        except RedisError as error:
            logger.warning("Queue %r is out of reach; a worker will find its jobs: %s", name, error)


@contextmanager
def muted() -> Iterator[None]:
    token = _muted.set(True)
    try:
        yield
    finally:
        _muted.reset(token)


def is_synchronous(queue_name: str) -> bool:
    return not _config(queue_name).get("ASYNC", True)


def queue(name: str) -> Queue:
    """Return a queue whose connection gives up quickly: nothing here is worth waiting for."""
    if not _config(name):
        raise RedisError(f"RQ_QUEUES has no queue {name!r}.")
    return _queue(name, repr(_config(name)))


def _config(name: str) -> dict[str, Any]:
    config: dict[str, Any] = getattr(settings, "RQ_QUEUES", {}).get(name, {})
    return config


@cache
def _queue(name: str, config: str) -> Queue:
    found = django_rq.get_queue(name)
    limits = {
        "socket_timeout": TIMEOUT_SECONDS,
        "socket_connect_timeout": TIMEOUT_SECONDS,
        "retry": Retry(NoBackoff(), 0),
    }
    pool: Any = found.connection.connection_pool
    if "USE_REDIS_CACHE" in _config(name):
        # The cache's own pool must keep its timeouts.
        pool = ConnectionPool(connection_class=pool.connection_class, **pool.connection_kwargs)
        found.connection = Redis(connection_pool=pool)
    elif isinstance(pool, SentinelConnectionPool):
        for sentinel in pool.sentinel_manager.sentinels:
            sentinel.connection_pool.connection_kwargs.update(limits)
    pool.connection_kwargs.update(limits)
    return found
