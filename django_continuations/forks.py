"""Keeps the app's handlers, sockets and locks out of any process that a job forks."""

import os
import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress

STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM)

_cleanups: list[Callable[[], object]] = []
_background_work = threading.Lock()
_forking = threading.local()


@contextmanager
def in_child(cleanup: Callable[[], object]) -> Iterator[None]:
    """Call ``cleanup`` first thing in any process that is forked during the block."""
    _cleanups.append(cleanup)
    try:
        yield
    finally:
        with suppress(ValueError):
            _cleanups.remove(cleanup)


@contextmanager
def delayed() -> Iterator[None]:
    """Make a fork wait for the block, since a child inherits a thread's locks as they stand."""
    with _background_work:
        yield


def _before() -> None:
    _forking.mask = None
    if _cleanups:
        # A signal that came before the cleanups would go to a handler that isn't the child's.
        _forking.mask = signal.pthread_sigmask(signal.SIG_BLOCK, STOP_SIGNALS)
        # Work that takes longer than this is waiting on a socket.
        _forking.has_lock = _background_work.acquire(timeout=1)


def _after_in_parent() -> None:
    if _forking.mask is not None:
        if _forking.has_lock:
            _background_work.release()
        signal.pthread_sigmask(signal.SIG_SETMASK, _forking.mask)


def _after_in_child() -> None:
    global _background_work
    _background_work = threading.Lock()
    try:
        while _cleanups:
            _cleanups.pop()()
    finally:
        if _forking.mask is not None:
            signal.pthread_sigmask(signal.SIG_SETMASK, _forking.mask)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_before, after_in_parent=_after_in_parent, after_in_child=_after_in_child
    )
