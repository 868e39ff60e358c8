"""Keeps jobs coming, and stands in for the person who pauses and resumes them."""

import random
import time
from collections import Counter
from contextlib import suppress
from itertools import count, cycle, islice

from django.db.models import OuterRef, Subquery

from django_continuations import InvalidTransitionError, db
from django_continuations.models import BatchJob, BatchJobExecution, Status
from tests.testapp.jobs import bank, cards
from tests.testapp.models.bank import BankAccount, BankCard, BankNote, BankTransfer

TYPES = [
    bank.PlainTransfers,
    bank.ApprovedItemTransfers,
    bank.DelegatedItemTransfers,
    bank.ForkingTransfers,
    bank.PartitionedTransfers,
    bank.LimitedTransfers,
    bank.NestedTransfers,
    bank.LimitedTransfers,
    bank.ApprovedTransfers,
    bank.DelegatedTransfers,
    bank.HandCursorTransfers,
    bank.WaitingTransfers,
    bank.AtomicStepTransfers,
]
SAVE = {"save": ["points"]}
# Each type with its arguments: loops, and item steps in each combination that is exactly once.
CARD_JOBS = [
    *((cards.LoopBonuses, {"size": size}) for size in (0, 5)),
    *(
        (cards.ItemBonuses, {"options": writing | pacing | sharing, "is_async": is_async})
        for writing, is_async in [
            ({"atomic": True}, False),
            ({"atomic": True, **SAVE}, False),
            (SAVE, False),
            ({"parallel": 4, **SAVE}, False),
            ({"parallel": 4, **SAVE}, True),
        ]
        for pacing in ({}, {"rate": "40/s"})
        for sharing in ({}, {"partitions": 2, "isolated": True})
    ),
]
CARDS = 50
ACCOUNTS = 5
# What a dropped connection or a lock that timed out may be reported as.
TRANSIENT = {"OperationalError", "InterfaceError", "InternalError"}


class Workload:
    def __init__(self, seed, *, with_cards=True):
        self._random = random.Random(f"jobs {seed}")
        self._types = islice(cycle(TYPES), (seed - 1) % len(TYPES), None)
        self._card_jobs = cycle(self._random.sample(CARD_JOBS, len(CARD_JOBS)))
        self._with_cards = with_cards
        self._batches = count()
        self._resume_at = {}
        self.resumed_failures = Counter()
        # Jobs that failed for no reason that the design allows.
        self.abandoned = set()

    def unfinished(self):
        jobs = BatchJob.objects.filter(parent_job=None).exclude(status=Status.SUCCEEDED)
        return jobs.exclude(pk__in=self.abandoned).order_by("pk")

    def running(self):
        """Return the running jobs by the name of their worker."""
        latest = BatchJobExecution.objects.filter(job=OuterRef("pk")).order_by("-pk")
        jobs = BatchJob.objects.filter(status=Status.RUNNING)
        named = jobs.annotate(
            execution_id=Subquery(latest.values("pk")[:1]),
            worker=Subquery(latest.values("worker_name")[:1]),
        )
        return {job.worker: job for job in named.order_by("execution_id")}

    def top_up(self, size):
        for _ in range(size - self.unfinished().count()):
            if (batch := next(self._batches)) % 2 and self._with_cards:
                self._enqueue_bonuses(*next(self._card_jobs), batch)
            else:
                self._enqueue_transfers(next(self._types), batch)

    def pause(self, job, seconds):
        """Pause a job or, given none, the newest one, wherever it stands."""
        job = (job.parent_job or job) if job else self.unfinished().last()
        if job:
            self._resume_at[job.pk] = time.monotonic() + seconds
            with suppress(InvalidTransitionError):
                job.pause()

    def attend(self):
        """Send events, and resume each pause that has lasted its time and each allowed failure."""
        for job in self.unfinished():
            # Some events come early, and some find the job waiting or on its way there.
            chance = 0.5 if job.awaited_event_names else 0.1
            is_near = job.current_step == "move" and self._random.random() < chance
            if isinstance(job, bank.ApprovedTransfers) and is_near:
                self._approve(job)
            if job.status == Status.FAILED:
                self._resume_failed(job)
            elif (
                Status.PAUSED in (job.status, job.requested_status)
                and self._resume_at.get(job.pk, float("inf")) <= time.monotonic()
            ):
                with suppress(InvalidTransitionError):
                    job.resume()

    def _resume_failed(self, job):
        causes = [_allowed_cause(each) for each in job.share_jobs.filter(status=Status.FAILED)]
        if job.errors.last().exception_class != "ShareFailedError":
            causes.append(_allowed_cause(job))
        if causes and all(causes):
            job.resume()
            self.resumed_failures.update(causes)
        else:
            self.abandoned.add(job.pk)

    def _approve(self, job):
        notes = BankNote.objects.filter(batch=job.arguments["batch"], kind="approved")
        with db.transaction():
            if (number := notes.count()) < job.APPROVALS:
                job.send_event("approval", number)
                BankNote.objects.create(batch=job.arguments["batch"], kind="approved")

    def _enqueue_bonuses(self, job_type, arguments, batch):
        with db.transaction():
            BankCard.objects.bulk_create(
                BankCard(batch=batch, is_faulty=number % 20 == 7) for number in range(CARDS)
            )
            job_type.enqueue(batch, **arguments)

    def _enqueue_transfers(self, job_type, batch):
        with db.transaction():
            accounts = [BankAccount.objects.create(batch=batch) for _ in range(ACCOUNTS)]
            pairs = [self._random.sample(accounts, 2) for _ in range(self._random.randint(20, 50))]
            BankTransfer.objects.bulk_create(
                BankTransfer(
                    batch=batch, payer=payer, payee=payee, amount=self._random.randint(1, 20)
                )
                for payer, payee in pairs
            )
            job_type.enqueue(batch)


def _allowed_cause(job):
    """Say why a failed job needs a person, if its history bears that out."""
    latest = list(job.executions.order_by("-pk")[:3])
    if [execution.outcome for execution in latest] == ["lost"] * 3:
        return "after three lost executions in a row"
    errors = [error.exception_class for error in job.errors.order_by("-pk")[: job.max_retries + 1]]
    if len(errors) > job.max_retries == job.retry_count and set(errors) <= TRANSIENT:
        return "after retries ran out on database errors"
    return None
