"""The process beside each worker that does all of the worker's own SQL.

So a busy worker still sweeps, a database that hangs holds up no plain RQ job, and a work horse is
forked from a process that has no connection and none of the app's threads.
"""

import gc
import logging
import os
import signal
import threading
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, suppress
from itertools import count
from multiprocessing import Pipe
from time import monotonic
from typing import TYPE_CHECKING, Any, NoReturn

from django.db import connections
from redis import ConnectionError as RedisConnectionError
from redis import TimeoutError as RedisTimeoutError

from django_continuations import conf, forks
from django_continuations.broker import messages
from django_continuations.broker.election import Election
from django_continuations.db import TRANSIENT_ERRORS
from django_continuations.recovery import db_sessions
from django_continuations.transitions import executions
from django_continuations.workers.sweeper import Sweeper
from django_continuations.workers.task import patience

if TYPE_CHECKING:
    from multiprocessing.connection import Connection

logger = logging.getLogger("django_continuations")

REDIS_IS_AWAY = (RedisConnectionError, RedisTimeoutError)


class Companion:
    """The worker's end. The process lasts until this is closed, or the worker dies."""

    def __init__(self, queue_name: str) -> None:
        db_sessions.close_all()
        self._pipe, other_end = Pipe()
        self._numbers = count()
        self._lock = threading.Lock()
        self._cleanup = ExitStack()
        self._cleanup.enter_context(forks.in_child(self._pipe.close))
        with forks.in_child(_ignore_stop_signals):
            pid = os.fork()
        if not pid:
            try:
                # Forked twice, so that whatever waits for the worker's children finds only horses.
                if not os.fork():
                    _serve(other_end, queue_name)
            finally:
                os._exit(0)
        other_end.close()
        with suppress(ChildProcessError):
            os.waitpid(pid, 0)

    @property
    def has_died(self) -> bool:
        with self._lock:
            return not self._await_reply(None, 0)

    def call(self, function: Callable[..., object], *args: Any, wait: float) -> None:
        """Have the process call a function, and wait at most ``wait`` seconds for it to return."""
        with self._lock, suppress(OSError):
            number = next(self._numbers)
            self._pipe.send((number, function, args))
            self._await_reply(number, wait)

    def close(self) -> None:
        self.call(os._exit, 0, wait=1)
        self._cleanup.close()
        self._pipe.close()

    def _await_reply(self, number: int | None, seconds: float) -> bool:
        """Return False if the process is gone."""
        deadline = monotonic() + seconds
        try:
            while self._pipe.poll(max(deadline - monotonic(), 0)) and self._pipe.recv() != number:
                pass
        except EOFError, OSError:
            return False
        return True


def _ignore_stop_signals() -> None:
    # It is needed for as long as the worker takes to stop.
    for signum in forks.STOP_SIGNALS:
        signal.signal(signum, signal.SIG_IGN)


def _serve(pipe: Connection, queue_name: str) -> NoReturn:
    def answer(number: int, function: Callable[..., object], args: tuple[Any, ...]) -> None:
        call_quietly(function, *args)
        with suppress(OSError):
            pipe.send(number)

    def sweep() -> None:
        # It returns only after a failure, and the worker then starts another process.
        call_quietly(lambda: _SweepLoop(queue_name).run())
        os._exit(1)

    # A collection would visit, and so copy, the memory that it shares with the worker.
    gc.freeze()
    _in_thread(sweep)
    while True:
        _in_thread(answer, *pipe.recv())


def _in_thread(function: Callable[..., object], *args: Any) -> None:
    threading.Thread(target=call_quietly, args=(function, *args), daemon=True).start()


def call_quietly(function: Callable[..., object], *args: Any) -> None:
    """Keep the worker going, and leave no connection open, whatever goes wrong in the call."""
    try:
        function(*args)
    except Exception as error:
        logger.warning("The worker's call of %s failed: %r", function.__name__, error)
    finally:
        for connection in connections.all(initialized_only=True):
            if not connection.in_atomic_block:
                connection.close()


def sweep_now(queue_name: str) -> None:
    # A sweep that was under way could hold back a message until a burst worker had left.
    with _SweepLoop.lock:
        Sweeper(queue_name).sweep_now()


class _SweepLoop:
    """Sweeps while this process leads. Each term has a thread, which is left behind if it hangs."""

    lock = threading.Lock()

    def __init__(self, queue_name: str) -> None:
        self._queue_name = queue_name
        self._token = executions.make_token()
        self._term: ThreadPoolExecutor | None = None
        self._sweeper = Sweeper(queue_name)
        self._sweep: Future[None] | None = None
        self._last_trouble = ""
        redis = messages.queue(queue_name).connection
        self._election = Election(redis, self._sweeper.channel, conf.sweep_interval())

    def run(self) -> NoReturn:
        while True:
            if not self._election.wait():
                self._end_term()
            elif self._sweep and not self._sweep.done():
                if monotonic() - self._sweeper.active_at > patience():
                    self._report(TimeoutError("The database doesn't answer."))
                    # Its session outlasts it, and may hold locks or be waiting for one.
                    _in_thread(db_sessions.end, self._token)
                    _SweepLoop.lock = threading.Lock()
                    self._stand_back()
            elif self._sweep and self._sweep.exception():
                self._stand_back()
            else:
                is_first = self._term is None
                self._term = self._term or ThreadPoolExecutor(1)
                self._sweeper.active_at = monotonic()
                self._sweep = self._term.submit(self._sweep_once, is_first)

    def _sweep_once(self, is_first: bool) -> None:
        try:
            if is_first:
                db_sessions.mark(self._token)
            with self.lock:
                self._sweeper.sweep()
        except REDIS_IS_AWAY:
            pass
        except Exception as error:
            self._report(error)
            # Another worker may have a better link to the database.
            if isinstance(error, TRANSIENT_ERRORS):
                raise

    def _report(self, error: Exception) -> None:
        if self._last_trouble != repr(error):
            self._last_trouble = repr(error)
            logger.warning("Can't look for jobs to recover; trying on.", exc_info=error)

    def _stand_back(self) -> None:
        self._end_term()
        self._election.stand_back(4 * conf.sweep_interval())

    def _end_term(self) -> None:
        if self._term:
            self._term.submit(connections.close_all)
            self._term.shutdown(wait=False)
            self._term, self._sweep = None, None
            self._token, self._sweeper = executions.make_token(), Sweeper(self._queue_name)
