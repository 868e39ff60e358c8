"""Whether a statement that the job runs for one item could change what is read for others."""

import re
from functools import lru_cache
from typing import Any

from django.db import connections

from django_continuations.sources.queryset import internals
from django_continuations.sources.queryset.internals import Rows

_TABLE = re.compile(r"\b(?:FROM|JOIN)\s+([\w.\"`]+)", re.IGNORECASE)


class ReadTables:
    """The tables that a QuerySet reads, by its joins and subqueries too."""

    def __init__(self, queryset: Rows) -> None:
        self._connection = connection = connections[queryset.db]
        quote, meta = connection.ops.quote_name, queryset.model._meta.concrete_model._meta
        tables = _TABLE.findall(internals.compiler_for(queryset).as_sql()[0])
        own = {quote(each._meta.db_table): each._meta for each in (meta.model, *meta.all_parents)}
        # Which tables a prefetch reads is known only once it has run.
        names = "|".join(re.escape(table.split(".")[-1].strip('"`')) for table in tables)
        pattern = "" if internals.has_prefetches(queryset) else rf"\b(?:{names})\b"
        self._names = re.compile(pattern, re.IGNORECASE)
        reads_own_row_only = len(set(tables)) == len(tables) and set(tables) <= own.keys()
        self._own = own if reads_own_row_only and pattern else {}
        self.include_other_items = not pattern or any(tables.count(table) > 1 for table in own)
        self._classify = lru_cache(maxsize=64)(self._classify_anew)

    def are_affected_by(self, sql: str, params: Any, item: Any) -> bool:
        key_field = self._classify(sql)
        if isinstance(key_field, bool):
            return key_field
        key = getattr(item, "__dict__", {}).get(key_field.attname)
        if key is None or not isinstance(params, list | tuple):
            return True
        return bool(params[-1] != key_field.get_db_prep_value(key, self._connection))

    def _classify_anew(self, sql: str) -> Any:
        """Return the answer, or the key's field if the last parameter picks the one row written."""
        for table, meta in self._own.items():
            is_write = sql.startswith((f"UPDATE {table} SET ", f"DELETE FROM {table} "))
            if is_write and meta.pk.column:
                key = f"{table}.{self._connection.ops.quote_name(meta.pk.column)}"
                if sql.partition(" WHERE ")[2] in (f"{key} = %s", f"{key} IN (%s)"):
                    return meta.pk
        return bool(self._names.search(sql))
