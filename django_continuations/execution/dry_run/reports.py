"""What a dry run would have changed, as it is stored with each job and as it is shown."""

from collections import Counter
from dataclasses import dataclass, field
from typing import Any, NamedTuple, Self

from django.db.models import F, Q

from django_continuations.execution.dry_run.connection import RowCounts
from django_continuations.models import BatchJob
from django_continuations.transitions import rows

SAMPLE_SIZE = 20


class TableWrites(NamedTuple):
    table: str
    inserted: int
    updated: int
    deleted: int


class Change(NamedTuple):
    """A field that ``save=`` would have written. All of it is text, with secrets masked."""

    step: str
    item: str
    field: str
    old: str
    new: str


@dataclass
class Report:
    written: RowCounts = field(default_factory=Counter)
    changes: list[Change] = field(default_factory=list)

    @property
    def tables(self) -> list[TableWrites]:
        return [
            TableWrites(table, *(self.written[table, kind] for kind in TableWrites._fields[1:]))
            for table in sorted({table for table, _ in self.written})
        ]

    @property
    def has_full_sample(self) -> bool:
        return len(self.changes) >= SAMPLE_SIZE

    def add_change(self, change: Change) -> None:
        if not self.has_full_sample and change not in self.changes:
            self.changes.append(change)

    def add_stored(self, stored: dict[str, Any] | None) -> Self:
        stored = stored or {}
        self.written.update({(table, kind): n for table, kind, n in stored.get("written", ())})
        for change in stored.get("changes", ()):
            self.add_change(Change(*change))
        return self

    def stored(self) -> dict[str, Any]:
        written = [[*key, count] for key, count in self.written.items()]
        return {"written": written, "changes": [list(change) for change in self.changes]}


def report(job: BatchJob) -> Report:
    """Add up the reports of a dry run and of all its shares and children."""
    whole, left = Report().add_stored(job.dry_run_report), [job.pk]
    # Not those that a restart has left behind.
    is_share = Q(parent_step_name=None, run_key=F("parent_job__run_key"))
    current = BatchJob.objects.filter(is_share | Q(parent_step_index__isnull=False)).order_by("id")
    while ids := left[: rows.BATCH]:
        del left[: rows.BATCH]
        for pk, stored in current.filter(parent_job__in=ids).values_list("id", "dry_run_report"):
            whole.add_stored(stored)
            left.append(pk)
    return whole
