"""An execution's writes while it runs. Each is fenced: it needs the job's token to match."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import cache
from threading import RLock
from time import monotonic
from typing import Any

from django.db.models import ForeignObjectRel

from django_continuations import conf, db, masking, serialization
from django_continuations.exceptions import Interrupt
from django_continuations.execution.context import WorkerContext
from django_continuations.execution.pacing import TICK_SECONDS, LockTurns, SavePace
from django_continuations.execution.sharing import Sharing
from django_continuations.models import BatchJob, EventKind
from django_continuations.serialization import storable
from django_continuations.steps.position import Position, Reason, Report, Skip
from django_continuations.transitions import rows
from django_continuations.transitions.executions import Claim


def saved_position(job: BatchJob) -> Position:
    report = Report(job.progress_step, job.progress_done, job.progress_total, job.progress_seconds)
    return Position(
        steps_done=job.steps_done,
        step=job.current_step,
        cursor=job.cursor,
        loops=job.loop_position,
        state=job.state,
        skip_count=job.skip_count,
        report=report if report.step == job.current_step else None,
        shared=job.is_shared_out,
    )


class ProgressStore:
    def __init__(self, claim: Claim, host: WorkerContext) -> None:
        self.job, self.execution = claim
        self.token = self.job.execution_token
        # Both are the app's own, and cost less in a statement than as its parameters.
        self._fence = f"WHERE id = {self.job.pk:d} AND execution_token = '{self.token}'"
        self.host = host
        self.connection = db.connection()
        self.state_bytes = 0
        self.saved_at = self.beat_at = monotonic()
        self.requested: str = self.job.requested_status
        self.is_replaced = False
        self.sharing = Sharing(self.job, lambda: self._update({}))
        self._pace = SavePace()
        # Held by whichever of the job's thread and the heartbeat's may lock the row.
        self.row_lock = RLock()
        self._locks_first = _must_lock_first(self.connection)
        self._turn: AbstractContextManager[object] = nullcontext()
        if self._locks_first:
            self._turn = self.row_lock
        elif self.connection.vendor == "sqlite" and not db.in_test_case(self.connection):
            self._turn = LockTurns()
        # What the row is known to hold, so that a save can leave out what has not changed.
        self._stored: dict[str, Any] = {}
        self._saved: Position | None = None
        # A worker that is stopping when it takes the job must still let it get somewhere.
        self._stops_to_ignore = int(host.stopping and not self.job.runs_inline)
        runtime = None if self.job.runs_inline else conf.of(self.job, "max_runtime")
        self._slice_ends = None if runtime is None else monotonic() + conf.seconds(runtime)

    @contextmanager
    def transaction(self, committed: Callable[[], None]) -> Iterator[None]:
        never_commits = db.in_test_case(self.connection)
        try:
            with self._turn, db.transaction(self.connection):
                if not never_commits:
                    self.connection.on_commit(committed)
                if self._locks_first:
                    self._update({})
                yield
        except BaseException:
            self.forget()
            raise
        if never_commits:
            committed()

    def is_foreign(self, connection: object) -> bool:
        return connection is not self.connection

    def forget(self) -> None:
        self._stored, self._saved = {}, None

    def save(self, position: Position, skips: Sequence[Skip]) -> None:
        began = monotonic()
        # Saves that come close together leave the heartbeat and the time spent to a later one.
        is_close = began - self.beat_at < TICK_SECONDS
        timed = not (is_close and self._saved and self._saved.step == position.step)
        columns = self._changed_columns(position, timed)
        self._update(columns, timed)
        self._stored.update(columns)
        self._saved = position
        if "state" in columns:
            self.state_bytes = len(columns["state"])
        for skip in skips:
            message = storable(masking.scrubbed(self.job, skip.message))
            index = position.steps_done - (position.step is None)
            self._record(EventKind.ITEM_SKIPPED, skip.step, index, cursor=skip.key, message=message)
        self.saved_at = monotonic()
        if timed:
            self.beat_at = self.saved_at
        self._pace.note(self.saved_at - began)

    def start_step(self, position: Position, *, resumed: bool) -> None:
        assert position.step is not None
        kind = EventKind.STEP_RESUMED if resumed else EventKind.STEP_STARTED
        with self.transaction(lambda: None):
            self.save(position, ())
            if self.requested:
                raise Interrupt(Reason(self.requested))
            self._record(kind, position.step, position.steps_done, cursor=position.cursor)

    def complete_step(self, name: str, position: Position, skips: Sequence[Skip]) -> None:
        self.save(position, skips)
        self._record(EventKind.STEP_COMPLETED, name, position.steps_done - 1, state=position.state)

    def save_is_due(self) -> bool:
        # This is asked at the first checkpoint after each tick, so half a tick is slack.
        return monotonic() - self.saved_at >= self._pace.seconds - TICK_SECONDS / 2

    def save_soon(self) -> None:
        self.saved_at = float("-inf")

    def reason_to_stop(self, advanced: bool) -> Reason | None:
        if self.is_replaced:
            return Reason.REPLACED
        if self.requested:
            return Reason(self.requested)
        if self.host.stopping:
            if advanced or not self._stops_to_ignore:
                return Reason.STOPPING
            self._stops_to_ignore -= 1
        if advanced and self._slice_ends is not None and monotonic() >= self._slice_ends:
            return Reason.TIME_SLICE
        return None

    def _changed_columns(self, position: Position, timed: bool) -> dict[str, Any]:
        saved, stored = self._saved, self._stored
        columns: dict[str, Any] = {
            "steps_done": position.steps_done,
            "current_step": position.step,
            "cursor": _encoded(position.cursor),
            "skip_count": position.skip_count,
            "is_repeatable": position.repeatable,
            "has_advanced": position.advanced,
            "presence_run": self.host.presence_run,
        }
        if report := position.report:
            columns["progress_step"] = report.step
            columns["progress_done"], columns["progress_total"] = report.done, report.total
            if timed:
                columns["progress_seconds"] = report.seconds
        if not saved or position.loops != saved.loops:
            columns["loop_position"] = _encoded(position.loops)
        if not saved or position.state is not saved.state:
            columns["state"] = serialization.values.dumps(position.state)
        return {name: value for name, value in columns.items() if stored.get(name, ...) != value}

    def _update(self, columns: dict[str, Any], beats: bool = True) -> None:
        # Written out as SQL because step.atomic() pays for it on every row.
        changes = _update_statement(self.connection.vendor, tuple(columns), beats or not columns)
        statement = f"{changes} {self._fence}"
        parameters = list(columns.values())
        with self.connection.cursor() as cursor:
            # One statement while nobody has asked for anything; two more to learn what they did.
            cursor.execute(f"{statement} AND requested_status = ''", parameters)
            if cursor.rowcount:
                self.requested = ""
                return
            cursor.execute(statement, parameters)
            if not cursor.rowcount:
                self.is_replaced = True
                raise Interrupt(Reason.REPLACED)
        requests = BatchJob.objects.filter(pk=self.job.pk).values_list("requested_status")
        (self.requested,) = requests.first() or ("",)

    def _record(self, kind: EventKind, step: str, index: int, **fields: Any) -> None:
        fields.setdefault("cursor", None)
        rows.record(
            self.job, kind, execution_id=self.execution.pk, step=step, step_index=index, **fields
        )


def _must_lock_first(connection: Any) -> bool:
    """Tell whether a transaction that locked the job's row only at its end could fail there."""
    if connection.vendor == "postgresql":
        # At these levels, a heartbeat in the meantime is a serialization failure.
        return connection.isolation_level.name in ("REPEATABLE_READ", "SERIALIZABLE")
    # A new row that refers to the job takes a shared lock, and a pause behind it would deadlock.
    return connection.vendor == "mysql" and any(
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
