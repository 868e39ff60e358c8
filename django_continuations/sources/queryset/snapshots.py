"""What an instance held when it was last read or saved, which tells what the job has set since."""

import pickle
from collections.abc import Collection, Iterable
from contextlib import suppress
from copy import copy
from functools import cache
from itertools import count
from types import NoneType
from typing import Any

from django.core.exceptions import ObjectDoesNotExist
from django.db.models import DEFERRED, Model
from django.db.models.fields.files import FieldFile

from django_continuations.sources.base import Key
from django_continuations.sources.queryset import internals
from django_continuations.sources.queryset.internals import Related

# Puts reads and writes in order.
clock = count(1)


class Frozen:
    """Equals what a value, such as JSON, was before any change in place."""

    def __init__(self, value: Any) -> None:
        self.pickled = pickle.dumps(value)

    def __eq__(self, other: object) -> bool:
        other = freeze(other)
        if isinstance(other, Frozen) and other.pickled == self.pickled:
            return True
        old, new = thaw(self), thaw(other)
        if isinstance(old, dict | list | int):
            # Python takes 1 for True, and JSON doesn't.
            return repr(old) == repr(new)
        # Comparing an array, such as an embedding, gives another array.
        return (old == new) is True


class Snapshot:
    """Kept in an instance's ``_state``. A copy of the instance has none."""

    # Whether ``version`` stands for all of ``values``. A save or a later load ends that.
    is_whole = True
    # What the job had set before the latest refresh, and whether saving that was rolled back.
    kept: dict[str, Any] = {}
    saving: internals.CommitWatch | None = None
    was_saved = False
    # If set, it gives a context manager to run the instance's save() in.
    guard: Any = None
    # The primary keys of rows to lock along with this one.
    locked_with: list[Any] | None = None

    def __init__(self, instance: Model, key: Key, version: Any) -> None:
        # The key is the row's primary key, as the database holds it.
        self.owner, self.key, self.version = id(instance), key, version
        self.alias, self.read_at = instance._state.db, next(clock)
        self.values = values = vars(instance).copy()
        del values["_state"]
        self.fields, self._keys, self._mutable = _watch(type(instance))
        for name in self._mutable:
            if name in values:
                values[name] = freeze(values[name])

    def __reduce__(self) -> Any:
        return NoneType, ()

    def lend_to(self, instance: Any) -> Snapshot:
        """Give another instance of the same row a snapshot like this one."""
        lent = instance._state.snapshot = object.__new__(Snapshot)
        vars(lent).update(vars(self), owner=id(instance), values=self.values.copy())
        return lent

    def edits(self, instance: Model, names: Iterable[str] = ()) -> list[str]:
        """List the attributes, by default of fields, that the job has given another value."""
        before, now = self.values.get, vars(instance).get
        return [
            name
            for name in names or self.fields
            if (old := before(name, DEFERRED)) is not (new := now(name, old))
            and (old != new or is_expression(new))
        ]

    def at_stake(self, instance: Model, update_fields: Any) -> dict[str, Any]:
        """Return the old values of the edits that a save would write."""
        # An expression is worked out from the row as it is, so it can't undo another's write.
        return {
            name: self.values[name]
            for name in self.edits(instance)
            if name in self.values
            and (update_fields is None or {name, self.fields[name]} & update_fields)
            and not any(map(is_expression, (self.values[name], vars(instance)[name])))
        }

    def is_detached(self, edits: list[str]) -> bool:
        """Whether these edits are of an instance that the job deleted, or made another row's."""
        return not self._keys.isdisjoint(edits)

    def accept(self, instance: Model, names: Collection[str] | None) -> None:
        """Note that these fields, or all, have just been written or read."""
        edits, now = self.edits(instance), vars(instance)
        if self.is_detached(edits):
            return
        for name in edits:
            if names is None or name in names or self.fields[name] in names:
                if is_expression(now[name]):
                    # So that setting the very same one again counts as an edit.
                    now[name] = copy(now[name])
                self.values[name] = freeze(now[name]) if name in self._mutable else now[name]
        self.is_whole = False

    def keep_edits(self, instance: Model) -> None:
        """Note what the job has set. What it had set before a rolled-back save is set again."""
        now = vars(instance)
        kept = {name: freeze(now[name]) for name in self.edits(instance)}
        if self.saving and self.saving.is_rolled_back:
            kept = self.kept | kept
            now.update({name: thaw(kept[name]) for name in kept if kept[name] != now.get(name)})
        self.kept, self.saving = kept, None


def find(item: Any) -> Snapshot | None:
    snapshot: Snapshot | None = getattr(getattr(item, "_state", None), "snapshot", None)
    return snapshot if snapshot and snapshot.owner == id(item) else None


def take(model: type[Model], items: list[Any], keys: Iterable[Key], versions: list[Any]) -> None:
    for item, key, version in zip(items, keys, versions, strict=True):
        item._state.snapshot = snapshot = Snapshot(item, key, version)
        # Some libraries yield a child model's instance, with fields from a query of their own.
        if type(item) is not model:
            snapshot.is_whole = False


