"""A list of model instances, whose rows can be locked and read again as a QuerySet's are."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from django.db import connections, router
from django.db.models import Model, QuerySet

from django_continuations.sources.base import Key, Plan, StaleItem
from django_continuations.sources.queryset import internals, snapshots
from django_continuations.sources.queryset.locking import Locker
from django_continuations.sources.queryset.ordering import LISTED_VALUES, Ordering
from django_continuations.sources.queryset.rows import Reader
from django_continuations.sources.sequence import SequenceSource


class InstanceList[Item](SequenceSource[Item]):
    def __init__(self, sequence: Sequence[Item]) -> None:
        super().__init__(sequence)
        self.alias = _write_alias(self._items[0])
        self._groups: list[Group] = []
        self._protects_saves = False

    def items(self, plan: Plan, after: int | None) -> Iterator[tuple[int, Item]]:
        entries, alike = list(super().items(plan, after)), defaultdict(list)
        for _, item in entries:
            if isinstance(item, Model) and not item._state.adding:
                deferred = frozenset(item.get_deferred_fields())
                alike[type(item), _write_alias(item), deferred].append(item)
        self._groups = [
            Group(QuerySet(model, using=alias).defer(*deferred), items)
            for (model, alias, deferred), items in alike.items()
            if _has_table(model, alias)
        ]
        self.protect_saves(self._protects_saves)
        return iter(entries)

    def refresh(self, items: Sequence[Item]) -> list[Item]:
        return [
            gone
            for group in self._groups
            for gone in group.locker.refresh([item for item in items if id(item) in group.members])
        ]

    def note_stored(self, items: Sequence[Item]) -> None:
        for group in self._groups:
            group.locker.note_stored([item for item in items if id(item) in group.members])

    def reread(
        self, entries: Sequence[tuple[Key, Item]], *, always: bool = False
    ) -> dict[Key, Item | None]:
        """Always give new instances, since the list's own may share related ones."""
        result: dict[Key, Item | None] = {}
        for group in self._groups:
            listed = {
                key: item for key, _ in entries if id(item := self._items[key]) in group.members
            }
            result.update(zip(listed, group.read_anew(list(listed.values())), strict=True))
        return result

    def is_affected_by(self, sql: str, params: Any, item: Item) -> bool:
        return True

    def protect_saves(self, is_on: bool = True) -> None:
        self._protects_saves = is_on
        for group in self._groups:
            group.protect_saves(is_on)


class Group:
    """Those of a list's instances that one QuerySet could have given."""

    def __init__(self, rows: QuerySet[Any], items: list[Any]) -> None:
        ordering = Ordering(rows)
        reader = Reader(rows, ordering.keyset)
        self.locker, self._protects_saves = Locker(reader, ordering), False
        self.members: dict[int, tuple[Any, dict[str, Any]]] = {}
        """Each instance and what the job had set on it before the loop, by its ``id()``."""
        no_key = (None,) * len(ordering.terms) if len(ordering.terms) > 1 else None
        for start in range(0, len(items), LISTED_VALUES):
            some = items[start : start + LISTED_VALUES]
            raws = internals.fetch(reader.rows.filter(pk__in=[item.pk for item in some]))
            stored = {twin.pk: twin._state.snapshot for twin in reader.build(reader.separate(raws))}
            for item in some:
                snapshot, latest = snapshots.find(item), stored.get(item.pk)
                # Nobody saw it being read, so what differs from its row counts as set by the job.
                if latest and not snapshot:
                    snapshot = latest.lend_to(item)
                if snapshot and snapshot.alias == rows.db:
                    snapshot.key = latest.key if latest else snapshot.key or no_key
                    edits = {n: snapshots.freeze(vars(item)[n]) for n in snapshot.edits(item)}
                    self.members[id(item)] = item, edits

    def read_anew(self, items: list[Any]) -> list[Any]:
        latest = self.locker.read_anew([item._state.snapshot.key for item in items])
        return [
            fresh and self._like(item, fresh) for item, fresh in zip(items, latest, strict=True)
        ]

    def protect_saves(self, is_on: bool) -> None:
        if is_on != self._protects_saves:
            self._protects_saves = is_on
            self.locker.protect_saves(is_on)
            for item, _ in self.members.values():
                item._state.snapshot.guard = self._guard_save if is_on else None

    @contextmanager
    def _guard_save(self, item: Any, using: str, update_fields: Any) -> Iterator[None]:
        try:
            with self.locker.guard_save(item, using, update_fields):
                yield
        except StaleItem as stale:
            if stale.item is item and stale.fresh:
                self._like(item, stale.fresh)._state.snapshot.guard = self._guard_save
                self.members[id(stale.fresh)] = stale.fresh, self.members[id(item)][1]
            raise

    def _like(self, item: Any, fresh: Any) -> Any:
        """Give a new instance an old one's annotations, and what was set before the loop."""
        for name, value in vars(item).items():
            if not name.startswith("_") and not hasattr(type(item), name):
                vars(fresh).setdefault(name, value)
        _, edits = self.members[id(item)]
        vars(fresh).update({name: snapshots.thaw(value) for name, value in edits.items()})
        return fresh


def holds_instances(source: Any) -> bool:
    return isinstance(source, list | tuple) and bool(source) and isinstance(source[0], Model)


def _has_table(model: type[Model], alias: str) -> bool:
    """An unmanaged model may stand for a view, or for nothing but the rows of ``raw()``."""
    meta = (model._meta.concrete_model or model)._meta
    return meta.managed or meta.db_table in connections[alias].introspection.table_names()


def _write_alias(item: Model) -> str:
    return router.db_for_write(type(item), instance=item)
