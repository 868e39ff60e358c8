"""The process that an execution runs in, as far as the execution needs to know it."""

import logging
import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from types import FrameType
from typing import Any

from django.db import connections

from django_continuations import forks
from django_continuations.broker.presence import Presence

logger = logging.getLogger("django_continuations")


@dataclass
class WorkerContext:
    worker_name: str = ""
    # A work horse, which exists for this execution alone.
    disposable: bool = False
    stopping: bool = False
    on_stop: Callable[[], None] = lambda: None
    presence: Presence | None = None
    # Looks for a stop that no signal has brought. The first must never block; the second may.
    poll: Callable[[], None] = lambda: None
    poll_redis: Callable[[], None] = lambda: None

    @property
    def presence_run(self) -> str:
        return self.presence.run if self.presence else ""

    def stop(self) -> None:
        """Have the execution stop at its next checkpoint. Safe in a thread or a handler."""
        self.stopping = True
        self.on_stop()


@contextmanager
def handling(signum: int, handler: Callable[[int, FrameType | None], Any]) -> Iterator[None]:
    """Handle a signal during the block. Only the main thread can, so others do without."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    previous = signal.signal(signum, handler) or signal.SIG_DFL
    # terminate() must end a process that the job has forked, whatever the worker does on SIGTERM.
    for_child = signal.SIG_DFL if signum == signal.SIGTERM else previous
    try:
        with forks.in_child(lambda: signal.signal(signum, for_child)):
            yield
    finally:
        # RQ swaps in its own after the first signal, and that one must stay.
        if signal.getsignal(signum) == handler:
            signal.signal(signum, previous)


@contextmanager
def repeating(
    seconds: float, action: Callable[[], None], then: Callable[[], None] = connections.close_all
) -> Iterator[None]:
    """Call ``action`` in a thread at intervals during the block, and ``then`` there at its end."""
    done = threading.Event()

    def repeat() -> None:
        try:
            while not done.wait(seconds):
                try:
                    action()
                except Exception:
                    logger.exception("%s failed.", action.__qualname__)
        finally:
            then()

    thread = threading.Thread(target=repeat, name=action.__qualname__, daemon=True)
    thread.start()
    try:
        yield
    finally:
        done.set()
        thread.join(timeout=2)