def differ(before: dict[str, Any], now: dict[str, Any]) -> bool:
    # As text, NaN equals itself.
    return any(old != now[name] and repr(old) != repr(now[name]) for name, old in before.items())


def related_instances(instance: Model, related: Related) -> list[Any]:
    cached, found = internals.cached_relations(instance), []
    for name, beneath in related.items():
        if other := cached.get(name):
            found += [other, *related_instances(other, beneath)]
    return found


def merge(instance: Model, fresh: Model, related: Related, annotations: Iterable[str] = ()) -> None:
    """Give an instance the values of a new read of its row, apart from the edits that are kept."""
    snapshot, latest = find(instance), find(fresh) or Snapshot(fresh, None, None)
    assert snapshot is not None
    now, new = vars(instance), vars(fresh)
    edits = {*snapshot.kept, *snapshot.edits(instance, annotations)}
    now.update({name: new[name] for name in annotations if name in new and name not in edits})
    for name in snapshot.fields.keys() - edits - new.keys():
        # It was deferred, and is loaded again if the job reads it.
        now.pop(name, None)
    changed = [
        name
        for name in (snapshot.fields.keys() & new.keys()) - edits
        if name not in now or latest.values[name] != now[name]
    ]
    if changed and internals.overrides_reload(type(instance)):
        _announce_reload(instance, snapshot, changed)
    now.update({name: new[name] for name in changed})
    snapshot.values, snapshot.version = latest.values, latest.version
    snapshot.is_whole = latest.is_whole

    cached, loaded = internals.cached_relations(instance), internals.cached_relations(fresh)
    repointed = set()
    for field in instance._meta.concrete_fields:
        if field.is_relation and field.attname in edits:
            repointed.add(field.name)
        elif field.is_relation and field.name in cached:
            target: Any = field.target_field  # type: ignore[attr-defined]
            if getattr(cached[field.name], target.attname, None) != now.get(field.attname):
                del cached[field.name]
    for name in related.keys() - repointed:
        old, other = cached.get(name), loaded.get(name)
        if old and old == other and find(old):
            merge(old, other, related[name])
        elif name in loaded:
            cached[name] = other
        else:
            cached.pop(name, None)


def _announce_reload(instance: Model, snapshot: Snapshot, names: list[str]) -> None:
    """Keep a model that tracks its own changes from taking the site's for the job's.

    Some take all that they hold after a reload for unchanged, so the job's edits are hidden.
    """
    now, before = vars(instance), snapshot.values
    edits = {name: now[name] for name in snapshot.edits(instance) if name in before}
    now.update({name: thaw(before[name]) for name in edits})
    try:
        with suppress(ObjectDoesNotExist):
            instance.refresh_from_db(using=snapshot.alias, fields=names)
    finally:
        now.update(edits)


def is_plain(field: Any) -> bool:
    """Whether a field is one of Django's own whose values can't be changed in place."""
    while field is not None and field.is_relation:
        field = field.target_field
    return type(field).__module__ == "django.db.models.fields"


def is_expression(value: Any) -> bool:
    return hasattr(value, "resolve_expression")


def thaw(value: Any) -> Any:
    return pickle.loads(value.pickled) if isinstance(value, Frozen) else value


def freeze(value: Any) -> Any:
    if isinstance(value, FieldFile):
        return freeze(value.name) if value._committed else value  # type: ignore[attr-defined]
    if isinstance(value, str | Frozen) or is_expression(value):
        return value
    try:
        return Frozen(value)
    except pickle.PicklingError, TypeError, AttributeError:
        return value


@cache
def _watch(model: type[Model]) -> tuple[dict[str, str], set[str], list[str]]:
    """Follow a model's saves and loads.

    Return its fields' names by attribute, then the attributes of its key, and the mutable ones.
    """
    internals.around_write(model, _guard, note_save)
    internals.after_reload(model, _reloaded)
    fields = model._meta.concrete_fields
    mutable = [field.attname for field in fields if not is_plain(field)]
    keys = {field.attname for field in model._meta.pk_fields}
    return {field.attname: field.name for field in fields}, keys, mutable


def _guard(instance: Model, using: str, update_fields: Any) -> Any:
    snapshot = find(instance)
    return snapshot and snapshot.guard and snapshot.guard(instance, using, update_fields)


def note_save(instance: Model, using: str, update_fields: Any) -> None:
    if snapshot := find(instance):
        snapshot.accept(instance, update_fields)
        snapshot.was_saved, snapshot.read_at = True, next(clock)
        if snapshot.kept and not snapshot.saving:
            snapshot.saving = internals.CommitWatch(using)


def _reloaded(instance: Model, fields: Any) -> None:
    if snapshot := find(instance):
        snapshot.accept(instance, fields)
