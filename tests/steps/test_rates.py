"""`rate=`: the most items that start in a period."""

from datetime import timedelta
from itertools import pairwise
from time import monotonic

import pytest
from django.utils import timezone

from django_continuations.execution import runner
from django_continuations.execution.context import WorkerContext
from django_continuations.models import BatchJob
from django_continuations.steps.items import pace
from django_continuations.steps.items.options import Rate
from tests.steps.items import really_commits
from tests.steps.jobs import finish


def run_on_a_worker(job, *, early=False):
    with runner.new_token() as token:
        runner.execute(job.pk, WorkerContext(), token, early=early)
    job.refresh_from_db()


@really_commits
@pytest.mark.parametrize("options", [{}, {"atomic": True}, {"parallel": 4}], ids=str)
def test_items_start_no_faster_than_the_rate(item_step, options):
    starts, began = [], monotonic()
    job = item_step(lambda *args: starts.append(monotonic()), each=range(9), rate="40/s", **options)

    run_on_a_worker(job)
    assert (job.status, len(starts)) == ("succeeded", 9)
    assert max(starts) - began >= 8 / 40 - 0.005


@pytest.mark.parametrize("options", [{}, {"atomic": True}, {"parallel": 4}], ids=str)
@really_commits
def test_a_long_gap_gives_up_the_worker_and_holds_for_the_next_execution(item_step, options):
    seen = []
    job = item_step(lambda self, item, step: seen.append(item), each=[1, 2], rate="2/h", **options)

    for _ in range(2):
        run_on_a_worker(job, early=True)
        assert (job.waiting_for, job.progress.done, seen) == ("time", 1, [1])
        assert (
            timedelta(minutes=29)
            < job.run_after - timezone.now()
            <= timedelta(minutes=30, seconds=1)
        )
    assert finish(job).progress.done == 2


def test_shares_keep_to_the_rate_together(item_step):
    seen = []
    job = item_step(lambda self, n, step: seen.append(n), each=range(6), rate="1/m", partitions=3)

    run_on_a_worker(job)
    for share in BatchJob.objects.filter(parent_job=job):
        run_on_a_worker(share)
    assert seen == [0]


@pytest.mark.parametrize("shares", [1, 3])
def test_late_starts_never_crowd_a_period(monkeypatch, shares):
    now, free_at, starts = [0.0], [0.0], []
    monkeypatch.setattr(pace, "monotonic", lambda: now[0])

    def book(seconds, patience):
        start = max(now[0], free_at[0])
        free_at[0] = start + seconds
        return start - now[0]

    limits = [pace.RateLimit(Rate(50, 1), book, is_shared=shares > 1) for _ in range(shares)]
    while len(starts) < 500:
        delay = min(limit.delay() for limit in limits)
        now[0] += delay + (0.045 if len(starts) % 70 == 0 else 1e-9)
        starts += [now[0] for limit in limits if limit.try_start()]

    assert all(later - earlier >= 1 for earlier, later in zip(starts, starts[50:], strict=False))
    assert starts[-1] < 11
    assert all(a <= b for a, b in pairwise(starts))
