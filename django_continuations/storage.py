"""A Django storage in the jobs' database: private, transactional, and shared by all workers."""

import io
from abc import abstractmethod
from datetime import datetime
from typing import Any

from django.apps import apps
from django.core.files.base import File
from django.core.files.storage import Storage
from django.db.models import F, QuerySet
from django.db.models.functions import Length

from django_continuations import db

CHUNK_BYTES = 256 * 1024


class DatabaseStorage(Storage):
    """Keeps each file as rows of ``CHUNK_BYTES``, so that no statement holds a whole file."""

    def exists(self, name: str) -> bool:
        return _chunks(name).exists()

    def size(self, name: str) -> int:
        ends = _chunks(name).order_by("-start").values_list(F("start") + Length("data"), flat=True)
        return int(_first(ends, name))

    def get_modified_time(self, name: str) -> datetime:
        created_at: datetime = _first(_chunks(name).values_list("created_at", flat=True), name)
        return created_at

    def listdir(self, path: str) -> tuple[list[str], list[str]]:
        prefix = f"{path.rstrip('/')}/".lstrip("/")
        inside = _table().filter(path__startswith=prefix, start=0).values_list("path", flat=True)
        entries = [name[len(prefix) :].partition("/") for name in inside]
        folders = {name for name, slash, _ in entries if slash}
        return sorted(folders), [name for name, slash, _ in entries if not slash]

    def delete(self, name: str) -> None:
        _chunks(name).delete()

    def _open(self, name: str, mode: str = "rb") -> File[bytes]:
        if mode != "rb":
            raise ValueError(f'A file in the database opens only in mode "rb", not {mode!r}.')
        return File(io.BufferedReader(_ChunkReader(name, self.size(name))), name)

    def _save(self, name: str, content: File[Any]) -> str:
        start, pending = 0, bytearray()
        with db.transaction():
            for data in content.chunks():
                pending += data.encode() if isinstance(data, str) else data
                while len(pending) > CHUNK_BYTES:
                    _table().create(path=name, start=start, data=bytes(pending[:CHUNK_BYTES]))
                    start += CHUNK_BYTES
                    del pending[:CHUNK_BYTES]
            _table().create(path=name, start=start, data=bytes(pending))
        return name


class RawReader(io.RawIOBase):
    """Keeps the position in a file that can be read from anywhere."""

    def __init__(self, name: str) -> None:
        self.name = name
        self._position = 0

    @abstractmethod
    def _end(self) -> int: ...

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        position = offset + (self._end() if whence == io.SEEK_END else (0, self._position)[whence])
        if position < 0:
            raise OSError(f"Can't seek to before the start of {self.name}.")
        self._position = position
        return position


class _ChunkReader(RawReader):
    """Reads a stored file, holding one chunk at a time."""

    def __init__(self, name: str, size: int) -> None:
        super().__init__(name)
        self._size = size
        self._start, self._chunk = 0, b""

    def _end(self) -> int:
        return self._size

    def readinto(self, buffer: Any) -> int:
        if self._position >= self._size:
            return 0
        if not 0 <= self._position - self._start < len(self._chunk):
            holder = _chunks(self.name).filter(start__lte=self._position).order_by("-start")
            self._start, data = _first(holder.values_list("start", "data"), self.name)
            self._chunk = bytes(data)
        offset = self._position - self._start
        data = self._chunk[offset : offset + len(buffer)]
        buffer[: len(data)] = data
        self._position += len(data)
        return len(data)


def _table() -> QuerySet[Any]:
    # Looked up by name, because the models import this module for their arguments.
    return apps.get_registered_model("django_continuations", "FileChunk")._base_manager.all()


def _chunks(name: str) -> QuerySet[Any]:
    return _table().filter(path=name)


def _first(rows: QuerySet[Any, Any], name: str) -> Any:
    for row in rows[:1]:
        return row
    raise FileNotFoundError(f"The database holds no file {name!r}.")
