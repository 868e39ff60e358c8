"""Finds the jobs that nothing else would move: dead ones, due ones, and those with no message.

A sweep that finds nothing costs one query.
"""

from collections import Counter
from collections.abc import Hashable, Sequence
from contextlib import ExitStack
from hashlib import sha256
from time import monotonic
from typing import Any

from django.conf import settings
from rq.job import JobStatus

from django_continuations import conf, db
from django_continuations.broker import messages
from django_continuations.broker.messages import Message
from django_continuations.broker.presence import Subscriptions
from django_continuations.db import Clock
from django_continuations.exceptions import ExecutionLostError
from django_continuations.models import BatchJob, BatchJobExecution, Heartbeat
from django_continuations.recovery import liveness, takeover
from django_continuations.recovery.liveness import RunningJob, Verdict
from django_continuations.transitions import concurrency, enqueue, executions
from django_continuations.workers import rq_compat

BATCH = 500
SWEEPS_PER_SLOT_CHECK = 8
# A message is pushed this soon after its commit.
PUSH_SECONDS = 0.5
MAX_FAILED_MESSAGES = 5


def neighbours(queue_name: str) -> list[str]:
    """Return the queues on the same Redis server as this one, itself included."""
    servers = {name: rq_compat.redis_server(each) for name, each in settings.RQ_QUEUES.items()}
    return sorted(name for name, server in servers.items() if server == servers[queue_name])


