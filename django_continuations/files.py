"""Files given as arguments. They are kept in storage for as long as their job exists."""

import posixpath
import secrets
from contextlib import suppress
from io import TextIOWrapper
from typing import IO, TYPE_CHECKING, Any, Self

from django.core.exceptions import SuspiciousFileOperation
from django.core.files.base import File
from django.core.files.storage import Storage, storages

from django_continuations import conf

FOLDER = "continuations"

if TYPE_CHECKING:
    AnyFile = File[Any]
else:
    AnyFile = File


def storage() -> Storage:
    return storages[conf.default("storage")]


class StoredFile(AnyFile):
    """A file argument as the job gets it: named as it was given, and opened on first use."""

    def __init__(self, storage_name: str) -> None:
        self.storage_name = storage_name
        self.name = posixpath.basename(storage_name)
        self._file: IO[Any] | None = None

    @classmethod
    def keep(cls, file: AnyFile) -> Self:
        """Copy a file into a folder whose name can't be guessed."""
        try:
            name = storage().get_valid_name(posixpath.basename(file.name or ""))
        except SuspiciousFileOperation:  # Nothing is left of the name.
            name = "file"
        was_closed = file.closed
        if was_closed:
            file.open("rb")
        try:
            # Wrapped, or the storage would move a large upload away from under its caller.
            return cls(storage().save(f"{FOLDER}/{secrets.token_hex(16)}/{name}", File(file, name)))
        finally:
            if was_closed:
                file.close()

    def discard(self) -> None:
        storage().delete(self.storage_name)
        with suppress(OSError):
            storage().delete(posixpath.dirname(self.storage_name))

    @property
    def file(self) -> IO[Any]:  # type: ignore[override]
        if self._file is None:
            self._file = storage().open(self.storage_name, "rb")
        return self._file

    @property
    def size(self) -> int:
        return storage().size(self.storage_name)

    @property
    def closed(self) -> bool:
        return self._file is None

    def open(self, mode: str | None = None, *args: Any, **kwargs: Any) -> Self:
        self.close()
        if mode not in (None, "r", "rt", "rb"):
            raise ValueError(f"A file argument can only be read, so its mode can't be {mode!r}.")
        binary = storage().open(self.storage_name, "rb")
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
