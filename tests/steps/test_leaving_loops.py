"""What is saved after a `break`, or an error that the step catches outside the loop."""

from textwrap import indent

import pytest
from django.db import OperationalError

from django_continuations.sources.sequence import SequenceSource
from django_continuations.testing import assert_resumable
from tests.steps.jobs import Flaky, finish, run_once, trace, traces
from tests.steps.source import compiled

pytestmark = pytest.mark.databases("sqlite")

BREAKS_AT_2 = """
{setup}
for n in {items}:
    self.state["n"] = self.state.get("n", 0) + 1
    step.count("seen")
    if n == 2:
        with step.skipping(KeyError):
            raise KeyError(n)
        break
"""
SPELLINGS = {
    "direct": BREAKS_AT_2.format(setup="", items="step.iterate(range(5))"),
    "variable": BREAKS_AT_2.format(setup="items = step.iterate(range(5))", items="items"),
    "iterator": BREAKS_AT_2.format(setup="items = iter(step.iterate(range(5)))", items="items"),
    "wrapper": BREAKS_AT_2.format(setup="items = map(int, step.iterate(range(5)))", items="items"),
}
GOING_ON = [
    "step.checkpoint()",
    "with step.atomic(): pass",
    "for _ in step.iterate([1]): pass",
    "step.checkpoint()\nfor _ in step.iterate([1]): pass",
]


def tallies(job):
    return job.state["n"], job.counts["seen"], len(list(job.skipped()))


@pytest.mark.combinations
@pytest.mark.parametrize("then", GOING_ON)
@pytest.mark.parametrize("loop", SPELLINGS.values(), ids=SPELLINGS)
def test_a_break_gives_the_same_result_after_any_stop_or_crash(define, loop, then):
    work = compiled(loop + then)
    job_type = define(lambda self: self.step(lambda step: work(self, step), name="work"))

    assert assert_resumable(job_type, observe=lambda: tallies(job_type.objects.last())) == (3, 3, 1)


@pytest.mark.combinations
@pytest.mark.parametrize("fault", ["flaky()", "if not step.resumed: step.wait(1)"])
@pytest.mark.parametrize("then", ["", *GOING_ON])
@pytest.mark.parametrize("loop", SPELLINGS.values(), ids=SPELLINGS)
def test_an_error_or_a_wait_behind_a_break_counts_nothing_twice(one_step, loop, then, fault):
    job = one_step(compiled(f"{loop}{then}\n{fault}", flaky=Flaky()))

    assert tallies(finish(job)) == (3, 3, 1)
    assert job.executions.count() == 2


@pytest.mark.parametrize("loop", SPELLINGS.values(), ids=SPELLINGS)
def test_what_follows_a_break_is_not_taken_for_part_of_its_item(one_step, loop):
    polling = """
self.state["polls"] = self.state.get("polls", 0) + 1
step.count("polls")
step.checkpoint()
if self.state["polls"] < 3:
    step.wait(1)
"""
    job = finish(one_step(compiled(loop + polling)))

    assert (tallies(job), job.state["polls"], job.counts["polls"]) == ((3, 3, 1), 3, 3)


@pytest.mark.parametrize("loop", SPELLINGS.values(), ids=SPELLINGS)
def test_a_loop_is_not_taken_to_be_inside_the_one_that_its_statement_broke_off(define, loop):
    body = f"for _ in 'xy':{indent(loop, '    ')}step.checkpoint()"
    job_type = define(steps=["work"], work=compiled(body))

    assert assert_resumable(job_type, observe=lambda: tallies(job_type.objects.last())) == (6, 6, 2)


def test_a_next_loop_that_fails_to_begin_counts_nothing_twice(one_step):
    flaky = Flaky(error=OperationalError)

    class Slow(SequenceSource):
        def plan(self, *, count):
            flaky()
            return super().plan(count=count)

    job = one_step(
        compiled(SPELLINGS["direct"] + "for _ in step.iterate(Slow([1])): pass", Slow=Slow)
    )
    assert tallies(finish(job)) == (3, 3, 1)


def test_a_wait_behind_a_break_goes_on_from_that_item(one_step):
    @one_step
    def job(self, step):
        for n in step.iterate(range(4)):
            if n == 2 and not step.resumed:
                break
            with step.atomic():
                trace(n)
        else:
            return
        step.checkpoint()
        step.wait(60)

    finish(job)
    assert traces() == ["0", "1", "2", "3"]


def test_a_stop_behind_a_break_does_not_enter_the_loop_again(one_step):
    @one_step
    def job(self, step):
        for n in step.iterate(range(4)):
            trace(n)
            if not step.resumed:
                self.pause()
                break
        step.checkpoint()

    assert run_once(job).status == "paused"
    finish(job)
    assert traces() == ["0"]


@pytest.mark.parametrize("clause", ["except ValueError", "finally"])
@pytest.mark.parametrize("save", GOING_ON[:2])
@pytest.mark.parametrize("loop", ["LOOP", "enumerate(LOOP)", "(items := iter(LOOP))"])
def test_a_save_on_an_errors_way_out_keeps_nothing_of_the_failed_item(one_step, clause, save, loop):
    body = f"""
        try:
            for _ in {loop.replace("LOOP", "step.iterate(range(4))")}:
                self.state["n"] = self.state.get("n", 0) + 1
                step.count("seen")
                flaky(step.cursor)
        {clause}:
            self.state["was_handled"] = self.state.get("was_handled") or not step.resumed
            {save}
            {"" if clause == "finally" else "raise"}
    """
    job = one_step(compiled(body, flaky=Flaky(1)))

    assert (finish(job).state, job.counts) == ({"n": 4, "was_handled": True}, {"seen": 4})
