"""`parallel=`: threads for a `def`, tasks for an `async def`."""

import asyncio
import threading
from contextlib import contextmanager
from contextvars import ContextVar

import pytest
from asgiref.sync import sync_to_async
from django.db import OperationalError, connections
from django.db.models import F
from django.utils import timezone, translation

from django_continuations.execution.store import ProgressStore
from django_continuations.models import BatchJob
from django_continuations.steps import continuation
from django_continuations.testing import assert_resumable
from tests.steps.items import add_rows, hits, really_commits
from tests.steps.jobs import Flaky, failure, finish, outcomes, run_once
from tests.support.waiting import wait_until
from tests.testapp.models import Row

pytestmark = really_commits

tenant = ContextVar("tenant")


def test_that_many_threads_run_at_once_and_no_more(item_step):
    barrier, threads = threading.Barrier(4, timeout=20), set()

    @item_step(each=range(12), parallel=4)
    def job(self, item, step):
        threads.add(threading.current_thread())
        barrier.wait()

    finish(job)
    assert len(threads) == 4
    assert not any(thread.is_alive() for thread in threads)


def test_that_many_tasks_run_at_once_and_no_more(item_step):
    barrier, running, most = asyncio.Barrier(50), set(), []

    @item_step(each=range(150), parallel=50, is_async=True)
    async def job(self, item, step):
        running.add(item)
        most.append(len(running))
        await asyncio.wait_for(barrier.wait(), 20)
        running.remove(item)
        step.count("done")

    assert (finish(job).counts, max(most)) == ({"done": 150}, 50)


def test_one_slow_item_holds_up_no_other_and_leaves_a_small_position(item_step):
    flaky, calls = Flaky(), []

    @item_step(each=range(3000), parallel=2)
    def job(self, item, step):
        calls.append(item)
        if item == 1:
            wait_until(lambda: 2999 in calls)
            flaky()

    assert (run_once(job).cursor, job.progress.done) == (0, 2999)
    assert len(repr(job.loop_position)) < 300
    finish(job)
    assert sorted(calls) == [0, 1, *range(1, 3000)]


@pytest.mark.parametrize("change", ["none", "deleted", "inserted"])
def test_rows_that_finished_out_of_turn_are_not_done_again(item_step, change):
    Row.objects.bulk_create(Row(pk=pk, value=0) for pk in range(10, 101, 10))
    flaky, calls = Flaky(30, 70), []

    @item_step(parallel=10, save=["hits"])
    def job(self, row, step):
        calls.append(row.pk)
        wait_until(lambda: len(calls) >= 10)
        flaky(row.pk)
        row.hits += 1

    assert (run_once(job).cursor, hits()) == (20, [1, 1, 0, 1, 1, 1, 0, 1, 1, 1])
    if change == "deleted":
        Row.objects.filter(pk=30).delete()
    if change == "inserted":
        Row.objects.create(pk=25, value=0)
    finish(job)
    assert set(hits()) == {1}
    assert sorted(calls[10:]) == {"none": [30], "deleted": [], "inserted": [25, 30]}[change] + [70]


def test_a_loop_does_not_take_a_position_with_gaps(enqueued):
    calls = []

    def work(item):
        calls.append(item)
        wait_until(lambda: len(calls) == 3)
        assert item != 1

    @enqueued
    def job(self):
        @self.step(name="work", **{} if calls else {"each": range(3), "parallel": 3})
        def either(item_or_step):
            if isinstance(item_or_step, int):
                return work(item_or_step)
            for item in item_or_step.iterate(range(3)):
                calls.append(item)

    assert "finished out of turn" in failure(job)
    assert sorted(calls) == [0, 1, 2]


def test_a_pause_waits_for_the_items_in_flight_and_starts_no_more(item_step):
    started, ended = [], []

    @item_step(each=range(10**9), parallel=3)
    def job(self, item, step):
        started.append(item)
        if item == 0:
            BatchJob.objects.get(pk=self.pk).pause()
            # It outlasts the others, which stop coming.
            counts = [-1]
            wait_until(
                lambda: counts.append(len(started)) or counts[-2] == counts[-1], interval=0.3
            )
        ended.append(item)

    assert run_once(job).status == "paused"
    assert job.progress.done == len(ended) == len(started) == job.cursor + 1


@pytest.mark.parametrize("is_async", [False, True])
def test_items_get_the_executions_context_and_their_connections_are_closed(item_step, is_async):
    add_rows(6)
    seen, used, local = set(), set(), threading.local()

    @contextmanager
    def execution_context(self):
        local.schema, token = "shop", tenant.set("acme")
        with timezone.override("Asia/Tokyo"), translation.override("de"):
            yield
        tenant.reset(token)

    def work(self, row, step):
        Row.objects.filter(pk=row.pk).update(hits=F("hits") + 1)
        used.add(connections["default"])
        zone, language = timezone.get_current_timezone_name(), translation.get_language()
        seen.add((tenant.get(), local.schema, zone, language))

    options = {"options": {"execution_context": execution_context}, "is_async": is_async}
    finish(item_step(sync_to_async(work) if is_async else work, parallel=3, **options))
    assert (seen, hits()) == ({("acme", "shop", "Asia/Tokyo", "de")}, [1] * 6)
    assert connections["default"] not in used
    assert {each.connection for each in used} == {None}


