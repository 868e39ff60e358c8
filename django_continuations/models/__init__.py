"""The records: a job, its insert-only history, and the events that were sent to it."""

from django_continuations.models.choices import EventKind, Outcome, Status, WaitingFor
from django_continuations.models.files import FileChunk, OutputFile, OutputPart
from django_continuations.models.heartbeat import Heartbeat
from django_continuations.models.history import BatchJobError, BatchJobEvent, BatchJobExecution
from django_continuations.models.inbox import EventDeadline, SentEvent
from django_continuations.models.job import BatchJob
from django_continuations.models.log import LogLine
from django_continuations.models.submissions import FormSubmission

__all__ = [
    "BatchJob",
    "BatchJobError",
    "BatchJobEvent",
    "BatchJobExecution",
    "EventDeadline",
    "EventKind",
    "FileChunk",
    "FormSubmission",
    "Heartbeat",
    "LogLine",
    "Outcome",
    "OutputFile",
    "OutputPart",
    "SentEvent",
    "Status",
    "WaitingFor",
]
