"""A project's models that point at jobs, in each way that Django allows."""

from django.contrib.contenttypes.fields import GenericForeignKey
from django.db import models

JOB = "django_continuations.BatchJob"


def _link(to, on_delete, **options):
    return models.ForeignKey(to, on_delete, null=True, related_name="+", **options)


class HiddenRowsManager(models.Manager):
    def get_queryset(self):
        return super().get_queryset().none()


class JobReferrer(models.Model):
    cascading = _link(JOB, models.CASCADE)
    protected = _link(JOB, models.PROTECT)
    nulled = _link(JOB, models.SET_NULL)
    unchecked = _link(JOB, models.DO_NOTHING, db_constraint=False)
    execution = _link("django_continuations.BatchJobExecution", models.CASCADE)
    event = _link("django_continuations.BatchJobEvent", models.CASCADE)
    many = models.ManyToManyField(JOB, related_name="+")
    content_type = _link("contenttypes.ContentType", models.CASCADE)
    object_id = models.CharField(max_length=40, blank=True)
    generic = GenericForeignKey()

    objects = HiddenRowsManager()

    def __str__(self):
        return f"Referrer {self.pk}"
