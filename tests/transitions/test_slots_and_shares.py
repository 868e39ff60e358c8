from datetime import timedelta

import pytest
from django.utils import timezone

from django_continuations.models import EventKind
from django_continuations.steps.position import Reason
from django_continuations.transitions import executions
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
