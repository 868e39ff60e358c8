"""Adds executions and errors to a job's history."""

import os
import socket
from functools import partial
from traceback import format_exception
from typing import Any

from django_continuations import db, masking
from django_continuations.exceptions import describe
from django_continuations.models import BatchJob, BatchJobError, BatchJobExecution
from django_continuations.serialization import storable
from django_continuations.transitions import notify

MAX_TRACEBACK_LENGTH = 100_000


def add_execution(job: BatchJob, worker_name: str = "") -> BatchJobExecution:
    execution: BatchJobExecution = BatchJobExecution.objects.create(
        job_id=job.pk, hostname=socket.gethostname(), pid=os.getpid(), worker_name=worker_name
    )
    notify.execution(job, execution)
    return execution


def add_error(job: BatchJob, execution_id: int, error: BaseException, item: Any = None) -> None:
    traceback = masking.scrubbed(job, "".join(format_exception(error)))
    BatchJobError.objects.create(
        job_id=job.pk,
        execution_id=execution_id,
        exception_class=type(error).__name__,
        message=storable(masking.scrubbed(job, describe(error))),
        traceback=storable(traceback, MAX_TRACEBACK_LENGTH),
        step=job.current_step or "",
        cursor=job.cursor,
        item=item,
    )
    # A log handler may send mail, which is no work to hold the job's lock for.
    db.after_commit(partial(notify.error, job, error))
