"""What a partitioned step's code sees."""

import pytest

from django_continuations import Csv
from django_continuations.testing import crash_during_step, interrupt_during_step
from tests.steps.jobs import failure, finish, make_rows, run_once, trace, traces
from tests.testapp.models import Row


@pytest.mark.parametrize("partitions", [1, 3, 9])
@pytest.mark.parametrize("kind", ["queryset", "sequence", "csv"])
def test_shares_cover_each_item_once_through_a_stop_and_a_crash(
    one_step, tmp_path, kind, partitions
):
    make_rows(7)
    (tmp_path / "a.csv").write_text("\n".join(["value", *"0123456"]))
    source = {
        "queryset": Row.objects.values("value"),
        "sequence": [{"value": value} for value in range(7)],
        "csv": Csv(tmp_path / "a.csv"),
    }[kind]

    @one_step(partitions=partitions)
    def job(self, step):
        for row in step.iterate(source):
            with step.atomic():
                trace(str(row["value"]))

    with (
        interrupt_during_step(type(job), "work"),
        crash_during_step(type(job), "work", after_items=4),
    ):
        finish(job)
    assert sorted(traces()) == list("0123456")
    assert (job.progress.done, job.progress.total) == (7, 7)


def test_shares_start_from_the_parents_state_and_keep_their_own(enqueued):
    @enqueued
    def job(self):
        self.step(lambda: self.state.update(base=10), name="before")

        @self.step(partitions=2)
        def wide(step):
            self.state["own"] = (self.state["base"] + step.partition, step.partitions)

        @self.step
        def after():
            trace("after")
            self.state["all"] = [share.state["own"] for share in self.shares("wide")]

    assert finish(job).state == {"base": 10, "all": [(10, 2), (11, 2)]}
    assert traces() == ["after"]


@pytest.mark.parametrize(("first", "later"), [(3, 5), (3, None), (None, 3)])
def test_a_step_keeps_the_partitions_that_it_started_with(enqueued, first, later):
    partitions = [first]

    @enqueued
    def job(self):
        @self.step(partitions=partitions[0])
        def work(step):
            for item in step.iterate(range(9)):
                trace(str(item))

    with interrupt_during_step(type(job), "work"):
        while not traces():
            run_once(job)
    partitions[0] = later

    assert len(finish(job).shares("work")) == (first or 0)
    assert sorted(traces()) == list("012345678")


def test_a_share_whose_step_has_left_the_code_does_not_succeed(enqueued):
    names = ["wide"]
    job = enqueued(lambda self: [self.step(lambda step: 0, name=n, partitions=2) for n in names])
    run_once(job)
    names.clear()

    assert "expected step 'wide'" in failure(job)


def test_the_limit_on_skips_is_for_all_shares_together(one_step):
    @one_step(partitions=2)
    def job(self, step):
        for _ in step.iterate(range(4)):
            with step.skipping(ValueError, limit=3):
                raise ValueError

    assert "SkipLimitError" in failure(job)
    assert [skip.key for skip in job.skipped()] == [0, 1, 2]
