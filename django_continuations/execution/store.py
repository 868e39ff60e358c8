"""An execution's writes while it runs. Each is fenced: it needs the job's token to match."""

from collections import defaultdict
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import cache, partial
from time import monotonic
from typing import Any

from django.db.models import ForeignObjectRel

from django_continuations import conf, db, masking, outputs, serialization
from django_continuations.exceptions import Interrupt
from django_continuations.execution.context import WorkerContext
from django_continuations.execution.family import Family
from django_continuations.execution.log import JobLog
from django_continuations.execution.pacing import TICK_SECONDS, LockTurns, SavePace
from django_continuations.execution.rests import Rests
from django_continuations.execution.sharing import Sharing
from django_continuations.models import BatchJob, EventKind
from django_continuations.serialization import storable
from django_continuations.steps.checkpoint import Checkpoint, DryRun, Reason, Skip, StepProgress
from django_continuations.steps.continuation import Continuation
from django_continuations.steps.output import Written
from django_continuations.steps.waits import Child
from django_continuations.transitions import rows
from django_continuations.transitions.executions import Claim


def saved_checkpoint(job: BatchJob) -> Checkpoint:
    progress = StepProgress(
        job.progress_step, job.progress_done, job.progress_total, job.progress_seconds
    )
    return Checkpoint(
        steps_done=job.steps_done,
        step=job.current_step,
        cursor=job.cursor,
        loops=job.loop_position,
        state=job.state,
        counts=(job.saved_counts or {}).get(job.current_step, {}),
        skip_count=job.skip_count,
        progress=progress if progress.step == job.current_step else None,
        shared=job.is_shared_out,
    )


