"""Finds the jobs that nothing else would move: dead ones, due ones, and those with no message.

The workers on one Redis take turns, and a turn that finds nothing costs one query.
"""

from collections.abc import Sequence
from contextlib import ExitStack
from hashlib import sha256
from typing import Any, NamedTuple

from django.conf import settings
from django_rq.connection_utils import filter_connection_params

from django_continuations import db
from django_continuations.broker import messages
from django_continuations.broker.messages import Message
from django_continuations.db import Clock
from django_continuations.models import BatchJob, Status
from django_continuations.recovery import liveness, takeover
from django_continuations.recovery.liveness import Heartbeat, Verdict
from django_continuations.transitions import concurrency, enqueue

TURN_SECONDS = 0.25
SLOT_TURN_SECONDS = 2.0
BATCH = 500
# A message is pushed just after its commit, and claimed just after it is popped.
PUSH_SECONDS = 0.5
# What could also be a moment's delay is believed once a sweep sees it again this much later.
SECOND_LOOK_SECONDS = 1.0
MEMORY_SECONDS = 3600


class _Row(NamedTuple):
    id: int
    token: str
    queue_name: str
    presence_run: str
    runs_inline: bool
    age: float | None
    status: str
    message_key: str
    heartbeat_at: float | None


def neighbours(queue_name: str) -> list[str]:
    """Return the queues on the same Redis server as this one, itself included."""
    servers = {name: filter_connection_params(each) for name, each in settings.RQ_QUEUES.items()}
    return sorted(name for name, server in servers.items() if server == servers[queue_name])


class Sweeper:
    """Sweeps the queues that share a Redis server with ``queue_name``."""

    def __init__(self, queue_name: str) -> None:
        self._names = neighbours(queue_name)
        self._redis: Any = messages.queue(queue_name).connection
        # Projects may share a Redis, and each needs its own turns.
        where = db.connection().settings_dict
        fleet = sha256(repr((where["HOST"], where["NAME"], self._names)).encode()).hexdigest()
        self._prefix = f"continuations:{fleet[:12]}"
        self._probe = _probe(len(self._names))

    def take_turn(self) -> None:
        if self._is_turn("sweep", TURN_SECONDS):
            self._sweep(patient=True)
            if self._is_turn("slots", SLOT_TURN_SECONDS):
                concurrency.admit_all()

    def sweep_now(self) -> None:
        """Sweep out of turn, and with no second look, for a caller that won't come back."""
        self._sweep(patient=False)
        concurrency.admit_all()

    def _sweep(self, *, patient: bool) -> None:
        with db.connection().cursor() as cursor:
            cursor.execute(self._probe, self._names * 2)
            found = [_Row(*row) for row in cursor.fetchall()]
        # A stack, so that an error with one job holds up none of the others.
        with ExitStack() as stack:
            for row in reversed(found):
                stack.callback(self._attend, row, patient)

    def _attend(self, row: _Row, patient: bool) -> None:
        if row.status == Status.RUNNING:
            self._recover_if_dead(row, patient)
        elif row.age is None:
            due = BatchJob.objects.filter(queue_name__in=self._names, wake_at__lte=Clock())
            enqueue.send_anew(due.order_by("wake_at"), BATCH)
        elif not patient or row.age > PUSH_SECONDS:
            self._resend_if_lost(Message(row.queue_name, row.id, row.message_key), patient)

    def _recover_if_dead(self, row: _Row, patient: bool) -> None:
        pulse = Heartbeat(
            row.id, row.token, row.queue_name, row.presence_run, row.runs_inline, row.age or 0.0
        )
        verdict = liveness.judge(pulse)
        # After the database has been away, every lease looks expired until its next beat.
        if verdict is Verdict.DEAD or (
            verdict is Verdict.EXPIRED
            and (not patient or self._is_confirmed(f"{pulse.token}:{row.heartbeat_at}"))
        ):
            takeover.recover(pulse.job_id, pulse.token, wait=False)

    def _resend_if_lost(self, oldest: Message, patient: bool) -> None:
        """Look at a queue's oldest message only: any lost one becomes that when its turn comes."""
        gone, popped = self._missing([oldest])
        with_popped = bool(popped) and (not patient or self._is_confirmed(oldest.rq_id))
        if not gone and not with_popped:
            return
        sent = BatchJob.objects.filter(
            queue_name=oldest.queue_name,
            message_sent_at__lte=Clock() - (PUSH_SECONDS if patient else 0.0),
        ).order_by("message_sent_at", "id")
        batch = sent.values_list("queue_name", "id", "message_key")[:BATCH]
        gone, popped = self._missing([Message(*row) for row in batch])
        enqueue.send_anew(sent.filter(pk__in=gone + (popped if with_popped else [])), BATCH)

    def _missing(self, sent: Sequence[Message]) -> tuple[list[int], list[int]]:
        """Return the jobs whose message doesn't exist, and those whose message is in no queue."""
        if not sent:
            return [], []
        queue = messages.queue(sent[0].queue_name)
        pipeline = self._redis.pipeline(transaction=False)
        for message in sent:
            pipeline.exists(queue.job_class.key_for(message.rq_id))
        exists = dict(zip(sent, pipeline.execute(), strict=True))
        # Only these are searched for, since a search that fails reads the whole queue.
        existing = [message for message in sent if exists[message]]
        for message in existing:
            pipeline.lpos(queue.key, message.rq_id)
        places = zip(existing, pipeline.execute(), strict=True)
        return (
            [message.job_id for message in sent if not exists[message]],
            [message.job_id for message, place in places if place is None],
        )

    def _is_turn(self, name: str, seconds: float) -> bool:
        return bool(self._redis.set(f"{self._prefix}:{name}", 1, nx=True, px=int(seconds * 1000)))

    def _is_confirmed(self, suspect: str) -> bool:
        key = f"{self._prefix}:looks:{suspect}"
        # The key's time to live tells its age, by a clock that the whole fleet shares.
        _, left = self._redis.pipeline().set(key, 1, nx=True, ex=MEMORY_SECONDS).pttl(key).execute()
        return bool(MEMORY_SECONDS - left / 1000 >= SECOND_LOOK_SECONDS)


def _probe(queue_count: int) -> str:
    """Return SQL for all running jobs, the first due one, and each queue's oldest message."""
    connection = db.connection()
    clock = db.CLOCK_SQL[connection.vendor]
    select = (
        "SELECT id, execution_token, queue_name, presence_run, runs_inline,"
        f" {clock} - COALESCE(heartbeat_at, message_sent_at) AS age, status, message_key,"
        f" heartbeat_at FROM {connection.ops.quote_name(BatchJob._meta.db_table)} WHERE"
    )
    queues = ", ".join(["%s"] * queue_count)
    parts = [
        f"{select} status = 'running'",
        f"{select} wake_at <= {clock} AND queue_name IN ({queues}) ORDER BY wake_at LIMIT 1",
        *[f"{select} queue_name = %s AND message_sent_at > 0 ORDER BY message_sent_at LIMIT 1"]
        * queue_count,
    ]
    return " UNION ALL ".join(f"SELECT * FROM ({part}) part{n}" for n, part in enumerate(parts))
