"""What must hold once the faults are over. Each check yields the problems that it finds."""

import re
from collections import Counter, defaultdict
from datetime import timedelta
from itertools import groupby, pairwise

from django.db.models import Count, Q, Sum

from django_continuations.models import BatchJob, BatchJobError, BatchJobEvent, EventKind, Status
from django_continuations.models.choices import ENDINGS
from tests.faults.workload import ACCOUNTS, TRANSIENT
from tests.testapp.jobs.bank import (
    WAIT_SECONDS,
    ApprovedTransfers,
    Banking,
    DelegatedTransfers,
    LimitedTransfers,
)
from tests.testapp.jobs.cards import BONUS, Crediting, ItemBonuses
from tests.testapp.models.bank import BankAccount, BankCard, BankNote, BankPosting, BankTransfer

EXPECTED_ERRORS = {*TRANSIENT, "ExecutionLostError", "ShareFailedError"}


def problems():
    yield from repeated_transfers()
    yield from missed_transfers()
    yield from wrong_balances()
    yield from wrong_points()
    yield from interleaved_postings()
    yield from unexpected_errors()
    jobs = list(BatchJob.objects.order_by("pk").prefetch_related("executions", "events"))
    for job in jobs:
        if job.status != Status.SUCCEEDED:
            yield f"{job} did not succeed: it is {job.status} {job.waiting_for}".strip()
            continue
        for check in (_executions, _steps, _state, _counts, _waits, _pauses):
            yield from (f"{job}: {problem}" for problem in check(job))
    yield from _concurrency([job for job in jobs if isinstance(job, LimitedTransfers)])


def repeated_transfers():
    counts = BankPosting.objects.values_list("transfer").annotate(times=Count("pk"))
    for transfer, times in counts.filter(times__gt=1):
        yield f"Transfer {transfer} happened {times} times"


def missed_transfers():
    missed = BankTransfer.objects.filter(postings=None).values_list("batch")
    for batch, number in missed.annotate(Count("pk")):
        yield f"{number} transfers of batch {batch} never happened"


def wrong_balances():
    expected = Counter()
    for payer, payee, amount in BankTransfer.objects.values_list("payer", "payee", "amount"):
        expected[payer] -= amount
        expected[payee] += amount
    for account in BankAccount.objects.all():
        if account.balance != expected[account.pk]:
            yield f"{account} holds {account.balance}, not {expected[account.pk]}"


def wrong_points():
    """Each card has had its bonus once, and every write of the site's has lasted."""
    edits = Counter(BankNote.objects.filter(kind="edited").values_list("card_id", flat=True))
    deleted = dict(BankNote.objects.filter(kind="deleted").values_list("card_id", "points"))
    for card in BankCard.objects.all():
        expected = edits[card.pk] + (0 if card.is_faulty else BONUS)
        if card.pk in deleted:
            yield f"{card} of batch {card.batch} came back after it was deleted"
        elif card.points != expected:
            yield f"{card} of batch {card.batch} has {card.points} points, not {expected}"
    for card_id, points in deleted.items():
        if points - edits[card_id] not in (0, BONUS):
            yield f"Card {card_id} had {points} points after {edits[card_id]} edits"


def live_executions_lost(excuses, logs):
    """Find each lost execution whose worker was not killed, frozen or cut off during it."""
    for event in BatchJobEvent.objects.filter(kind=EventKind.LOST).select_related("execution"):
        execution = event.execution
        # A fault takes a moment to land, and may then find the next execution.
        began = execution.started_at - timedelta(seconds=1)
        times = [when for name, when in excuses if name == execution.worker_name]
        log = logs[execution.worker_name]
        has_given_up = f"Job {event.job_id} is left for a sweep" in log
        if not has_given_up and not any(began < when < event.created_at for when in times):
            problem = f"{execution} was declared lost, though {execution.worker_name} was alive"
            yield "\n".join([problem, *re.findall(r"^[\w.]+Error: .*", log, re.MULTILINE)[-5:]])


def interleaved_postings():
    """Find overlaps from the work itself, whatever the history says."""
    postings = BankPosting.objects.order_by("job_id", "pk").values_list("job_id", "execution_token")
    for (job_id, _), stretches in Counter(owner for owner, _ in groupby(postings)).items():
        if stretches > 1:
            yield f"An execution of job {job_id} committed work after its successor had"


def unexpected_errors():
    for error in BatchJobError.objects.exclude(exception_class__in=EXPECTED_ERRORS):
        yield f"Job {error.job_id} raised an error that no fault explains: {error}"