@pytest.mark.parametrize("is_async", [False, True])
def test_a_context_that_fails_in_a_thread_fails_the_job(item_step, is_async):
    @contextmanager
    def execution_context(self):
        assert threading.current_thread() is threading.main_thread(), "Not here."
        yield

    options = {"options": {"execution_context": execution_context}, "is_async": is_async}
    job = item_step(lambda self, item, step: None, each=[1, 2], parallel=2, **options)
    assert "Not here." in failure(job)


def test_no_item_is_in_flight_while_a_throttled_job_rests(item_step, monkeypatch):
    running, seen = set(), []
    monkeypatch.setattr(continuation, "sleep", lambda seconds: seen.append(len(running)))

    @item_step(each=range(8), parallel=4, is_async=True)
    async def job(self, item, step):
        running.add(item)
        await asyncio.sleep(0.06 * (item % 3))
        running.remove(item)

    job.throttle(0.8)
    finish(job)
    assert set(seen) == {0}


def test_async_items_of_shares_may_skip_a_part_of_their_work(item_step):
    @item_step(each=range(6), parallel=2, partitions=2, is_async=True)
    async def job(self, item, step):
        with step.skipping(KeyError):
            raise KeyError(item)

    assert sorted(skip.key for skip in finish(job).skipped()) == list(range(6))


def test_a_context_that_fails_in_one_thread_costs_the_others_no_work(item_step):
    flaky, entered, calls = Flaky(4), [], []

    @contextmanager
    def execution_context(self):
        entered.append(True)
        flaky(len(entered))
        yield

    @item_step(each=range(6), parallel=3, options={"execution_context": execution_context})
    def job(self, item, step):
        wait_until(lambda: len(entered) >= 4)
        calls.append(item)

    assert (run_once(job).errors.get().message, job.progress.done) == ("bad 4", 2)
    finish(job)
    assert sorted(calls) == list(range(6))


def test_a_context_that_fails_as_a_thread_leaves_it_is_an_error(item_step):
    @contextmanager
    def execution_context(self):
        yield
        assert threading.current_thread() is threading.main_thread(), "Not flushed."

    options = {"execution_context": execution_context}
    job = item_step(lambda self, item, step: None, each=[1], parallel=2, options=options)
    assert "Not flushed." in run_once(job).errors.get().message


def test_the_log_of_an_item_shows_while_it_is_in_flight(item_step):
    @item_step(each=[1], parallel=2)
    def job(self, item, step):
        step.log.info("Waiting.")
        wait_until(self.log_lines.exists)

    assert finish(job).log_lines.get().message == "Waiting."


def test_items_in_flight_finish_when_a_save_of_the_position_fails(item_step, monkeypatch):
    failed, calls, save = threading.Event(), [], ProgressStore.save

    def fail_once(store, checkpoint):
        if 1 in calls and not failed.is_set():
            failed.set()
            raise OperationalError(2006, "The server has gone away.")
        save(store, checkpoint)

    monkeypatch.setattr(ProgressStore, "save", fail_once)

    @item_step(each=range(10**9), parallel=2)
    def job(self, item, step):
        if item == 0:
            wait_until(lambda: failed.is_set(), interval=0.2)
        calls.append(item)

    assert outcomes(run_once(job)) == ["failed"]
    assert (job.progress.done, job.cursor) == (len(calls), max(calls))


@pytest.mark.parametrize("key", ["top", "nested"])
def test_changing_the_state_raises(enqueued, key):
    @enqueued
    def job(self):
        self.step(lambda: self.state.update(nested=[]), name="fill")

        @self.step(each=[1], parallel=2)
        def work(item):
            self.state["nested"].append(1) if key == "nested" else self.state.update(top=1)

    assert "can't change self.state" in failure(job)
    assert job.state == {"nested": []}


def test_an_exit_in_an_item_is_that_items_error(item_step):
    job = item_step(lambda self, item, step: Flaky(1, error=SystemExit)(item), each=[1], parallel=2)

    assert failure(job) == "SystemExit: bad 1"
    assert outcomes(job) == ["failed"]


def test_async_items_use_the_orm_under_the_test_helpers(define):
    add_rows(3)

    @define
    def job_type(self):
        @self.step(each=Row.objects.all(), save=["hits"], parallel=5)
        async def work(row):
            row.hits += await Row.objects.acount()

    assert assert_resumable(job_type, observe=hits) == [3, 3, 3]
