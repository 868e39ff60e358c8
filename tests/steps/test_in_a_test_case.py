"""A failed statement does as much harm inside a test's transaction as on a worker."""

import pytest
from django.db import IntegrityError

from tests.steps.jobs import failure, finish, trace, traces
from tests.testapp.models import Row

BAD_VALUES = pytest.mark.parametrize(
    ("value", "error"), [(None, IntegrityError), ("x", ValueError)]
)


@BAD_VALUES
def test_a_failed_save_fails_the_job_and_keeps_its_earlier_work(one_step, value, error):
    @one_step
    def job(self, step):
        trace("before")
        Row.objects.create(value=value)

    assert failure(job).startswith(error.__name__)
    assert traces() == ["before"]


@BAD_VALUES
def test_a_failed_save_can_be_skipped(one_step, value, error):
    @one_step
    def job(self, step):
        for each in step.iterate([1, value, 3]):
            with step.skipping(error):
                Row.objects.create(value=each)

    assert [skip.key for skip in finish(job).skipped()] == [1]
    assert sorted(Row.objects.values_list("value", flat=True)) == [1, 3]
