"""A job's files: its arguments and outputs. They are kept for as long as the job exists."""

import posixpath
import secrets
from contextlib import suppress
from io import TextIOWrapper
from typing import IO, TYPE_CHECKING, Any, Self

from django.core.exceptions import SuspiciousFileOperation
from django.core.files.base import File
from django.core.files.storage import Storage, storages
from django.db import transaction

from django_continuations import conf, db
from django_continuations.storage import DatabaseStorage

# A file's folder tells where it is kept, so setting STORAGE strands none that is in the database.
DATABASE_FOLDER = "database"
STORAGE_FOLDER = "continuations"

# File systems allow 255 bytes.
MAX_NAME_BYTES = 200

if TYPE_CHECKING:
    AnyFile = File[Any]
else:
    AnyFile = File


def storage_for(folder: str) -> Storage:
    if folder == DATABASE_FOLDER:
        return DatabaseStorage()
    # Without STORAGE, release 1.0 used the project's default storage.
    return storages[conf.default("storage") or "default"]


class StoredFile(AnyFile):
    """A file as a job gets it: named as it was given, and opened on first use."""

    def __init__(self, storage_name: str, name: str | None = None) -> None:
        self.storage_name = storage_name
        self.name = name or posixpath.basename(storage_name)
        self._folder = storage_name.partition("/")[0]
        self._file: IO[Any] | None = None

    @classmethod
    def keep(cls, file: AnyFile) -> Self:
        """Copy a file into a folder whose name can't be guessed."""
        folder = STORAGE_FOLDER if conf.default("storage") else DATABASE_FOLDER
        storage = storage_for(folder)
        try:
            name = storage.get_valid_name(_shortened(posixpath.basename(file.name or "")))
        except SuspiciousFileOperation:  # Nothing is left of the name.
            name = "file"
        was_closed = file.closed
        if was_closed:
            file.open("rb")
        try:
            # Wrapped, or the storage would move a large upload away from under its caller.
            return cls(storage.save(f"{folder}/{secrets.token_hex(16)}/{name}", File(file, name)))
        finally:
            if was_closed:
                file.close()

    @property
    def storage(self) -> Storage:
        return storage_for(self._folder)

    def discard(self) -> None:
        if self._folder != DATABASE_FOLDER:
            self.storage.delete(self.storage_name)
            with suppress(OSError):
                self.storage.delete(posixpath.dirname(self.storage_name))
        elif not db.connection().needs_rollback:
            self.storage.delete(self.storage_name)

    def discard_with_transaction(self) -> None:
        """Delete the file, unless the open transaction rolls back."""
        if self._folder == DATABASE_FOLDER:
            self.discard()
        else:
            transaction.on_commit(self.discard, db.alias(), robust=True)

    @property
    def file(self) -> IO[Any]:  # type: ignore[override]
        if self._file is None:
            self._file = self.storage.open(self.storage_name, "rb")
        return self._file

    @property
    def size(self) -> int:
        return self.storage.size(self.storage_name)

    @property
    def closed(self) -> bool:
        return self._file is None

    def open(self, mode: str | None = None, *args: Any, **kwargs: Any) -> Self:
        self.close()
        if mode not in (None, "r", "rt", "rb"):
            raise ValueError(f"A job's file can only be read, so its mode can't be {mode!r}.")
        binary = self.storage.open(self.storage_name, "rb")
        is_text = mode in ("r", "rt")
        self._file = TextIOWrapper(binary, *args, **kwargs) if is_text else binary
        return self

    def close(self) -> None:
        if self._file is not None:
            self._file.close()
            self._file = None

    def __eq__(self, other: object) -> bool:
        return isinstance(other, StoredFile) and other.storage_name == self.storage_name

    def __hash__(self) -> int:
        return hash(self.storage_name)


def _shortened(name: str) -> str:
    """Cut the middle out of a name that is too long, which keeps its extension."""
    data, half = name.encode(errors="ignore"), MAX_NAME_BYTES // 2
    if len(data) <= MAX_NAME_BYTES:
        return name
    return (data[:half] + data[-half:]).decode(errors="ignore")
