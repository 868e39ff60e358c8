"""Tables with every kind of column, key and relation that a QuerySet may be walked by."""

import uuid
from dataclasses import dataclass

from django.contrib.contenttypes.fields import GenericForeignKey, GenericRelation
from django.contrib.contenttypes.models import ContentType
from django.db import models
from django.db.models.functions import Now


class Named(models.Model):
    class Meta:
        abstract = True

    def __str__(self):
        return str(self.pk)


class Remark(Named):
    content_type = models.ForeignKey(ContentType, models.CASCADE)
    object_id = models.IntegerField()
    subject = GenericForeignKey()


class Shelf(Named):
    name = models.CharField(max_length=20, default="")
    remarks = GenericRelation(Remark)

    class Meta:
        ordering = ["-name"]


class Topic(Named):
    name = models.CharField(max_length=20, default="")


class Book(Named):
    shelf = models.ForeignKey(Shelf, models.CASCADE, null=True, related_name="books")
    topics = models.ManyToManyField(Topic, related_name="books")
    rank = models.IntegerField(default=0)
    score = models.IntegerField(null=True)
    year = models.IntegerField(null=True)
    title = models.CharField(max_length=20, default="")
    done = models.BooleanField(default=False)

    class Meta:
        ordering = ["title"]
        indexes = [
            models.Index(fields=["rank", "score", "id"]),
            models.Index(fields=["year", "id"]),
        ]


class Atlas(Book):
    maps = models.IntegerField(default=0)


@dataclass(frozen=True)
class Code:
    number: int


class CodeField(models.Field):
    """Holds an object that can't be stored in a cursor."""

    def get_internal_type(self):
        return "IntegerField"

    def from_db_value(self, value, expression, connection):
        return None if value is None else Code(value)

    def get_prep_value(self, value):
        return None if value is None else value.number


class Specimen(Named):
    class Size(models.TextChoices):
        SMALL = "s"
        LARGE = "l"

    moment = models.DateTimeField(null=True)
    day = models.DateField(null=True)
    clock = models.TimeField(null=True)
    span = models.DurationField(null=True)
    price = models.DecimalField(max_digits=12, decimal_places=4, null=True)
    ratio = models.FloatField(null=True)
    blob = models.BinaryField(null=True)
    flag = models.BooleanField(null=True)
    token = models.UUIDField(null=True)
    address = models.GenericIPAddressField(null=True)
    code = CodeField(null=True)
    data = models.JSONField(null=True)
    text = models.TextField(default="")
    size = models.CharField(max_length=1, choices=Size, default=Size.SMALL)
    doubled = models.GeneratedField(
        expression=models.F("ratio") * 2, output_field=models.FloatField(), db_persist=True
    )
    created = models.DateTimeField(db_default=Now())
    updated = models.DateTimeField(auto_now=True)


class Ranked(Named):
    rank = models.IntegerField(default=0)

    class Meta:
        abstract = True


class UuidKeyed(Ranked):
    id = models.UUIDField(primary_key=True, default=uuid.uuid4)


class TextKeyed(Ranked):
    id = models.CharField(primary_key=True, max_length=40)


class CodeKeyed(Ranked):
    id = CodeField(primary_key=True)


class MomentKeyed(Ranked):
    id = models.DateTimeField(primary_key=True)


class PairKeyed(Ranked):
    pk = models.CompositePrimaryKey("shelf", "slot")
    shelf = models.ForeignKey(Shelf, models.CASCADE)
    slot = models.IntegerField()


class RankTotal(Named):
    """A view, which its test creates."""

    books = models.IntegerField()

    class Meta:
        managed = False


class Attachment(Named):
    file = models.FileField(blank=True)