class Sweeper:
    """Sweeps the queues that share a Redis server with ``queue_name``."""

    def __init__(self, queue_name: str) -> None:
        self._names = neighbours(queue_name)
        self._redis: Any = messages.queue(queue_name).connection
        # Projects may share a Redis server, whose channels span its databases.
        where = [db.connection().settings_dict[key] for key in ("HOST", "PORT", "NAME")]
        number = self._redis.connection_pool.connection_kwargs.get("db")
        fleet = sha256(repr([*map(str, where), number, self._names]).encode()).hexdigest()
        self.channel = f"continuations:{fleet[:12]}:sweep"
        # When it last got on to another job.
        self.active_at = monotonic()
        self._probe = _probe(len(self._names))
        self._count = 0
        self._is_patient = True
        # For each job, its messages that were popped in vain, and those that failed since a claim.
        self._resends: Counter[int] = Counter()
        self._failures: Counter[tuple[int, int]] = Counter()
        # Since when each thing has looked wrong, as of this sweep and of the one before.
        self._suspects: dict[Hashable, float] = {}
        self._earlier_suspects: dict[Hashable, float] = {}

    def sweep_now(self) -> None:
        """Sweep with no second look, for a caller that won't come back."""
        self._is_patient = False
        self.sweep()

    def sweep(self) -> None:
        if len(self._resends) + len(self._failures) > 100_000:
            self._resends, self._failures = Counter(), Counter()
        self._earlier_suspects, self._suspects = self._suspects, {}
        with db.connection().cursor() as cursor:
            cursor.execute(self._probe, self._names * 2)
            found = cursor.fetchall()
        subscriptions = Subscriptions()
        # A stack, so that an error with one job holds up none of the others.
        with ExitStack() as stack:
            if self._count % SWEEPS_PER_SLOT_CHECK == 0:
                stack.callback(concurrency.admit_all)
            self._count += 1
            for row in reversed(found):
                stack.callback(self._handle, row, subscriptions)

    def _handle(self, row: tuple[Any, ...], subscriptions: Subscriptions) -> None:
        self.active_at = monotonic()
        kind, message_key, message_age, job_id, _, queue_name, *_ = row
        if kind == "running":
            self._recover_if_dead(RunningJob.from_row(row[3:]), subscriptions)
        elif kind == "due":
            self._send_due()
        elif not self._is_patient or message_age > PUSH_SECONDS:
            self._resend_if_lost(Message(queue_name, job_id, message_key))

    def _recover_if_dead(self, job: RunningJob, subscriptions: Subscriptions) -> None:
        verdict = liveness.strategy().judge(job, subscriptions)
        if verdict is Verdict.ALIVE:
            return
        if not self._is_patient:
            takeover.recover_dead([job.job_id])
            return
        seconds = liveness.second_look_seconds()
        if verdict is Verdict.EXPIRED:
            # After the database has been away, every lease looks expired until its next heartbeat.
            seconds = max(1.5, conf.lease() / 15)
        if verdict is Verdict.DEAD or self._has_lasted((job.token, job.heard_at), seconds):
            takeover.recover(job.job_id, job.token, wait=False)

    def _send_due(self) -> None:
        due = BatchJob.objects.filter(queue_name__in=self._names, wake_at__lte=Clock())
        # A batch for each, so that one queue's backlog delays no other.
        for name in due.values_list("queue_name", flat=True).distinct():
            enqueue.send_anew(due.filter(queue_name=name).order_by("wake_at"), BATCH)

    def _resend_if_lost(self, oldest: Message) -> None:
        """Look at a queue's oldest message only: any lost one becomes that in time."""
        if self._redis.lpos(messages.queue(oldest.queue_name).key, oldest.rq_id) is not None:
            return
        sent = BatchJob.objects.filter(
            queue_name=oldest.queue_name,
            message_sent_at__lte=Clock() - (PUSH_SECONDS if self._is_patient else 0.0),
        ).order_by("message_sent_at", "id")
        batch = sent.values_list("queue_name", "id", "message_key")[:BATCH]
        if lost := self._lost([Message(*row) for row in batch]):
            enqueue.send_anew(sent.filter(pk__in=lost), BATCH)

    def _lost(self, sent: Sequence[Message]) -> list[int]:
        """Return the jobs whose message is gone, has failed, or was popped but led to no claim."""
        if not sent:
            return []
        queue = messages.queue(sent[0].queue_name)
        pipeline = self._redis.pipeline(transaction=False)
        for message in sent:
            pipeline.hget(queue.job_class.key_for(message.rq_id), "status")
        statuses = dict(zip(sent, pipeline.execute(), strict=True))
        # Only these are searched for, since a search that fails reads the whole queue.
        existing = [message for message in sent if statuses[message]]
        for message in existing:
            pipeline.lpos(queue.key, message.rq_id)
        lost = [message for message in sent if not statuses[message]]
        for message, place in zip(existing, pipeline.execute(), strict=True):
            if statuses[message] == JobStatus.FAILED.value.encode():
                self._count_failure(message)
                lost.append(message)
            elif place is None and self._has_lasted(message.rq_id, self._claim_seconds(message)):
                self._resends[message.job_id] += 1
                lost.append(message)
        return [message.job_id for message in lost]

    def _claim_seconds(self, message: Message) -> float:
        """Wait longer each time, since a worker may be slow to claim a job, or slow to fail."""
        return min(1.0 + self._resends[message.job_id] ** 2, conf.lease())

    def _count_failure(self, message: Message) -> None:
        """Clear away a message that failed before its claim, and fail its job if too many have."""
        traceback = rq_compat.take_failure(messages.queue(message.queue_name), message.rq_id)
        # During a rolling upgrade, that is how an old worker leaves a job to a new one.
        if "continuations_needs_newer_worker" in traceback:
            return
        claims = BatchJobExecution.objects.filter(job_id=message.job_id).count()
        self._failures[message.job_id, claims] += 1
        if self._failures[message.job_id, claims] >= MAX_FAILED_MESSAGES:
            cause = traceback.strip().rpartition("\n")[2] or "RQ gave no reason."
            error = ExecutionLostError(f"Workers took the job, but could not start it: {cause}")
            error.add_note(traceback)
            executions.fail_unclaimed(message.job_id, error)

    def _has_lasted(self, suspect: Hashable, seconds: float) -> bool:
        """Tell whether every sweep for this long has seen it, so that it is no passing delay."""
        since = self._suspects[suspect] = self._earlier_suspects.get(suspect, monotonic())
        return not self._is_patient or self.active_at - since >= seconds


def _probe(queue_count: int) -> str:
    """Return SQL for all running jobs, the first due one, and each queue's oldest message."""
    connection = db.connection()
    clock = db.CLOCK_SQL[connection.vendor]
    jobs, beats = (connection.ops.quote_name(each._meta.db_table) for each in (BatchJob, Heartbeat))

    def select(kind: str, condition: str) -> str:
        return (
            f"SELECT * FROM (SELECT '{kind}' AS kind, message_key,"
            f" {clock} - message_sent_at AS message_age, id, execution_token, queue_name,"
            " runs_inline, heartbeat_at, job.presence_run, sent_at,"
            f" beat.presence_run AS sent_run, {clock} AS clock"
            f" FROM {jobs} job LEFT JOIN {beats} beat ON job_id = id WHERE {condition}) part"
        )

    queues = ", ".join(["%s"] * queue_count)
    due = f"wake_at <= {clock} AND queue_name IN ({queues}) ORDER BY wake_at LIMIT 1"
    oldest = "queue_name = %s AND message_sent_at > 0 ORDER BY message_sent_at LIMIT 1"
    parts = [select("running", "status = 'running'"), select("due", due)]
    return " UNION ALL ".join([*parts, *[select("sent", oldest)] * queue_count])
