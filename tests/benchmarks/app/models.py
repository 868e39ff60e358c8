"""The work that every contender does. Each row records its own, so one check serves them all."""

import os
import time

from django.db import models


class Row(models.Model):
    text = models.TextField()
    hits = models.IntegerField(db_default=0)
    touched_at = models.FloatField(null=True)
    pid = models.IntegerField(null=True)

    def __str__(self):
        return self.text


def update(rows):
    rows.update(hits=models.F("hits") + 1, touched_at=time.time(), pid=os.getpid())


def touch(pk, pause=0.0):
    update(Row.objects.filter(pk=pk))
    if pause:
        time.sleep(pause)


def tick(number, count):
    """Do nothing, but for marking the first and the last of `count` items."""
    if number == 0:
        touch(1)
    elif number == count - 1:
        touch(2)


def query():
    return Row.objects.exists()
