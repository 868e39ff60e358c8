"""What the app needs of RQ's private parts. A failure here names what an upgrade has changed."""

import inspect
import re
from pathlib import Path

import django_rq
import pytest
import rq
from django.utils import timezone
from rq.job import Job

import django_continuations
from django_continuations.workers import ContinuationsWorkerMixin, Worker, rq_compat
from tests.support.waiting import wait_until
from tests.testapp.jobs.fleet import add

pytestmark = pytest.mark.databases("sqlite")


@pytest.fixture
def worker(redis):
    return rq.Worker(["default"], connection=django_rq.get_connection())


def test_each_method_that_the_mixin_overrides_is_still_rqs():
    methods = inspect.getmembers(ContinuationsWorkerMixin, inspect.isfunction)

    assert [name for name, _ in methods if name[0] != "_" and not hasattr(rq.Worker, name)] == []


def test_no_other_module_uses_those_parts():
    private = r"_stop_requested|pubsub_thread|worker_registration|connection_utils|intermediate_q"
    files = Path(django_continuations.__file__).parent.rglob("*.py")

    assert [file.name for file in files if re.search(private, file.read_text())] == ["rq_compat.py"]


def test_the_flag_that_ends_the_work_loop(worker):
    job = django_rq.get_queue().enqueue(add, 1, 2)
    worker._install_signal_handlers = lambda: None
    worker.subscribe = lambda: None
    assert not rq_compat.is_stopping(worker)

    rq_compat.set_stopping(worker)

    assert not worker.work(burst=True)
    assert job.is_queued


def test_the_note_of_a_stop_in_redis(worker):
    assert not rq_compat.has_noted_stop(worker.connection, worker.name)

    worker._shutdown_requested_date = timezone.now()
    worker.set_shutdown_requested_date()

    assert rq_compat.has_noted_stop(worker.connection, worker.name)


def test_the_command_thread_is_woken_and_ends(worker, redis):
    worker.subscribe()
    wait_until(redis.client.pubsub_channels)

    rq_compat.stop_command_thread(worker)

    wait_until(lambda: not worker.pubsub_thread.is_alive() and not redis.client.pubsub_channels())


def test_a_worker_leaves_the_subscriptions_connection_to_its_thread(redis, monkeypatch):
    worker = Worker(["default"], connection=django_rq.get_connection())
    worker.subscribe()
    wait_until(redis.client.pubsub_channels)
    sent = []
    monkeypatch.setattr(worker.pubsub, "execute_command", lambda *command: sent.append(command))
    monkeypatch.setattr(worker.pubsub_thread, "join", lambda timeout=None: None)

    worker.unsubscribe()

    assert sent == []
    wait_until(lambda: not worker.pubsub_thread.is_alive())


def test_a_worker_that_redis_has_lost_is_listed_again(worker, redis):
    worker.register_birth()
    redis.flush()

    rq_compat.register_again(worker)

    assert [each.name for each in rq.Worker.all(queue=django_rq.get_queue())] == [worker.name]


def test_a_popped_job_goes_back_to_the_front(redis):
    queue = django_rq.get_queue()
    ids = [queue.enqueue(add, 1, 2).id for _ in range(2)]

    rq_compat.put_back(*queue.dequeue_any([queue], None, connection=queue.connection))

    assert queue.job_ids == ids
    assert not redis.client.exists(queue.intermediate_queue_key)


def test_a_failure_is_read_and_leaves_nothing_behind(worker, redis):
    queue = django_rq.get_queue()
    job = queue.enqueue(add, 1, 2)
    worker.handle_job_failure(job, queue, exc_string="It broke.")

    assert rq_compat.take_failure(queue, job.id) == "It broke."

    assert not Job.exists(job.id, queue.connection)
    assert queue.failed_job_registry.get_job_ids() == []
    assert redis.client.keys(f"*{job.id}*") == []


def test_queues_on_one_server_compare_equal():
    server = {"HOST": "redis", "PORT": 6379}

    assert rq_compat.redis_server({**server, "DEFAULT_TIMEOUT": 1}) == server
