"""`wait_for_event`, `send_event` and `wake`."""

import threading
from contextlib import closing, suppress
from datetime import timedelta
from decimal import Decimal

import pytest
from asgiref.sync import async_to_sync
from django.db import connection, transaction
from django.db.models import F

from django_continuations import EventTimeoutError, InvalidTransitionError, InvalidValueError
from django_continuations.models import BatchJob, EventDeadline, SentEvent
from django_continuations.testing import TIMEOUT, assert_resumable, pass_timeout, run_enqueued_jobs
from tests.steps.jobs import Flaky, failure, finish, make_rows, run_once, run_out, trace, traces
from tests.support.waiting import wait_until
from tests.testapp.models import Row


def approval(job, step):
    job.state["answer"] = step.wait_for_event("approval")


def with_timeout(job, step):
    try:
        job.state["answer"] = step.wait_for_event("approval", timeout=timedelta(hours=1))
    except EventTimeoutError:
        job.state["answer"] = "none"


def one_step_type(define, work, **options):
    return define(lambda self: self.step(lambda step: work(self, step), name="work", **options))


def test_a_job_waits_with_no_message_until_its_event_comes(one_step):
    job = run_out(one_step(approval))
    for other in ("Approval", "approval "):
        job.send_event(other)

    assert (job.status, job.waiting_for, job.message_sent_at) == ("enqueued", "event", None)
    assert list(job.awaited_event_names.values()) == ["approval"]
    assert job.wait_began_at is not None

    job.send_event("approval", {"limit": Decimal("1.50")}, by="ann")

    assert finish(job).state == {"answer": {"limit": Decimal("1.50")}}
    sent = job.events.filter(kind="event_sent").last()
    assert (sent.message, sent.actor, job.executions.count()) == ("approval", "ann", 2)


@pytest.mark.parametrize("early", [0, 1, 3])
@pytest.mark.parametrize("kept_in", ["a variable", "the state", "the cursor"])
def test_events_are_taken_once_and_in_order(one_step, early, kept_in):
    @one_step(start=0)
    def job(job, step):
        if kept_in == "a variable":
            job.state["votes"] = [step.wait_for_event("vote") for _ in range(3)]
        while len(job.state.setdefault("votes", [])) < 3:
            job.state["votes"].append(step.wait_for_event("vote"))
            if kept_in == "the cursor":
                step.advance()

    for number, vote in enumerate("abc"):
        if number >= early:
            run_out(job)
        job.send_event("vote", vote)

    assert finish(job).state == {"votes": ["a", "b", "c"]}


def test_the_state_is_saved_at_a_wait_so_a_request_is_made_once(one_step):
    @one_step
    def job(job, step):
        if "reference" not in job.state:
            trace("asked")
            job.state["reference"] = 7
        step.wait_for_event(f"reply {job.state['reference']}")

    run_out(job).send_event("reply 7")

    assert (finish(job).status, traces()) == ("succeeded", ["asked"])


@pytest.mark.parametrize("loop", ["by hand", "iterate"])
def test_a_wait_that_leads_up_to_a_loop_gets_the_same_answer_on_a_resume(one_step, loop):
    flaky = Flaky(2)

    @one_step(start=0)
    def job(job, step):
        trace(step.wait_for_event("go"))
        for number in range(step.cursor, 4) if loop == "by hand" else step.iterate(range(4)):
            flaky(number)
            if loop == "by hand":
                step.advance()

    job.send_event("go", "first")
    job.send_event("go", "second")

    finish(job)
    assert traces() == ["first", "first"]


@pytest.mark.parametrize("inside", [False, True], ids=["before atomic", "in atomic"])
def test_each_item_has_its_own_answer_after_any_fault(define, inside):
    def work(job, step):
        for row in step.iterate(Row.objects.all()):
            amount = None if inside else step.wait_for_event("approval")
            with step.atomic():
                row.value += step.wait_for_event("approval") if inside else amount
                row.save()

    def amount(name):
        return 10 * (SentEvent.objects.count() + 1)

    make_rows(2)
    values = assert_resumable(
        one_step_type(define, work),
        events=amount,
        observe=lambda: Row.objects.order_by("pk").values_list("value", flat=True),
    )

    assert values == [10, 21]


