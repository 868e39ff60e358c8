"""Runs items side by side: a ``def`` in threads, an ``async def`` in tasks on one event loop."""

import asyncio
import threading
from abc import ABC, abstractmethod
from collections.abc import Callable
from concurrent.futures import Future
from contextlib import AbstractContextManager, suppress
from contextvars import copy_context
from queue import Empty, SimpleQueue
from typing import Any

from asgiref.sync import async_to_sync
from django.db import connections
from django.utils import timezone, translation

from django_continuations.steps.items.window import Task


class Pool(ABC):
    """Only the step's own thread calls these. ``call`` leaves any error on its task."""

    def __init__(
        self, call: Callable[[Task], Any], context: Callable[[], AbstractContextManager[object]]
    ) -> None:
        self.in_flight = 0
        self._call, self._execution_context = call, context
        self._threads: list[threading.Thread] = []
        self._results: SimpleQueue[Task] = SimpleQueue()
        # What the threads' contexts raised on being left.
        self._errors: list[BaseException] = []

    def start(self, task: Task) -> None:
        self._hand_over(task)
        self.in_flight += 1

    def results(self, timeout: float) -> list[Task]:
        """Return the tasks that have ended, waiting that long for the first."""
        ended: list[Task] = []
        with suppress(Empty):
            while True:
                ended.append(self._results.get(block=not ended, timeout=timeout))
        self.in_flight -= len(ended)
        return ended

    def close(self) -> None:
        self._dismiss()
        # Items are still in flight only if the job hangs or must end at once.
        for thread in () if self.in_flight else self._threads:
            thread.join()
        if self._errors:
            raise self._errors[0]

    @abstractmethod
    def _hand_over(self, task: Task) -> None: ...

    @abstractmethod
    def _dismiss(self) -> None: ...

    def _start_thread(self, serve: Callable[[Future[Any]], None]) -> Any:
        """Return what ``serve`` gives its future once it is ready, or raise why it can't be."""
        zone, language = timezone.get_current_timezone(), translation.get_language()
        ready: Future[Any] = Future()

        def run() -> None:
            try:
                # Entered anew, since it may set up a thread's connection, as for a tenant's schema.
                context = self._execution_context()
                with context, timezone.override(zone), translation.override(language):
                    serve(ready)
            except BaseException as error:
                if ready.done():
                    self._errors.append(error)
                else:
                    ready.set_exception(error)
            finally:
                connections.close_all()

        thread = threading.Thread(target=copy_context().run, args=[run], name="item", daemon=True)
        thread.start()
        self._threads.append(thread)
        return ready.result()


class ThreadPool(Pool):
    def __init__(self, *args: Any) -> None:
        super().__init__(*args)
        self._tasks: SimpleQueue[Task | None] = SimpleQueue()

    def _hand_over(self, task: Task) -> None:
        if self.in_flight == len(self._threads):
            self._start_thread(self._serve)
        self._tasks.put(task)

    def _dismiss(self) -> None:
        for _ in self._threads:
            self._tasks.put(None)

    def _serve(self, ready: Future[None]) -> None:
        ready.set_result(None)
        while task := self._tasks.get():
            try:
                # A copy, so that what one item activates doesn't reach the next.
                copy_context().run(self._call, task)
            except BaseException as error:
                task.error = error
            self._results.put(task)


class AsyncPool(Pool):
    def __init__(self, *args: Any) -> None:
        super().__init__(*args)
        self._tasks: asyncio.Queue[Task | None] = asyncio.Queue()
        # Under async_to_sync, the ORM's calls come back to that thread, whose connections close.
        self._loop: asyncio.AbstractEventLoop = self._start_thread(async_to_sync(self._serve))

    def _hand_over(self, task: Task | None) -> None:
        self._loop.call_soon_threadsafe(self._tasks.put_nowait, task)

    def _dismiss(self) -> None:
        with suppress(RuntimeError):  # The loop has closed.
            self._hand_over(None)

    async def _serve(self, ready: Future[asyncio.AbstractEventLoop]) -> None:
        ready.set_result(asyncio.get_running_loop())
        # The loop itself holds its tasks only weakly.
        running = set()
        while task := await self._tasks.get():
            running.add(started := asyncio.create_task(self._run(task)))
            started.add_done_callback(running.discard)

    async def _run(self, task: Task) -> None:
        try:
            await self._call(task)
        except BaseException as error:
            task.error = error
        self._results.put(task)
