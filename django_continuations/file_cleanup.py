"""Deletes a job's files with the job, and finds the files that no job has."""

import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from datetime import timedelta
from typing import Any

from django.db.models import QuerySet, TextField
from django.db.models.functions import Cast
from django.db.models.signals import class_prepared, pre_delete
from django.utils import timezone

from django_continuations import arguments, files
from django_continuations.models import BatchJob, OutputFile
from django_continuations.transitions import children

PAGE_ROWS = 200
# A younger file may belong to a transaction that is still open.
YOUNGEST_STRAY_FILE = timedelta(days=1)
FOLDER_NAME = re.compile(r"[0-9a-f]{32}")


def delete_files_with_jobs(known: Iterable[type]) -> None:
    """Listen to each job type by itself. Listening to all models would slow every delete()."""
    for model in known:
        _listen(model)
    class_prepared.connect(_listen)
    pre_delete.connect(_discard_output, OutputFile)


def _listen(sender: type, **kwargs: Any) -> None:
    if issubclass(sender, BatchJob):
        # Before, and not after, so that deferred arguments can still be loaded.
        pre_delete.connect(_discard_arguments, sender)
        pre_delete.connect(children.note_deletion, sender)


def _discard_arguments(instance: BatchJob, **kwargs: Any) -> None:
    # A share only borrows its parent's files.
    if not instance.is_share:
        for file in arguments.find(instance.arguments, files.StoredFile):
            file.discard_with_transaction()


def _discard_output(instance: OutputFile, **kwargs: Any) -> None:
    instance.file.discard_with_transaction()


def sweep(top: str, older_than: timedelta, *, dry_run: bool) -> int:
    """Delete old files that no job refers to, and return their number."""
    cutoff = timezone.now() - max(older_than, YOUNGEST_STRAY_FILE)
    count = 0
    for file in _stray_files(top):
        with suppress(FileNotFoundError, NotImplementedError):
            if file.storage.get_modified_time(file.storage_name) <= cutoff:
                count += 1
                if not dry_run:
                    file.discard()
    return count


def _stray_files(top: str) -> Iterator[files.StoredFile]:
    storage = files.storage_for(top)
    with suppress(FileNotFoundError, NotImplementedError):
        folders = set(filter(FOLDER_NAME.fullmatch, storage.listdir(top)[0]))
        folders.difference_update(_folders_named(OutputFile.objects.all(), "storage_name"))
        if folders:
            jobs = BatchJob.objects.annotate(text=Cast("arguments", TextField()))
            folders.difference_update(_folders_named(jobs.filter(text__contains='"$file"'), "text"))
        for folder in folders:
            for name in storage.listdir(f"{top}/{folder}")[1]:
                yield files.StoredFile(f"{top}/{folder}/{name}")


def _folders_named(rows: QuerySet[Any], column: str) -> Iterator[str]:
    texts, last = rows.order_by("id").values_list("id", column), 0
    while page := list(texts.filter(id__gt=last)[:PAGE_ROWS]):
        last = page[-1][0]
        for _, text in page:
            yield from FOLDER_NAME.findall(text)
