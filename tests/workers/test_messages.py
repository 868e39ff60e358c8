"""Messages get lost, doubled and replayed, and Redis goes away. None of it changes a result."""

import signal

import django_rq
import pytest

from django_continuations.broker import messages
from django_continuations.exceptions import InvalidTransitionError
from django_continuations.workers import sweeper
from tests.testapp.jobs.fleet import (
    FAULT,
    FINISH,
    FleetAtomicBackfill,
    FleetBackfill,
    FleetHolder,
    FleetNote,
    FleetPatientlyFlaky,
    FleetSlicedBackfill,
)
from tests.testapp.models import Trace
from tests.workers.watching import (
    SHORT_LEASE,
    SIMPLE_WORKER,
    WORKER,
    altered,
    finish,
    finish_with_each_row_once,
    make_rows,
    outcomes,
    rq_failures,
    traces,
    wait_for,
    wait_for_progress,
    wait_for_sweeps,
    wait_until,
    wait_until_drained,
)


def send_again(job):
    return django_rq.get_queue().enqueue(messages.FUNCTION, job.pk)


def test_one_message_delivered_to_two_workers_makes_one_execution(workers):
    workers.start(pool=2)
    with messages.muted():
        job = FleetHolder.enqueue()

    copies = [send_again(job) for _ in range(4)]

    wait_until(lambda: sum(copy.is_finished for copy in copies) >= 3)
    finish(job)
    assert outcomes(job) == ["succeeded"]
    assert traces("entered") == [job.pk]


def test_a_message_replayed_after_the_end_does_nothing(workers):
    job, deleted = FleetNote.enqueue(), FleetNote.enqueue()
    deleted.delete()
    queue = django_rq.get_queue()
    message = queue.jobs[0]
    workers.start()
    wait_until(lambda: message.is_finished)

    queue.enqueue_job(message)

    wait_until_drained()
    assert outcomes(job) == ["succeeded"]
    assert len(traces("note")) == 1
    assert rq_failures() == []


def test_a_message_that_the_first_release_left_in_redis_finishes(workers):
    with messages.muted():
        job = FleetNote.enqueue()
    # Spelt out, since messages in Redis keep these names whatever the code comes to call them.
    message = django_rq.get_queue().enqueue(
        "django_continuations.queues.delivery.deliver",
        job.pk,
        job_id=f"continuation-{job.pk}-{job.message_key}",
        job_timeout=-1,
    )

    workers.burst()

    assert message.is_finished
    assert outcomes(job) == ["succeeded"]
    assert django_rq.get_queue().finished_job_registry.get_job_ids() == [message.id]


def test_a_job_whose_messages_keep_failing_before_the_claim_fails_with_that_error(workers):
    job = FleetNote.enqueue()

    worker = workers.start("--serializer", "rq.serializers.JSONSerializer")

    wait_for(job, "failed")
    assert "DeserializationError" in job.errors.get().message
    assert rq_failures() == []
    worker.stop()
    job.resume()
    workers.burst()
    wait_for(job, "succeeded")


@pytest.mark.databases("sqlite")
def test_a_claim_that_the_database_keeps_refusing_fails_the_job(workers):
    job = FleetNote.enqueue()

    workers.start(worker_class=altered("RefusedAtClaim"), settings=SHORT_LEASE)

    wait_for(job, "failed")
    assert "no such column: missing" in job.errors.get().message


def test_resume_pressed_twice_makes_one_execution(workers):
    job = FleetNote.enqueue()
    job.pause()
    stale = FleetNote.objects.get()
    job.resume()
    with pytest.raises(InvalidTransitionError):
        stale.resume()

    workers.burst()

    assert outcomes(job) == ["succeeded"]


def test_an_execution_writes_nothing_once_its_follow_up_has_begun(workers):
    make_rows()
    workers.start(pool=2)
    job = FleetSlicedBackfill.enqueue()

    wait_until(lambda: job.executions.count() > 5)

    finish_with_each_row_once(job)
    writers = list(job.events.values_list("execution_id", flat=True))
    assert writers == sorted(writers)


def test_a_message_during_a_wait_or_after_a_cancel_runs_no_code(workers):
    FAULT.set()
    job = FleetPatientlyFlaky.enqueue()
    workers.start()
    wait_for(job, "enqueued", waiting_for="retry")

    early = send_again(job)
    wait_until(lambda: early.is_finished)
    job.cancel()
    late = send_again(job)
    wait_until(lambda: late.is_finished)

    assert job.status == "cancelled"
    assert len(traces("entered")) == job.errors.count() == 1


def test_a_type_that_only_new_code_has_waits_for_a_worker_that_knows_it(workers):
    job = FleetNote.enqueue()
    workers.start(worker_class=altered("OldCode")).wait_for_log("whose code has its type")
    wait_for(job, "enqueued", waiting_for="code")
    assert job.get_waiting_for_display() == "a worker that knows its type"

    workers.started[0].stop()
    workers.start()

    wait_for(job, "succeeded")
    assert outcomes(job) == ["succeeded"]
    assert rq_failures() == []


