"""The tables behind a job's files."""

from django.db import models
from django.utils import timezone

from django_continuations.db import WriterQuerySet
from django_continuations.files import StoredFile
from django_continuations.models.fields import ValueField


class FileRecord(models.Model):
    id = models.BigAutoField(primary_key=True)

    objects = models.Manager.from_queryset(WriterQuerySet)()

    class Meta:
        abstract = True
        base_manager_name = "objects"
        default_permissions = ()


class FileChunk(FileRecord):
    """Some of the bytes of a file in ``DatabaseStorage``."""

    path = models.CharField(max_length=255)
    start = models.BigIntegerField()
    data = models.BinaryField()
    created_at = models.DateTimeField(default=timezone.now)

    class Meta(FileRecord.Meta):
        constraints = [
            models.UniqueConstraint(fields=["path", "start"], name="continuations_chunk")
        ]

    def __str__(self) -> str:
        return f"{self.path} from byte {self.start}"


class OutputPart(FileRecord):
    """What some items in a row wrote to one output. It commits with their position."""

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

    def __str__(self) -> str:
        return f"Part {self.pk} of {self.name}"


class OutputFile(FileRecord):
    """An output whose parts have been joined in storage."""

    job = models.ForeignKey("BatchJob", models.CASCADE, related_name="+")
    name = models.CharField(max_length=255)
    name_digest = models.CharField(max_length=32)
    storage_name = models.TextField()
    first_step_index = models.IntegerField()
    last_step_index = models.IntegerField()

    def __str__(self) -> str:
        return self.name

    @property
    def file(self) -> StoredFile:
        return StoredFile(self.storage_name, self.name)
