"""The tables behind a job's files."""

from django.db import models
from django.utils import timezone

from django_continuations.files import StoredFile
from django_continuations.models.base import Record
from django_continuations.models.fields import ValueField


class FileChunk(Record):
    """Some of the bytes of a file in ``DatabaseStorage``."""

    id = models.BigAutoField(primary_key=True)
    path = models.CharField(max_length=255)
    start = models.BigIntegerField()
    data = models.BinaryField()
    created_at = models.DateTimeField(default=timezone.now)

    class Meta(Record.Meta):
        constraints = [
            models.UniqueConstraint(fields=["path", "start"], name="continuations_chunk")
        ]


class OutputPart(Record):
    """What consecutive items wrote to one output. It commits with their position."""

    id = models.BigAutoField(primary_key=True)
    job = models.ForeignKey("BatchJob", models.CASCADE, related_name="+")
    # Empty for rejected rows, whose file is named when the parts are joined.
    name = models.CharField(max_length=255)
    # MariaDB would take "Résumé.csv" and "resume.csv" for the same name.
    name_digest = models.CharField(max_length=32)
    columns = ValueField(null=True)
    data = models.BinaryField()

    # Its place in the file, from the most significant column to the least.
    step_index = models.IntegerField()
    loop_index = models.IntegerField()
    share_index = models.IntegerField()
    item_index = models.BigIntegerField()


class OutputFile(Record):
    """An output whose parts have been joined in storage."""

    id = models.BigAutoField(primary_key=True)
    job = models.ForeignKey("BatchJob", models.CASCADE, related_name="+")
    name = models.CharField(max_length=255)
    name_digest = models.CharField(max_length=32)
    storage_name = models.TextField()
    first_step_index = models.IntegerField()
    last_step_index = models.IntegerField()

    @property
    def file(self) -> StoredFile:
        return StoredFile(self.storage_name, self.name)
