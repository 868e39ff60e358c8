"""What ``send_event()`` stores for ``wait_for_event()``.

A *place* is a digest that names one wait: the run, the step, the item or cursor, and the event.
"""

from django.db import models

from django_continuations.models.base import Record
from django_continuations.models.fields import ValueField


class SentEvent(Record):
    """An event for a job or its shares. It stays once taken, as the answer to that wait."""

    id = models.BigAutoField(primary_key=True)
    job = models.ForeignKey("BatchJob", models.CASCADE, related_name="+", db_index=False)
    # A digest of the name, because MariaDB compares text without regard to case.
    name_key = models.CharField(max_length=64)
    value = ValueField(null=True)
    # By the database's clock.
    sent_at = models.FloatField()
    # The place of the wait that took it.
    taken_by = models.CharField(max_length=64, blank=True)

    class Meta(Record.Meta):
        indexes = [
            models.Index(fields=["job", "name_key", "taken_by", "id"], name="continuations_inbox")
        ]


class EventDeadline(Record):
    """When a wait times out. It is fixed the first time, however often the step is entered."""

    place = models.CharField(max_length=64, primary_key=True)
    job = models.ForeignKey("BatchJob", models.CASCADE, related_name="+")
    # By the database's clock.
    expires_at = models.FloatField()
