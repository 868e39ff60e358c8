"""`execution_context` wraps each execution, and can't turn a failure into a success."""

from contextlib import contextmanager, suppress

from django.db import transaction

from django_continuations.testing import interrupt_during_step
from tests.steps.jobs import failure, finish, run_once


def test_it_wraps_every_execution_and_sees_how_each_ends(enqueued):
    log = []

    @contextmanager
    def tenant(self):
        log.append("enter")
        try:
            yield
        except BaseException as error:
            log.append(type(error).__name__)
            raise
        log.append("exit")

    @enqueued(execution_context=tenant)
    def job(self):
        self.step(lambda: log.append("a"), name="a")
        self.step(lambda: log.append("b"), name="b", isolated=True)

    finish(job)
    assert log == ["enter", "a", "Interrupt", "enter", "b", "exit"]


def test_swallowing_an_interrupt_or_an_error_there_changes_nothing(one_step):
    @one_step(options={"execution_context": lambda self: suppress(BaseException)})
    def job(self, step):
        step.checkpoint()
        raise ValueError("bad")

    with interrupt_during_step(type(job), "work"):
        assert run_once(job).status == "enqueued"
    assert failure(job) == "ValueError: bad"


def test_an_error_in_it_fails_the_job_before_any_step(one_step):
    job = one_step(lambda self, step: None, options={"execution_context": lambda self: 1 / 0})

    assert failure(job).startswith("ZeroDivisionError")
    assert job.current_step is None


def test_it_may_not_be_a_transaction(one_step):
    options = {"execution_context": lambda self: transaction.atomic()}

    assert failure(one_step(lambda self, step: None, options=options)).startswith("CheckpointError")
