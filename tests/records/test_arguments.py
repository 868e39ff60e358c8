"""Arguments, from the call that gives them to the call of `perform`."""

import enum
import sys
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from pathlib import Path
from uuid import UUID

import pytest
from django.core.exceptions import ImproperlyConfigured
from django.core.files.base import ContentFile
from django.db import models

from django_continuations import InvalidValueError
from django_continuations.models import BatchJob
from tests.steps.jobs import failure, finish
from tests.testapp.models import Row


class Plan(models.TextChoices):
    FREE = "free"
    PAID = "paid"


class Access(enum.Flag):
    READ = 1
    WRITE = 2


@pytest.mark.parametrize(
    "value",
    [
        [
            None,
            True,
            2**70,
            -0.0,
            float("inf"),
            "a\0\ud800🙂",
            b"\xff",
            Decimal("1.50"),
            UUID(int=1),
        ],
        (date(2027, 1, 4), time(0, 0, 0, 1), datetime(2027, 1, 4, 0, 0, 0, 1, UTC), timedelta(-1)),
        {"b": 1, "a": {(1, 2): "$tuple"}, "$enum": "text"},
        {Plan.FREE: [Plan.PAID, Access.READ | Access.WRITE]},
    ],
    ids=["scalars", "times", "dicts", "enums"],
)
def test_an_argument_comes_back_equal_and_of_its_own_type(define, value):
    got = []
    job = finish(define(lambda self, value: got.append(value)).enqueue(value))

    assert repr(got[0]) == repr(job.arguments["value"]) == repr(value)


def test_every_kind_of_parameter_is_stored_by_its_name(define):
    got = []

    @define
    def job_type(self, a, /, b, *rest, cls, d=4, unstorable=print, **more):
        got.append((a, b, rest, cls, d, unstorable, more))

    job = finish(job_type.enqueue(1, 2, "x", cls=3, a=5))

    assert job.arguments == {"a": 1, "b": 2, "rest": ("x",), "cls": 3, "d": 4, "more": {"a": 5}}
    assert got == [(1, 2, ("x",), 3, 4, print, {"a": 5})]


def test_a_perform_behind_a_bare_wrapper_gets_its_arguments(define):
    got = []
    finish(define(lambda *args, **kwargs: got.append((args[1:], kwargs))).enqueue(1, b=2))

    assert got == [((1,), {"b": 2})]


def test_changing_an_argument_changes_no_later_execution(define):
    got, given = [], [1]

    @define
    def job_type(self, items):
        got.append(items.copy())
        items.append("inside")
        self.step(lambda: None, name="first")
        self.step(lambda: None, name="second", isolated=True)

    job = job_type.enqueue(given)
    given.append("outside")
    finish(job)
    assert got == [[1], [1]]


@pytest.mark.parametrize(
    ("args", "kwargs", "error", "message"),
    [
        ((), {}, TypeError, "missing a required argument: 'value'"),
        ((1, 2), {}, TypeError, "too many positional"),
        ((1,), {"vlaue": 1}, TypeError, "'vlaue'"),
        ((Row(pk=1),), {}, InvalidValueError, "Pass its primary key"),
        (([{1}],), {}, InvalidValueError, "type set"),
        (("x" * 2**20,), {}, InvalidValueError, "limited to"),
        ((enum.Enum("Local", "A").A,), {}, InvalidValueError, "top level of a module"),
    ],
)
@pytest.mark.parametrize("start", ["enqueue", "run_now"])
def test_a_bad_call_is_refused_and_leaves_no_job(define, start, args, kwargs, error, message):
    with pytest.raises(error, match=message):
        getattr(define(lambda self, value: None), start)(*args, **kwargs)
    assert not BatchJob.objects.exists()


@pytest.mark.parametrize(
    ("using", "error", "message"),
    [
        ({"queue": "slow"}, ImproperlyConfigured, "no queue 'slow'"),
        ({"run_after": 60}, TypeError, "a datetime or a timedelta"),
        ({"run_after": datetime(2027, 1, 4)}, ValueError, "an aware datetime"),
        ({"once_per": 2027}, TypeError, "takes text"),
    ],
)
def test_a_bad_way_to_start_is_refused(define, using, error, message):
    with pytest.raises(error, match=message):
        define(lambda self: None).using(**using).enqueue()


def test_once_per_gives_one_job_for_each_type_and_exact_text(define):
    billing, other = define(lambda self, n: None), define(lambda self, n: None)
    first = finish(billing.using(once_per="jan").enqueue(1))
    again = billing.using(once_per="jan").enqueue(1)
    for job_type, text in [(billing, "Jan"), (billing, "jan "), (other, "jan")]:
        job_type.using(once_per=text).enqueue(3)

    assert (again, again.arguments, BatchJob.objects.count()) == (first, {"n": 1}, 4)


def test_a_deploy_may_add_and_reorder_parameters_but_changes_no_default(define):
    got = []
    job = define(lambda self, a, size=10: None).enqueue(1)
    type(job).perform = lambda self, size=99, new="new", a=None: got.append((a, size, new))

    finish(job)
    assert got == [(1, 10, "new")]


@pytest.mark.parametrize(
    ("perform", "message"),
    [
        (lambda self, renamed: None, "the argument 'a'"),
        (lambda self, a, b: None, "missing a required argument: 'b'"),
    ],
)
def test_a_signature_that_no_longer_fits_fails_the_job_until_it_is_put_back(
    define, perform, message
):
    job = define(lambda self, a: None, retry_on=Exception).enqueue(1)
    original, type(job).perform = type(job).perform, perform

    assert message in failure(job)
    type(job).perform = original
    assert finish(job).executions.count() == 2


@pytest.mark.parametrize("value", [Plan.PAID, {Plan.PAID: 1}])
def test_a_job_whose_enum_member_is_gone_still_loads_and_fails_clearly(define, value):
    job = define(lambda self, value: None).enqueue(value)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(sys.modules[__name__], "Plan", enum.Enum("Plan", "FREE"))
        assert "the member 'PAID'" in failure(job)

    assert finish(job).arguments == {"value": value}


def test_a_file_is_kept_for_every_execution_and_a_refused_call_keeps_none(
    define, settings, tmp_path
):
    settings.MEDIA_ROOT = tmp_path
    read = []

    @define
    def job_type(self, file, note=""):
        read.append((file.name, file.read()))
        self.step(lambda: None, name="first")
        self.step(lambda: None, name="second", isolated=True)

    with pytest.raises(InvalidValueError):
        job_type.enqueue(ContentFile(b"data", "a.csv"), object())
    assert list(Path(tmp_path).iterdir()) == []

    finish(job_type.enqueue(ContentFile(b"data", "a.csv")))
    assert read == [("a.csv", b"data")] * 2
