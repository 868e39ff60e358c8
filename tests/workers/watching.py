"""What the tests of real workers wait for and check."""

from collections import Counter
from functools import partial

import django_rq

from django_continuations.models import BatchJob
from tests.support import waiting
from tests.testapp.jobs.fleet import FINISH
from tests.testapp.models import Row, Trace

WORKER = "django_continuations.workers.Worker"
SIMPLE_WORKER = "django_continuations.workers.SimpleWorker"
SHORT_LEASE_SECONDS = 3
SHORT_LEASE = {"CONTINUATIONS": {"LEASE": SHORT_LEASE_SECONDS, "SWEEP_INTERVAL": 0.1}}
# Enough for a backfill to outlast the start of another worker on a busy machine.
ROWS = 200

# Under the lease, so that a recovery which falls back on it fails the test.
wait_until = partial(waiting.wait_until, timeout=25, interval=0.03)


def altered(name):
    return f"tests.workers.altered.{name}"


def make_rows(count=ROWS):
    Row.objects.bulk_create(Row(value=value) for value in range(count))


def hits():
    """Return how many rows were handled how often."""
    return Counter(Row.objects.values_list("hits", flat=True))


def handled():
    return Row.objects.filter(hits__gt=0).count()


def wait_for_progress():
    before = handled()
    wait_until(lambda: handled() >= before + 3)


def traces(label):
    return list(Trace.objects.filter(label=label).values_list("number", flat=True))


def outcomes(job):
    return [execution.outcome for execution in job.executions.all()]


def reasons(job):
    return list(job.events.filter(kind="interrupted").values_list("reason", flat=True))


def wait_for(job, status, **fields):
    def describe():
        job.refresh_from_db()
        tracebacks = [error.traceback for error in job.errors.all()]
        return "\n".join([f"{job.status} {job.waiting_for} {outcomes(job)}", *tracebacks])

    stored = BatchJob.objects.filter(pk=job.pk, status=status, **fields)
    wait_until(lambda: stored.exists(), describe=describe)
    job.refresh_from_db()


def finish(job):
    FINISH.set()
    wait_for(job, "succeeded")


def finish_with_each_row_once(job):
    finish(job)
    assert set(hits()) == {1}


def wait_for_sweeps(redis, count):
    """Wait until the fleet has announced this many more sweeps."""
    with redis.client.pubsub(ignore_subscribe_messages=True) as subscription:
        subscription.psubscribe("continuations:*:sweep")
        for _ in range(count + 1):
            wait_until(lambda: subscription.get_message(timeout=0.2), interval=0)


def wait_until_drained(queue_name="default"):
    queue = django_rq.get_queue(queue_name)
    keys = [queue.key, queue.intermediate_queue_key, queue.started_job_registry.key]
    wait_until(lambda: not queue.connection.exists(*keys))


def rq_failures(queue_name="default"):
    return django_rq.get_queue(queue_name).failed_job_registry.get_job_ids()
