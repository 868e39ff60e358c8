"""Executions, events and errors."""

import pytest
from django.db import IntegrityError, transaction

from django_continuations.models import BatchJobError, BatchJobEvent, BatchJobExecution
from django_continuations.testing import interrupt_during_step
from tests.steps.jobs import Flaky, finish, run_once

HISTORY = (BatchJobExecution, BatchJobEvent, BatchJobError)


@pytest.fixture
def eventful(enqueued):
    """A job that was stopped, paused and resumed, hit an error, and then succeeded."""
    flaky = Flaky(2)

    @enqueued
    def job(self):
        self.step(lambda: None, name="first")

        @self.step(start=0)
        def count(step):
            while step.cursor < 3:
                flaky(step.cursor)
                step.advance()

    with interrupt_during_step(type(job), "count", cursor=1):
        run_once(job)
    job.pause(by="operator")
    return finish(job)


def test_events_tell_what_happened_and_where(eventful):
    assert list(eventful.events.values_list("kind", "step", "cursor", "reason", "actor")) == [
        ("step_started", "first", None, "", ""),
        ("step_completed", "first", None, "", ""),
        ("step_started", "count", 0, "", ""),
        ("interrupted", "count", 1, "stopping", ""),
        ("paused", "count", 1, "", "operator"),
        ("resumed", "count", 1, "", ""),
        ("step_resumed", "count", 1, "", ""),
        ("failed", "count", 2, "", ""),
        ("step_resumed", "count", 2, "", ""),
        ("step_completed", "count", None, "", ""),
        ("succeeded", "", None, "", ""),
    ]


def test_each_execution_tells_how_it_ended(eventful):
    executions = list(eventful.executions.all())

    assert [(each.outcome, each.succeeded, each.error is None) for each in executions] == [
        ("interrupted", False, True),
        ("failed", False, False),
        ("succeeded", True, True),
    ]
    assert all(each.started_at <= each.ended_at for each in executions)
    assert eventful.latest_execution == executions[-1]


def test_an_execution_in_hand_has_no_ending_yet(one_step):
    seen = []

    @one_step
    def job(self, step):
        own = self.latest_execution
        seen.append((own.outcome, own.succeeded, own.ended_at, own.result, own.error))

    assert job.latest_execution is None
    finish(job)
    assert seen == [("running", False, None, None, None)]


@pytest.mark.parametrize("model", HISTORY)
def test_history_is_insert_only(eventful, model):
    row = model.objects.first()
    with pytest.raises(TypeError, match="insert-only"):
        row.save()
    with pytest.raises(TypeError, match="insert-only"):
        model.objects.update(job=eventful)


def test_an_execution_has_at_most_one_error(eventful):
    with pytest.raises(IntegrityError), transaction.atomic():
        eventful.errors.create(execution=eventful.errors.get().execution)


def test_a_stale_job_can_not_be_saved_over_its_position(eventful):
    with pytest.raises(TypeError, match="can't be saved"):
        eventful.save()


def test_deleting_a_job_deletes_its_history(eventful):
    eventful.delete()

    assert [model.objects.count() for model in HISTORY] == [0, 0, 0]
