import logging
import signal
import sys
from functools import partial
from types import SimpleNamespace

import pytest
from django.db import connection, transaction
from django.dispatch import Signal

from django_continuations import signals
from django_continuations.models import BatchJob
from django_continuations.testing import crash_during_step, interrupt_after_step, run_enqueued_jobs
from tests.testapp.jobs.operated import OperatedCount, OperatedQuitter, OperatedSkipper
from tests.testapp.models import Trace

pytestmark = pytest.mark.usefixtures("transactional_db")

SIGNALS = {name: value for name, value in vars(signals).items() if isinstance(value, Signal)}


@pytest.fixture
def connect(request):
    """Connect a receiver to every signal. It is a partial, which gets the signal's name."""

    def connect(receiver):
        for name, each in SIGNALS.items():
            named = partial(receiver, name)
            each.connect(named, weak=False)
            request.addfinalizer(partial(each.disconnect, named))

    return connect


@pytest.fixture
def heard(connect):
    heard = []
    connect(
        lambda name, **sent: heard.append(
            SimpleNamespace(name=name, in_transaction=connection.in_atomic_block, **sent)
        )
    )
    return heard


def names(heard):
    return [each.name for each in heard]


def test_a_job_that_succeeds_announces_each_stage_after_its_commit(heard):
    job = OperatedSkipper.enqueue()
    (execution,) = run_enqueued_jobs()
    assert names(heard) == [
        *("job_enqueued", "execution_started", "step_started"),
        *("item_skipped", "step_completed", "job_succeeded"),
    ]
    assert {(each.sender, each.job, each.in_transaction) for each in heard} == {
        (OperatedSkipper, job, False)
    }
    assert heard[1].execution == execution
    assert (heard[2].event.step, heard[2].job.current_step) == ("sift", "sift")
    assert heard[4].job.completed_steps == ["sift"]
    assert heard[-1].job.status == "succeeded"


def test_a_failure_is_announced_with_its_error_in_place(heard):
    OperatedCount.run_now(bad=0)
    assert names(heard)[-2:] == ["execution_failed", "job_failed"]
    assert heard[-2].event.execution.error.message == "boom"


def test_an_interrupt_is_announced_with_its_reason(heard):
    OperatedQuitter.run_now("pause")
    assert names(heard)[-2:] == ["execution_interrupted", "job_paused"]
    assert heard[-2].event.reason == "paused"


def test_a_crash_is_announced(heard):
    OperatedCount.enqueue()
    with crash_during_step(OperatedCount, "count"):
        run_enqueued_jobs()
    assert names(heard)[-1] == "execution_lost"


def test_steering_is_announced(heard):
    job = OperatedCount.enqueue()
    for action in (job.pause, job.resume, job.cancel, job.restart):
        action(by="ops")
    assert names(heard)[1:] == ["job_paused", "job_resumed", "job_cancelled", "job_restarted"]
    assert heard[-1].event.actor == "ops"


def test_what_is_rolled_back_is_not_announced(heard):
    with transaction.atomic():
        OperatedCount.enqueue().cancel()
        transaction.set_rollback(True)
    assert heard == []


@pytest.mark.parametrize("error", [RuntimeError, SystemExit])
def test_a_receiver_that_raises_is_logged_and_harms_nothing(connect, caplog, error):
    def receiver(name, **sent):
        raise error(name)

    connect(receiver)
    job = OperatedCount.enqueue()
    run_enqueued_jobs()
    assert BatchJob.objects.get().status == "succeeded"
    assert (Trace.objects.count(), job.errors.count()) == (5, 0)
    assert f"{error.__name__}: job_succeeded" in caplog.text


def test_a_receiver_that_raises_does_not_silence_the_next(connect, request):
    connect(lambda name, **sent: 1 / 0)
    heard = request.getfixturevalue("heard")
    OperatedCount.enqueue()
    assert names(heard) == ["job_enqueued"]


def test_a_receiver_may_change_and_refresh_its_job(connect, caplog):
    def receiver(name, job, **sent):
        job.arguments["items"] = job.state["meddled"] = 1
        job.refresh_from_db()

    connect(receiver)
    assert OperatedCount.run_now().result == {}
    assert Trace.objects.count() == 5
    assert "receiver" not in caplog.text


def test_each_stage_is_logged_with_the_job_and_never_for_each_item(caplog):
    caplog.set_level(logging.INFO, "django_continuations")
    execution = OperatedCount.run_now(items=50)
    job = execution.job
    assert [message.removeprefix(f"{job} ") for message in caplog.messages] == [
        f"execution {execution.pk} started",
        "step started step='prepare'",
        "step completed step='prepare'",
        "step started step='count'",
        "step completed step='count'",
        "succeeded",
        "is now succeeded",
    ]
    assert {(record.job_id, record.job_type) for record in caplog.records} == {(job.pk, job.type)}


def test_an_error_is_logged_with_the_exception_itself(caplog):
    job = OperatedCount.run_now(bad=0).job
    (record,) = (record for record in caplog.records if record.levelno == logging.ERROR)
    assert record.getMessage() == f"{job} raised ValueError in step 'count'"
    assert record.exc_info[0] is ValueError


def test_a_stop_between_steps_is_logged_with_the_step_before_it(caplog):
    caplog.set_level(logging.INFO, "django_continuations")
    job = OperatedCount.enqueue()
    with interrupt_after_step(OperatedCount, "prepare"):
        run_enqueued_jobs()
    assert f"{job} interrupted after step 'prepare' reason='stopping'" in caplog.messages
    (execution,) = run_enqueued_jobs()
    assert f"{job} execution {execution.pk} started after step 'prepare'" in caplog.messages


def test_a_shutdown_that_lands_in_a_receiver_goes_ahead(connect, request):
    before = signal.signal(signal.SIGUSR1, lambda signum, frame: sys.exit())
    request.addfinalizer(partial(signal.signal, signal.SIGUSR1, before))
    connect(lambda name, **sent: signal.raise_signal(signal.SIGUSR1))
    with pytest.raises(SystemExit):
        OperatedCount.enqueue()


def test_django_still_logs_a_receivers_error_through_the_method_that_signals_overrides(caplog):
    def receiver(**sent):
        raise ValueError("unmasked")

    own = signals.Signal()
    own.connect(receiver)
    own.send_robust(None)
    assert hasattr(Signal, "_log_robust_failure")
    assert caplog.records == []
