"""The records: a job, and its insert-only executions, events and errors."""

from django_continuations.models.choices import EventKind, Outcome, Status, WaitingFor
from django_continuations.models.history import BatchJobError, BatchJobEvent, BatchJobExecution
from django_continuations.models.job import BatchJob

__all__ = [
    "BatchJob",
    "BatchJobError",
    "BatchJobEvent",
    "BatchJobExecution",
    "EventKind",
    "Outcome",
    "Status",
    "WaitingFor",
]
