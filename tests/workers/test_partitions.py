"""One step shared out over real workers."""

import pytest

from tests.testapp.jobs.fleet import FAULT, FINISH, FleetPartitioned, FleetPhotoFinish
from tests.workers.watching import (
    SIMPLE_WORKER,
    finish,
    finish_with_each_row_once,
    handled,
    hits,
    make_rows,
    outcomes,
    rq_failures,
    traces,
    wait_for,
    wait_for_progress,
    wait_until,
    wait_until_drained,
)


def statuses(job):
    return sorted(share.status for share in job.shares("rows"))


@pytest.mark.parametrize("source", ["queryset", "sequence", "csv"])
def test_shares_run_side_by_side_and_survive_a_crash(workers, tmp_path, source):
    make_rows(300)
    if source == "csv":
        source = tmp_path / "values.csv"
        source.write_text("\n".join(["value", *map(str, range(300))]))
    worker = workers.start(pool=3)
    job = FleetPartitioned.enqueue(3, str(source))
    wait_until(lambda: [share.progress.done > 0 for share in job.shares("rows")] == [True] * 3)
    wait_for(job, "enqueued", waiting_for="shares")

    wait_until(lambda: len(worker.horses()) == 3)
    worker.kill_horse()

    finish_with_each_row_once(job)
    assert traces("report") == [300]
    assert [share.state["count"] for share in job.shares("rows")] == [100] * 3
    assert sum(outcomes(share).count("lost") for share in job.shares("rows")) == 1


@pytest.mark.parametrize("rows", [0, 2, 20])
def test_one_worker_finishes_more_shares_than_there_are_workers_or_rows(workers, rows):
    make_rows(rows)
    FINISH.set()
    job = FleetPartitioned.enqueue(5)

    workers.burst(worker_class=SIMPLE_WORKER)

    assert outcomes(job) == ["interrupted", "succeeded"]
    assert hits()[1] == rows
    assert traces("report") == [rows]


def test_the_number_of_shares_is_fixed_when_the_step_first_starts(workers):
    make_rows()
    job = FleetPartitioned.enqueue(3)
    old = workers.start()
    wait_for_progress()
    old.stop()

    workers.start(env={"PARTITIONS": "5"})

    finish_with_each_row_once(job)
    assert len(job.shares("rows")) == 3


@pytest.mark.parametrize("dies", [False, True], ids=["together", "and_die"])
def test_the_next_step_runs_once_however_the_last_shares_end(workers, dies):
    if dies:
        FAULT.set()
    workers.start(pool=2)
    job = FleetPhotoFinish.enqueue()
    wait_until(lambda: len(traces("entered")) == 2)

    finish(job)

    wait_until_drained()
    assert len(traces("report")) == 1
    assert len(traces("entered")) == 2
    assert len(rq_failures()) == dies


def test_a_failing_share_lets_the_others_finish_and_alone_is_resumed(workers):
    make_rows(30)
    FAULT.set()
    FINISH.set()
    job = FleetPartitioned.enqueue(3)
    workers.start(pool=2)
    wait_for(job, "failed")
    assert statuses(job) == ["failed", "succeeded", "succeeded"]
    assert "A bad row." in job.latest_execution.error.message
    assert traces("report") == []

    FAULT.take()
    job.resume()

    finish_with_each_row_once(job)
    assert [share.executions.count() for share in job.shares("rows")] == [2, 1, 1]
    assert traces("report") == [30]


def test_steering_the_parent_steers_its_shares(workers):
    make_rows(450)
    workers.start(pool=2)
    job = FleetPartitioned.enqueue(3)
    wait_for_progress()

    job.pause()
    wait_until(lambda: statuses(job) == ["paused"] * 3)
    assert (job.status, job.progress.done) == ("paused", handled())
    job.resume()
    wait_for_progress()
    job.cancel()
    wait_until(lambda: statuses(job) == ["cancelled"] * 3)

    assert job.status == "cancelled"
    assert set(hits()) == {0, 1}
    assert traces("report") == []
