"""One execution, from its claim to its outcome."""

import os
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from typing import TYPE_CHECKING, cast

from django.db import Error

from django_continuations import arguments, conf, db, masking, outputs
from django_continuations.exceptions import Interrupt, InvalidStepError, InvalidValueError
from django_continuations.execution import savepoints
from django_continuations.execution.context import WorkerContext
from django_continuations.execution.dry_run import DryRunStore
from django_continuations.execution.store import ProgressStore, saved_checkpoint
from django_continuations.execution.watchdog import Watchdog
from django_continuations.models import BatchJobExecution, EventKind
from django_continuations.recovery import lockfile, takeover
from django_continuations.steps.checkpoint import Reason, Share
from django_continuations.steps.continuation import Continuation
from django_continuations.steps.stoppable import stoppable
from django_continuations.transitions import executions, policy, rows
from django_continuations.transitions.executions import Claim, Ending

if TYPE_CHECKING:
    from django_continuations.job import ContinuableJob

LONGEST_RECONNECT_PAUSE_SECONDS = 2.0

_running: set[Runner] = set()


@contextmanager
def new_token() -> Iterator[str]:
    """Yield a token to own a job by. It shows as alive from before the claim to after the end."""
    token = lockfile.with_directory(executions.make_token())
    with lockfile.holding(token):
        yield token


def execute(
    job_id: int, context: WorkerContext, token: str, *, early: bool = False
) -> BatchJobExecution | None:
    """Run one execution of an enqueued job, if it is there to be claimed."""
    claim = executions.claim(job_id, token, context.worker_name, early=early)
    if claim is None:
        return None
    Runner(claim, context).run()
    return claim.execution


def callers() -> set[int | None]:
    """Return the ids of the jobs whose code this thread is in. A share counts as its parent."""
    jobs = (runner.job for runner in _running.copy() if runner.thread is threading.current_thread())
    return {job.parent_job_id if job.is_share else job.pk for job in jobs}


def alert(job_id: int) -> None:
    """Have an execution in this process look for a pause or cancel at its next checkpoint."""
    for runner in _running.copy():
        if job_id in (runner.job.pk, runner.job.parent_job_id):
            runner.store.save_soon()
            runner.continuation.request_flush()


