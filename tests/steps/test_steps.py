"""What a step is, when it runs, and when it gets an execution to itself."""

from functools import partial

import pytest

from django_continuations import InvalidStepError, Step
from django_continuations.testing import interrupt_after_step, interrupt_during_step
from tests.steps.jobs import failure, finish, outcomes, reasons, run_once


def four_steps(log, isolated=""):
    def perform(self):
        for name in "abcd":
            self.step(partial(log.append, name), name=name, isolated=name in isolated)

    return perform


def test_steps_run_once_and_in_order(enqueued):
    log = []
    job = run_once(enqueued(four_steps(log)))

    assert (job.status, job.current_step, job.cursor) == ("succeeded", None, None)
    assert log == job.completed_steps == list("abcd")
    assert outcomes(job) == ["succeeded"]


@pytest.mark.parametrize(("name", "done"), [("a", "a"), ("c", "abc")])
def test_a_stop_between_steps_resumes_with_the_next(enqueued, name, done):
    log = []
    job = enqueued(four_steps(log))
    with interrupt_after_step(type(job), name):
        run_once(job)
    assert (job.status, job.run_after, job.current_step) == ("enqueued", None, None)
    assert log == job.completed_steps == list(done)

    assert outcomes(finish(job)) == ["interrupted", "succeeded"]
    assert log == list("abcd")


def test_no_checkpoint_follows_the_last_step(enqueued):
    @enqueued
    def job(self):
        self.step(self.pause)

    assert run_once(job).status == "succeeded"


def test_code_outside_steps_runs_in_every_execution_on_a_new_instance(enqueued):
    log = []

    @enqueued
    def job(self):
        log.append(("outside", hasattr(self, "note")))
        log.append(self.step(lambda: setattr(self, "note", 1), name="first"))
        log.append(self.step(lambda: "dropped", name="second", isolated=True))

    finish(job)
    assert log == [("outside", False), True, ("outside", False), False, True]


def test_a_step_may_be_a_name_a_block_or_any_callable(enqueued):
    log, scratch = [], {"key": 1}

    @enqueued(_bare=lambda self: log.append("bare"), given=lambda self, step: log.append(step))
    def job(self):
        self.step("_bare")
        self.step("given")

        @self.step
        def block(optional="default"):
            log.append(optional)

        @self.step(name="renamed", start=7)
        def block_with_options(step):
            log.append((step.name, step.cursor, step.resumed, step.partition, step.partitions))

        self.step(scratch.clear)

    assert finish(job).completed_steps == ["_bare", "given", "block", "renamed", "clear"]
    assert isinstance(log.pop(1), Step)
    assert log == ["bare", "default", ("renamed", 7, False, 0, 1)]
    assert scratch == {}


def test_listed_steps_need_no_perform(define):
    log = []
    nightly = define(
        steps=["load", "report"],
        load=lambda self: log.append("load"),
        report=lambda self, step: log.append(step.name),
    )

    assert finish(nightly.enqueue()).completed_steps == log == ["load", "report"]


def test_returning_early_from_perform_succeeds_without_the_later_steps(enqueued):
    @enqueued
    def job(self):
        if self.step(lambda: None, name="first"):
            return
        self.step(lambda: None, name="second")

    assert finish(job).completed_steps == ["first"]


async def coroutine():
    pass


def generator():
    yield


async def async_generator():
    yield


@pytest.mark.parametrize(
    ("fn", "options", "message"),
    [
        ("missing", {}, "has no method 'missing'"),
        (42, {}, "not int"),
        (lambda: None, {}, "needs a name"),
        (dict, {"name": 5}, "not the int 5"),
        (dict, {"name": "a\0b"}, "must be a line"),
        (dict, {"name": "x" * 201}, "1 to 200 characters"),
        (lambda step, more: None, {"name": "x"}, "requires step, more"),
        (lambda *, step: None, {"name": "x"}, "by position"),
        (coroutine, {}, "is async"),
        (async_generator, {}, "is async"),
        (lambda: coroutine(), {"name": "x"}, "is async"),
        (generator, {}, "is a generator"),
        (lambda: generator(), {"name": "x"}, "is a generator"),
        (None, {}, "not used as a decorator"),
        (None, {"name": "x"}, "not used as a decorator"),
        (lambda step: None, {"name": "x", "partitions": 0}, "partitions from 1"),
        (lambda: None, {"name": "x", "partitions": 2}, "takes no Step"),
    ],
)
def test_a_step_that_could_not_run_fails_the_job_at_once(enqueued, fn, options, message):
    @enqueued(retry_on=Exception)
    def job(self):
        self.step(lambda: None, name="progress")
        self.step(fn, **options)

    error = failure(job)
    assert error.startswith("InvalidStepError")
    assert message in error
    assert (job.completed_steps, outcomes(job)) == (["progress"], ["failed"])


def test_a_perform_that_would_not_run_is_refused(define):
    async def asynchronous(self):
        pass

    def lazy(self):
        yield

    for perform in (asynchronous, lazy):
        with pytest.raises(InvalidStepError, match="would never run"):
            define(perform).enqueue()
    assert "would never run" in failure(define(lambda self: lazy(self)).enqueue())


def test_a_type_with_no_work_is_refused(define):
    with pytest.raises(InvalidStepError, match="nothing to run"):
        define(steps=[]).enqueue()


def test_calling_perform_directly_says_how_to_start_the_job(define):
    with pytest.raises(InvalidStepError, match=r"enqueue\(\) or .run_now\(\)"):
        define(four_steps([]))().perform()


def test_a_step_object_is_of_no_use_after_its_step(enqueued):
    kept = []

    @enqueued
    def job(self):
        self.step(lambda step: (step.advance(), kept.append(step)), name="first", start=0)
        self.step(lambda: kept[0].advance(), name="second")

    assert "used after its step ended" in failure(job)


@pytest.mark.parametrize(
    ("isolated", "groups"),
    [("c", ["ab", "c", "d"]), ("ad", ["a", "bc", "d"]), ("abcd", ["a", "b", "c", "d"])],
)
def test_an_isolated_step_has_an_execution_to_itself_at_no_cost(enqueued, isolated, groups):
    log, found = [], []
    job = enqueued(four_steps(log, isolated), max_resumptions=0)
    while job.status == "enqueued":
        assert job.run_after is None
        run_once(job)
        found.append("".join(log))
        log.clear()

    assert (job.status, job.resumptions, found) == ("succeeded", 0, groups)
    assert set(reasons(job)) == {"isolating"}


def test_a_stop_wins_over_isolation(enqueued):
    job = enqueued(four_steps([], isolated="b"))
    with interrupt_after_step(type(job), "a"):
        run_once(job)

    assert reasons(job) == ["stopping"]


def test_an_isolated_step_can_be_stopped_at_its_own_checkpoints(one_step):
    @one_step(isolated=True, start=0)
    def job(self, step):
        while step.cursor < 3:
            step.advance()

    with interrupt_during_step(type(job), "work", cursor=2):
        assert run_once(job).cursor == 2
    assert outcomes(finish(job)) == ["interrupted", "succeeded"]
