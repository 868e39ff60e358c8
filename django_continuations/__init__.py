"""Long Django jobs that survive deploys, crashes and bugs."""

from django_continuations.exceptions import (
    CheckpointError,
    ContinuationError,
    EventTimeoutError,
    Interrupt,
    InvalidSourceError,
    InvalidStepError,
    InvalidTransitionError,
    InvalidValueError,
    ResumeLimitError,
    SkipLimitError,
    SourceChangedError,
    StallError,
    UnadvanceableCursorError,
)
from django_continuations.job import ContinuableJob
from django_continuations.sources.spreadsheet.csv import Csv
from django_continuations.sources.spreadsheet.source import Spreadsheet
from django_continuations.steps.step import Step

__all__ = [
    "CheckpointError",
    "ContinuableJob",
    "ContinuationError",
    "Csv",
    "EventTimeoutError",
    "Interrupt",
    "InvalidSourceError",
    "InvalidStepError",
    "InvalidTransitionError",
    "InvalidValueError",
    "ResumeLimitError",
    "SkipLimitError",
    "SourceChangedError",
    "Spreadsheet",
    "StallError",
    "Step",
    "UnadvanceableCursorError",
]
