"""`concurrency` across workers and crashes."""

from itertools import accumulate

from tests.testapp.jobs.fleet import FleetNote, FleetPairHolder, FleetSingleHolder
from tests.testapp.models import Trace
from tests.workers.watching import finish, outcomes, traces, wait_for, wait_until


def most_at_once():
    labels = Trace.objects.filter(label__in=["entered", "left"]).values_list("label", flat=True)
    return max(accumulate(1 if label == "entered" else -1 for label in labels))


def test_no_more_run_at_once_than_the_limit_and_the_rest_hold_no_worker(workers):
    workers.start(pool=3)
    jobs = [FleetPairHolder.enqueue() for _ in range(6)]
    wait_for(jobs[-1], "enqueued", waiting_for="slot")
    wait_for(FleetNote.enqueue(), "succeeded")
    wait_until(lambda: len(traces("entered")) == 2)
    assert sorted(traces("entered")) == [jobs[0].pk, jobs[1].pk]

    for job in jobs:
        finish(job)

    assert most_at_once() == 2


def test_jobs_take_the_slot_in_the_order_they_came(workers):
    jobs = [FleetSingleHolder.enqueue() for _ in range(6)]
    workers.start(pool=3)
    wait_for(jobs[-1], "enqueued", waiting_for="slot")

    finish(jobs[-1])

    assert traces("entered") == [job.pk for job in jobs]
    assert most_at_once() == 1


def test_a_crashed_job_frees_its_slot_and_keeps_its_place(workers, other_host):
    first, second = FleetSingleHolder.enqueue(), FleetSingleHolder.enqueue()
    worker = workers.start(env=other_host())
    wait_until(lambda: traces("entered"))
    workers.start(env=other_host())
    wait_for(second, "enqueued", waiting_for="slot")

    worker.kill()

    wait_until(lambda: len(traces("entered")) == 2)
    finish(second)
    assert traces("entered") == [first.pk, first.pk, second.pk]
    assert outcomes(first) == ["lost", "succeeded"]


def test_deleting_the_running_job_lets_the_next_one_in(workers):
    first, second = FleetSingleHolder.enqueue(), FleetSingleHolder.enqueue()
    workers.start(pool=2)
    wait_until(lambda: traces("entered"))
    wait_for(second, "enqueued", waiting_for="slot")

    first.delete()

    wait_for(second, "running")
