"""Transitions that meet, each on a connection of its own."""

from contextlib import nullcontext
from functools import partial

import pytest
from django.db import connection, transaction

from django_continuations import InvalidTransitionError, db
from django_continuations.models import BatchJob, EventKind, SentEvent
from django_continuations.steps.checkpoint import Reason
from django_continuations.steps.waits import EventWait
from django_continuations.transitions import inbox, rows
from django_continuations.transitions.executions import Ending
from tests.support.waiting import wait_until
from tests.testapp.jobs.transitions import DuoPuppet, Puppet, SoloPuppet
from tests.testapp.models import Trace
from tests.transitions.driving import race, stored

ROUNDS = 6


@pytest.mark.parametrize("outer", [nullcontext, transaction.atomic])
def test_racing_calls_with_once_per_all_get_the_one_job(transactional_db, redis, outer):
    def start(period):
        with outer():
            job = Puppet.using(once_per=period).enqueue()
            # Losing the race must not have spoilt the caller's transaction.
            Trace.objects.create(label=period)
        return job

    for period in map(str, range(ROUNDS)):
        assert race(*[partial(start, period)] * 4) == [Puppet.objects.latest("pk")] * 4

    assert Puppet.objects.count() == redis.client.llen("rq:queue:default") == ROUNDS
    assert Trace.objects.count() == 4 * ROUNDS


def test_of_resumes_pressed_at_once_one_takes_effect(transactional_db, redis):
    job = Puppet.enqueue()
    for _ in range(ROUNDS):
        job.pause()
        redis.flush()

        results = race(*[stored(job).resume for _ in range(4)])

        assert sorted(type(result).__name__ for result in results) == [
            *["InvalidTransitionError"] * 3,
            "NoneType",
        ]
        assert redis.client.llen("rq:queue:default") == 1
    assert job.events.filter(kind="resumed").count() == ROUNDS


def test_one_message_delivered_to_several_workers_is_claimed_once(driver):
    for _ in range(ROUNDS):
        job = Puppet.enqueue()

        claims = race(*[partial(driver.claim, job)] * 4)

        assert [claim.execution for claim in claims if claim] == list(job.executions.all())
        assert job.executions.count() == 1


def test_several_sweeps_record_one_loss(driver):
    for _ in range(ROUNDS):
        claim = driver.claim(Puppet.enqueue())

        assert sorted(race(*[partial(driver.lose, claim)] * 4)) == [False, False, False, True]
        assert [event.kind for event in claim.job.events.all()] == ["lost"]


@pytest.mark.parametrize("job_type", [SoloPuppet, DuoPuppet])
def test_racing_claims_fill_the_slots_oldest_first(driver, job_type):
    waiting = [job_type.enqueue() for _ in range(ROUNDS * job_type.concurrency)]
    while waiting:
        claims = race(*[partial(driver.claim, job) for job in waiting[:5]])
        claims = [claim for claim in claims if claim is not None]

        assert not [claim for claim in claims if isinstance(claim, Exception)]
        assert [claim.job for claim in claims] == waiting[: job_type.concurrency]
        assert race(*[partial(driver.end, claim) for claim in claims]) == [None] * len(claims)
        del waiting[: len(claims)]


def test_a_job_that_asks_for_a_slot_as_it_is_freed_is_not_left_waiting(driver):
    holder = driver.claim(SoloPuppet.enqueue())
    for _ in range(ROUNDS):
        job = SoloPuppet.enqueue()

        ended, claim = race(partial(driver.end, holder), partial(driver.claim, job))

        assert ended is None
        assert stored(job).waiting_for == ("" if claim else "worker")
        holder = claim or driver.claim(job)


def test_shares_that_finish_at_the_same_instant_wake_their_parent_once(driver, redis):
    for _ in range(ROUNDS):
        jobs = [Puppet.enqueue(), Puppet.enqueue()]
        claims = [claim for job in jobs for claim in driver.share_out(job)]
        redis.flush()

        assert race(*[partial(driver.end, claim) for claim in claims]) == [None] * 4
        assert [stored(job).waiting_for for job in jobs] == ["worker", "worker"]
        assert redis.client.llen("rq:queue:default") == 2


