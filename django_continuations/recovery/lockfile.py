"""A file lock for each execution. The kernel frees it with the process, so it is a sure witness.

With SQLite it lies beside the database, and its time is the heartbeat: a second writer would
break the job's own transactions. With a database server it helps only on the same host.
"""

import fcntl
import os
import socket
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import NamedTuple
from urllib.parse import unquote, urlsplit

from django_continuations import db

_held: set[int] = set()


class Sighting(NamedTuple):
    is_held: bool
    silence: float


def is_sole_witness() -> bool:
    return db.connection().vendor == "sqlite"


def path(token: str) -> Path:
    if is_sole_witness() and not db.is_in_memory():
        file = _sqlite_file(str(db.connection().settings_dict["NAME"]))
        return Path(f"{file}-{token}.lock")
    return Path(tempfile.gettempdir(), f"django-continuations-{socket.gethostname()}-{token}.lock")


@contextmanager
def holding(token: str) -> Iterator[None]:
    try:
        descriptor = os.open(path(token), os.O_RDWR | os.O_CREAT | os.O_EXCL, 0o644)
    except OSError:
        if is_sole_witness():
            raise
        descriptor = None
    if descriptor is None:
        # A read-only container: the other witnesses will do.
        yield
        return
    _held.add(descriptor)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield
    finally:
        remove(token)
        _held.discard(descriptor)
        os.close(descriptor)


def look(token: str) -> Sighting | None:
    """Return None where the file can't tell."""
    for name in _names(token):
        try:
            return _sighting(name)
        except FileNotFoundError:
            continue
        except OSError:
            return None
    return Sighting(False, 0.0) if is_sole_witness() else None


def touch(token: str) -> bool:
    """Beat, and tell whether the holder is still welcome."""
    try:
        os.utime(path(token))
    except FileNotFoundError:
        return False
    return True


def evict(token: str) -> None:
    """Have the holder's next ``touch`` fail. Until it has gone, it still shows as alive."""
    if (lock := look(token)) and not lock.is_held:
        return remove(token)
    with suppress(OSError):
        os.rename(*_names(token))


def remove(token: str) -> None:
    for name in _names(token):
        with suppress(OSError):
            name.unlink()


@cache
def _sqlite_file(name: str) -> str:
    """Resolve a name once, since a job may change the working directory."""
    return os.path.realpath(unquote(urlsplit(name).path) if name.startswith("file:") else name)


def _names(token: str) -> tuple[Path, Path]:
    name = path(token)
    return name, name.with_suffix(".evicted")


def _sighting(name: Path) -> Sighting:
    with name.open("rb") as file:
        silence = time.time() - os.fstat(file.fileno()).st_mtime
        try:
            fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
        except BlockingIOError:
            return Sighting(True, silence)
        return Sighting(False, silence)


def _let_go_in_child() -> None:
    # A process that the job forks would otherwise keep a dead execution looking alive.
    while _held:
        os.close(_held.pop())


os.register_at_fork(after_in_child=_let_go_in_child)
