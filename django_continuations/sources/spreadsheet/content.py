"""The bytes of a path or a Django file, read without disturbing whoever else holds it."""

import copy
import io
import os
import shutil
import stat
import threading
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from hashlib import sha256
from tempfile import TemporaryFile
from typing import IO, Any

from django.core.files import File
from django.core.files.uploadedfile import UploadedFile
from django.db.models.fields.files import FieldFile

from django_continuations.exceptions import InvalidSourceError, SourceChangedError
from django_continuations.sources.base import stop_check
from django_continuations.storage import RawReader

type PathOrFile = str | os.PathLike[str] | File[Any] | IO[Any]

# Changes when a file on disk is written to or replaced. Other files have none.
Stamp = tuple[int, int, int] | None

BLOCK_BYTES = 64 * 1024

# The threads of a parallel step may have views of one open file, and so share its position.
_position_lock = threading.Lock()


class Content(RawReader):
    """A view of an open file that keeps its own position, and hashes the bytes as they pass."""

    def __init__(self, file: Any, name: str) -> None:
        super().__init__(name)
        self._file = file
        self._digest = sha256()
        self._hashed = 0
        self.stamp = self._current_stamp()

    def close(self) -> None:
        """Stay open when a reader that wraps this one closes. Whoever opened the file closes it."""

    def readinto(self, buffer: Any) -> int:
        stop_check.get()()
        with _position_lock:
            self._file.seek(self._position)
            data = self._file.read(len(buffer))
        if self._current_stamp() != self.stamp:
            raise SourceChangedError(f"{self.name} was written to while the loop was reading it.")
        if self._position <= self._hashed < self._position + len(data):
            self._digest.update(data[self._hashed - self._position :])
            self._hashed = self._position + len(data)
        self._position += len(data)
        buffer[: len(data)] = data
        return len(data)

    def fingerprint(self) -> str:
        """Hash the whole file, reading only what has not passed yet."""
        self.seek(self._hashed)
        while self.read(BLOCK_BYTES):
            pass
        return self._digest.hexdigest()

    def _end(self) -> int:
        with _position_lock:
            self._file.seek(0, io.SEEK_END)
            return int(self._file.tell())

    def _current_stamp(self) -> Stamp:
        try:
            status = os.fstat(self._file.fileno())
        except AttributeError, OSError:
            return None
        return status.st_ino, status.st_size, status.st_mtime_ns


@contextmanager
def open_content(file: PathOrFile, encoding: str) -> Iterator[Content]:
    """Open a file's bytes. Text that is held in memory counts as saved in ``encoding``."""
    label = file if isinstance(file, str | os.PathLike) else getattr(file, "name", None)
    name = os.path.basename(label) if isinstance(label, str | os.PathLike) else ""
    try:
        handle = _open(file, encoding)
    except (FileNotFoundError, PermissionError, ValueError) as error:
        raise InvalidSourceError(f"{name or 'The file'} can't be opened: {error}") from error
    with handle as opened:
        yield Content(opened, name or "The file")


def _open(file: Any, encoding: str) -> AbstractContextManager[Any]:
    """Return a context manager for a binary handle, which leaves ``file`` as it was found."""
    if isinstance(file, str | os.PathLike):
        # Opening a pipe would wait for a writer, and a device may never end.
        if not stat.S_ISREG(os.stat(file).st_mode):
            raise ValueError("it is not a regular file.")
        return open(file, "rb", buffering=0)
    if isinstance(file, FieldFile):
        if file.name and file._committed:  # type: ignore[attr-defined]
            return _seekable(file.storage.open(file.name, "rb"))
        file = file.file
    if file.closed:
        if isinstance(file, UploadedFile):
            raise ValueError("an upload is gone once it is closed. Save it to a storage first.")
        unopened = copy.copy(file) if isinstance(file, File) else File(file)
        return unopened.open("rb")
    if not file.seekable():
        raise ValueError("a stream can be read only once. Save it to a file or a storage first.")
    if isinstance(file.read(0), str):
        while isinstance(file, File):
            file = file.file
        if isinstance(file, io.StringIO):
            return io.BytesIO(file.getvalue().removeprefix("\ufeff").encode(encoding))
        file = file.buffer
    return _borrow(file)


@contextmanager
def _seekable(download: File[Any]) -> Iterator[Any]:
    with download:
        if download.seekable():
            yield download
            return
        with TemporaryFile() as spool:
            shutil.copyfileobj(download, spool)
            spool.flush()
            yield spool


@contextmanager
def _borrow(file: Any) -> Iterator[Any]:
    if file.writable():
        file.flush()  # Or its buffer would reach the disk later, and look like a change.
    position = file.tell()
    try:
        yield file
    finally:
        if not file.closed:
            with _position_lock:
                file.seek(position)
