"""What the tables beside the job's own have in common."""

from django.db import models

from django_continuations.db import WriterQuerySet


class Record(models.Model):
    """A row that is always read from the writing database, and has no permissions of its own."""

    objects = models.Manager.from_queryset(WriterQuerySet)()

    class Meta:
        abstract = True
        base_manager_name = "objects"
        default_permissions = ()
