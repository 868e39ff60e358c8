import time

from django.core.files.base import ContentFile
from django.core.management import call_command

from django_continuations.models import BatchJob
from tests.release.kept import jobs as kept
from tests.release.kept.models import Done, Item


class Ticker(kept.KeptJob):
    """Commits one number after another, until the test adds the row "enough"."""

    class Meta:
        app_label = "kept"
        proxy = True

    def perform(self, label):
        @self.step(start=0)
        def tick(step):
            while not Done.objects.filter(label="enough").exists():
                with step.atomic(cursor=step.cursor + 1):
                    self.count(step.cursor)
                time.sleep(0.02)


def pausing(base):
    """Return a subtype that pauses itself in its second item and in its fourth."""

    def count(self, item):
        base.count(self, item)
        if self.state["count"] in (2, 4):
            BatchJob.objects.get(pk=self.pk).pause()

    meta = type("Meta", (), {"app_label": "kept", "proxy": True})
    namespace = {"__module__": __name__, "Meta": meta, "count": count}
    return type(f"Pausing{base.__name__}", (base,), namespace)


PAUSING = [
    pausing(base) for base in (kept.ByKey, kept.HandCursors, kept.KeyRanges, kept.NestedLoops)
]
PausingCsvImport = pausing(kept.CsvImport)


def set_up():
    call_command("migrate", verbosity=0)
    Item.objects.bulk_create(Item(pk=pk) for pk in range(1, kept.COUNT + 1))
    Ticker.enqueue("Ticker")
    for job_type in PAUSING:
        job_type.enqueue(job_type.__name__.removeprefix("Pausing"))
    PausingCsvImport.enqueue("CsvImport", ContentFile(b"number\n1\n2\n3\n4\n5\n6\n", "numbers.csv"))


def upgrade():
    call_command("migrate", verbosity=0)
    kept.ByKey.enqueue("new")
    kept.ByKey.enqueue("new, in shares", partitions=2)
