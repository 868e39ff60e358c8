"""Locking rows that were read earlier, and reading them again."""

from collections.abc import Sequence
from contextlib import suppress
from functools import cached_property
from typing import Any

from django.db import DatabaseError, connections, transaction
from django.db.models import Model, QuerySet

from django_continuations.sources.base import Key
from django_continuations.sources.queryset import internals, snapshots
from django_continuations.sources.queryset.internals import Prepared, Raw, Rows
from django_continuations.sources.queryset.ordering import Ordering
from django_continuations.sources.queryset.rows import Reader

# As weak as the lock of an UPDATE, so the site can still add rows that refer to this one.
# SQLite has no row locks: the caller's transaction holds the whole database.
_LOCK = {"postgresql": " FOR NO KEY UPDATE", "mysql": " FOR UPDATE"}
# Not allowed, not a table, or a read-only server: PostgreSQL's codes, then MariaDB's and MySQL's.
_CANNOT_LOCK = {"0A000", "42809", "42501", "25006", 1142, 1143, 1290, 1792}
# The databases and models on which a lock has worked, to spare each inner loop the trial.
_lockable: set[tuple[str, type[Model]]] = set()


class Locker:
    def __init__(self, reader: Reader, ordering: Ordering) -> None:
        self._reader, self._ordering = reader, ordering
        self._alias, self._model = reader.rows.db, reader.rows.model
        self._meta: Any = self._model._meta.concrete_model._meta

    @property
    def can_lock(self) -> bool:
        return self._lock is not None

    def refresh(self, items: Sequence[Any]) -> list[Any]:
        held = [
            (item, snapshot)
            for item in items
            if (snapshot := snapshots.find(item)) and not snapshot.is_detached(item)
        ]
        if not held or self._is_view or not self.can_lock:
            return []
        primary_key, related = self._ordering.primary_key, self._reader.builder.related
        found = self._read(self._any_row, [snapshot.key for _, snapshot in held])
        gone, changed = [], []
        for item, snapshot in held:
            snapshot.keep_edits(item)
            is_whole = snapshot.is_whole
            for other in snapshots.related_instances(item, related):
                if its_own := snapshots.find(other):
                    its_own.keep_edits(other)
                    is_whole &= its_own.is_whole
            if row := found.get(primary_key(snapshot.key)):
                if not is_whole or row[1] != snapshot.version:
                    changed.append((item, snapshot.key, row[0]))
            # A join or an aggregate's filter can hide a row that is still there.
            elif fresh := self._plain_instance(item):
                snapshots.merge(item, fresh, related)
            else:
                gone.append(item)
        if changed:
            stale, keys, raws = map(list, zip(*changed, strict=True))
            latest = self._reader.build(keys, raws, prefetch=False)
            for item, fresh in zip(stale, latest, strict=True):
                snapshots.merge(item, fresh, related)
        return gone

    def reread(self, entries: Sequence[tuple[Key, Any]], *, always: bool) -> dict[Key, Any]:
        if not entries:
            return {}
        primary_key, has_instances = self._ordering.primary_key, self._reader.has_instances
        found = self._read(self._matching_row, [key for key, _ in entries])
        result: dict[Key, Any] = {}
        raws = {}
        for key, item in entries:
            row = found.get(primary_key(key))
            if row is None:
                result[key] = None
            elif always or not has_instances or self._has_changed(item, row[1]):
                raws[key] = row[0]
        if raws:
            latest = self._reader.build(list(raws), list(raws.values()))
            result.update(zip(raws, latest, strict=True))
        if not has_instances and not always:
            # Plain values have no snapshot, so they are compared themselves.
            for key, item in entries:
                if key in raws and result[key] == item:
                    del result[key]
        return result

    def _has_changed(self, item: Any, version: Raw) -> bool:
        snapshot = item._state.snapshot
        # As text, NaN equals itself.
        if version != snapshot.version and repr(version) != repr(snapshot.version):
            return True
        if snapshot.is_whole:
            return False
        fresh = self._plain_instance(item)
        return not fresh or any(name in snapshot.values for name in snapshot.edits(fresh))

    def _plain_instance(self, item: Model) -> Any:
        return QuerySet(type(item), using=self._alias).filter(pk=item.pk).first()

    def _read(self, statements: list[Prepared], keys: list[Key]) -> dict[Any, tuple[Raw, Raw]]:
        """Lock rows in key order. Return each one's raw values and version, by primary key."""
        ordering, reader = self._ordering, self._reader
        wanted = list(map(ordering.primary_key, keys))
        with suppress(TypeError):
            wanted.sort()
        rows: list[Raw] = []
        for condition in ordering.among(wanted):
            rows += [statement.fetch(condition) for statement in statements][-1]
        found, raws = reader.separate(rows)
        pairs = zip(raws, reader.versions(raws), strict=True)
        return dict(zip(map(ordering.primary_key, found), pairs, strict=True))

    @cached_property
    def _matching_row(self) -> list[Prepared]:
        return self._prepare(self._reader.rows)

    @cached_property
    def _any_row(self) -> list[Prepared]:
        rows = self._reader.rows
        # Over a join to many rows, the filter decides what an annotation sees.
        if internals.repeats_rows(rows.query):
            return self._matching_row
        return self._prepare(internals.unfiltered(rows))

    def _prepare(self, rows: Rows) -> list[Prepared]:
        lock = self._lock or ""
        rows = internals.ordered(rows, self._key_order)
        if not lock or (internals.is_one_table(rows.query) and not self._meta.parents):
            return [Prepared(rows, lock)]
        # A lock on the whole query would take in joined rows, or be refused. But at MariaDB's
        # stricter isolation levels, only a read that locks sees the latest values.
        connection: Any = connections[self._alias]
        is_stale = connection.vendor == "mysql" and connection.isolation_level != "read committed"
        return [Prepared(self._own_tables, lock), Prepared(rows, lock * is_stale)]

    @cached_property
    def _own_tables(self) -> Rows:
        """Select a column of the model's table, and of each table that it inherits from."""
        models = (self._meta.model, *self._meta.all_parents)
        names = [f.attname for each in models for f in each._meta.local_concrete_fields[-1:]]
        rows: Rows = QuerySet(self._model, using=self._alias).values_list(*names)
        return internals.ordered(rows, self._key_order)

    @cached_property
    def _key_order(self) -> list[Any]:
        return [self._ordering.terms[index].expression.asc() for index in self._ordering.primary]

    @cached_property
    def _is_view(self) -> bool:
        meta, connection = self._meta, connections[self._alias]
        if meta.managed:
            return False
        with connection.cursor() as cursor:
            tables = connection.introspection.get_table_list(cursor)
        return any(table.name == meta.db_table and table.type == "v" for table in tables)

    @cached_property
    def _lock(self) -> str | None:
        """The clause that locks these rows, or None if the database refuses to."""
        lock = _LOCK.get(connections[self._alias].vendor, "")
        if lock and (self._alias, self._model) not in _lockable:
            try:
                with transaction.atomic(self._alias):
                    nothing = self._ordering.terms[self._ordering.primary[0]].equal(None)
                    Prepared(self._own_tables, lock).fetch(nothing)
            except DatabaseError as error:
                if internals.error_code(error) in _CANNOT_LOCK:
                    return None
                raise
            _lockable.add((self._alias, self._model))
        return lock
