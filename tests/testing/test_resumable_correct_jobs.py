"""Each job here is right, so `assert_resumable` must pass it."""

from concurrent.futures import ThreadPoolExecutor
from functools import partial

import pytest
from django.core.files.uploadedfile import TemporaryUploadedFile
from django.db import transaction

from django_continuations import Csv
from django_continuations.testing import assert_resumable
from tests.support.variants import variant
from tests.testapp.jobs.improvised import Improvised
from tests.testapp.models import Row, Trace
from tests.testing.counting import exactly_once, hit, hit_exactly_once, hits


def numbers():
    return Trace.objects.values_list("number", flat=True)


@pytest.mark.parametrize("partitions", [None, variant(2)])
def test_atomic_items(rows, define, partitions):
    arguments = {"partitions": partitions}
    job_type = define(exactly_once, concurrency=1)
    assert assert_resumable(job_type, observe=hits, arguments=arguments) == [1] * 4


def test_a_cursor_of_its_own_with_state_waits_and_isolation(rows, define):
    def perform(self):
        @self.step(start=0)
        def add(step):
            if step.cursor < 4:
                self.state["sum"] = self.state.get("sum", 0) + rows[step.cursor].value
                step.advance()
                step.wait(3600)

        @self.step(isolated=True, atomic=True)
        def report():
            Trace.objects.create(number=self.state["sum"])

    assert assert_resumable(define(perform), observe=numbers) == [6]


def test_nested_loops_with_skipping(rows, define):
    def work(step):
        for tens in step.iterate([10, 20]):
            for units in step.iterate(range(3)):
                with step.skipping(ZeroDivisionError), step.atomic():
                    Trace.objects.create(number=tens + units)
                    1 / units

    def observe():
        return numbers(), [skip.key for skip in Improvised.objects.get().skipped()]

    observed = assert_resumable(define(lambda self: self.step(work)), observe=observe)
    assert observed == ([11, 12, 21, 22], [[0, 0], [1, 0]])


def test_a_step_that_is_not_repeatable_is_stopped_but_not_crashed(rows, define):
    sent, resumed = [], set()

    def send(step):
        resumed.add(step.resumed)
        for number in step.iterate(range(3)):
            sent.append(number)

    job_type = define(lambda self: self.step(send, repeatable=False))
    assert assert_resumable(job_type, observe=lambda: sent, reset=sent.clear) == [0, 1, 2]
    assert resumed == {False, True}


def test_idempotency_keys_which_are_the_same_in_every_run(rows, define):
    charges = {}

    def charge(step):
        for row in step.iterate(Row.objects.all()):
            charges.setdefault(step.idempotency_key, row.value)

    job_type = define(lambda self: self.step(charge))
    assert len(assert_resumable(job_type, observe=lambda: charges, reset=charges.clear)) == 4


def test_an_error_that_is_retried(rows, define):
    timeouts = []

    def perform(self):
        if not timeouts:
            timeouts.append(1)
            raise TimeoutError
        self.step(hit_exactly_once)

    job_type = define(perform, retry_on=TimeoutError)
    assert assert_resumable(job_type, observe=hits, reset=timeouts.clear) == [1] * 4


def test_an_upload_of_which_no_copy_stays(rows, define, settings, tmp_path):
    settings.MEDIA_ROOT = tmp_path

    def perform(self, file):
        @self.step
        def load(step):
            for row in step.iterate(Csv(file)):
                with step.atomic():
                    Trace.objects.create(number=row["number"])

    with TemporaryUploadedFile("numbers.csv", "text/csv", 0, None) as upload:
        upload.write(b"number\n7\n8\n")
        upload.flush()
        observed = assert_resumable(define(perform), observe=numbers, arguments={"file": upload})
    assert observed == [7, 8]
    assert list(tmp_path.rglob("*.csv")) == []


def test_commit_hooks_run_once_and_in_their_turn(rows, define):
    sent = []

    def perform(self):
        @self.step
        def send(step):
            for number in step.iterate(range(3)):
                with step.atomic():
                    transaction.on_commit(partial(sent.append, number))
                    transaction.on_commit(lambda: 1 / 0, robust=True)

        @self.step(atomic=True)
        def report():
            transaction.on_commit(partial(sent.append, f"{len(sent)} sent"))

    observed = assert_resumable(define(perform), observe=lambda: sent, reset=sent.clear)
    assert observed == [0, 1, 2, "3 sent"]


def test_a_loop_over_rows_whose_keys_are_new_in_every_run(rows, define):
    def perform(self):
        self.step(lambda: Row.objects.create(value=4), name="add", atomic=True)
        self.step(hit_exactly_once)

    observed = assert_resumable(define(perform), observe=Row.objects.all)
    assert observed == [{"value": value, "hits": 1} for value in range(5)]


def test_a_second_database_which_is_rolled_back_too(rows, define):
    copies = Row.objects.using("other")
    found = set()

    def copy(step):
        if not step.resumed:
            found.add(copies.count())
        for row in step.iterate(Row.objects.all()):
            copies.get_or_create(value=row.value)

    assert assert_resumable(define(lambda self: self.step(copy)), observe=copies.count) == 4
    assert (found, copies.count()) == ({0}, 0)


def test_a_thread_pool_that_finishes_each_batch(db, define):
    sent = set()

    def work(step):
        with ThreadPoolExecutor(2) as pool:
            for batch in step.batches(range(4), size=2):
                list(pool.map(sent.add, batch))

    job_type = define(lambda self: self.step(work))
    assert assert_resumable(job_type, observe=lambda: sent, reset=sent.clear) == {0, 1, 2, 3}


def test_a_durable_block(rows, define):
    def work():
        with transaction.atomic(durable=True):
            Row.objects.update(hits=1)

    assert assert_resumable(define(lambda self: self.step(work)), observe=hits) == [1] * 4


def test_a_queue_that_is_not_async(rows, define, settings):
    settings.RQ_QUEUES = {"default": {**settings.RQ_QUEUES["default"], "ASYNC": False}}
    assert assert_resumable(define(exactly_once), observe=hits) == [1] * 4


def test_a_job_that_enqueues_its_own_next_run(rows, define):
    def perform(self):
        self.step(lambda: hit(rows[0]), name="work", atomic=True)
        self.step(lambda: type(self).enqueue(), name="again", atomic=True)

    def observe():
        return hits()[0], Improvised.objects.filter(status="enqueued").count()

    assert assert_resumable(define(perform), observe=observe) == (1, 1)