def _executions(job):
    events = defaultdict(list)
    for event in job.events.all():
        events[event.execution_id].append(event)
    for execution in job.executions.all():
        kinds = [event.kind for event in events[execution.pk]]
        if sum(kind in ENDINGS for kind in kinds) != 1:
            yield f"execution {execution.pk} has not exactly one ending: {kinds}"
        elif kinds[-1] not in ENDINGS:
            yield f"execution {execution.pk} has an event after its end: {kinds}"
    for (earlier, ending), (later, _) in pairwise(_spans(job)):
        if later.started_at < ending.created_at or events[later.pk][0].pk < ending.pk:
            yield f"executions {earlier.pk} and {later.pk} overlap"
    endings = [ending.kind for _, ending in _spans(job)]
    if endings[-1:] != [EventKind.SUCCEEDED] or EventKind.SUCCEEDED in endings[:-1]:
        yield f"its executions ended as {endings}"


def _steps(job):
    names = [job.share_step] if job.is_share else job.step_names()
    marks = (EventKind.STEP_STARTED, EventKind.STEP_COMPLETED)
    found, current = [], None
    for event in job.events.all():
        if event.kind in marks:
            found.append((event.kind, event.step))
            current = event.step if event.kind == EventKind.STEP_STARTED else None
        elif event.kind == EventKind.STEP_RESUMED and event.step != current:
            yield f"step {event.step!r} was resumed while the open step was {current!r}"
    if found != [(kind, name) for name in names for kind in marks]:
        yield f"its steps did not each start and complete once, in order: {found}"


def _state(job):
    if job.parent_job_id or not isinstance(job, Banking):
        return
    transfers = BankTransfer.objects.filter(batch=job.arguments["batch"])
    expected = {**transfers.aggregate(counted=Count("pk"), moved=Sum("amount")), "closed": 1}
    if isinstance(job, ApprovedTransfers):
        expected["approvals"] = list(range(job.APPROVALS))
    if job.state != expected:
        yield f"its state is {job.state}, not {expected}"
    below = ACCOUNTS if isinstance(job, DelegatedTransfers) else getattr(job, "PARTITIONS", 0)
    if (found := job.share_jobs.count()) != below:
        yield f"it has {found} shares or children, not {below}"


def _counts(job):
    if job.parent_job_id or not isinstance(job, Crediting):
        return
    batch = {"batch": job.arguments["batch"]}
    credited = sum(
        rows.filter(**batch, points__gte=BONUS).count()
        for rows in (BankCard.objects, BankNote.objects.filter(kind="deleted"))
    )
    if job.counts != {"credited": credited}:
        yield f"its counts are {job.counts}, though it credited {credited} cards"
    faulty = BankCard.objects.filter(**batch, is_faulty=True).count()
    skips = BatchJobEvent.objects.filter(Q(job=job) | Q(job__parent_job=job), kind="item_skipped")
    if isinstance(job, ItemBonuses) and skips.count() != faulty:
        yield f"it lists {skips.count()} skips for {faulty} faulty cards"


def _waits(job):
    for (_, ending), (later, _) in pairwise(_spans(job)):
        waited = later.started_at - ending.created_at
        if (
            isinstance(job, Banking)
            and ending.reason == "waiting"
            and waited < timedelta(seconds=WAIT_SECONDS)
        ):
            yield f"execution {later.pk} began after a wait of only {waited}"


def _pauses(job):
    steering = [
        event for event in job.events.all() if event.kind in (EventKind.PAUSED, EventKind.RESUMED)
    ]
    for event, following in pairwise(steering):
        for execution in job.executions.all() if event.kind == EventKind.PAUSED else ():
            if event.created_at < execution.started_at < following.created_at:
                yield f"execution {execution.pk} began while the job was paused"


def _concurrency(jobs):
    changes = [
        change
        for job in jobs
        for execution, ending in _spans(job)
        for change in ((execution.started_at, 1), (ending.created_at, -1))
    ]
    running = 0
    for moment, change in sorted(changes):
        running += change
        if running > LimitedTransfers.concurrency:
            yield f"{running} jobs of a limited type were running at {moment}"


def _spans(job):
    """Return each execution that has ended, with its ending."""
    endings = {event.execution_id: event for event in job.events.all() if event.kind in ENDINGS}
    return [(each, endings[each.pk]) for each in job.executions.all() if each.pk in endings]
