import os

from django.db import models


class Row(models.Model):
    """Something to work on. `hits` counts how often a job has handled it."""

    value = models.IntegerField()
    hits = models.IntegerField(default=0)

    def __str__(self):
        return f"Row {self.value}"


class Trace(models.Model):
    """A side effect that a job leaves for its test, with the process that left it."""

    label = models.CharField(max_length=200)
    number = models.BigIntegerField(default=0)
    pid = models.IntegerField(default=os.getpid)

    class Meta:
        ordering = ["pk"]

    def __str__(self):
        return f"{self.label} {self.number}"
