"""`each=` in every mode: the job writes one item, and the runner owns the loop."""

from contextlib import suppress

import pytest
from django import forms
from django.core.files.base import ContentFile
from django.db.models import F

from django_continuations import Csv, Spreadsheet
from django_continuations.testing import (
    assert_resumable,
    crash_during_step,
    interrupt_during_step,
)
from tests.steps.items import add_rows, hits, really_commits
from tests.steps.jobs import Flaky, failure, finish, outcomes, run_once
from tests.testapp.models import Row

MODES = {
    "plain": {},
    "atomic": {"atomic": True},
    "save": {"save": ["hits"]},
    "atomic save": {"atomic": True, "save": ["hits"]},
    "parallel": {"parallel": 3},
    "parallel save": {"parallel": 3, "save": ["hits"]},
}
EXACT = [name for name, mode in MODES.items() if mode.keys() & {"atomic", "save"}]


@pytest.fixture(params=MODES)
def mode(request):
    return MODES[request.param]


def hit(row, mode):
    row.hits += 1
    if "save" not in mode:
        row.save()


@really_commits
@pytest.mark.parametrize("partitions", [None, 3])
def test_each_item_is_done_and_counted_once(item_step, mode, partitions):
    add_rows(40)

    @item_step(partitions=partitions, **mode)
    def job(self, row, step):
        hit(row, mode)
        step.count("odd" if row.value % 2 else "even", 2)

    assert (finish(job).counts, hits()) == ({"odd": 40, "even": 40}, [1] * 40)
    assert (job.progress.done, job.progress.total) == (40, 40)


@pytest.mark.combinations
@pytest.mark.parametrize("extra", [{}, {"partitions": 2}, {"rate": "1/h"}], ids=str)
@pytest.mark.parametrize("name", EXACT)
def test_rows_counts_and_skips_are_exact_after_any_stop_or_crash(define, name, extra):
    add_rows(4)

    @define
    def job_type(self):
        @self.step(each=Row.objects.all(), skip=KeyError, **MODES[name], **extra)
        def work(row, step):
            step.count("seen")
            hit(row, MODES[name])
            if row.value == 2:
                raise KeyError

    def observe():
        job = job_type.objects.get(parent_job=None)
        return hits(), job.counts, [skip.key for skip in job.skipped()]

    assert assert_resumable(job_type, observe=observe) == ([1, 1, 0, 1], {"seen": 3}, [3])


@really_commits
def test_an_error_names_its_item_and_a_resume_does_only_what_is_left(item_step, mode):
    add_rows(30)
    flaky = Flaky(17)
    job = item_step(lambda self, row, step: (flaky(row.value), hit(row, mode)), **mode)

    error = run_once(job).errors.get()
    assert (error.message, error.item, error.cursor) == ("bad 17", 18, 17)
    assert hits()[:18] == [1] * 17 + [0]
    finish(job)
    assert hits() == [1] * 30


@really_commits
@pytest.mark.parametrize("is_caught", [False, True])
def test_a_wait_does_its_item_again_and_no_other(item_step, mode, is_caught):
    add_rows(30)

    @item_step(**mode)
    def job(self, row, step):
        if row.value == 9 and not step.resumed:
            with suppress(*[BaseException] * is_caught):
                step.wait(60)
            return
        hit(row, mode)

    assert (run_once(job).waiting_for, job.cursor) == ("time", 9)
    assert (outcomes(finish(job)), hits()) == (["interrupted", "succeeded"], [1] * 30)


@really_commits
def test_a_pause_repeats_nothing(item_step, mode):
    add_rows(30)
    calls = []
    job = item_step(lambda self, row, step: (calls.append(row.value), hit(row, mode)), **mode)

    with interrupt_during_step(type(job), "work", after_items=4):
        assert run_once(job).status == "enqueued"
    assert job.progress.done == len(calls) == sum(hits()) < 30
    finish(job)
    assert sorted(calls) == list(range(30))


@really_commits
def test_a_bad_item_is_named_and_costs_no_other_its_work(item_step, mode):
    add_rows(30)

    @item_step(skip=(KeyError,), **mode)
    def job(self, row, step):
        step.count("seen")
        if row.value % 7 == 3:
            raise KeyError(row.value)
        hit(row, mode)

    assert sorted(skip.key for skip in finish(job).skipped()) == [4, 11, 18, 25]
    assert hits() == [int(value % 7 != 3) for value in range(30)]
    assert job.counts == {"seen": 26}


@really_commits
def test_past_the_skip_limit_the_job_fails_and_keeps_its_work(item_step, mode):
    add_rows(12)

    @item_step(skip=KeyError, skip_limit=1, **mode)
    def job(self, row, step):
        if row.value in (2, 8):
            raise KeyError
        hit(row, mode)

    assert failure(job).startswith("SkipLimitError")
    assert job.progress.done == sum(hits()) + 1 >= 8


@pytest.mark.parametrize("name", ["plain", "atomic", "save", "atomic save"])
def test_the_state_agrees_with_the_position(item_step, name):
    add_rows(12)
    flaky = Flaky(5, 9)

    @item_step(**MODES[name])
    def job(self, row, step):
        if row.value > 2:
            self.state.setdefault("seen", []).append(row.value)
        flaky(row.value)

    assert (run_once(job).cursor, job.state) == (5, {"seen": [3, 4]})
    assert finish(job).state == {"seen": list(range(3, 12))}


