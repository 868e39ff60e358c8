"""Any order of claims, endings and steering leaves the rows as the model says."""

from copy import copy
from dataclasses import replace
from datetime import timedelta

import pytest
from django.db import OperationalError
from django.utils import timezone
from hypothesis import HealthCheck, settings
from hypothesis import strategies as st
from hypothesis.stateful import (
    RuleBasedStateMachine,
    initialize,
    invariant,
    precondition,
    rule,
    run_state_machine_as_test,
)

from django_continuations import Interrupt, InvalidTransitionError
from django_continuations.broker import messages
from django_continuations.models import BatchJob, BatchJobEvent, BatchJobExecution, EventKind
from django_continuations.models.choices import ENDINGS
from django_continuations.steps.checkpoint import Reason
from django_continuations.transitions import enqueue
from django_continuations.transitions.executions import Ending
from tests.support.variants import variant
from tests.testapp.jobs.transitions import DuoPuppet, Puppet, SoloPuppet
from tests.transitions import model
from tests.transitions.driving import SHARING, SUCCESS, Driver

HOUR = timedelta(hours=1)
ENDS = {
    "success": SUCCESS,
    "stop": Ending(EventKind.INTERRUPTED, Reason.STOPPING),
    "wait": Ending(EventKind.INTERRUPTED, Reason.WAITING, wait=HOUR.total_seconds()),
    "bug": Ending(EventKind.FAILED, error=ValueError("A bug.")),
    "transient": Ending(EventKind.FAILED, error=OperationalError("The connection dropped.")),
    "sharing": SHARING,
}
picks = st.integers(0, 11)


