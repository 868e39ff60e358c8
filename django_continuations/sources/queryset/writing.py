"""Storing some fields of many instances as ``save()`` would, in a few statements."""

from collections.abc import Iterator, Sequence
from datetime import date
from decimal import Decimal
from operator import attrgetter
from types import NoneType
from typing import Any
from uuid import UUID

from django.db import connections
from django.db.models import CharField, EmailField, Model, QuerySet, TextField

from django_continuations.exceptions import InvalidStepError
from django_continuations.sources.queryset import internals, snapshots
from django_continuations.sources.queryset.rows import length

# Far below any server's limit, even at four bytes a character and with each one escaped.
STATEMENT_CHARACTERS = 500_000
# PostgreSQL binds at most 65,535 parameters.
STATEMENT_VALUES = 30_000
# MariaDB tries a CASE's branches one by one for each row.
CASE_ROWS = 100

# The types whose str() PostgreSQL reads as the same value. They can go in one array a column.
_AS_TEXT = {str, int, bool, float, Decimal, UUID, date, NoneType}

# A row's primary key and then its new values, ready for the driver.
Row = tuple[Any, ...]
Statement = tuple[str, list[Any]]


class BulkWriter:
    def __init__(self, fields: Sequence[Any], alias: str, related: internals.Related) -> None:
        self._related = related
        self._attributes = {field.attname for field in fields}
        self._relations = [field for field in fields if field.is_relation]
        by_model: dict[type[Model], list[Any]] = {}
        for field in fields:
            by_model.setdefault(field.model._meta.concrete_model, []).append(field)
        self._tables = [TableWriter(model, own, alias) for model, own in by_model.items()]

    def is_edited(self, item: Any) -> bool:
        if self._relations:
            internals.settle_relations(item, self._relations)
        if item._state.snapshot.was_saved:
            raise InvalidStepError(
                f"The step called save() on its {item._meta.label}, which save= stores for it. "
                "Drop the call, or use atomic=True in place of save=."
            )
        edits = item._state.snapshot.edits(item)
        if not self._attributes.issuperset(edits):
            if internals.is_deleted(item):
                return False
            name = next(name for name in edits if name not in self._attributes)
            raise _lost(item, name, "Add the field to save=, or leave it alone.")
        if self._related:
            for other in snapshots.related_instances(item, self._related):
                if (snapshot := snapshots.find(other)) and (lost := snapshot.edits(other)):
                    raise _lost(other, lost[0], "Use atomic=True, and save() that instance.")
        return bool(edits)

    def changes(self, item: Any) -> dict[str, tuple[Any, Any]]:
        snapshot = item._state.snapshot
        return {
            snapshot.fields[name]: (snapshots.thaw(snapshot.values.get(name)), getattr(item, name))
            for name in snapshot.edits(item)
        }

    def write(self, items: Sequence[Any]) -> None:
        for table in self._tables:
            table.write(items)

    def is_rivalled_by(self, sql: str) -> bool:
        return any(sql.startswith(table.changes) for table in self._tables)


