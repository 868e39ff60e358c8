"""What an execution in a partitioned step learns from the rest of its family."""

from collections.abc import Callable
from contextlib import suppress
from time import monotonic
from typing import Any

from django.core.exceptions import SynchronousOnlyOperation
from django.db.models import Sum

from django_continuations.db import Clock
from django_continuations.execution.pacing import TICK_SECONDS
from django_continuations.models import BatchJob, Status
from django_continuations.models.job import counts_of
from django_continuations.models.progress import Progress
from django_continuations.sources.base import Plan, Source
from django_continuations.steps.checkpoint import StepProgress
from django_continuations.transitions import children, rows


class Sharing:
    def __init__(self, job: BatchJob, prove_ownership: Callable[[], None]) -> None:
        self._job = job
        self._prove_ownership = prove_ownership
        self._skips_of_others, self._skips_counted_at = 0, float("-inf")

    def finished(self, step: str) -> tuple[StepProgress, dict[str, int]] | None:
        if not self._job.is_shared_out or self._job.share_step != step:
            return None
        finished = (
            children.of_current_step(self._job)
            .filter(status=Status.SUCCEEDED)
            .defer("arguments", "state")
        )
        progress = [share.progress for share in finished]
        if len(progress) < self._job.share_count:
            return None
        joint = Progress.combined(progress)
        return StepProgress(step, joint.done, joint.total, joint.seconds), counts_of(
            self._job, step
        )

    def plan(self, loop: int | str, source: Source[Any]) -> Plan:
        parent_id, name = self._job.parent_job_id, repr(loop)
        assert parent_id is not None
        plans = BatchJob.objects.values_list("share_plans", flat=True).get(pk=parent_id)
        if name not in plans:
            split = [list(plan) for plan in source.split(self._job.share_count)]
            with rows.locked(parent_id) as parent:
                self._prove_ownership()
                plans = {name: split, **parent.share_plans}
                rows.change(parent, share_plans=plans)
        return Plan(*plans[name][self._job.share_index])

    def book_starts(self, step: str, seconds: float, patience: float) -> float:
        job = self._job
        row = BatchJob.objects.filter(pk=job.parent_job_id if job.is_share else job.pk)
        with rows.transaction():
            now, booking = rows.for_update(row).values_list(Clock(), "rate_booking").get()
            start: float = max(now, (booking or {}).get(step, now))
            if start - now <= patience:
                row.update(rate_booking={step: start + seconds})
        return float(start - now)

    def skips_of_others(self) -> int:
        # They save no more often than this, so a query for each bad item would learn no more.
        if self._job.is_share and monotonic() - self._skips_counted_at > TICK_SECONDS:
            # Inside an async item, the latest count must do.
            with suppress(SynchronousOnlyOperation):
                others = children.siblings(self._job).aggregate(count=Sum("skip_count"))
                self._skips_of_others, self._skips_counted_at = others["count"] or 0, monotonic()
        return self._skips_of_others