class Runner:
    continuation_class = Continuation

    def __init__(self, claim: Claim, context: WorkerContext) -> None:
        self.job = job = cast("ContinuableJob", claim.job)
        self.execution = claim.execution
        self.context = context
        self.thread = threading.current_thread()
        self.store = (ProgressStore if job.dry_run_report is None else DryRunStore)(claim, context)
        share = Share(job.share_step, job.share_index, job.share_count)
        self.continuation = self.continuation_class(
            self.store,
            saved_checkpoint(job),
            job.completed_steps,
            job.run_key,
            share if job.is_share else None,
            job.execution_context,
        )
        self._watchdog = Watchdog(self.store, self.continuation, self._abandon)

    def run(self, prelude: Callable[[Runner], None] = lambda runner: None) -> None:
        with self._watchdog.running():
            try:
                _running.add(self)
                prelude(self)
                self._perform()
            except BaseException as error:
                db.roll_back(self.continuation.connections)
                self.end_after(error)
            else:
                self._finish(Ending(EventKind.SUCCEEDED))
            finally:
                _running.discard(self)

    def end_after(self, error: BaseException) -> None:
        self._finish(self._ending(error))
        if self._is_forced_stop(error):
            raise error

    def _perform(self) -> None:
        job, continuation = self.job, self.continuation
        args, kwargs = arguments.unbind(type(job).perform, job.arguments)
        masking.note_secrets(job)
        self.context.on_stop = continuation.request_flush
        job.state = continuation.state
        job._continuation = continuation
        escaped: BaseException | None = None
        try:
            with (
                savepoints.around_statements(continuation.connections),
                self.store.performing(continuation),
                self._watchdog.performing(),
                job.execution_context(),
            ):
                try:
                    continuation.perform(lambda: job.perform(*args, **kwargs))
                except BaseException as error:
                    escaped = error
                    raise
        finally:
            job._continuation = None
            job.state = continuation.state.snapshot
            arguments.close_files(job.arguments)
        # A context manager that swallows the exception has not done the work.
        if escaped is not None:
            raise escaped
        if self.store.may_have_output:
            with stoppable(continuation):
                outputs.join(job)

    def _is_forced_stop(self, error: BaseException) -> bool:
        """Tell Ctrl-C and RQ's cold shutdown, which land anywhere, from the job's own raise."""
        if self.context.stopping:
            return isinstance(error, KeyboardInterrupt | SystemExit)
        return isinstance(error, KeyboardInterrupt) and not self.context.worker_name

    def _ending(self, error: BaseException) -> Ending:
        continuation, run = self.continuation, self.continuation.run
        repeatable = not run or run.entry.repeatable
        ending = Ending(EventKind.INTERRUPTED, advanced=continuation.advanced)
        if self._is_forced_stop(error) and repeatable:
            return replace(ending, reason=Reason.STOPPING)
        if not isinstance(error, Interrupt):
            return replace(
                ending,
                kind=EventKind.FAILED,
                reason=Reason.STOPPING if self.context.stopping else "",
                error=error,
                item=run and run.loops.item_label(with_abandoned=True),
                repeatable=repeatable,
            )
        if error is not continuation.halt:
            if continuation.halt:
                return self._ending(continuation.halt)
            forged = InvalidStepError("Only a checkpoint may raise Interrupt. Use step.wait().")
            forged.__cause__ = error
            return self._ending(forged)
        if error.reason == Reason.SHARE_DONE:
            return Ending(EventKind.SUCCEEDED)
        if error.reason == Reason.REPLACED and not repeatable:
            return replace(ending, kind=EventKind.LOST, repeatable=False)
        partitions = continuation.partitions_wanted
        return replace(
            ending, reason=error.reason, wait=error.wait, partitions=partitions, events=error.events
        )

    def _finish(self, ending: Ending) -> None:
        """Store the position and the outcome, waiting for a database that has gone away."""
        deadline = time.monotonic() + 2 * conf.lease()
        pause = 0.1
        saves = ending.kind != EventKind.SUCCEEDED and not self.continuation.in_doubt
        while True:
            try:
                with suppress(Interrupt):
                    self.store.log.write()
                return self._end(ending, saves=saves)
            except InvalidValueError as error:
                if not saves:
                    raise
                # The position itself can't be stored, so the one before it stands.
                saves = False
                ending = self._ending(error) if ending.error is None else ending
            except Error as error:
                is_hopeless = time.monotonic() > deadline or db.in_test_case(self.store.connection)
                if is_hopeless or not db.is_transient(error):
                    raise
                with suppress(Error):
                    self.store.connection.close()
                time.sleep(pause)
                pause = min(2 * pause, LONGEST_RECONNECT_PAUSE_SECONDS)

    def _end(self, ending: Ending, *, saves: bool) -> None:
        with suppress(Interrupt), executions.family_transaction(self.job) as parent:
            if saves:
                self.store.forget()
                halt = self.continuation.halt
                children = halt.children if isinstance(halt, Interrupt) else ()
                self.store.save(self.continuation.latest().adding(children))
            job = rows.lock(self.job.pk)
            if job is None or job.execution_token != self.store.token:
                return
            # An inline run keeps its token, so a commit that went unanswered shows only here.
            if job.runs_inline and self.execution.ending:
                raise Interrupt(Reason.REPLACED)
            # Progress that was not stored will be made again, so it must not earn a resume.
            if not saves:
                ending = replace(ending, advanced=job.has_advanced)
            executions.end(job, parent, self.execution.pk, ending, policy.decide(job, ending))

    def _abandon(self, error: BaseException) -> None:
        """From the watchdog's thread, end an execution whose code won't give way."""
        try:
            takeover.evict(self.store.token)
            self._end(self._ending(error), saves=False)
        finally:
            if self.context.disposable:
                os._exit(1)