class TableWriter:
    """The fields to store in one table. An inherited model has several."""

    def __init__(self, model: type[Model], fields: list[Any], alias: str) -> None:
        self._model, self._fields, self._alias = model, fields, alias
        self._key_fields: list[Any] = list(model._meta.pk_fields)
        self._key_width = len(self._key_fields)
        quote = connections[alias].ops.quote_name
        self._name = quote(model._meta.db_table)
        self.changes = (f"UPDATE {self._name} ", f"DELETE FROM {self._name} ")
        self._keys = [quote(field.column) for field in self._key_fields]
        self._columns = [quote(field.column) for field in fields]

    def write(self, items: Sequence[Any]) -> None:
        connection = connections[self._alias]
        columns = [list(map(attrgetter(field.attname), items)) for field in self._key_fields]
        columns += [[field.pre_save(item, False) for item in items] for field in self._fields]
        columns = self._write_special_rows(columns)
        if not columns or not columns[0]:
            return
        prepared = [
            _prepare(field, values, connection)
            for field, values in zip([*self._key_fields, *self._fields], columns, strict=True)
        ]
        rows = list(zip(*prepared, strict=True))
        with connection.cursor() as cursor:
            if connection.vendor == "postgresql":
                for part in _split(rows, columns, STATEMENT_VALUES // len(columns)):
                    cursor.execute(*self._join_values(part))
            elif connection.vendor == "mysql":
                for part in _split(rows, columns, CASE_ROWS):
                    cursor.execute(*self._choose_by_case(part))
            else:
                # SQLite runs in this process, so one prepared statement a row is its fastest way.
                values = ", ".join(f"{column} = %s" for column in self._columns)
                sql = f"UPDATE {self._name} SET {values} WHERE {self._is_row}"
                width = self._key_width
                cursor.executemany(sql, [row[width:] + row[:width] for row in rows])

    def _write_special_rows(self, columns: list[list[Any]]) -> list[list[Any]]:
        """Leave expressions, and fields with SQL of their own, to the ORM. Return the rest."""
        kinds = {kind for values in columns for kind in set(map(type, values))}
        special = tuple(kind for kind in kinds if snapshots.is_expression(kind))
        if any(map(internals.has_own_sql, self._fields)):
            special = (object,)
        if not special:
            return columns
        names = [field.attname for field in (*self._key_fields, *self._fields)]
        rest = []
        for row in zip(*columns, strict=True):
            if any(isinstance(value, special) for value in row):
                values = dict(zip(names, row, strict=True))
                key = {name: values.pop(name) for name in names[: self._key_width]}
                QuerySet(self._model, using=self._alias).filter(**key).update(**values)
            else:
                rest.append(row)
        return list(map(list, zip(*rest, strict=True)))

    def _join_values(self, rows: list[Row]) -> Statement:
        names, columns = [*self._keys, *self._columns], list(zip(*rows, strict=True))
        # An empty subquery lends its column's type without a cast, which would cut long text.
        types = [f"(SELECT {name} FROM {self._name} WHERE false)" for name in names]
        is_plain = all(map(snapshots.is_plain, [*self._key_fields, *self._fields]))
        if is_plain and all(_AS_TEXT.issuperset(map(type, values)) for values in columns):
            given = f"unnest({', '.join(f'coalesce(%s, ARRAY{each})' for each in types)})"
            params = list(map(_array, columns))
        else:
            marks = f",({','.join(['%s'] * len(names))})"
            given = f"(VALUES ({','.join(types)}){marks * len(rows)})"
            params = [value for row in rows for value in row]
        conditions = [f"target.{key} = given.{key}" for key in self._keys]
        if keys := _whole_numbers(rows):
            # Keeps the planner from reading the whole table for the join.
            conditions.append(f"target.{self._keys[0]} BETWEEN {min(keys)} AND {max(keys)}")
        values = ", ".join(f"{column} = given.{column}" for column in self._columns)
        return (
            f"UPDATE {self._name} AS target SET {values} FROM {given} "
            f"AS given ({', '.join(names)}) WHERE {' AND '.join(conditions)}"
        ), params

    def _choose_by_case(self, rows: list[Row]) -> Statement:
        width = self._key_width
        if width == 1 and (keys := _whole_numbers(rows)):
            subject, tests, width = self._keys[0], list(map(str, keys)), 0
            among = f"{subject} IN ({','.join(tests)})"
        else:
            subject, tests = "", [f"({self._is_row})"] * len(rows)
            among = " OR ".join(tests)
        cases, params = [], []
        for index, field in enumerate(self._fields, self._key_width):
            column = self._columns[index - self._key_width]
            is_binary = field.get_internal_type() == "BinaryField"
            branches = [
                f"WHEN {test} THEN {'_binary ' * (is_binary and row[index] is not None)}%s"
                for test, row in zip(tests, rows, strict=True)
            ]
            cases.append(f"{column} = CASE {subject} {' '.join(branches)} END")
            params += [value for row in rows for value in (*row[:width], row[index])]
        params += [value for row in rows for value in row[:width]]
        return f"UPDATE {self._name} SET {', '.join(cases)} WHERE {among}", params

    @property
    def _is_row(self) -> str:
        return " AND ".join(f"{key} = %s" for key in self._keys)


def _prepare(field: Any, values: list[Any], connection: Any) -> list[Any]:
    kinds = set(map(type, values))
    is_key = kinds == {int} and field.primary_key and snapshots.is_plain(field)
    if is_key or (kinds == {str} and type(field) in (CharField, EmailField, TextField)):
        return values
    prepare = field.get_db_prep_save
    return [prepare(value, connection) for value in values]


def _whole_numbers(rows: list[Row]) -> list[int] | None:
    """Return the rows' first values if they are integers, which are safe, and faster, as text."""
    keys = [row[0] for row in rows]
    return keys if set(map(type, keys)) == {int} else None


def _array(values: Sequence[Any]) -> str:
    """Write a PostgreSQL array, which the driver would take several times as long to."""
    kinds = set(map(type, values))
    if kinds == {int}:
        return f"{{{','.join(map(str, values))}}}"
    if kinds == {str} and '"' not in (joined := "".join(values)) and "\\" not in joined:
        return '{"' + '","'.join(values) + '"}'
    texts = (str(value).replace("\\", "\\\\").replace('"', '\\"') for value in values)
    pairs = zip(values, texts, strict=True)
    quoted = ["NULL" if value is None else f'"{text}"' for value, text in pairs]
    return f"{{{','.join(quoted)}}}"


def _split(rows: list[Row], columns: list[list[Any]], most: int) -> Iterator[list[Row]]:
    sizes = list(map(_lengths, columns))
    if len(rows) <= most and sum(map(sum, sizes)) <= STATEMENT_CHARACTERS:
        yield rows
        return
    start = characters = 0
    for index, size in enumerate(map(sum, zip(*sizes, strict=True))):
        if index > start and (index - start == most or characters + size > STATEMENT_CHARACTERS):
            yield rows[start:index]
            start, characters = index, 0
        characters += size
    yield rows[start:]


def _lengths(values: list[Any]) -> list[int]:
    kinds = set(map(type, values))
    if kinds == {int}:
        return [len(str(max(values)))] * len(values)
    return list(map(len if kinds == {str} else length, values))


def _lost(instance: Model, attribute: str, advice: str) -> InvalidStepError:
    return InvalidStepError(
        f"The step set {instance._meta.label}.{attribute}, which save= doesn't store, so the "
        f"change would be lost. {advice}"
    )
