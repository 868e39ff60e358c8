"""Shows how far a job in this process has got: bars on a terminal, plain lines in a log."""

import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from typing import Any

from django.db import Error, connections
from tqdm import tqdm

from django_continuations import masking, signals
from django_continuations.execution.context import repeating
from django_continuations.management import terminal
from django_continuations.models import BatchJob, BatchJobEvent
from django_continuations.models.job import counts_of
from django_continuations.models.progress import Progress

BAR_SECONDS = 0.2
LINE_SECONDS = 30.0
ESTIMATE_LAYOUT = "{l_bar}{bar}| {n_fmt} of about {total_fmt} [{elapsed}<{remaining}{postfix}]"


class Follower:
    """Follows one job: the given one, or else the first that this thread starts."""

    def __init__(self, out: terminal.Terminal, job_id: int | None) -> None:
        self.job_id = job_id
        self._out = out
        self._has_bars = out.stderr.isatty()
        self._thread = threading.current_thread()
        self._lock = threading.Lock()
        self._step: str | None = None
        self._label = ""
        self._scrub: Callable[[str], str] = str
        self._bar: tqdm[Any] | None = None

    @contextmanager
    def following(self) -> Iterator[None]:
        receivers: dict[Any, Any] = {signals.execution_started: self._execution_started}
        with ExitStack() as stack:
            if not self._out.is_quiet:
                receivers[signals.step_started] = self._step_started
                receivers[signals.step_completed] = self._step_completed
                stack.callback(self._end_step)
                seconds = BAR_SECONDS if self._has_bars else LINE_SECONDS
                stack.enter_context(repeating(seconds, self._poll, then=connections.close_all))
            for signal, receiver in receivers.items():
                signal.connect(receiver)
                stack.callback(signal.disconnect, receiver)
            yield

    def catch_up(self, job: BatchJob) -> None:
        """Follow a job in another process, whose signals don't reach this one."""
        if job.current_step != self._step and not self._out.is_quiet:
            self._end_step(completed=True)
            self._begin_step(job, job.current_step)

    def _execution_started(self, job: BatchJob, **kwargs: Any) -> None:
        if self.job_id is None and threading.current_thread() is self._thread:
            self.job_id = job.pk
            advice = " Ctrl-C pauses it at its next checkpoint." if self._has_bars else ""
            self._out.say(f"Running {job}.{advice}")

    def _step_started(self, job: BatchJob, event: BatchJobEvent, **kwargs: Any) -> None:
        if job.pk == self.job_id:
            self._begin_step(job, event.step)

    def _begin_step(self, job: BatchJob, step: str | None) -> None:
        self._scrub = partial(masking.scrubbed, job)
        self._label = terminal.line(self._scrub(step or ""))
        self._step = step
        if self._has_bars:
            self._poll()

    def _step_completed(self, job: BatchJob, **kwargs: Any) -> None:
        if job.pk == self.job_id:
            self._end_step(completed=True)

    def _poll(self) -> None:
        # Read outside the lock: the job may hold the database, and then want the lock.
        step = self._step
        reading = self._read(step)
        with self._lock:
            if reading and step == self._step:
                self._show(*reading)

    def _end_step(self, *, completed: bool = False) -> None:
        reading = self._read(self._step)
        with self._lock:
            if reading:
                self._show(*reading, "done" if completed else "stopped")
            if self._bar is not None:
                self._bar.close()
            self._step = self._bar = None

    def _read(self, step: str | None) -> tuple[Progress, str] | None:
        """Return the saved progress of a step, and its counts as text."""
        if step is None:
            return None
        # The job must not suffer for its display, as when the database is busy or away.
        with suppress(Error, BatchJob.DoesNotExist):
            job: BatchJob = BatchJob.objects.defer("arguments", "state").get(pk=self.job_id)
            progress = job.progress if job.progress_step == step else Progress()
            if job.share_step == step:
                progress = Progress.combined(share.progress for share in job.shares(step))
            counts = self._scrub(terminal.tallies(counts_of(job, step)))
            return progress, terminal.line(counts)
        return None

    def _show(self, progress: Progress, counts: str, word: str = "running") -> None:
        layout = None
        if not (progress.done or progress.total):
            layout = f"{{desc}}: {word}{{postfix}}"
        elif progress.is_estimate and progress.done <= (progress.total or 0):
            layout = ESTIMATE_LAYOUT
        if not self._has_bars:
            meter = tqdm.format_meter(
                progress.done,
                progress.total or 0,
                progress.seconds,
                prefix=self._label,
                ascii=True,
                bar_format=layout,
                postfix=counts,
            )
            self._out.note(meter)
            return
        if self._bar is None:
            self._bar = tqdm(
                desc=self._label,
                total=progress.total,
                initial=progress.done,
                file=self._out.error_stream,
                bar_format=layout,
                dynamic_ncols=True,
                mininterval=0,
                miniters=0,
            )
        self._bar.total, self._bar.bar_format = progress.total, layout
        self._bar.set_postfix_str(counts, refresh=False)
        self._bar.update(progress.done - self._bar.n)
