"""No checkpoint inside a transaction, on any connection."""

from contextlib import ExitStack

import pytest
from django.db import connections, transaction

from tests.steps.jobs import failure, finish, outcomes, trace, traces

pytestmark = pytest.mark.django_db(databases=["default", "other"])
every_alias = pytest.mark.parametrize("alias", ["default", "other"])

CHECKPOINTS = {
    "advance": lambda step: step.advance(),
    "advance from": lambda step: step.advance(from_=50),
    "set": lambda step: step.set(50),
    "checkpoint": lambda step: step.checkpoint(),
    "atomic": lambda step: step.atomic(cursor=50).__enter__(),
    "wait": lambda step: step.wait(1),
    "skipping": lambda step: step.skipping(KeyError).__enter__(),
}


@every_alias
@pytest.mark.parametrize("name", CHECKPOINTS)
def test_a_checkpoint_in_a_transaction_fails_before_the_cursor_moves(one_step, alias, name):
    @one_step(start=0, options={"retry_on": Exception})
    def job(self, step):
        for _ in range(3):
            step.advance()
        with transaction.atomic(alias):
            CHECKPOINTS[name](step)

    error = failure(job)
    assert error.startswith("CheckpointError")
    assert repr(alias) in error
    assert (job.cursor, outcomes(job)) == (3, ["failed"])


@every_alias
@pytest.mark.django_db(transaction=True, databases=["default", "other"])
def test_the_guard_holds_outside_a_test_case_and_with_autocommit_off(one_step, alias):
    @one_step(start=0)
    def in_atomic(self, step):
        step.advance()
        with transaction.atomic(alias):
            step.advance()

    @one_step(start=0)
    def manual(self, step):
        step.advance()
        transaction.set_autocommit(False, alias)
        step.advance()

    assert "inside a transaction" in failure(in_atomic)
    assert "autocommit off" in failure(manual)
    assert in_atomic.cursor == manual.cursor == 1
    assert connections[alias].get_autocommit()


@every_alias
def test_a_step_in_a_transaction_does_not_start(enqueued, alias):
    @enqueued
    def job(self):
        with transaction.atomic(alias):
            self.step(lambda: trace("ran"), name="first")

    assert failure(job).startswith("CheckpointError: Step 'first' was reached inside")
    assert (job.completed_steps, traces()) == ([], [])


@pytest.mark.parametrize(("alias", "atomic"), [("default", 0), ("other", 0), ("other", 1)])
def test_a_step_that_leaves_a_transaction_open_does_not_finish(enqueued, alias, atomic):
    @enqueued
    def job(self):
        with ExitStack() as stack:

            @self.step(atomic=atomic)
            def leaky():
                stack.enter_context(transaction.atomic(alias))
                trace("ran")

    assert failure(job).startswith("CheckpointError: The end of step 'leaky'")
    assert job.completed_steps == []


def test_a_transaction_that_is_never_closed_is_rolled_back(one_step):
    @one_step
    def job(self, step):
        transaction.atomic().__enter__()
        trace("lost")

    assert failure(job).startswith("CheckpointError")
    assert traces() == []


@every_alias
def test_a_loop_in_a_transaction_is_refused_before_its_first_item(one_step, alias):
    seen = []

    @one_step
    def job(self, step):
        with transaction.atomic(alias):
            for item in step.iterate([1]):
                seen.append(item)

    assert failure(job).startswith("CheckpointError: step.iterate()")
    assert seen == []


def test_asking_for_the_next_item_in_a_transaction_leaves_the_cursor_before_the_item(one_step):
    @one_step
    def job(self, step):
        with ExitStack() as stack:
            for item in step.iterate(range(3)):
                if item == 1:
                    stack.enter_context(transaction.atomic())

    assert failure(job).startswith("CheckpointError")
    assert job.cursor == 0


@every_alias
def test_transactions_that_end_before_the_checkpoint_are_fine(one_step, alias):
    @one_step(start=0)
    def job(self, step):
        with transaction.atomic(alias):
            trace("work")
        step.advance()

    finish(job)
    assert traces() == ["work"]
