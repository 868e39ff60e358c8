from datetime import timedelta

import pytest
from django.db.models import F
from django.utils import timezone

from django_continuations import health
from django_continuations.execution import runner
from django_continuations.models import BatchJob
from django_continuations.transitions import executions
from tests.testapp.jobs.operated import OperatedCount

pytestmark = pytest.mark.django_db


def let_pass(**duration):
    passed = timedelta(**duration)
    BatchJob.objects.update(
        message_sent_at=F("message_sent_at") - passed.total_seconds(),
        wake_at=F("wake_at") - passed.total_seconds(),
        created_at=timezone.now() - passed,
    )


def test_finished_paused_and_scheduled_jobs_are_healthy():
    OperatedCount.run_now()
    OperatedCount.enqueue().pause()
    OperatedCount.using(run_after=timedelta(days=1)).enqueue()
    let_pass(hours=1)
    OperatedCount.enqueue()
    assert health.report().ok
    assert health.report().counts() == {"failed": 0, "dead": 0, "overdue": 0}


def test_a_failed_job_counts_until_someone_deals_with_it():
    job = OperatedCount.run_now(bad=0).job
    assert list(health.report().failed) == [job]
    assert not health.report().ok
    job.cancel()
    assert health.report().ok


def test_a_job_that_no_worker_takes_becomes_overdue():
    jobs = [OperatedCount.enqueue(), OperatedCount.using(run_after=timedelta(minutes=1)).enqueue()]
    let_pass(minutes=20)
    assert list(health.report().overdue) == jobs
    assert health.report(overdue_after=timedelta(hours=1)).ok


def test_a_job_that_workers_keep_putting_off_for_its_unknown_type_becomes_overdue():
    job = OperatedCount.using(run_after=timedelta(hours=1)).enqueue()
    BatchJob.objects.update(waiting_for="code")
    let_pass(minutes=20)
    assert list(health.report().overdue) == [job]


def test_a_running_job_that_reaches_no_checkpoint_becomes_overdue():
    job = OperatedCount.enqueue()
    with runner.new_token() as token:
        executions.claim_inline(job.pk, token, None)
        assert health.report().ok

        BatchJob.objects.update(heartbeat_at=F("heartbeat_at") - 16 * 60)

        assert health.report().counts() == {"failed": 0, "dead": 0, "overdue": 1}
        assert health.report(overdue_after=timedelta(hours=1)).ok
