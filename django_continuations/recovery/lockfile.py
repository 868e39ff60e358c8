"""A file lock for each execution. The kernel frees it with the process, so it proves a death.

With SQLite it lies beside the database. With a database server it lies in the temporary directory,
if there is one, and helps only on the same machine.
"""

import os
import socket
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import NamedTuple
from urllib.parse import unquote, urlsplit
from zlib import crc32

from django.core.files import locks

from django_continuations import db, forks


class Lock(NamedTuple):
    is_held: bool
    seconds_since_touch: float


def with_directory(token: str) -> str:
    """End a token with a checksum of the directory that its lock will be in."""
    with suppress(OSError):
        directory = _path(token).parent.stat()
        return f"{token[:23]}-{crc32(f'{directory.st_dev}:{directory.st_ino}'.encode()):08x}"
    return token


def would_be_visible(token: str) -> bool:
    """False if the lock is in another directory, as when containers share only SQLite's file."""
    return "-" not in token or with_directory(token) == token


@contextmanager
def holding(token: str) -> Iterator[None]:
    with ExitStack() as stack:
        stack.callback(remove, token)
        try:
            file = stack.enter_context(_path(token).open("xb", buffering=0))
            locks.lock(file, locks.LOCK_EX)
            # A process that the job forks would keep a dead execution looking alive.
            stack.enter_context(forks.in_child(file.close))
        except OSError:
            if db.connection().vendor == "sqlite":
                raise
            remove(token)
        yield


def look(token: str) -> Lock | None:
    """Return None if there is no such file here."""
    for is_evicted in (False, True):
        with suppress(OSError), _path(token, is_evicted).open("rb") as file:
            age = time.time() - os.fstat(file.fileno()).st_mtime
            return Lock(not locks.lock(file, locks.LOCK_SH | locks.LOCK_NB), age)
    return None


def touch(token: str) -> bool:
    """Set the file's time to now. Return False if its holder has been evicted."""
    try:
        os.utime(_path(token))
    except FileNotFoundError:
        return False
    return True


def evict(token: str) -> None:
    """Have the holder's next ``touch`` fail. Until it has gone, it still shows as alive."""
    if (lock := look(token)) and not lock.is_held:
        return remove(token)
    with suppress(OSError):
        _path(token).rename(_path(token, is_evicted=True))


def remove(token: str) -> None:
    for is_evicted in (False, True):
        with suppress(OSError):
            _path(token, is_evicted).unlink()


def _path(token: str, is_evicted: bool = False) -> Path:
    """Raise ``OSError`` if there is no temporary directory."""
    name = f"{token}.{'evicted' if is_evicted else 'lock'}"
    if db.connection().vendor == "sqlite" and not db.is_in_memory():
        return Path(f"{_sqlite_file(str(db.connection().settings_dict['NAME']))}-{name}")
    return Path(tempfile.gettempdir(), f"django-continuations-{socket.gethostname()}-{name}")


@cache
def _sqlite_file(name: str) -> str:
    """Resolve a name once, since a job may change the working directory."""
    return os.path.realpath(unquote(urlsplit(name).path) if name.startswith("file:") else name)
