"""The last sign of life of a job that has been slow to reach a checkpoint."""

from django.db import models

from django_continuations.models.base import Record


class Heartbeat(Record):
    """Kept apart from the job's row, which the job's own transaction may have locked or read."""

    # With a constraint, writing this row would take a lock on the job's.
    job = models.OneToOneField(
        "BatchJob",
        models.CASCADE,
        primary_key=True,
        db_constraint=False,
        related_name="continuation_heartbeat",
    )
    # By the database's clock.
    sent_at = models.FloatField()
    # The run of Redis on which the execution has its subscription, or "" for none.
    presence_run = models.CharField(max_length=40, blank=True)
