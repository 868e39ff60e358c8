"""A write that looks like part of a step's transaction, but is on another connection."""

import asyncio
import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, nullcontext, suppress

import pytest
from asgiref.sync import async_to_sync, sync_to_async
from django.db import connections

from tests.steps.jobs import failure, finish, trace, traces
from tests.testapp.models import Trace

pytestmark = pytest.mark.django_db(transaction=True)


def closing(function):
    def run():
        try:
            with suppress(Exception):
                return function()
        finally:
            connections.close_all()

    return run


def in_thread(function):
    thread = threading.Thread(target=closing(function))
    thread.start()
    thread.join()


def in_pool(function):
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(closing(function)).result()


def in_event_loop(function):
    return asyncio.run(sync_to_async(closing(function))())


@pytest.mark.parametrize("elsewhere", [in_thread, in_pool, in_event_loop])
@pytest.mark.parametrize("block", ["step.atomic()", "atomic step"])
def test_a_write_from_elsewhere_is_refused_even_if_the_error_is_caught(one_step, elsewhere, block):
    @one_step(atomic=block == "atomic step")
    def job(self, step):
        if block == "atomic step":
            return elsewhere(lambda: trace("stray"))
        for _ in step.iterate(range(2)):
            with step.atomic():
                elsewhere(lambda: trace("stray"))

    assert "on another connection" in failure(job)
    assert (traces(), job.cursor) == ([], None)


def test_a_pool_that_the_step_started_before_the_block_is_refused_too(one_step):
    @one_step
    def job(self, step):
        with ThreadPoolExecutor(1) as pool:
            pool.submit(trace, "outside").result()
            with step.atomic():
                pool.submit(closing(lambda: trace("stray"))).result()

    assert "on another connection" in failure(job)
    assert traces() == ["outside"]


@pytest.mark.parametrize("elsewhere", [in_pool, in_event_loop])
def test_reads_from_elsewhere_and_writes_outside_a_block_are_allowed(one_step, elsewhere):
    @one_step
    def job(self, step):
        for _ in step.iterate([1]):
            elsewhere(lambda: trace("outside"))
            with step.atomic():
                trace(elsewhere(Trace.objects.count))

    finish(job)
    assert traces() == ["outside", "1"]


def test_async_to_sync_brings_a_write_back_into_the_transaction(one_step):
    @one_step
    def job(self, step):
        for label in step.iterate(["bad", "good"]):
            with step.skipping(KeyError), step.atomic():
                async_to_sync(sync_to_async(trace))(label=label)
                {"good": 1}[label]

    finish(job)
    assert traces() == ["good"]


@contextmanager
def running_event_loop():
    """Leave a loop marked as running in this thread, as Playwright's sync API does."""
    loop = asyncio.new_event_loop()
    asyncio._set_running_loop(loop)
    try:
        yield
    finally:
        connections.close_all()
        asyncio._set_running_loop(None)
        loop.close()


@pytest.mark.parametrize("is_atomic", [False, True])
def test_an_event_loop_that_stays_running_is_refused_only_a_transaction(
    one_step, monkeypatch, is_atomic
):
    monkeypatch.setenv("DJANGO_ALLOW_ASYNC_UNSAFE", "true")

    @one_step
    def job(self, step):
        with running_event_loop():
            for n in step.iterate(range(2)):
                with step.atomic() if is_atomic else nullcontext():
                    trace(n)

    if is_atomic:
        assert "An event loop is running in the step's thread" in failure(job)
    else:
        finish(job)
    assert traces() == ([] if is_atomic else ["0", "1"])