class ProgressStore:
    def __init__(self, claim: Claim, context: WorkerContext) -> None:
        self.job, self.execution = claim
        self.token = self.job.execution_token
        # Both are the app's own, and cost less in a statement than as its parameters.
        self._fence = f"WHERE id = {self.job.pk:d} AND execution_token = '{self.token}'"
        self.context = context
        self.connection = db.connection()
        self._loaded_text = serialization.values.dumps(self.job.state, limited=False)
        self.state_bytes = len(self._loaded_text)
        self.saved_at = self.beat_at = monotonic()
        self.requested: str = self.job.requested_status
        self.is_replaced = False
        self.sharing = Sharing(self.job, lambda: self._update({}))
        self.family = Family(self.job)
        self.log = JobLog(self.job, self.owning)
        self.rests = Rests(self.job)
        self.dry_run: DryRun | None = None
        self._pace = SavePace()
        # The step that was last started.
        self._step, self._step_index = self.job.current_step, self.job.steps_done
        # Until it is first written, so that a share never stores a copy of its parent's.
        self._loaded_state: object = self.job.state
        # Shared with the instance, so that a later step can read self.counts.
        self._counts = self.job.saved_counts = dict(self.job.saved_counts or {})
        self._write_lock: AbstractContextManager[object] = nullcontext()
        if self.connection.vendor == "sqlite" and not db.in_test_case(self.connection):
            self._write_lock = LockTurns()
        # True where a transaction that locked the job's row only at its end could fail there.
        self._locks_first = self.connection.vendor == "mysql" and _may_conflict(self.connection)
        # What the row is known to hold, so that a save can leave out what has not changed.
        self._stored: dict[str, Any] = {}
        self._saved: Checkpoint | None = None
        self._address: str | None = None
        self._cursor = db.KeptCursor()
        self.may_have_output = bool(self.job.steps_done or self.job.current_step)
        # A worker that is stopping when it takes the job must still let it get somewhere.
        self._stops_to_ignore = int(context.stopping and not self.job.runs_inline)
        runtime = None if self.job.runs_inline else conf.of(self.job, "max_runtime")
        self._slice_ends = None if runtime is None else monotonic() + conf.seconds(runtime)

    def performing(self, continuation: Continuation) -> AbstractContextManager[None]:
        """Return the context of the job's own code, which a dry run needs."""
        return nullcontext()

    @contextmanager
    def transaction(self, committed: Callable[[], None]) -> Iterator[None]:
        never_commits = db.in_test_case(self.connection)
        step = self._step, self._step_index
        try:
            with self._write_lock, db.transaction(self.connection):
                if not never_commits:
                    self.connection.on_commit(committed)
                if self._locks_first:
                    self._update({})
                yield
        except BaseException:
            self.forget()
            self._step, self._step_index = step
            # Saves that keep being rolled back must not put off the heartbeat.
            self.beat_at = float("-inf")
            raise
        if never_commits:
            committed()

    @contextmanager
    def owning(self) -> Iterator[None]:
        """Open a transaction in which the job is sure to be this execution's."""
        with self.transaction(lambda: None):
            self._update({})
            yield

    def forget(self) -> None:
        """Assume nothing of what the row holds, as after a rollback."""
        self._stored, self._saved, self._address = {}, None, None

    def save(self, checkpoint: Checkpoint) -> None:
        began = monotonic()
        # Saves that come close together leave the heartbeat and the time spent to a later one.
        is_close = began - self.beat_at < TICK_SECONDS
        timed = not (is_close and self._saved and self._saved.step == checkpoint.step)
        columns = self._changed_columns(checkpoint, timed)
        self._update(columns, timed)
        self._stored.update(columns)
        self._saved = checkpoint
        if "state" in columns:
            self.state_bytes, self._loaded_state = len(columns["state"]), None
        self.saved_at = monotonic()
        if timed:
            self.beat_at = self.saved_at
        self._pace.note(self.saved_at - began)
        if checkpoint.records:
            self._write_records(checkpoint)

    def start_step(self, checkpoint: Checkpoint, *, resumed: bool) -> None:
        self._step, self._step_index = checkpoint.step, checkpoint.steps_done
        kind = EventKind.STEP_RESUMED if resumed else EventKind.STEP_STARTED
        self.save(checkpoint)
        if self.requested:
            raise Interrupt(Reason(self.requested))
        self._record(kind, [{"cursor": checkpoint.cursor}])

    def complete_step(self, checkpoint: Checkpoint) -> None:
        self.save(checkpoint)
        # The state is kept for a restart, which a share never has.
        state = None if self.job.is_share else checkpoint.state
        self._record(EventKind.STEP_COMPLETED, [{"cursor": None, "state": state}])

    def save_is_due(self) -> bool:
        # This is asked at the first checkpoint after each tick, so half a tick is slack.
        return monotonic() - self.saved_at >= self._pace.seconds - TICK_SECONDS / 2

    def save_soon(self) -> None:
        self.saved_at = float("-inf")

    def extend_time_slice(self, seconds: float) -> None:
        if self._slice_ends is not None:
            self._slice_ends += seconds

    def reason_to_stop(self, advanced: bool) -> Reason | None:
        if self.is_replaced:
            return Reason.REPLACED
        if self.requested:
            return Reason(self.requested)
        if self.context.stopping:
            if advanced or not self._stops_to_ignore:
                return Reason.STOPPING
            self._stops_to_ignore -= 1
        if advanced and self._slice_ends is not None and monotonic() >= self._slice_ends:
            return Reason.TIME_SLICE
        return None

    def _write_records(self, checkpoint: Checkpoint) -> None:
        by_kind = defaultdict(list)
        for record in checkpoint.records:
            by_kind[Skip if isinstance(record, Skip) else type(record)].append(record)
        writers: dict[type, Callable[[list[Any]], None]] = {
            Skip: self._write_skips,
            Written: partial(outputs.store, self.job, self._step_index),
            Child: self._write_children,
        }
        self.may_have_output |= Written in by_kind
        for kind, records in by_kind.items():
            writers[kind](records)

    def _write_children(self, children: list[Child]) -> None:
        self.family.start(self._step or "", self._step_index, children)

    def _write_skips(self, skips: list[Skip]) -> None:
        events = [
            {"cursor": skip.key, "message": storable(masking.scrubbed(self.job, skip.message))}
            for skip in skips
        ]
        self._record(EventKind.ITEM_SKIPPED, events)

    def _changed_columns(self, checkpoint: Checkpoint, timed: bool) -> dict[str, Any]:
        saved, stored = self._saved, self._stored
        columns: dict[str, Any] = {
            "steps_done": checkpoint.steps_done,
            "current_step": checkpoint.step,
            "cursor": _encoded(checkpoint.cursor),
            "skip_count": checkpoint.skip_count,
            "is_repeatable": checkpoint.repeatable,
            "has_advanced": checkpoint.advanced,
            "presence_run": self.context.presence_run,
        }
        if progress := checkpoint.progress:
            columns["progress_step"] = progress.step
            columns["progress_done"], columns["progress_total"] = progress.done, progress.total
            columns["progress_is_estimate"] = progress.is_estimate
            if timed:
                columns["progress_seconds"] = progress.seconds
        if not saved or checkpoint.loops != saved.loops:
            columns["loop_position"] = _encoded(checkpoint.loops)
        if checkpoint.state is not (saved.state if saved else self._loaded_state):
            text = serialization.values.dumps(checkpoint.state)
            if self._loaded_state is None or text != self._loaded_text:
                columns["state"] = text
        if self._step and (checkpoint.counts or self._step in self._counts):
            self._counts[self._step] = checkpoint.counts
            columns["saved_counts"] = _encoded(self._counts)
        return {name: value for name, value in columns.items() if stored.get(name, ...) != value}

    def _update(self, columns: dict[str, Any], beats: bool = True) -> None:
        # Written out as SQL because step.atomic() pays for it on every row.
        changes = _update_statement(self.connection.vendor, tuple(columns), beats or not columns)
        statement, parameters = f"{changes} {self._fence}", list(columns.values())
        duty_cycle = self.rests.duty_cycle
        same_speed = "duty_cycle IS NULL" if duty_cycle is None else f"duty_cycle = {duty_cycle!r}"
        # One statement while nobody has asked for anything; two more to learn what they did.
        unasked = f"{statement} AND requested_status = '' AND {same_speed}"
        if self._execute(unasked, parameters, self._address):
            self.requested = ""
            return
        if not self._execute(statement, parameters):
            self.is_replaced = True
            raise Interrupt(Reason.REPLACED)
        row = BatchJob.objects.filter(pk=self.job.pk).values_list("requested_status", "duty_cycle")
        self.requested, self.rests.duty_cycle = row.first() or ("", None)

    def _execute(self, update: str, parameters: list[Any], address: str | None = None) -> bool:
        is_postgresql = self.connection.vendor == "postgresql"
        # While pg_dump holds a snapshot, the index leads through every old version of the row.
        if address:
            update, parameters = f"{update} AND ctid = %s RETURNING ctid", [*parameters, address]
        elif is_postgresql:
            update += " RETURNING ctid, current_setting('transaction_isolation')"
        cursor = self._cursor.get(self.connection)
        cursor.execute(update, parameters)
        if not is_postgresql:
            return bool(cursor.rowcount)
        self._address, *isolation = cursor.fetchone() or [None]
        # At these levels, a pause in the meantime is a serialization failure.
        self._locks_first |= isolation in (["repeatable read"], ["serializable"])
        return bool(self._address)

    def _record(self, kind: EventKind, events: list[dict[str, Any]]) -> None:
        step = {
            "execution_id": self.execution.pk,
            "step": self._step,
            "step_index": self._step_index,
        }
        rows.record_many(kind, [(self.job, step | fields) for fields in events])


def _may_conflict(mysql: Any) -> bool:
    # A new row that refers to the job takes a shared lock, and a pause behind it would deadlock.
    return mysql.isolation_level != "read committed" or any(
        relation.related_model._meta.app_label != BatchJob._meta.app_label
        for relation in BatchJob._meta.get_fields(include_hidden=True)
        if isinstance(relation, ForeignObjectRel)
    )


def _encoded(value: Any) -> str | None:
    if type(value) is int and value.bit_length() <= 64:
        return str(value)
    return None if value is None else serialization.values.dumps(value)


@cache
def _update_statement(vendor: str, columns: tuple[str, ...], beats: bool) -> str:
    quote = db.connection().ops.quote_name
    changes = [f"{quote(column)} = %s" for column in columns]
    if beats:
        changes.append(f"heartbeat_at = {db.CLOCK_SQL[vendor]}")
    return f"UPDATE {quote(BatchJob._meta.db_table)} SET {', '.join(changes)}"
