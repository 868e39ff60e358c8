"""An execution's writes while it runs. Each is fenced: it needs the job's token to match."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from functools import cache
from threading import RLock
from time import monotonic
from typing import Any

from django.db.models import ForeignObjectRel, Sum

from django_continuations import masking, options
from django_continuations.exceptions import Interrupt
from django_continuations.models import BatchJob, Kind, Status, database
from django_continuations.models.progress import Progress
from django_continuations.running.host import Host
from django_continuations.running.pacing import TICK_SECONDS, LockTurns, SavePace
from django_continuations.sources.base import Plan, Source
from django_continuations.steps import codec, guard
from django_continuations.steps.position import Position, Reason, Report, Skip
from django_continuations.transitions import rows, shares
from django_continuations.transitions.ownership import Claim
from django_continuations.transitions.text import storable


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


class Journal:
    def __init__(self, claim: Claim, host: Host) -> None:
        self.job, self.execution = claim
        self.token = self.job.execution_token
        # Both are the app's own, and cost less in a statement than as its parameters.
        self._fence = f"WHERE id = {self.job.pk:d} AND execution_token = '{self.token}'"
        self.host = host
        self.connection = database.connection()
        self.state_bytes = len(codec.values.dumps(self.job.state, limited=False))
        self.saved_at = self.beat_at = monotonic()
        self.requested: str = self.job.requested_status
        self.is_replaced = False
        self._pace = SavePace()
        # Held by whichever of the job's thread and the heartbeat's may lock the row.
        self.row_lock = RLock()
        self._locks_first = _must_lock_first(self.connection)
        self._turn: AbstractContextManager[object] = nullcontext()
        if self._locks_first:
            self._turn = self.row_lock
        elif self.connection.vendor == "sqlite" and not guard.in_test_case(self.connection):
            self._turn = LockTurns()
        # What the row is known to hold, so that a save can leave out what has not changed.
        self._stored: dict[str, Any] = {}
        self._stored_state: dict[str, Any] | None = self.job.state
        self._stored_loops: Any = ...
        # A worker that is stopping when it takes the job must still let it get somewhere.
        self._stops_to_ignore = int(host.stopping and not self.job.runs_inline)
        runtime = None if self.job.runs_inline else options.of(self.job, "max_runtime")
        self._slice_ends = None if runtime is None else monotonic() + options.seconds(runtime)

    @contextmanager
    def transaction(self, committed: Callable[[], None]) -> Iterator[None]:
        never_commits = guard.in_test_case(self.connection)
        try:
            with self._turn, database.transaction(self.connection):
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
        self._stored, self._stored_state, self._stored_loops = {}, None, ...

    def save(self, position: Position, skips: Sequence[Skip]) -> None:
        began = monotonic()
        columns = self._changed_columns(position)
        state = columns.get("state")
        self._update(columns)
        self._stored.update(columns)
        self._stored_state, self._stored_loops = position.state, position.loops
        self.state_bytes = len(state) if state else self.state_bytes
        for skip in skips:
            message = storable(masking.scrubbed(self.job, skip.message))
            index = position.steps_done - (position.step is None)
            self._record(Kind.ITEM_SKIPPED, skip.step, index, cursor=skip.key, message=message)
        self.saved_at = self.beat_at = monotonic()
        self._pace.note(self.saved_at - began)

    def start_step(self, position: Position, *, resumed: bool) -> None:
        assert position.step is not None
        kind = Kind.STEP_RESUMED if resumed else Kind.STEP_STARTED
        with self.transaction(lambda: None):
            self.save(position, ())
            if self.requested:
                raise Interrupt(Reason(self.requested))
            self._record(kind, position.step, position.steps_done, cursor=position.cursor)

    def complete_step(self, name: str, position: Position, skips: Sequence[Skip]) -> None:
        self.save(position, skips)
        self._record(Kind.STEP_COMPLETED, name, position.steps_done - 1, state=position.state)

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

    def finished_shares(self, step: str) -> Report | None:
        if not self.job.is_shared_out or self.job.share_step != step:
            return None
        finished = shares.of(self.job).filter(status=Status.SUCCEEDED).defer("arguments", "state")
        progress = [share.progress for share in finished]
        if len(progress) < self.job.share_count:
            return None
        joint = Progress.combined(progress)
        return Report(step, joint.done, joint.total, joint.seconds)

    def share_plan(self, loop: int, source: Source[Any]) -> Plan:
        """Return this share's part of a loop. The first share to get there splits it for all."""
        parent_id, name = self.job.parent_job_id, str(loop)
        assert parent_id is not None
        plans = BatchJob.objects.values_list("share_plans", flat=True).get(pk=parent_id)
        if name not in plans:
            split = [list(plan) for plan in source.split(self.job.share_count)]
            with rows.locked(parent_id) as parent:
                self._update({})
                plans = {name: split, **parent.share_plans}
                rows.change(parent, share_plans=plans)
        return Plan(*plans[name][self.job.share_index])

    def skips_of_other_shares(self) -> int:
        job = self.job
        if not job.parent_job_id:
            return 0
        others = BatchJob.objects.filter(
            parent_job=job.parent_job_id, share_step=job.share_step, run_key=job.run_key
        ).exclude(pk=job.pk)
        return others.aggregate(count=Sum("skip_count"))["count"] or 0

    def _changed_columns(self, position: Position) -> dict[str, Any]:
        columns: dict[str, Any] = {
            "steps_done": position.steps_done,
            "current_step": position.step,
            "cursor": _encoded(position.cursor),
            "skip_count": position.skip_count,
            "is_repeatable": position.repeatable,
            "has_advanced": position.advanced,
            "presence_run": self.host.presence_run,
        }
        if position.report:
            names = ("progress_step", "progress_done", "progress_total", "progress_seconds")
            columns.update(zip(names, position.report, strict=True))
        if position.loops != self._stored_loops:
            columns["loop_position"] = _encoded(position.loops)
        if position.state is not self._stored_state:
            columns["state"] = codec.values.dumps(position.state)
        stored = self._stored
        return {name: value for name, value in columns.items() if stored.get(name, ...) != value}

    def _update(self, columns: dict[str, Any]) -> None:
        # Written out as SQL because step.atomic() pays for it on every row.
        statement = f"{_update_statement(self.connection.vendor, tuple(columns))} {self._fence}"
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

    def _record(self, kind: Kind, step: str, index: int, **fields: Any) -> None:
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
    return None if value is None else codec.values.dumps(value)


@cache
def _update_statement(vendor: str, columns: tuple[str, ...]) -> str:
    quote = database.connection().ops.quote_name
    changes = "".join(f"{quote(column)} = %s, " for column in columns)
    return (
        f"UPDATE {quote(BatchJob._meta.db_table)} SET {changes}"
        f"heartbeat_at = {database.CLOCK_SQL[vendor]}"
    )
