from datetime import timedelta

import pytest
from django.core.exceptions import ImproperlyConfigured
from django.db import connection
from django.db.models import F
from django.test.utils import CaptureQueriesContext
from django.utils import timezone

from django_continuations.broker import messages
from django_continuations.models import BatchJob, EventKind
from django_continuations.starter import Starter
from django_continuations.steps.checkpoint import Reason
from django_continuations.transitions import actions, concurrency, enqueue, executions
from django_continuations.transitions.executions import Claim, Ending
from tests.testapp.jobs.transitions import Puppet, SoloPuppet
from tests.transitions.driving import SHARING, stored

STOP = Ending(EventKind.INTERRUPTED, Reason.STOPPING)


@pytest.mark.parametrize("action", ["pause", "cancel"])
def test_a_stopped_parent_keeps_its_slot_until_its_shares_have_stopped(driver, action):
    job, rival = SoloPuppet.enqueue(), SoloPuppet.enqueue()
    first, second = driver.share_out(job)

    getattr(job, action)()
    driver.end(first, STOP)
    assert driver.claim(rival) is None

    driver.end(second, STOP)
    assert stored(rival).waiting_for == "worker"
    assert driver.claim(rival)


def test_cancelling_the_first_in_line_wakes_the_next(driver):
    first, second = SoloPuppet.enqueue(), SoloPuppet.enqueue()
    assert driver.claim(second) is None

    first.cancel()

    assert stored(second).waiting_for == "worker"


def test_an_inline_run_does_not_queue_behind_a_job_that_no_worker_has_taken(transactional_db):
    SoloPuppet.enqueue()

    assert SoloPuppet.run_now().succeeded


def test_an_inline_run_gets_no_slot_that_is_held(driver):
    driver.claim(SoloPuppet.enqueue())
    job = SoloPuppet.enqueue()

    with pytest.raises(executions.NoSlotError):
        executions.claim_inline(job.pk, driver.token(), "")

    assert (stored(job).status, job.events.count()) == ("enqueued", 0)


def test_a_cancel_can_be_forced_on_shares_that_did_not_obey_it(driver):
    job = Puppet.enqueue()
    driver.share_out(job)
    job.cancel()

    job.cancel(force=True)

    assert [share.status for share in job.shares("work")] == ["cancelled", "cancelled"]
    job.restart()
    assert job.status == "enqueued"


def test_handing_out_shares_ends_a_row_of_crashes(driver):
    job = Puppet.enqueue()
    for _ in range(2):
        driver.lose(driver.claim(job))
    for claim in driver.share_out(job):
        driver.end(claim)

    driver.lose(driver.claim(job))

    assert stored(job).status == "enqueued"


def test_a_pause_between_two_inline_shares_reaches_the_next_one(driver):
    job = Puppet.enqueue()
    claim = executions.claim_inline(job.pk, driver.token(), "")
    driver.save(claim, None)
    driver.end(claim, SHARING)
    job.pause()

    share = executions.claim_inline(job.shares("work")[0].pk, driver.token(), None)

    assert share.job.requested_status == "paused"


def test_an_inline_run_paused_in_a_wait_keeps_the_rest_of_it(driver):
    job = Puppet.enqueue()
    claim = executions.claim_inline(job.pk, driver.token(), "")
    driver.end(claim, Ending(EventKind.INTERRUPTED, Reason.WAITING, wait=3600))
    driver.end(Claim(claim.job, job.latest_execution), STOP)

    job.resume()

    assert job.waiting_for == "time"
    assert job.run_after > timezone.now() + timedelta(minutes=50)


def queued(redis, queue="default"):
    names = redis.client.lrange(f"rq:queue:{queue}", 0, -1)
    return [messages.job_id(name.decode()) for name in names]


