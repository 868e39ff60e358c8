"""What a resolved query reads, and through which relations."""

from collections.abc import Iterator
from typing import Any

from django.db.models import Aggregate, ForeignObjectRel
from django.db.models.expressions import Col
from django.db.models.sql import Query
from django.db.models.sql.datastructures import Join


def parts(expression: Any) -> Iterator[Any]:
    """Yield an expression and all within it that is evaluated for each joined row."""
    yield expression
    if isinstance(expression, Query):
        yield from expression.get_external_cols()
    elif not isinstance(expression, Aggregate):
        for source in expression.get_source_expressions():
            if source is not None:
                yield from parts(source)


def columns(expression: Any) -> list[Col]:
    return [part for part in parts(expression) if isinstance(part, Col)]


def relations(query: Query, alias: str) -> list[Any]:
    """List the relations that lead from the query's model to a table, inheritance aside."""
    join = query.alias_map[alias]
    if not isinstance(join, Join):
        return []
    relation: Any = join.join_field
    inherited = getattr(relation.remote_field, "parent_link", False)
    return relations(query, join.parent_alias) + ([] if inherited else [relation])


def path(query: Query, column: Col) -> str:
    """Spell a column as ``order_by()`` and ``filter()`` do."""
    return "__".join(field.name for field in (*relations(query, column.alias), column.target))


def is_to_many(query: Query, alias: str) -> bool:
    return any(
        isinstance(relation, ForeignObjectRel) and not relation.field.unique
        for relation in relations(query, alias)
    )


def repeats_rows(query: Query) -> bool:
    """Whether a join may bring up a row more than once."""
    used = (alias for alias, references in query.alias_refcount.items() if references)
    return bool(query.extra_tables) or any(is_to_many(query, alias) for alias in used)
