"""An execution's events and child jobs."""

from collections import defaultdict
from copy import copy
from datetime import datetime
from typing import Any

from django_continuations import arguments
from django_continuations.exceptions import InvalidValueError
from django_continuations.models import BatchJob, EventKind, Status
from django_continuations.steps.checkpoint import Reason
from django_continuations.steps.waits import Answer, Child, EventWait
from django_continuations.transitions import children, inbox, rows


class Family:
    def __init__(self, job: BatchJob) -> None:
        self.job = job
        self._joining_step = job.joining_step_index
        # Only these can have children, so other steps end without a query.
        self._steps_with_children = {job.steps_done} if job.current_step else set()
        # The keys of earlier children that this execution has asked for with the same arguments.
        self._asked_again: set[str | None] = set()

    def answer(self, wait: EventWait, *, may_take: bool) -> Answer | None:
        return (inbox.take if may_take else inbox.recall)(self.job, wait.name, wait.place)

    def is_joining(self, step_index: int) -> bool:
        return step_index == self._joining_step

    def has_unfinished_children(self, step_index: int) -> bool:
        if step_index not in self._steps_with_children:
            return False
        unfinished = BatchJob.objects.filter(
            parent_job=self.job.pk, parent_step_index=step_index
        ).exclude(status=Status.SUCCEEDED)
        return unfinished.exists()

    def begin_joining(self, step_index: int) -> None:
        BatchJob.objects.filter(pk=self.job.pk).update(joining_step_index=step_index)

    def start(self, step: str, step_index: int, wanted: list[Child]) -> None:
        """Insert children, in the transaction of a save, unless an earlier one has."""
        self._steps_with_children.add(step_index)
        wanted = self._without_repeats(wanted)
        # Copies, since the transaction may roll back and be tried again.
        jobs = [copy(child.job) for child in wanted]
        children.create_children(self.job, step, step_index, jobs)
        for child, job in zip(wanted, jobs, strict=True):
            if child.once_per is not None and job.pk is None:
                self._check_once_per_holder(child, step_index)

    def _without_repeats(self, wanted: list[Child]) -> list[Child]:
        """Leave out the calls that have started a child before, with whatever arguments."""
        batches = list(rows.batches([child.job for child in wanted]))
        keys_by_call = defaultdict(set)
        for batch in batches:
            of_calls = BatchJob.objects.filter(
                parent_call_key__in=[job.parent_call_key for job in batch]
            )
            for call, key in of_calls.values_list("parent_call_key", "once_key"):
                keys_by_call[call].add(key)
        if not keys_by_call:
            return wanted
        keys = {key for batch in batches for _, key in children.taken_keys(batch)}
        self._asked_again |= keys

        def is_repeat(child: Child) -> bool:
            left = keys_by_call[child.job.parent_call_key]
            if child.once_per is None:
                left = set() if child.job.once_key in keys else left - self._asked_again
            else:
                left = left & {child.job.once_key}
            for key in left:
                self._refuse_other_work(child, key)
            return bool(left)

        return [child for child in wanted if not is_repeat(child)]

    def _refuse_other_work(self, child: Child, once_key: str) -> None:
        """Refuse other arguments for an earlier child, where they may well mean another one."""
        earlier = BatchJob.objects.get(type=child.job.type, once_key=once_key)
        before, now = (
            _without_clock_readings(arguments.comparable(job.arguments))
            for job in (earlier, child.job)
        )
        # A step that polls may have found new work, at the same cursor.
        polls = self.job.events.filter(
            kind=EventKind.INTERRUPTED, reason=Reason.WAITING, created_at__gte=earlier.created_at
        )
        if before != now and (child.is_in_plain_loop or (not child.is_for_item and polls.exists())):
            raise InvalidValueError(
                f"The step.enqueue() that started {earlier} has run again with other arguments, "
                "which may or may not mean another child. Say which: start each child for an item "
                "of each= or step.iterate(), or name it with using(once_per=)."
            )

    def _check_once_per_holder(self, child: Child, step_index: int) -> None:
        """Refuse to go on if the job that has a child's ``once_per`` can't stand in for it."""
        stored = BatchJob.objects.get(type=child.job.type, once_key=child.job.once_key)
        is_own = (stored.parent_job_id, stored.parent_step_index) == (self.job.pk, step_index)
        if arguments.comparable(stored.arguments) != arguments.comparable(child.job.arguments):
            problem = "other arguments"
        elif not is_own and stored.status != Status.SUCCEEDED:
            problem = f"is {stored.status}, but this step can wait only for its own children"
        else:
            return
        raise InvalidValueError(f"{stored} has once_per={child.once_per!r} and {problem}.")


def _without_clock_readings(value: Any) -> Any:
    """Blank out readings of the clock. A time that names a piece of work is a round one."""
    if isinstance(value, dict):
        return {key: _without_clock_readings(each) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return [_without_clock_readings(each) for each in value]
    return None if isinstance(value, datetime) and value.microsecond else value