@pytest.mark.parametrize("run_after", [None, timedelta(hours=1)], ids=["at once", "later"])
def test_only_a_job_whose_turn_has_come_has_a_message(driver, redis, run_after):
    jobs = [SoloPuppet.using(run_after=run_after).enqueue() for _ in range(5)]
    enqueue.send_anew(BatchJob.objects.exclude(wake_at=None), 100)

    for job in jobs:
        concurrency.admit_all()
        assert queued(redis) == [job.pk]
        redis.flush()
        driver.end(driver.claim(job))


def test_a_freed_slot_does_not_idle_behind_a_backlog(driver, redis):
    before = Puppet.enqueue()
    first, second = SoloPuppet.enqueue(), SoloPuppet.enqueue()
    assert queued(redis) == [before.pk, first.pk]

    driver.end(driver.claim(first))

    assert queued(redis)[0] == second.pk


def test_a_queue_with_no_worker_holds_up_no_other_for_long(driver, monkeypatch):
    monkeypatch.setattr(concurrency, "PATIENCE_SECONDS", 600)
    stranded = SoloPuppet.using(queue="other").enqueue()
    second, third = SoloPuppet.enqueue(), SoloPuppet.enqueue()
    assert driver.claim(second) is None

    BatchJob.objects.filter(pk=stranded.pk).update(message_sent_at=F("message_sent_at") - 601)
    concurrency.admit_all()

    assert [stored(job).waiting_for for job in (second, third)] == ["worker", "slot"]
    claim = driver.claim(second)
    assert driver.claim(stranded) is None
    driver.end(claim)
    assert [stored(job).waiting_for for job in (stranded, third)] == ["worker", "slot"]


def test_each_concurrency_key_has_slots_of_its_own(driver):
    def start(key):
        return Starter(SoloPuppet, concurrency_key=key).enqueue()

    jobs = [start(key) for key in ("acme", "acme", "ACME", 7, None)]

    claims = [driver.claim(job) for job in jobs]

    assert [claim is not None for claim in claims] == [True, False, True, True, True]
    driver.end(claims[0])
    assert stored(jobs[1]).waiting_for == "worker"
    with pytest.raises(ImproperlyConfigured, match=r"set Puppet\.concurrency"):
        Starter(Puppet, concurrency_key="acme")


def test_many_shares_take_few_statements_and_no_copies_of_a_large_state(driver):
    job = Puppet.enqueue()
    state = {"ids": list(range(10_000))}
    claim = driver.claim(job)
    BatchJob.objects.update(current_step="work", state=state)

    with messages.muted(), CaptureQueriesContext(connection) as starting:
        driver.end(claim, Ending(EventKind.INTERRUPTED, Reason.SHARING, partitions=300))
    with CaptureQueriesContext(connection) as stopping:
        job.pause()
        job.cancel()

    assert len(starting) < 45
    assert len(stopping) < 45
    assert sum(len(query["sql"]) for query in starting) < 1_000_000
    # Whatever becomes of the parent's state, the shares have what it was.
    BatchJob.objects.filter(pk=job.pk).update(state={})
    shares = job.shares("work")
    assert [share.status for share in shares] == ["cancelled"] * 300
    assert shares[0].state == shares[-1].state == state


@pytest.mark.parametrize("through", ["the share", "its parent"])
def test_a_failed_share_can_be_resumed_while_others_run(driver, through):
    job = Puppet.enqueue()
    first, second = driver.share_out(job)
    driver.end(first, Ending(EventKind.FAILED, error=ValueError("A bug.")))

    (first.job if through == "the share" else job).resume()

    driver.end(driver.claim(first.job))
    assert stored(job).waiting_for == "shares"
    driver.end(second)
    assert stored(job).waiting_for == "worker"


def test_pausing_all_reaches_every_job_and_share(driver):
    plain, parent = SoloPuppet.enqueue(), Puppet.enqueue()
    shares = driver.share_out(parent)

    assert actions.pause_all("ops") == 2

    assert [stored(job).status for job in (plain, parent)] == ["paused", "paused"]
    assert [stored(share.job).requested_status for share in shares] == ["paused", "paused"]
    assert plain.events.get(kind="paused").actor == "ops"
