"""Deletes file arguments with their job, and those whose job was never committed."""

import re
from collections.abc import Iterable
from contextlib import suppress
from datetime import timedelta
from typing import Any

from django.db import transaction
from django.db.models import TextField
from django.db.models.functions import Cast
from django.db.models.signals import class_prepared, pre_delete
from django.utils import timezone

from django_continuations import arguments, files
from django_continuations.models import BatchJob

# A younger file may belong to a transaction that is still open.
YOUNGEST = timedelta(days=1)
PAGE = 200
FOLDER_NAME = re.compile(r"[0-9a-f]{32}")


def delete_with_jobs(models: Iterable[type]) -> None:
    """Listen for each job type by name. Listening to all models would slow every delete()."""
    for model in models:
        _listen(model)
    class_prepared.connect(_listen)


def _listen(sender: type, **kwargs: Any) -> None:
    if issubclass(sender, BatchJob):
        # Before, and not after, so that deferred arguments can still be loaded.
        pre_delete.connect(_discard_after_commit, sender)


def _discard_after_commit(instance: BatchJob, using: str, **kwargs: Any) -> None:
    # A share only borrows its parent's files.
    if instance.parent_job_id is None and (
        stored := list(arguments.find(instance.arguments, files.StoredFile))
    ):
        transaction.on_commit(lambda: arguments.discard_files({"": stored}), using, robust=True)


def sweep(older_than: timedelta, *, dry_run: bool) -> int:
    """Delete old files that no job refers to, and return their number."""
    storage, cutoff = files.storage(), timezone.now() - max(older_than, YOUNGEST)
    try:
        folders = set(filter(FOLDER_NAME.fullmatch, storage.listdir(files.FOLDER)[0]))
    except (FileNotFoundError, NotImplementedError):
        return 0
    count = 0
    for folder in folders - _folders_in_use():
        with suppress(FileNotFoundError, NotImplementedError):
            for name in storage.listdir(f"{files.FOLDER}/{folder}")[1]:
                file = files.StoredFile(f"{files.FOLDER}/{folder}/{name}")
                if storage.get_modified_time(file.storage_name) <= cutoff:
                    count += 1
                    if not dry_run:
                        file.discard()
    return count


def _folders_in_use() -> set[str]:
    jobs = BatchJob.objects.annotate(text=Cast("arguments", TextField())).order_by("id")
    with_files = jobs.filter(text__contains='"$file"').values_list("id", "text")
    folders, last = set(), 0
    while page := list(with_files.filter(id__gt=last)[:PAGE]):
        last = page[-1][0]
        for _, text in page:
            folders.update(FOLDER_NAME.findall(text))
    return folders