def test_an_item_that_is_rolled_back_and_skipped_does_not_pass_its_event_on(one_step):
    @one_step
    def job(job, step):
        for number in step.iterate(range(2)):
            with step.skipping(ZeroDivisionError), step.atomic():
                trace(step.wait_for_event("approval"))
                1 / number

    job.send_event("approval", "first")
    job.send_event("approval", "second")

    finish(job)
    assert traces() == ["second"]


def test_a_wait_behind_an_items_commit_is_refused(one_step):
    @one_step
    def job(job, step):
        for _ in step.iterate(range(2)):
            with step.atomic():
                pass
            step.wait_for_event("approval")

    assert "can't follow step.atomic()" in failure(job)


def test_a_timeout_can_be_caught_and_stays_the_answer(one_step):
    flaky = Flaky()

    @one_step
    def job(job, step):
        with_timeout(job, step)
        flaky()

    pass_timeout(run_out(job))
    failure(job)
    job.send_event("approval", "late")

    assert finish(job).state == {"answer": "none"}


def test_a_timeout_that_is_not_caught_fails_the_job(one_step):
    job = one_step(lambda job, step: step.wait_for_event("approval", timeout=0))

    assert failure(job) == "EventTimeoutError: No event 'approval' came in time."


@pytest.mark.parametrize(("sent", "answer"), [("in time", "yes"), ("late", "none")])
def test_the_time_of_sending_decides_however_late_the_job_runs(one_step, sent, answer):
    job = run_out(one_step(with_timeout))
    deadline = EventDeadline.objects.get().expires_at
    job.pause()
    job.resume()
    assert (run_out(job).waiting_for, EventDeadline.objects.get().expires_at) == ("event", deadline)
    job.pause()

    job.send_event("approval", "yes")
    EventDeadline.objects.update(expires_at=F("expires_at") - 7200)
    SentEvent.objects.update(sent_at=F("sent_at") - (7200 if sent == "in time" else 0))

    assert finish(job).state == {"answer": answer}


def test_an_event_that_comes_on_the_way_into_the_wait_is_not_lost(one_step):
    @one_step
    def job(job, step):
        try:
            approval(job, step)
        finally:
            if not step.resumed:
                job.send_event("approval", "yes")

    assert run_once(job).waiting_for == "worker"
    assert finish(job).state == {"answer": "yes"}


def test_a_restart_asks_again_and_keeps_events_that_were_not_taken(one_step):
    job = one_step(approval)
    job.send_event("approval", 1)
    job.send_event("approval", 2)
    assert finish(job).state == {"answer": 1}

    job.restart()
    assert finish(job).state == {"answer": 2}
    job.restart()
    assert run_out(job).waiting_for == "event"


def test_an_event_goes_with_the_senders_transaction(one_step):
    job = run_out(one_step(approval))

    with suppress(ZeroDivisionError), transaction.atomic():
        job.send_event("approval")
        raise ZeroDivisionError

    assert run_out(job).waiting_for == "event"


def test_a_bad_event_or_a_finished_job_is_refused_to_the_sender(one_step):
    job = run_out(one_step(approval))

    for name, value in [
        ("", 1),
        ("a\0", 1),
        (1, 1),
        ("a" * 201, 1),
        ("a", {1}),
        ("a", "x" * 2**20),
    ]:
        with pytest.raises(InvalidValueError):
            job.send_event(name, value)
    job.cancel()
    with pytest.raises(InvalidTransitionError, match="Can't send an event to"):
        job.send_event("approval")

    assert not SentEvent.objects.exists()


