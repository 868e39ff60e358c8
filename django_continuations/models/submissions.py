"""The admin's record of the forms that it has acted on."""

from django.db import models
from django.utils import timezone

from django_continuations.db import WriterQuerySet


class FormSubmission(models.Model):
    # The random key that the form carried.
    key = models.CharField(primary_key=True, max_length=32)
    # Tells the same form sent twice from one that was changed and sent again.
    values_digest = models.CharField(max_length=64)
    # Where the browser was sent afterwards. Empty while the first request is at work.
    location = models.TextField(blank=True)
    created_at = models.DateTimeField(default=timezone.now, db_index=True)

    objects = models.Manager.from_queryset(WriterQuerySet)()

    class Meta:
        default_permissions = ()

    def __str__(self) -> str:
        return self.key
