"""Every use of what RQ and django-rq keep private, so that an upgrade has one place to look."""

from typing import Any

import rq
from django_rq.connection_utils import filter_connection_params
from rq import worker_registration
from rq.command import send_command
from rq.job import Job
from rq.results import Result


def is_stopping(worker: rq.Worker) -> bool:
    return worker._stop_requested


def set_stopping(worker: rq.Worker) -> None:
    worker._stop_requested = True


def has_noted_stop(redis: Any, worker_name: str) -> bool:
    """Tell whether a busy worker, of any class, has been asked to stop."""
    key = rq.Worker.redis_worker_namespace_prefix + worker_name
    return bool(redis.hexists(key, "shutdown_requested_date"))


def forget_executions(worker: rq.Worker) -> None:
    """Drop RQ's note of the job in hand, after Redis has kept it from recording the end."""
    getattr(worker, "executions", {}).clear()


def stop_command_thread(worker: rq.Worker) -> None:
    """Have the thread close its own subscription, and wake it with a command that RQ ignores.

    RQ unsubscribes on the thread's connection. After Redis has restarted, both then reconnect, the
    thread takes the other's answer, and the worker never exits.
    """
    thread: Any = worker.pubsub_thread
    if thread:
        thread._running.clear()
        send_command(worker.connection, worker.name, "wake")
        thread.join(timeout=1)


def register_again(worker: rq.Worker) -> None:
    """Return to RQ's list of workers if Redis has lost it."""
    if not worker.connection.sismember(worker.redis_workers_keys, worker.key):
        fields = {**worker.serialize(), "state": worker.get_state()}
        worker.connection.hset(worker.key, mapping=fields)
        worker_registration.register(worker)


def put_back(job: Job, queue: rq.Queue) -> None:
    """Return a job that was just popped to the front of its queue."""
    with queue.connection.pipeline() as pipeline:
        pipeline.lrem(queue.intermediate_queue_key, 1, job.id)
        queue.push_job_id(job.id, pipeline, at_front=True)
        pipeline.execute()


def take_failure(queue: rq.Queue, rq_id: str) -> str:
    """Delete a failed job and return its traceback, even if its data can't be deserialized."""
    job = queue.job_class(rq_id, queue.connection, serializer=queue.serializer)
    result = Result.fetch_latest(job)
    queue.failed_job_registry.remove(rq_id)
    queue.connection.delete(job.key, Result.get_key(rq_id))  # type: ignore[no-untyped-call]
    return (result and result.exc_string) or ""


def redis_server(queue_config: dict[str, Any]) -> dict[str, Any]:
    """Return the part of an entry in ``RQ_QUEUES`` that says which Redis it is on."""
    return filter_connection_params(queue_config)
