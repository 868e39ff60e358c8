"""Which staff may do what to which jobs."""

from typing import Any

from django.contrib.auth import get_permission_codename
from django.db.models import Q, QuerySet

from django_continuations import registry
from django_continuations.models import BatchJob
from django_continuations.models.job import owner_key


def has(user: Any, verb: str, model: type[BatchJob]) -> bool:
    """Tell whether a user has one of a model's own permissions. To change includes to view."""
    opts = model._meta
    verbs = ("view", "change") if verb == "view" else (verb,)
    return any(user.has_perm(f"{opts.app_label}.{get_permission_codename(v, opts)}") for v in verbs)


def permitted_types(user: Any, verb: str) -> list[str]:
    """Return the job types for which a user has that permission of the type's own."""
    return [name for name, each in registry.startable().items() if has(user, verb, each)]


def may(user: Any, verb: str, job: BatchJob) -> bool:
    """Tell whether a user may "view", "change" or "delete" a job. Its owner may view it."""
    if verb == "view" and job.owner_key is not None and job.owner_key == owner_key(user):
        return True
    return has(user, verb, BatchJob) or has(user, verb, registry.find(job.type) or BatchJob)


def viewable(user: Any, jobs: QuerySet[Any]) -> QuerySet[Any]:
    """Keep those of the jobs that ``may`` lets a user view."""
    if has(user, "view", jobs.model) or has(user, "view", BatchJob):
        return jobs
    return jobs.filter(
        Q(owner_key=owner_key(user) or "") | Q(type__in=permitted_types(user, "view"))
    )