@pytest.mark.parametrize(("action", "status"), [("pause", "paused"), ("cancel", "cancelled")])
def test_steering_parents_as_their_shares_end_never_deadlocks(driver, action, status):
    for _ in range(ROUNDS):
        jobs = [DuoPuppet.enqueue(), DuoPuppet.enqueue()]
        claims = [claim for job in jobs for claim in driver.share_out(job)]

        results = race(
            *[getattr(job, action) for job in jobs],
            *[partial(driver.end, claim) for claim in claims],
        )

        assert results == [None] * 6
        assert [(job.status, job.concurrency_slot) for job in map(stored, jobs)] == [
            (status, None)
        ] * 2


def test_a_cancel_that_meets_a_success_leaves_one_of_the_two(driver):
    for _ in range(ROUNDS):
        claim = driver.claim(job := Puppet.enqueue())

        cancelled, ended = race(partial(job.cancel, force=True), partial(driver.end, claim))

        (ending,) = claim.execution.events.all()
        assert (stored(job).status, ending.kind, type(cancelled), type(ended)) in [
            ("succeeded", "succeeded", InvalidTransitionError, type(None)),
            ("cancelled", "interrupted", type(None), AssertionError),
        ]


def test_an_event_or_a_wake_that_meets_the_way_into_a_wait_ends_it(driver):
    for number in range(ROUNDS):
        asking, sleeping = (driver.claim(Puppet.enqueue()) for _ in range(2))
        waits = (EventWait("go", f"place {number}"),)

        results = race(
            partial(
                driver.end,
                asking,
                Ending(EventKind.INTERRUPTED, Reason.AWAITING_EVENT, events=waits),
            ),
            partial(driver.end, sleeping, Ending(EventKind.INTERRUPTED, Reason.WAITING, wait=3600)),
            partial(stored(asking.job).send_event, "go"),
            stored(sleeping.job).wake,
        )

        assert results == [None] * 4
        assert [stored(claim.job).waiting_for for claim in (asking, sleeping)] == ["worker"] * 2


def test_waits_that_race_for_events_get_one_each(driver):
    job = driver.claim(Puppet.enqueue()).job
    for number in range(3):
        stored(job).send_event("go", number)

    answers = race(*[partial(inbox.take, job, "go", f"place {number}") for number in range(4)])

    assert sorted(answer.value for answer in answers if answer) == [0, 1, 2]
    assert SentEvent.objects.values("taken_by").distinct().count() == 3


@pytest.mark.databases("postgresql", "mariadb")
def test_a_process_frozen_in_a_transition_does_not_hold_the_job_for_ever(driver, monkeypatch):
    job = Puppet.enqueue()
    monkeypatch.setattr(rows, "IDLE_LIMIT_SECONDS", 1)
    locked = []

    def freeze():
        with rows.locked(job.pk):
            locked.append(True)
            wait_until(lambda: len(locked) == 2)

    def claim():
        wait_until(lambda: locked)
        try:
            return driver.claim(job)
        finally:
            locked.append(True)

    frozen, claimed = race(freeze, claim)

    assert db.is_transient(frozen)
    assert claimed.job.status == BatchJob.objects.get().status == "running"


@pytest.mark.databases("mariadb")
def test_the_limit_on_a_transition_ends_with_it(transactional_db):
    def note_limit():
        with connection.cursor() as cursor:
            cursor.execute("SELECT @@idle_transaction_timeout")
            limits.extend(cursor.fetchone())

    limits = []
    with rows.transaction():
        note_limit()
        transaction.on_commit(note_limit)
    with pytest.raises(BatchJob.DoesNotExist), rows.locked(0):
        pass
    note_limit()

    assert limits == [rows.IDLE_LIMIT_SECONDS, 0, 0]


@pytest.mark.databases("postgresql")
def test_steering_leaves_the_settings_of_a_callers_transaction_alone(transactional_db):
    job = Puppet.enqueue()
    with transaction.atomic(), connection.cursor() as cursor:
        job.pause()
        cursor.execute("SHOW idle_in_transaction_session_timeout")
        assert cursor.fetchone() == ("0",)
