"""An execution's events and child jobs."""

from copy import copy

from django_continuations import arguments
from django_continuations.exceptions import InvalidValueError
from django_continuations.models import BatchJob, Status
from django_continuations.steps.waits import Answer, Child, EventWait
from django_continuations.transitions import children, inbox


class Family:
    def __init__(self, job: BatchJob) -> None:
        self.job = job
        self._joining_step = job.joining_step_index
        # Only these can have children, so other steps end without a query.
        self._steps_with_children = {job.steps_done} if job.current_step else set()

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
        # Copies, since the transaction may roll back and be tried again.
        jobs = [copy(child.job) for child in wanted]
        children.create_children(self.job, step, step_index, jobs)
        for child, job in zip(wanted, jobs, strict=True):
            if child.once_per is not None and job.pk is None:
                self._refuse_stranger(child, step_index)

    def _refuse_stranger(self, child: Child, step_index: int) -> None:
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
