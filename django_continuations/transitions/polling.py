"""Jobs that call ``step.wait()`` again and again, and get no further."""

from datetime import datetime

from django.db.models import ForeignObjectRel

from django_continuations.models import BatchJob, BatchJobEvent, BatchJobExecution, EventKind
from django_continuations.models.choices import ENDINGS
from django_continuations.steps.checkpoint import Reason

# How many of the executions that only waited are kept, after the first.
KEPT_EXECUTIONS = 20

_WAITED = {"kind": EventKind.INTERRUPTED, "reason": Reason.WAITING}


def note_wait(job: BatchJob) -> datetime | None:
    """Return a locked job's ``no_progress_since``, as it is about to wait with no progress made."""
    if job.no_progress_since:
        _trim(job, job.no_progress_since)
        return job.no_progress_since
    # One wait, however long, is no sign of trouble.
    turns = job.events.filter(kind__in=[*ENDINGS, EventKind.RESUMED, EventKind.RESTARTED])
    last = turns.values("kind", "reason", "created_at").last()
    return last["created_at"] if last and _WAITED.items() <= last.items() else None


def _trim(job: BatchJob, since: datetime) -> None:
    reasons = (Reason.WAITING, Reason.GIVING_WAY)
    waits = job.events.filter(created_at__gt=since, reason__in=reasons).order_by("-id")
    old = set(waits.values_list("execution", flat=True)[KEPT_EXECUTIONS - 1 : KEPT_EXECUTIONS * 2])
    if not old:
        return
    skips = job.events.filter(execution__in=old, kind=EventKind.ITEM_SKIPPED)
    old -= set(skips.values_list("execution", flat=True))
    # The project's own rows must be neither deleted with one nor left pointing at nothing.
    for model, path in ((BatchJobExecution, ""), (BatchJobEvent, "__execution")):
        for relation in model._meta.get_fields(include_hidden=True):
            if not isinstance(relation, ForeignObjectRel):
                continue
            referrer, lookup = relation.related_model, relation.field.name + path
            if referrer._meta.app_label != model._meta.app_label:
                rows = referrer._base_manager.filter(**{f"{lookup}__in": old})
                old -= set(rows.values_list(lookup, flat=True))
    BatchJobExecution.objects.filter(pk__in=old).delete()