def test_shares_take_their_parents_events(one_step):
    job = run_out(one_step(approval, partitions=2))

    job.send_event("approval", "a")
    assert [share.status for share in run_out(job).shares("work")] == ["succeeded", "enqueued"]
    job.shares("work")[0].send_event("approval", "b")

    assert [share.state["answer"] for share in finish(job).shares("work")] == ["a", "b"]


def test_the_helpers_answer_waits_or_say_what_is_awaited(define):
    job_type = one_step_type(define, with_timeout)
    answered, expired = job_type.enqueue(), job_type.enqueue()
    run_enqueued_jobs()

    pass_timeout(expired, "approval")
    run_enqueued_jobs(until_done=True, events={"approval": "yes"})

    assert [finish(job).state["answer"] for job in (answered, expired)] == ["yes", "none"]
    with pytest.raises(AssertionError, match="not waiting for an event"):
        pass_timeout(answered)
    with pytest.raises(AssertionError, match="waits for the event 'approval'"):
        assert_resumable(job_type, observe=list)
    state = assert_resumable(
        job_type, events={"approval": TIMEOUT}, observe=lambda: job_type.objects.last().state
    )
    assert state == {"answer": "none"}


def test_async_code_can_enqueue_and_send(define):
    async def view():
        job = await job_type.aenqueue()
        await job.asend_event("approval", "yes")
        return job, await job_type.using(queue="other").aenqueue()

    job_type = one_step_type(define, approval)
    job, other = async_to_sync(view)()

    assert (finish(job).state, other.queue_name) == ({"answer": "yes"}, "other")


def sleepy(job, step):
    if step.cursor < 2:
        step.advance()
        step.wait(3600)


def test_wake_ends_one_timed_wait(one_step):
    job = run_once(one_step(sleepy, start=0))

    job.wake(by="ann")

    assert (job.waiting_for, job.events.last().actor) == ("worker", "ann")
    assert run_once(job).waiting_for == "time"
    job.pause()
    job.wake()
    job.resume()
    assert job.waiting_for == "worker"


def test_a_wake_on_the_way_into_a_wait_is_not_lost(one_step):
    job = one_step(sleepy, start=0)

    job.wake()

    assert run_once(job).waiting_for == "worker"
    assert run_once(job).waiting_for == "time"


def test_wake_neither_forges_an_event_nor_its_timeout(one_step):
    job = run_out(one_step(with_timeout))

    job.wake()

    assert run_out(job).waiting_for == "event"


def test_wake_reaches_shares(one_step):
    job = run_once(run_once(one_step(sleepy, start=0, partitions=2)))

    job.wake()

    assert [share.waiting_for for share in job.shares("work")] == ["worker", "worker"]


def test_run_now_waits_for_an_event_a_wake_and_a_timeout(transactional_db, define):
    def perform(self):
        self.step(lambda step: approval(self, step), name="ask")
        self.step(lambda step: step.resumed or step.wait(3600), name="sleep")
        self.step(lambda step: step.wait_for_event("never", timeout=0.05), name="expire")

    def person():
        with closing(connection):
            asking = BatchJob.objects.filter(awaited_event_names__isnull=False)
            wait_until(asking.first).send_event("approval", "yes")
            wait_until(BatchJob.objects.filter(run_after__isnull=False).first).wake()

    thread = threading.Thread(target=person)
    thread.start()
    execution = define(perform).run_now()
    thread.join()

    assert execution.error.exception_class == "EventTimeoutError"
    assert execution.result == {"answer": "yes"}


def test_an_item_whose_wait_times_out_can_be_skipped(one_step):
    @one_step
    def job(job, step):
        for name in step.iterate(["a", "b"]):
            with step.skipping(EventTimeoutError):
                trace(step.wait_for_event(name, timeout=60))

    run_enqueued_jobs(until_done=True, events={"a": TIMEOUT, "b": "yes"})

    assert ([skip.key for skip in finish(job).skipped()], traces()) == ([0], ["yes"])
