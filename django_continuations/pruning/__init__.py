"""Deletes old finished jobs, with their history and their files."""

from dataclasses import dataclass
from datetime import timedelta
from typing import Any

from django.db.models import QuerySet
from django.utils import timezone

from django_continuations import db
from django_continuations.models import BatchJob, Status
from django_continuations.pruning import references, uploads

DEFAULT_AGE = timedelta(days=90)
BATCH_SIZE = 200


@dataclass
class Pruned:
    jobs: int = 0
    # Jobs that were old enough, but are kept.
    referred_to: int = 0
    once_per: int = 0
    # Files that no job had.
    uploads: int = 0


def prune(
    older_than: timedelta = DEFAULT_AGE,
    *,
    job_type: str | None = None,
    include_failed: bool = False,
    include_once_per: bool = False,
    include_stray_files: bool = False,
    batch_size: int = BATCH_SIZE,
    dry_run: bool = False,
) -> Pruned:
    """Delete the jobs that succeeded or were cancelled at least ``older_than`` ago.

    A failed job can still be resumed, and a ``once_per`` job is all that keeps its work from
    being done again, so both stay unless asked for. One that another model refers to always stays.
    """
    if older_than < timedelta(0) or batch_size < 1:
        raise ValueError("older_than can't be negative, and batch_size must be at least 1.")
    statuses = [Status.SUCCEEDED, Status.CANCELLED, *([Status.FAILED] if include_failed else [])]
    old = BatchJob.objects.filter(
        status__in=statuses, parent_job=None, finished_at__lte=timezone.now() - older_than
    ).order_by("id")
    if job_type is not None:
        old = old.filter(type=job_type)
    pruned = Pruned()
    if not include_once_per:
        pruned.once_per = old.exclude(once_key=None).count()
        old = old.filter(once_key=None)

    last = 0
    while batch := list(old.filter(id__gt=last).values_list("id", flat=True)[:batch_size]):
        last = batch[-1]
        with db.transaction():
            _prune_batch(old.filter(id__in=batch), pruned, dry_run=dry_run)
    # Only on request: a file that looks stray may be that of another database on this storage.
    if include_stray_files:
        pruned.uploads = uploads.sweep(older_than, dry_run=dry_run)
    return pruned


def _prune_batch(batch: QuerySet[Any], pruned: Pruned, *, dry_run: bool) -> None:
    # The filter is applied again under the lock, so a job that was just restarted drops out.
    # This lock, unlike a transition's, also holds off new rows that would refer to the job.
    ids = set(batch.select_for_update().values_list("id", flat=True))
    # A share of a cancelled job runs on to its next checkpoint.
    running = BatchJob.objects.filter(parent_job__in=ids, status=Status.RUNNING)
    ids -= set(running.values_list("parent_job", flat=True))
    kept = references.referred_to(ids)
    if not dry_run:
        BatchJob.objects.filter(id__in=ids - kept).only("arguments", "parent_job").delete()
    pruned.jobs += len(ids - kept)
    pruned.referred_to += len(kept)
