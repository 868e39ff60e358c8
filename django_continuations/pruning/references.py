"""Finds the jobs that a project's own rows point at."""

from collections.abc import Collection, Iterator, Sequence
from typing import Any

from django.apps import apps
from django.db import models, router
from django.db.models import Q

from django_continuations import db
from django_continuations.models import BatchJob, BatchJobError, BatchJobEvent, BatchJobExecution

RECORDS = (BatchJob, BatchJobExecution, BatchJobEvent, BatchJobError)
CHUNK = 900


def referred_to(job_ids: Collection[int]) -> set[int]:
    """Return the jobs that a row refers to, or to whose shares or history it does.

    In a transaction, no new row can refer to those shares or that history until it ends.
    """
    shares = _locked(BatchJob.objects.filter(parent_job__in=job_ids))
    parents = dict(shares.values_list("id", "parent_job"))
    return {parents.get(pk, pk) for pk in _referred_to([*job_ids, *parents])}


def _locked(rows: models.QuerySet[Any]) -> models.QuerySet[Any]:
    return rows.select_for_update() if db.connection().in_atomic_block else rows


def _referred_to(job_ids: Sequence[int]) -> Iterator[int]:
    for model in apps.get_models(include_auto_created=True):
        if model._meta.proxy or model in RECORDS:
            continue
        # No join, since a router may keep the rows in another database.
        rows = model._base_manager.using(router.db_for_write(model)).order_by()
        for record, column, condition in _links(model):
            for jobs in _chunks(job_ids):
                owners = _owners(record, jobs)
                for keys in _chunks(list(owners)):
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


def _chunks(keys: Sequence[int]) -> Iterator[Sequence[int]]:
    return (keys[start : start + CHUNK] for start in range(0, len(keys), CHUNK))
