"""Deletes old finished jobs, with their history and their files."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from datetime import timedelta
from typing import Any

from django.apps import apps
from django.db import models, router
from django.db.models import Q, QuerySet
from django.utils import timezone

from django_continuations import db, file_cleanup, files
from django_continuations.models import (
    BatchJob,
    BatchJobError,
    BatchJobEvent,
    BatchJobExecution,
    Status,
)
from django_continuations.transitions.rows import BATCH, batches

DEFAULT_AGE = timedelta(days=90)
BATCH_SIZE = 200

RECORDS = (BatchJob, BatchJobExecution, BatchJobEvent, BatchJobError)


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
    pruned.uploads = file_cleanup.sweep(files.DATABASE_FOLDER, older_than, dry_run=dry_run)
    # Only on request: a file that looks stray may be that of another database on this storage.
    if include_stray_files:
        pruned.uploads += file_cleanup.sweep(files.STORAGE_FOLDER, older_than, dry_run=dry_run)
    return pruned


def _prune_batch(batch: QuerySet[Any], pruned: Pruned, *, dry_run: bool) -> None:
    # The filter is applied again under the lock, so a job that was just restarted drops out.
    # This lock, unlike a transition's, also holds off new rows that would refer to the job.
    ids = set(batch.select_for_update().values_list("id", flat=True))
    roots, running = _families(ids)
    # A share or child of a cancelled job runs on to its next checkpoint.
    ids -= {roots[pk] for pk in running}
    kept = ids & {roots[pk] for pk in _referred_to(list(roots))}
    if not dry_run:
        BatchJob.objects.filter(id__in=ids - kept).only("arguments", "parent_job").delete()
    pruned.jobs += len(ids - kept)
    pruned.referred_to += len(kept)


def referred_to(job_ids: Collection[int]) -> set[int]:
    """Return the jobs that a row refers to, or to whose descendants or history it does.

    In a transaction, no new row can refer to those descendants or that history until it ends.
    """
    roots, _ = _families(job_ids)
    return {roots[pk] for pk in _referred_to(list(roots))}


def _families(job_ids: Collection[int]) -> tuple[dict[int, int], list[int]]:
    """Map the jobs and their descendants to the job at the top, and list the running ones."""
    roots, running = {pk: pk for pk in job_ids}, []
    parents = list(job_ids)
    while parents:
        children = _locked(BatchJob.objects.filter(parent_job__in=parents[-BATCH:]))
        del parents[-BATCH:]
        for pk, parent, status in children.values_list("id", "parent_job", "status"):
            roots[pk] = roots[parent]
            parents.append(pk)
            if status == Status.RUNNING:
                running.append(pk)
    return roots, running


def _locked(rows: QuerySet[Any]) -> QuerySet[Any]:
    return rows.select_for_update() if db.connection().in_atomic_block else rows


def _referred_to(job_ids: Sequence[int]) -> Iterator[int]:
    for model in apps.get_models(include_auto_created=True):
        if model._meta.proxy or model in RECORDS:
            continue
        # No join, since a router may keep the rows in another database.
        rows = model._base_manager.using(router.db_for_write(model)).order_by()
        for record, column, condition in _links(model):
            for jobs in batches(job_ids):
                owners = _owners(record, jobs)
                for keys in batches(list(owners)):
                    found = rows.filter(condition, **{f"{column}__in": keys})
                    for key in found.values_list(column, flat=True).distinct():
                        yield owners[int(key)]


def _links(model: type[models.Model]) -> Iterator[tuple[Any, str, Q]]:
    """Yield each way in which a model can refer to a record: its column, and when it does."""
    for field in model._meta.local_fields:
        if isinstance(field, models.ForeignKey):
            record = field.target_field.model._meta.concrete_model
            if record in RECORDS:
                yield record, field.attname, Q()
    for private in model._meta.private_fields:
        generic: Any = private
        is_generic_key = generic.many_to_one and hasattr(generic, "ct_field")
        if is_generic_key and isinstance(
            model._meta.get_field(generic.fk_field),
            models.IntegerField | models.CharField | models.TextField,
        ):
            for record in RECORDS:
                yield record, generic.fk_field, _has_content_type(generic.ct_field, record)


def _has_content_type(field: str, record: type[models.Model]) -> Q:
    metas = [model._meta for model in apps.get_models() if issubclass(model, record)]
    return Q(
        *(
            Q((f"{field}__app_label", m.app_label), (f"{field}__model", m.model_name))
            for m in metas
        ),
        _connector=Q.OR,
    )


def _owners(record: Any, job_ids: Sequence[int]) -> dict[int, int]:
    """Map the keys of the jobs' rows in one table to their job."""
    if record is BatchJob:
        return {pk: pk for pk in job_ids}
    return dict(_locked(record.objects.filter(job__in=job_ids)).values_list("id", "job"))
