import os
from datetime import timedelta

import pytest
from django.core.files.base import ContentFile
from django.db import connection, transaction
from django.test.utils import CaptureQueriesContext
from django.utils import timezone

from django_continuations import db
from django_continuations.models import BatchJob, BatchJobEvent, BatchJobExecution
from django_continuations.pruning import prune
from tests.testapp.jobs.operated import OperatedCount, OperatedSkipper, OperatedUpload
from tests.testapp.models.referrers import JobReferrer

pytestmark = pytest.mark.usefixtures("transactional_db", "stored_files")


def let_pass(days=100):
    then = timezone.now() - timedelta(days=days)
    BatchJob.objects.update(created_at=then)
    BatchJob.objects.exclude(finished_at=None).update(finished_at=then)


def statuses():
    return sorted(BatchJob.objects.values_list("status", flat=True))


def shared_job():
    return OperatedUpload.run_now(ContentFile(b"x", "a.csv"), shares=2).job


def test_only_jobs_that_ended_for_good_long_ago_are_deleted(command):
    OperatedCount.run_now()
    OperatedCount.enqueue().cancel()
    OperatedCount.run_now(bad=0)
    OperatedCount.enqueue().pause()
    OperatedCount.enqueue()
    let_pass(days=89)
    assert "Deleted 0 jobs older than 90 days." in command("prune").out
    let_pass(days=91)
    assert "Would delete 2 jobs" in command("prune", "--dry-run").out
    assert len(statuses()) == 5
    assert "Deleted 2 jobs" in command("prune").out
    assert statuses() == ["enqueued", "failed", "paused"]
    command("prune", "--include-failed", "--days", "0")
    assert statuses() == ["enqueued", "paused"]


def test_age_counts_from_the_end_of_a_job():
    job = OperatedCount.enqueue()
    let_pass()
    job.resume_now()
    assert prune().jobs == 0


def test_a_negative_age_is_refused(command):
    assert command("prune", "--days=-1").status != 0
    with pytest.raises(ValueError, match="negative"):
        prune(timedelta(days=-1))


def test_one_type_can_be_pruned_alone(command):
    OperatedCount.run_now()
    kept = OperatedSkipper.run_now().job
    command("prune", "--days=0", "--type=OperatedCount")
    assert BatchJob.objects.get() == kept


def test_a_once_per_job_stays_so_that_its_work_is_not_done_again(command):
    monthly = OperatedCount.using(once_per="2027-01")
    job = monthly.enqueue()
    job.resume_now()
    assert "Kept 1 once_per job" in command("prune", "--days=0").out
    assert monthly.enqueue() == job
    assert "Deleted 1 job" in command("prune", "--days=0", "--include-once-per").out


def test_shares_history_and_files_go_with_their_job(stored_files):
    shared_job()
    assert prune(timedelta(0)).jobs == 1
    assert not any(each.objects.exists() for each in (BatchJob, BatchJobExecution, BatchJobEvent))
    assert stored_files() == []


def test_finished_shares_stay_while_their_job_does():
    shared_job().restart()
    assert prune(timedelta(0)).jobs == 0
    assert BatchJob.objects.count() == 3


@pytest.mark.combinations
@pytest.mark.parametrize("through_share", [False, True])
@pytest.mark.parametrize(
    "link",
    ["cascading", "protected", "nulled", "unchecked", "generic", "many", "execution", "event"],
)
def test_a_job_that_another_model_refers_to_stays(link, through_share):
    job, _ = shared_job(), OperatedCount.run_now()
    target = job.share_jobs.first() if through_share else job
    record = {"execution": target.latest_execution, "event": target.events.first()}.get(
        link, target
    )
    if link == "many":
        JobReferrer.objects.create().many.add(target)
    else:
        JobReferrer.objects.create(**{link: record})
    pruned = prune(timedelta(0), batch_size=1)
    assert (pruned.jobs, pruned.referred_to) == (1, 1)
    assert BatchJob.objects.get(parent_job=None) == job
    assert job.share_jobs.count() == 2


def test_each_batch_is_a_transaction_and_costs_the_same_however_many_jobs_it_has():
    def queries(jobs, batch_size):
        for _ in range(jobs):
            OperatedCount.run_now(items=0)
        with CaptureQueriesContext(connection) as captured:
            assert prune(timedelta(0), batch_size=batch_size).jobs == jobs
        return [query["sql"] for query in captured]

    assert len(queries(2, 10)) == len(queries(8, 10))
    assert queries(5, 2).count("COMMIT") == 3


def test_a_job_that_is_restarted_just_before_its_batch_stays(monkeypatch):
    job, begin = OperatedCount.run_now().job, db.transaction

    def restart_first():
        monkeypatch.setattr(db, "transaction", begin)
        job.restart()
        return begin()

    monkeypatch.setattr(db, "transaction", restart_first)
    assert prune(timedelta(0)).jobs == 0
    assert statuses() == ["enqueued"]


def test_old_files_of_a_rolled_back_enqueue_are_swept_only_on_request(
    command, stored_files, settings
):
    def leave_behind(name):
        with transaction.atomic():
            OperatedUpload.enqueue(ContentFile(b"x", name))
            transaction.set_rollback(True)

    leave_behind("orphan.csv")
    OperatedUpload.enqueue(ContentFile(b"x", "in-use.csv"))
    foreign = settings.MEDIA_ROOT / "continuations" / "reports" / "foreign.csv"
    foreign.parent.mkdir()
    foreign.touch()
    for path in stored_files():
        os.utime(path, (0, 0))
    leave_behind("uncommitted.csv")

    assert "file" not in command("prune", "--days=0").out
    sweep = ["prune", "--days=0", "--include-stray-files"]
    assert "Would delete 1 file" in command(*sweep, "--dry-run").out
    assert "Deleted 1 file that no job refers to." in command(*sweep).out
    names = {path.name for path in stored_files()}
    assert names == {"in-use.csv", "foreign.csv", "uncommitted.csv"}
