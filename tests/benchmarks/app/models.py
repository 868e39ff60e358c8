"""The work that every contender does. Each row records its own, so one check serves them all."""

import os
import time

from django.db import models

WIDE_COLUMNS = [f"column_{number}" for number in range(40)]
PAGE_ROWS = 1000


class Row(models.Model):
    text = models.TextField()
    hits = models.IntegerField(db_default=0)
    touched_at = models.FloatField(null=True)
    pid = models.IntegerField(null=True)

    def __str__(self):
        return self.text


class TextRow(models.Model):
    text = models.TextField()

    class Meta:
        abstract = True

    def __str__(self):
        return self.text


class WideRow(TextRow):
    pass


for name in WIDE_COLUMNS:
    WideRow.add_to_class(name, models.TextField())


class UuidRow(TextRow):
    id = models.UUIDField(primary_key=True)


class CompositeRow(TextRow):
    pk = models.CompositePrimaryKey("tenant", "number")
    tenant = models.IntegerField()
    number = models.IntegerField()


def stamp(row):
    row.touched_at = time.time()


def stamp_page(after):
    """Store a page of rows in bulk, and return its last key."""
    rows = list(Row.objects.filter(pk__gt=after).order_by("pk")[:PAGE_ROWS])
    for row in rows:
        stamp(row)
    Row.objects.bulk_update(rows, ["touched_at"])
    return rows[-1].pk if rows else None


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