class Transitions(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.driver = Driver()
        # For each of the model's jobs, an instance that is as old as the row.
        self.instances = {}
        self.claims = {}
        self.replaced = []

    def teardown(self):
        self.driver.close()
        BatchJob.objects.all().delete()

    def pick(self, number, condition):
        jobs = [job for job in self.instances if condition(job)]
        return jobs[number % len(jobs)] if jobs else None

    @initialize(
        job_type=st.sampled_from([SoloPuppet, DuoPuppet, Puppet]),
        delays=st.lists(st.sampled_from([None, None, HOUR]), min_size=1, max_size=3),
    )
    def enqueue(self, job_type, delays):
        rivals = []
        for delay in delays:
            job = model.Job(rivals, job_type.concurrency, waits_for="time" if delay else "")
            rivals.append(job)
            self.instances[job] = job_type.using(run_after=delay).enqueue()

    @rule(number=picks)
    def deliver_any_message(self, number):
        """Stale and doubled ones, too."""
        self.deliver(self.pick(number, lambda job: True))

    @rule()
    def deliver_all_messages(self):
        for job in self.instances:
            self.deliver(job)

    def deliver(self, job):
        claim = self.driver.claim(self.instances[job])
        assert (claim is not None) == job.claim()
        if claim:
            self.claims[job] = claim

    @precondition(lambda self: any(job.waits_for == "time" for job in self.instances))
    @rule()
    def let_time_pass(self):
        BatchJob.objects.exclude(run_after=None).update(run_after=timezone.now() - HOUR)
        enqueue.send_anew(BatchJob.objects.exclude(wake_at=None), 100)
        for job in self.instances:
            if job.waits_for == "time":
                job.waits_for = ""

    @precondition(lambda self: self.claims)
    @rule(number=picks)
    def advance(self, number):
        job = self.pick(number, self.claims.__contains__)
        job.advance()
        self.driver.save(self.claims[job], job.cursor)

    @precondition(lambda self: self.claims)
    @rule(number=picks, how=st.sampled_from([*ENDS, "lost"]), times=st.integers(1, 3))
    def end(self, number, how, times):
        """Often in a row, to reach the limits on crashes and retries."""
        job = self.pick(number, self.claims.__contains__)
        self.end_once(job, how)
        for _ in range(times - 1 if how in ("lost", "transient") else 0):
            self.let_time_pass()
            self.deliver(job)
            if job in self.claims:
                self.end_once(job, how)

    @precondition(lambda self: any(not job.parent for job in self.claims))
    @rule(number=picks)
    def share_out_and_deliver(self, number):
        self.end_once(
            self.pick(number, lambda job: job in self.claims and not job.parent), "sharing"
        )
        self.deliver_all_messages()

    def end_once(self, job, how):
        has_work_left = any(share.status != "succeeded" for share in job.shares)
        if (how == "sharing" and job.parent) or (how == "success" and has_work_left):
            return
        claim = self.claims.pop(job)
        self.replaced.append(claim)
        if how == "lost":
            assert self.driver.lose(claim)
        else:
            self.driver.save(claim, job.cursor, advanced=job.advanced)
            self.driver.end(claim, replace(ENDS[how], advanced=job.advanced))
        job.end(how)
        if job.shares:
            self.instances.update(zip(job.shares, claim.job.shares("work"), strict=True))

    @precondition(lambda self: self.replaced)
    @rule(number=picks)
    def act_as_a_replaced_execution(self, number):
        claim = self.replaced[-1 - number % len(self.replaced)]
        with pytest.raises(Interrupt):
            self.driver.save(claim, -1)
        assert not self.driver.lose(claim)

    @rule(number=picks, action=st.sampled_from(["pause", "resume"]))
    def pause_or_resume(self, number, action):
        self.steer(number, action)

    @rule(
        number=picks, action=st.sampled_from(["resume", "cancel", "restart"]), force=st.booleans()
    )
    def cancel_or_revive(self, number, action, force):
        self.steer(number, action, **({"force": force} if action == "cancel" else {}))

    def steer(self, number, action, **options):
        job = self.pick(number, lambda job: not job.parent)
        # A copy, since steering refreshes the instance.
        stale = copy(self.instances[job])
        if not job.allows(action):
            with pytest.raises(InvalidTransitionError):
                getattr(stale, action)(**options)
            return
        getattr(stale, action)(**options)
        getattr(job, action)(**options)
        assert stale.status == job.status
        for each in list(self.instances):
            if each in self.claims and each.status != "running":
                self.replaced.append(self.claims.pop(each))
            if each.parent and each not in each.parent.shares:
                del self.instances[each]

    @invariant()
    def rows_agree_with_the_model(self):
        rows = BatchJob.objects.in_bulk()
        for job, instance in self.instances.items():
            row = rows.pop(instance.pk)
            assert (row.status, row.requested_status) == (job.status, job.requested)
            assert (row.cursor, row.concurrency_slot is not None) == (job.cursor, job.has_slot)
            assert (row.finished_at is None) == (job.status in (*model.GOING, "paused"))
            assert (row.heartbeat_at is not None) == (job.status == "running")
            assert (row.wake_at is not None) == (row.waiting_for in ("time", "retry"))
            assert (row.wake_at is not None) == (
                job.status == "enqueued" and job.waits_for == "time"
            )
            assert (row.waiting_for == "shares") == (job.waits_for == "shares")
            assert (row.message_sent_at is not None) == (row.waiting_for == "worker")
            # No job that could run is left without a message.
            assert row.waiting_for == "worker" or not (job.is_ready and job.has_its_turn)
        # What is left are the shares from before a restart.
        assert {row.status for row in rows.values()} <= {"cancelled", "succeeded"}

    @invariant()
    def only_the_owners_executions_have_no_ending(self):
        endings = BatchJobEvent.objects.filter(kind__in=ENDINGS)
        ended = list(endings.values_list("execution", flat=True))
        going = [claim.execution.pk for claim in self.claims.values()]
        assert sorted(ended + going) == list(BatchJobExecution.objects.values_list("pk", flat=True))


@pytest.mark.timeout(300)
@pytest.mark.parametrize("examples", [10, variant(25)])
def test_transitions_follow_the_model(db, examples):
    seeded = settings(
        derandomize=True,
        database=None,
        deadline=None,
        max_examples=examples,
        stateful_step_count=40,
        suppress_health_check=list(HealthCheck),
    )
    with messages.muted():
        run_state_machine_as_test(Transitions, settings=seeded)
