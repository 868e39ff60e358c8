"""A step may fork as any RQ job may. Its children get nothing of the app's."""

import pytest

from tests.testapp.jobs.forking import ForkingChild, ForkingPools
from tests.workers.watching import (
    SIMPLE_WORKER,
    WORKER,
    hits,
    make_rows,
    outcomes,
    rq_failures,
    wait_for,
)


@pytest.mark.parametrize("worker_class", [WORKER, SIMPLE_WORKER])
def test_a_pools_children_use_the_orm_and_end_when_told_to(workers, worker_class):
    make_rows(24)
    job = ForkingPools.enqueue()

    workers.start(worker_class=worker_class)

    wait_for(job, "succeeded")
    assert hits() == {1: 24}
    assert outcomes(job) == ["succeeded"]


def test_a_child_that_exits_or_raises_has_no_say_in_the_jobs_outcome(workers):
    job = ForkingChild.enqueue()

    workers.burst()

    wait_for(job, "succeeded")
    assert job.state == {"exit": 7, "raise": 1, "inherit": 0}
    assert outcomes(job) == ["succeeded"]
    assert rq_failures() == []
