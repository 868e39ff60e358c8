"""`idempotency_key` and `repeatable=False`, for what no transaction can take back."""

import pytest
from django.db import OperationalError

from django_continuations.testing import crash_during_step, interrupt_during_step
from tests.steps.jobs import Flaky, failure, finish, make_rows, outcomes, run_once, run_out
from tests.steps.source import compiled
from tests.testapp.models import Row


def by_hand(step, use):
    for index in range(step.cursor or 0, 3):
        use(index, step.idempotency_key)
        step.set(index + 1)


def over_rows(step, use):
    for row in step.iterate(Row.objects.all()):
        use(row.value, step.idempotency_key)


def over_batches(step, use):
    for batch in step.batches(range(6), size=2):
        use(batch[0] // 2, step.idempotency_key)


def nested(step, use):
    for outer in step.iterate(range(3)):
        for _ in step.iterate(["same"]):
            use(outer, step.idempotency_key)


def in_a_row(step, use):
    for number in range(3):
        for _ in step.iterate(["same"]):
            use(number, step.idempotency_key)


def around_a_loop(step, use):
    use(0, step.idempotency_key)
    for item in step.iterate(range(2)):
        if item:
            use(1, step.idempotency_key)
    use(2, step.idempotency_key)


@pytest.mark.parametrize(
    "walk", [by_hand, over_rows, over_batches, nested, in_a_row, around_a_loop]
)
def test_each_item_has_one_key_in_every_execution(one_step, walk):
    make_rows(3)
    flaky, used = Flaky(0, 1, 2), []

    def use(item, key):
        used.append((item, key))
        flaky(item)

    finish(one_step(lambda self, step: walk(step, use), options={"retry_on": ValueError}))

    assert len(used) >= 6
    assert len(set(used)) == len({key for _, key in used}) == 3
    assert all(type(key) is str for _, key in used)


def test_keys_differ_between_jobs_steps_shares_and_restarts(define):
    keys = []

    @define
    def job_type(self):
        self.step(lambda step: keys.append(step.idempotency_key), name="a")
        self.step(lambda step: keys.append(step.idempotency_key), name="b", partitions=2)

    job = finish(job_type.enqueue())
    finish(job_type.enqueue())
    job.restart()
    finish(job)

    assert len(set(keys)) == len(keys) == 9


def plain_loop(step):
    return [step.idempotency_key for _ in range(2)]


def only_checkpoints(step):
    first = step.idempotency_key
    step.checkpoint()
    return first, step.idempotency_key


def inside_a_batch(step):
    for batch in step.batches(range(2)):
        for _ in batch:
            assert step.idempotency_key


def key_ranges(step):
    for _ in step.querysets(Row.objects.all()):
        assert step.idempotency_key


@pytest.mark.parametrize("walk", [plain_loop, only_checkpoints, inside_a_batch, key_ranges])
def test_a_key_that_two_items_would_share_is_refused(one_step, walk):
    make_rows(2)

    assert "would share one" in failure(one_step(lambda self, step: walk(step)))


@pytest.mark.databases("sqlite")
@pytest.mark.parametrize("warm_up", range(0, 12, 2))
@pytest.mark.parametrize("read", ["step.idempotency_key", "getattr(step, 'idempotency_key')"])
def test_two_items_of_a_batch_never_share_a_key_as_python_optimises_the_code(
    one_step, warm_up, read
):
    keys = []
    body = f"""
        for (size,) in step.batches([1] * {warm_up} + [2], size=1):
            for _ in range(size):
                keys.append({read})
    """

    assert "would share one" in failure(one_step(compiled(body, keys=keys)))
    assert len(set(keys)) == len(keys) == warm_up + 1


def test_an_item_may_read_its_key_again_to_retry_a_call(one_step):
    @one_step
    def job(self, step):
        for _ in step.iterate([1]):
            self.state["keys"] = len({step.idempotency_key for _ in range(3)})

    assert finish(job).state == {"keys": 1}


@pytest.mark.parametrize("error", [ValueError, OperationalError])
def test_after_an_error_only_a_person_enters_an_unrepeatable_step_again(one_step, error):
    flaky = Flaky(error=error)

    @one_step(repeatable=False, start=0, options={"retry_on": ValueError})
    def job(self, step):
        step.advance()
        flaky()

    assert outcomes(run_out(job)) == ["failed"]
    assert outcomes(finish(job)) == ["failed", "succeeded"]


def test_after_a_crash_only_a_person_enters_an_unrepeatable_step_again(one_step):
    job = one_step(lambda self, step: None, repeatable=False)
    with crash_during_step(type(job), "work"):
        assert "not repeatable" in failure(job)

    assert outcomes(finish(job)) == ["lost", "succeeded"]


def test_an_unrepeatable_step_resumes_after_a_stop_and_does_not_bind_later_steps(enqueued):
    flaky = Flaky()

    @enqueued
    def job(self):
        self.step(lambda step: step.checkpoint(), name="charge", repeatable=False)
        self.step(flaky, name="report")

    with interrupt_during_step(type(job), "charge"):
        run_out(job)
    assert outcomes(job) == ["interrupted", "failed", "succeeded"]


def test_a_forced_stop_inside_an_unrepeatable_step_fails_the_job(one_step):
    job = one_step(lambda self, step: Flaky(error=KeyboardInterrupt)(), repeatable=False)
    with pytest.raises(KeyboardInterrupt):
        run_once(job)

    assert failure(job).startswith("KeyboardInterrupt")