def test_an_item_has_the_key_that_it_would_have_in_a_loop(enqueued):
    add_rows(2)
    flaky, keys = Flaky(2, times=2), []

    def use(row, step):
        keys.append(step.idempotency_key)
        flaky(row.pk)

    def loop(step):
        for row in step.iterate(Row.objects.all()):
            use(row, step)

    @enqueued(retry_on=ValueError)
    def job(self):
        if self.executions.count() == 1:
            self.step(loop, name="work")
        else:
            self.step(use, name="work", each=Row.objects.all())

    finish(job)
    assert keys[0] != keys[1]
    assert keys[1:] == [keys[1]] * 3


def test_a_crash_in_a_plain_step_repeats_the_item_in_hand(item_step):
    seen = []
    job = item_step(lambda self, item, step: seen.append(item), each=["a", "b", "c"])

    with crash_during_step(type(job), "work", after_items=2):
        run_once(job)
    finish(job)
    assert seen == ["a", "b", "b", "c"]


def test_a_function_for_the_source_is_called_only_if_the_step_runs(enqueued):
    calls = []

    @enqueued
    def job(self):
        self.step(calls.append, name="first", each=lambda: calls.append("source") or [1])
        self.step(lambda: None, name="second", isolated=True)

    assert (outcomes(finish(job)), calls) == (["interrupted", "succeeded"], ["source", 1])


def test_a_parameter_with_a_default_is_not_taken_for_the_step(enqueued):
    seen = []

    @enqueued
    def job(self):
        self.step(lambda item, bound="mine": seen.append(bound), name="a", each=[1])
        self.step(lambda item, step=None: seen.append(step.name), name="b", each=[1])

    finish(job)
    assert seen == ["mine", "b"]


def test_a_row_of_a_file_is_whole_again_after_a_rollback(item_step, tmp_path):
    (tmp_path / "a.csv").write_text("value\n1\n2\nx\n4\n")

    @item_step(each=Csv(tmp_path / "a.csv"), atomic=True, skip=ValueError)
    def job(self, line, step):
        Row.objects.create(value=int(line.pop("value")))

    assert [skip.key for skip in finish(job).skipped()] == [4]
    assert sorted(Row.objects.values_list("value", flat=True)) == [1, 2, 4]


@really_commits
@pytest.mark.parametrize("spoiler", ["", "x,,1\n"], ids=["committed", "rolled back"])
def test_a_form_sees_the_work_of_the_rows_before_it(item_step, spoiler):
    class Line(forms.Form):
        value = forms.CharField()
        parent = forms.ModelChoiceField(Row.objects.all(), to_field_name="value", required=False)
        amount = forms.IntegerField()

    text = f"value,parent,amount\n1,,0\n2,1,5\n{spoiler}3,1,7\n4,3,9\n5,404,1\n"

    @item_step(each=Spreadsheet(ContentFile(text), form=Line), atomic=True, skip=ValueError)
    def job(self, line, step):
        Row.objects.create(value=int(line["value"]))
        if parent := line["parent"]:
            parent.hits += line["amount"]
            parent.save()

    assert len(list(finish(job).skipped())) == 1 + bool(spoiler)
    assert hits() == [12, 0, 9, 0]


def test_an_item_may_skip_a_part_of_its_work(item_step):
    add_rows(2)

    @item_step
    def job(self, row, step):
        with step.skipping(KeyError):
            raise KeyError
        Row.objects.filter(pk=row.pk).update(hits=F("hits") + 1)

    assert ([skip.key for skip in finish(job).skipped()], hits()) == ([1, 2], [1, 1])


async def a_task(item):
    raise AssertionError


def a_generator(item):
    yield


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"save": ["hitz"]}, "hitz"),
        ({"save": "hits"}, "a list of field names"),
        ({"save": ["hits"], "each": lambda: Row.objects.values()}, "values()"),
        ({"save": ["hits"], "each": [1]}, "QuerySet"),
        ({"rate": "60/day"}, '"60/s"'),
        ({"rate": "0/s"}, '"60/s"'),
        ({"parallel": 0}, "from 1 to"),
        ({"parallel": 2, "atomic": True}, "other connections"),
        ({"fn": a_task, "atomic": True}, "atomic and async"),
        ({"fn": a_generator}, "generator"),
        ({"fn": lambda: None}, "takes the item"),
        ({"fn": lambda item, step, more: None}, "takes the item"),
        ({"skip": ["KeyError"]}, "exception classes"),
        ({"skip_limit": -1}, "skip_limit"),
        ({"start": 0}, "can't go with each="),
        ({"each": Row}, "Row.objects.all()"),
        ({"each": Row.objects}, "add .all()"),
        ({"each": None}, "Pass a QuerySet"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_wrong_use_fails_before_the_first_item(enqueued, options, message):
    add_rows(1)
    seen = []
    options = {"fn": seen.append, "name": "work", "each": Row.objects.all(), **options}

    assert message in failure(enqueued(lambda self: self.step(**options)))
    assert seen == []


def test_an_option_for_items_needs_each(one_step):
    assert "save=, which needs each=" in failure(one_step(lambda self, step: None, save=["a"]))


@pytest.mark.parametrize("method", ["set", "advance", "atomic", "iterate", "batches", "querysets"])
def test_an_item_cannot_move_the_position(item_step, method):
    job = item_step(lambda self, item, step: getattr(step, method)([1]), each=[1])

    assert f"can't call step.{method}()" in failure(job)
