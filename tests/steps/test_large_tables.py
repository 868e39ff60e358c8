"""Jobs whose filter matches few rows of a large table, stopped and crashed anywhere."""

import pytest
from django.db.models import F

from django_continuations.sources.queryset import planning, scanning, statements, table
from django_continuations.testing import assert_resumable
from tests.steps.jobs import finish
from tests.testapp.models import Row

MATCHING = [1, 2, 3, 30, 31, 58]
sparse = Row.objects.filter(value__in=MATCHING)


@pytest.fixture(autouse=True)
def large_table(db, monkeypatch):
    for module in (table, scanning):
        monkeypatch.setattr(module, "FEW_ROWS", 12)
    monkeypatch.setattr(planning, "COUNTED_ROWS", 12)
    monkeypatch.setattr(planning, "COUNT_SECONDS", 60)
    monkeypatch.setattr(scanning.TimedSize, "adjust", lambda *args, **kwargs: None)
    Row.objects.bulk_create(Row(value=value) for value in range(80))


def hit(row):
    row.hits += 1
    row.save()


def rows(step):
    for row in step.iterate(sparse):
        with step.atomic():
            hit(row)


def rows_of_batches(step):
    for batch in step.batches(sparse.values_list("pk", flat=True), size=2):
        for pk in step.iterate(batch):
            with step.atomic():
                hit(Row.objects.get(pk=pk))


def rows_of_ranges(step):
    for some in step.querysets(sparse, size=2):
        for row in step.iterate(some):
            with step.atomic():
                hit(row)


def ranges(step):
    for some in step.querysets(sparse):
        with step.atomic():
            some.update(hits=F("hits") + 1)


def add_hit(row):
    row.hits += 1


each_kind_of_step = pytest.mark.parametrize(
    ("work", "options"),
    [
        (rows, {}),
        (rows, {"partitions": 2}),
        (rows_of_batches, {}),
        (rows_of_ranges, {}),
        (ranges, {}),
        (hit, {"each": sparse, "atomic": True}),
        (add_hit, {"each": sparse, "save": ["hits"]}),
    ],
    ids=["rows", "shares", "batches", "nested ranges", "ranges", "atomic items", "saved items"],
)


@each_kind_of_step
def test_each_matching_row_is_handled_once(define, work, options):
    job_type = define(lambda self: self.step(work, name="work", **options))
    hits = Row.objects.filter(hits__gt=0).order_by("value").values_list("value", "hits")
    found = assert_resumable(job_type, observe=lambda: list(hits.all()), sample=3)
    assert found == [(value, 1) for value in MATCHING]


@pytest.mark.parametrize("guess", [20, 8000])
@each_kind_of_step
def test_a_finished_step_replaces_its_estimate(enqueued, monkeypatch, guess, work, options):
    monkeypatch.setattr(statements, "estimate_rows", lambda rows: guess)
    progress = finish(enqueued(lambda self: self.step(work, name="work", **options))).progress
    assert (progress.done, progress.total, progress.is_estimate) == (6, 6, False)


def test_a_loop_that_is_broken_off_keeps_its_estimate(one_step, monkeypatch):
    monkeypatch.setattr(statements, "estimate_rows", lambda rows: 8000)

    @one_step
    def job(self, step):
        for row in step.iterate(sparse):
            if row.value == 3:
                break

    progress = finish(job).progress
    assert (progress.done, progress.total, progress.is_estimate) == (2, 600, True)
