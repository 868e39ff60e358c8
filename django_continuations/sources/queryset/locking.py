"""Locking rows that were read earlier, and reading them again."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cached_property
from itertools import count
from operator import itemgetter
from typing import Any

from django.db import DatabaseError, connections, transaction
from django.db.models import Model, QuerySet

from django_continuations import db
from django_continuations.sources.base import Key, StaleItem
from django_continuations.sources.queryset import internals, snapshots
from django_continuations.sources.queryset.internals import Prepared, Raw, Rows
from django_continuations.sources.queryset.ordering import Ordering
from django_continuations.sources.queryset.rows import Page, Reader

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
        self._key, *self._more_of_key = (ordering.terms[index] for index in ordering.primary)

    @property
    def can_lock(self) -> bool:
        return self._lock is not None

    def refresh(self, items: Sequence[Any]) -> list[Any]:
        held = [
            (item, snapshot)
            for item in items
            if (snapshot := snapshots.find(item)) and not snapshot.is_detached(snapshot.edits(item))
        ]
        if not held or self._is_view or not self.can_lock:
            return []
        related = self._reader.builder.related
        page, places = self._read(self._any_row, [snapshot.key for _, snapshot in held])
        gone, changed = [], []
        for item, snapshot in held:
            snapshot.keep_edits(item)
            is_whole = snapshot.is_whole
            for other in snapshots.related_instances(item, related):
                if its_own := snapshots.find(other):
                    its_own.keep_edits(other)
                    its_own.read_at = next(snapshots.clock)
                    is_whole &= its_own.is_whole
            if (place := places.get(snapshot.key)) is not None:
                if not is_whole or page.versions[place] != snapshot.version:
                    changed.append((place, item))
            # A join or an aggregate's filter can hide a row that is still there.
            elif fresh := self._plain_instance(item):
                snapshots.merge(item, fresh, related)
            else:
                gone.append(item)
        if changed:
            latest = self._reader.build(page.pick([n for n, _ in changed]), prefetch=False)
            for (_, item), fresh in zip(changed, latest, strict=True):
                snapshots.merge(item, fresh, related, self._reader.builder.annotations)
        return gone

    def note_stored(self, items: Sequence[Any]) -> None:
        """Take the edits that their rows now hold, as after ``bulk_update()``, for saved."""
        edited = [item for item in items if (own := snapshots.find(item)) and own.edits(item)]
        if not edited or self._is_view or not self.can_lock:
            return
        page, places = self._read(self._any_row, [item._state.snapshot.key for item in edited])
        latest = self._reader.build(page, prefetch=False)
        for item in edited:
            snapshot = item._state.snapshot
            if (place := places.get(snapshot.key)) is not None:
                # The row may hold a value rounded, so it is enough that it has another one.
                snapshots.note_save(item, self._alias, snapshot.edits(latest[place]))

    def reread(self, entries: Sequence[tuple[Key, Any]], *, always: bool) -> dict[Key, Any]:
        primary_key, has_instances = self._ordering.primary_key, self._reader.has_instances
        if always:
            keys = [key for key, _ in entries]
            return dict(zip(keys, self.read_anew(list(map(primary_key, keys))), strict=True))
        if self._reader.stamps is not None:
            entries = self._restamped(entries)
        page, places = self._read(self._matching_row, [primary_key(key) for key, _ in entries])
        result: dict[Key, Any] = {}
        suspects = {}
        for key, item in entries:
            if (place := places.get(primary_key(key))) is None:
                result[key] = None
            elif not has_instances or self._has_changed(item, page.versions[place]):
                suspects[place] = key, item
        latest = self._reader.build(page.pick(suspects))
        for (key, item), fresh in zip(suspects.values(), latest, strict=True):
            # Plain values have no snapshot, so they are compared themselves.
            if has_instances or fresh != item:
                result[key] = fresh
        return result

    def read_anew(self, primary_keys: list[Any]) -> list[Any]:
        """Lock the rows, and return a new item for each, or None if it is gone."""
        page, places = self._read(self._matching_row, primary_keys)
        found = [places.get(key) for key in primary_keys]
        latest = iter(self._reader.build(page.pick([n for n in found if n is not None])))
        return [None if place is None else next(latest) for place in found]

    def protect_saves(self, is_on: bool) -> None:
        self._reader.save_guard = self.guard_save if is_on else None

    @contextmanager
    def guard_save(self, item: Any, using: str, update_fields: Any) -> Iterator[None]:
        if using != self._alias or not self._reader.save_guard:
            yield
            return
        snapshot = item._state.snapshot
        before = snapshot.at_stake(item, update_fields)
        with db.transaction(connections[using]):
            if self.refresh([item]):
                raise StaleItem(item, None)
            now = snapshot.values
            if not now.keys() >= before.keys():
                now = vars(self._plain_instance(item))
            if snapshots.differ(before, now):
                raise StaleItem(item, *self.read_anew([snapshot.key]))
            yield

    def _restamped(self, entries: Sequence[tuple[Key, Any]]) -> list[tuple[Key, Any]]:
        """Lock the rows, and drop the entries that their stamps show to be unchanged."""
        raws = self._fetch(self._stamp, [self._ordering.primary_key(key) for key, _ in entries])
        keys = self._reader.keyset.to_keys(raws)
        stamps = dict(zip(keys, map(itemgetter(-1), raws), strict=True))
        return [
            (key, item)
            for key, item in entries
            if item._state.snapshot.version != stamps.get(key) or not item._state.snapshot.is_whole
        ]

    def _has_changed(self, item: Any, version: Any) -> bool:
        snapshot = item._state.snapshot
        # As text, NaN equals itself.
        if version != snapshot.version and repr(version) != repr(snapshot.version):
            return True
        if snapshot.is_whole:
            return False
        fresh = self._plain_instance(item)
        return not fresh or any(name in snapshot.values for name in snapshot.edits(fresh))

    def _plain_instance(self, item: Model) -> Any:
        return internals.read_again(item, QuerySet(type(item), using=self._alias).order_by())

    def _read(
        self, statements: list[Prepared], primary_keys: list[Any]
    ) -> tuple[Page, dict[Any, int]]:
        """Return the rows that were found, and the place of each by its primary key."""
        page = self._reader.separate(self._fetch(statements, primary_keys))
        return page, dict(zip(map(self._ordering.primary_key, page.keys), count()))

    def _fetch(self, statements: list[Prepared], primary_keys: list[Any]) -> list[Raw]:
        """Run the statements on these rows, in key order, and return what the last one gives."""
        if len(primary_keys) == 1 and self._key.field and not self._more_of_key:
            key = self._key.parameter(primary_keys[0])
            return [statement.fetch_row(key) for statement in statements][-1]
        wanted = list(primary_keys)
        with suppress(TypeError):
            wanted.sort()
        raws: list[Raw] = []
        for condition in self._ordering.among(wanted):
            raws += [statement.fetch(condition) for statement in statements][-1]
        return raws

    @cached_property
    def _stamp(self) -> list[Prepared]:
        assert self._reader.stamps is not None
        return self._prepare(self._reader.stamps)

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
        if not lock or (internals.is_one_table(rows.query) and not self._meta.parents):
            return [self._statement(rows, lock)]
        # A lock on the whole query would take in joined rows, or be refused. But at MariaDB's
        # stricter isolation levels, only a read that locks sees the latest values.
        connection: Any = connections[self._alias]
        is_stale = connection.vendor == "mysql" and connection.isolation_level != "read committed"
        return [self._statement(self._own_tables, lock), self._statement(rows, lock * is_stale)]

    def _statement(self, rows: Rows, lock: str) -> Prepared:
        order = [term.expression.asc() for term in (self._key, *self._more_of_key)]
        return Prepared(internals.ordered(rows, order), self._key.expression, lock)

    @cached_property
    def _own_tables(self) -> Rows:
        """Select a column of the model's table, and of each table that it inherits from."""
        models = (self._meta.model, *self._meta.all_parents)
        names = [f.attname for each in models for f in each._meta.local_concrete_fields[-1:]]
        return QuerySet(self._model, using=self._alias).values_list(*names)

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
                    self._statement(self._own_tables, lock).fetch(self._key.equal(None))
            except DatabaseError as error:
                if db.error_code(error) in _CANNOT_LOCK:
                    return None
                raise
            _lockable.add((self._alias, self._model))
        return lock


def has_stamps(queryset: Rows) -> bool:
    """Whether a QuerySet gives just the columns of a plain PostgreSQL table, and all of them."""
    connection, query = connections[queryset.db], queryset.query
    if connection.vendor != "postgresql" or query.annotations or not internals.is_one_table(query):
        return False
    meta = queryset.model._meta
    if meta.concrete_model._meta.parents or query.deferred_loading[0]:
        return False
    is_plain = "relkind = 'r' AND NOT relhassubclass"
    sql = f"SELECT 1 FROM pg_class WHERE oid = to_regclass(%s) AND {is_plain}"
    return bool(internals.execute(queryset.db, sql, [connection.ops.quote_name(meta.db_table)]))