def test_a_job_whose_process_died_before_the_push_runs_once(workers):
    with messages.muted():
        job = FleetNote.enqueue()

    workers.start()

    wait_for(job, "succeeded")
    assert len(traces("note")) == 1


@pytest.mark.parametrize("queues", [["default"], ["default", "other"]], ids=["one", "two"])
def test_a_message_that_a_dying_worker_took_is_sent_again(workers, queues):
    job = FleetNote.enqueue()
    workers.start(*queues, worker_class=altered("KilledAtPop"), wait=False).wait(60)
    assert django_rq.get_queue().count == 0

    workers.start(*queues)

    wait_for(job, "succeeded")


def test_messages_that_wait_in_a_queue_are_not_sent_again(workers, redis):
    for _ in range(3):
        FleetNote.using(queue="other").enqueue()
    message_ids = django_rq.get_queue("other").job_ids

    workers.start("default")
    wait_for_sweeps(redis, 8)

    assert django_rq.get_queue("other").job_ids == message_ids


def test_flushed_jobs_run_once_each_and_in_order(workers, redis):
    labels = [str(number) for number in range(10)]
    jobs = [FleetNote.enqueue(label) for label in labels]
    redis.flush()

    workers.start(worker_class=SIMPLE_WORKER)

    wait_for(jobs[-1], "succeeded")
    assert list(Trace.objects.values_list("label", flat=True)) == labels


def test_more_lost_messages_than_one_sweep_sends_all_come_back(
    redis, transactional_db, monkeypatch
):
    monkeypatch.setattr(sweeper, "BATCH", 2)
    with messages.muted():
        jobs = [FleetNote.enqueue() for _ in range(5)]
    sweep = sweeper.Sweeper("default")

    for _ in range(4):
        sweep.sweep_now()

    assert [message.args[0] for message in django_rq.get_queue().jobs] == [job.pk for job in jobs]


def test_enqueue_gives_up_on_a_redis_that_does_not_answer(workers, redis, caplog):
    redis.process.send_signal(signal.SIGSTOP)

    job = FleetNote.enqueue()

    assert "out of reach" in caplog.text
    redis.restart()
    workers.burst()
    assert outcomes(job) == ["succeeded"]


def queues_by_url(redis):
    """Without retries, unlike HOST and PORT, so every call made during an outage fails."""
    return {"RQ_QUEUES": {"default": {"URL": f"redis://127.0.0.1:{redis.port}/0"}}}


@pytest.mark.parametrize("by_url", [False, True], ids=["host", "url"])
def test_an_idle_worker_outlasts_redis_and_runs_what_was_enqueued_meanwhile(workers, redis, by_url):
    worker = workers.start(settings=queues_by_url(redis) if by_url else None)
    redis.stop()
    job = FleetNote.enqueue()
    worker.wait_for_log("could not connect to Redis")

    redis.start()

    wait_for(job, "succeeded")
    worker.wait_until_ready()
    assert worker.stop() == 0


@pytest.mark.parametrize("worker_class", [WORKER, SIMPLE_WORKER])
def test_a_job_ends_while_redis_is_down_and_the_worker_takes_the_next(workers, redis, worker_class):
    make_rows()
    job = FleetBackfill.enqueue()
    worker = workers.start(worker_class=worker_class, settings=queues_by_url(redis))
    wait_for_progress()

    redis.stop()
    wait_for_progress()
    finish_with_each_row_once(job)
    wait_until(lambda: not worker.horses())
    redis.start()

    wait_for(FleetNote.enqueue(), "succeeded")
    assert outcomes(job) == ["succeeded"]
    wait_until_drained()
    assert worker.stop() == 0


@pytest.mark.parametrize("worker_class", [WORKER, SIMPLE_WORKER])
def test_a_stop_works_while_redis_is_down(workers, redis, worker_class):
    make_rows()
    job = FleetBackfill.enqueue()
    busy = workers.start(worker_class=worker_class, settings=queues_by_url(redis))
    wait_for_progress()
    idle = workers.start(worker_class=worker_class, settings=queues_by_url(redis))
    redis.stop()

    assert (busy.stop(), idle.stop()) == (0, 0)

    assert outcomes(job) == ["interrupted"]
    redis.start()
    FINISH.set()
    workers.burst()
    finish_with_each_row_once(job)


def test_a_stop_reaches_the_job_of_rqs_own_worker_after_a_flush(workers, redis):
    make_rows()
    job = FleetBackfill.enqueue()
    worker = workers.start(worker_class="rq.Worker")
    wait_for_progress()
    redis.flush()

    worker.signal()

    wait_for(job, "enqueued")
    assert outcomes(job) == ["interrupted"]


@pytest.mark.parametrize("fault", ["flush", "stop"])
def test_a_horse_killed_after_redis_lost_its_message_is_recovered(workers, redis, fault):
    make_rows()
    job = FleetAtomicBackfill.enqueue()
    worker = workers.start(settings=queues_by_url(redis))
    wait_for_progress()
    getattr(redis, fault)()

    worker.kill_horse()
    redis.start()

    finish_with_each_row_once(job)
    assert outcomes(job) == ["lost", "succeeded"]
