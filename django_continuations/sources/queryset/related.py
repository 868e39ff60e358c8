"""Keeps the ``save()`` of a joined or prefetched instance from undoing a write of the site's.

Such a row is often shared and only read, so it is locked when it is saved, and no sooner.
"""

import re
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from functools import partial
from typing import Any

from django.db import OperationalError, connections
from django.db.models import QuerySet

from django_continuations import db
from django_continuations.sources.queryset import internals, snapshots

REMEMBERED_WRITES = 50_000
_CHANGE = re.compile(r"\s*(?:UPDATE|DELETE\s+FROM|INSERT\s+INTO(?=.*\bUPDATE\b))\s+(\S+)", re.I)


class OwnWrites:
    """Notes when a connection changed which rows. A later ``save()`` is meant to go over that."""

    def __init__(self, connection: Any) -> None:
        self._connection = connection
        # For each table that is watched, how a statement ends that picks one row by its key.
        self._by_key: dict[str, str] = {}
        self._written_at: dict[tuple[str, str | None], int] = {}
        db.add_execute_wrapper(connection, self)

    @classmethod
    def of(cls, connection: Any) -> OwnWrites | None:
        return next((each for each in connection.execute_wrappers if isinstance(each, cls)), None)

    def watch(self, model: Any) -> None:
        for table, meta in self._tables(model):
            key = self._connection.ops.quote_name(meta.pk.column or "")
            self._by_key[table] = f" WHERE {table}.{key} = %s"

    def __call__(self, execute: Any, sql: Any, params: Any, many: bool, context: Any) -> Any:
        found = _CHANGE.match(text := str(sql))
        if found and (table := self._connection.ops.quote_name(found[1])) in self._by_key:
            is_one_row = not many and text.endswith(self._by_key[table])
            now = next(snapshots.clock)
            if len(self._written_at) >= REMEMBERED_WRITES:
                self._written_at = {(each, None): now for each in self._by_key}
            self._written_at[table, str(params[-1]) if is_one_row else None] = now
        return execute(sql, params, many, context)

    def may_have_changed(self, instance: Any, since: int) -> bool:
        key = str(instance._meta.pk.get_db_prep_value(instance.pk, self._connection))
        rows = [(table, each) for table, _ in self._tables(type(instance)) for each in (key, None)]
        return any(self._written_at.get(row, 0) > since for row in rows)

    def _tables(self, model: Any) -> list[tuple[str, Any]]:
        meta, quote = model._meta.concrete_model._meta, self._connection.ops.quote_name
        return [(quote(each._meta.db_table), each._meta) for each in (model, *meta.all_parents)]


def follow(instances: list[Any], alias: str, *, always: bool) -> None:
    """Guard instances that were read along with a loop's items: in a transaction, or always."""
    guard = partial(_guard_save, always=always)
    for instance in instances:
        instance._state.snapshot = snapshot = snapshots.Snapshot(instance, None, None)
        snapshot.guard = guard
    if instances:
        own_writes = OwnWrites.of(connections[alias]) or OwnWrites(connections[alias])
        for model in set(map(type, instances)):
            own_writes.watch(model)


def lock_together(batch: list[Any]) -> None:
    """Have a batch's first save of a model lock all its rows, or a busy site would always win."""
    keys: dict[type, list[Any]] = defaultdict(list)
    for instance in internals.instances_beneath(batch).values():
        if snapshot := snapshots.find(instance):
            snapshot.locked_with = keys[type(instance)]
            snapshot.locked_with.append(instance.pk)


@contextmanager
def _guard_save(instance: Any, using: str, update_fields: Any, *, always: bool) -> Iterator[None]:
    connection, snapshot = connections[using], instance._state.snapshot
    own_writes = OwnWrites.of(connection)
    if (
        own_writes is None
        or not (always or db.in_transaction(connection))
        or snapshot.is_detached(snapshot.edits(instance))
        or own_writes.may_have_changed(instance, since=snapshot.read_at)
        # There, each checkpoint's rollback would pass for a write of the site's.
        or db.in_dry_run(connection)
    ):
        yield
        return
    with db.transaction(connection) if connection.get_autocommit() else nullcontext():
        _catch_up(instance, using, update_fields)
        yield


def _catch_up(instance: Any, using: str, update_fields: Any) -> None:
    snapshot, features = instance._state.snapshot, connections[using].features
    # Not "pk", which under inheritance would bring in the parent's ordering.
    attnames = [field.attname for field in instance._meta.pk_fields]
    rows = QuerySet[Any](type(instance), using=using).order_by(*attnames)
    rows = rows.select_for_update(no_key=features.has_select_for_no_key_update)
    if (keys := snapshot.locked_with) and features.has_select_for_update:
        internals.fetch(rows.filter(pk__in=keys).values_list(*attnames))
        keys.clear()
    fresh = internals.read_again(instance, rows)
    if fresh is None or snapshots.differ(snapshot.at_stake(instance, update_fields), vars(fresh)):
        raise OperationalError(
            db.ROW_HAS_CHANGED,
            f"{instance._meta.label} {instance.pk!r} was changed or deleted after the loop had "
            "read it, and saving it would undo that. If this keeps happening, use update() with "
            "F(), or read the row with select_for_update() in the block.",
        )
    snapshot.keep_edits(instance)
    snapshots.merge(instance, fresh, {})
