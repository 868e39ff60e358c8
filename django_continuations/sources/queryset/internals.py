"""The ORM's private parts. tests/sources/test_queryset_internals.py fails when they change."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from copy import copy
from functools import wraps
from typing import Any

from django.core.exceptions import EmptyResultSet
from django.db import connections, router, transaction
from django.db.models import Aggregate, Expression, ForeignObjectRel, Model, OrderBy, QuerySet
from django.db.models.expressions import Col, ColPairs
from django.db.models.sql import Query
from django.db.models.sql.constants import LOUTER
from django.db.models.sql.datastructures import Join
from django.db.models.sql.where import AND, OR, WhereNode

from django_continuations import db

__all__ = ["Col", "Query"]

Rows = QuerySet[Any, Any]
# A row as the database's driver gives it.
Raw = tuple[Any, ...]
# What select_related() loads: for each name in an instance's cache, what is loaded beneath it.
type Related = dict[str, Related]

SAVE_TABLE_PARAMETERS = ("raw", "cls", "force_insert", "force_update", "using", "update_fields")


# Reading a query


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


def is_outer_joined(query: Query, column: Col) -> bool:
    return query.alias_map[column.alias].join_type == LOUTER


def is_plainly_joined(query: Query, column: Col) -> bool:
    """Whether a column is the model's own, or is reached by inner joins with no condition."""
    joins = (query.alias_map[alias] for alias in _aliases_to(query, column.alias))
    return not any(join.join_type == LOUTER or join.filtered_relation for join in joins)


def _aliases_to(query: Query, alias: str | None) -> Iterator[str]:
    while alias:
        yield alias
        alias = query.alias_map[alias].parent_alias


def is_one_table(query: Query) -> bool:
    """Whether a query selects plain columns of one table, so that it can lock what it reads."""
    tables = sum(1 for references in query.alias_refcount.values() if references)
    merges = query.distinct or query.group_by or query.extra_tables or query.extra
    nested = any(
        isinstance(part, Query) for each in query.annotations.values() for part in parts(each)
    )
    return tables == 1 and not (merges or nested or query.select_related)


def required_conditions(node: Any) -> Iterator[Any]:
    """Yield the parts of a WHERE clause that every row must meet."""
    is_group = isinstance(node, WhereNode) and not node.negated
    if is_group and (node.connector == AND or len(node.children) <= 1):
        for child in node.children:
            yield from required_conditions(child)
    else:
        yield node


def has_instances(queryset: Rows) -> bool:
    return queryset._fields is None  # type: ignore[attr-defined]


def has_prefetches(queryset: Any) -> bool:
    return bool(queryset._prefetch_related_lookups)


def write_alias(queryset: Any) -> str:
    """Return the database that ``using()`` chose, or else the one that the routers write to."""
    return str(queryset._db or router.db_for_write(queryset.model, **queryset._hints))


# Changing a query


def all_of(conditions: Iterable[Any]) -> WhereNode:
    return WhereNode(list(conditions), AND)


def any_of(conditions: Iterable[Any]) -> WhereNode:
    return WhereNode(list(conditions), OR)


def where(queryset: Rows, conditions: Iterable[Any]) -> Rows:
    # filter() would resolve the conditions a second time, and could turn an outer join inner.
    narrowed = queryset.all()
    for condition in conditions:
        narrowed.query.where.add(condition, AND)
    return narrowed


def unfiltered(queryset: Rows) -> Rows:
    widened = queryset.all()
    widened.query.where = WhereNode()
    return widened


def reduced(queryset: Rows, conditions: Sequence[Any], selected: Sequence[Any]) -> Rows:
    """Return all of the model's rows that meet some conditions, with just the joins needed."""
    source, result = queryset.query, QuerySet[Any, Any](queryset.model, using=queryset.db)
    read = (column for each in (*conditions, *selected) for column in columns(each))
    needed = {alias for column in read for alias in _aliases_to(source, column.alias)}
    needed.add(source.base_table)
    query: Any = result.query
    query.alias_map = {name: join for name, join in source.alias_map.items() if name in needed}
    query.alias_refcount = dict.fromkeys(query.alias_map, 1)
    query.table_map = {table: list(aliases) for table, aliases in source.table_map.items()}
    return where(result.order_by(), conditions)


def ordered(queryset: Rows, order: Iterable[OrderBy]) -> Rows:
    # order_by() takes an aggregate only by its name.
    result = queryset.all()
    result.query.order_by, result.query.standard_ordering = tuple(order), True
    return result


def annotated(queryset: Rows, expressions: dict[str, Any]) -> Rows:
    # annotate() would change how the rows are grouped.
    result = queryset.all()
    for name, expression in expressions.items():
        result.query.add_annotation(expression, name)
    return result


def undeferred(queryset: Rows, fields: Iterable[Any]) -> Rows:
    result = queryset.all()
    names, is_deferring = result.query.deferred_loading
    wanted = {name for field in fields for name in (field.name, field.attname)}
    changed = set(names) - wanted if is_deferring else set(names) | wanted
    result.query.deferred_loading = changed, is_deferring
    return result


# Running a query


def compiler_for(queryset: Rows) -> Any:
    return queryset.query.get_compiler(queryset.db)


def execute(alias: str, sql: str, params: Sequence[Any] = ()) -> list[Raw]:
    with connections[alias].cursor() as cursor:
        cursor.execute(sql, params)
        return list(cursor.fetchall())


def fetch(queryset: Rows, template: str = "{}") -> list[Raw]:
    """Read raw rows, past any library that caches the ORM's queries."""
    try:
        sql, params = compiler_for(queryset).as_sql()
    except EmptyResultSet:
        return []
    return execute(queryset.db, template.format(sql), params)


def converter(expressions: list[Any], alias: str) -> Callable[[Iterable[Raw]], Iterable[Raw]]:
    """Return a function that turns raw rows of these expressions into their Python values."""
    compiler = Query(None).get_compiler(alias)
    found = compiler.get_converters(expressions)
    return lambda raws: map(tuple, compiler.apply_converters(raws, found)) if found else raws


class _Gap(Expression):
    def as_sql(self, compiler: Any, connection: Any) -> Any:
        return "\0", [self]


class Prepared:
    """A QuerySet that is compiled once, and then run with one more condition each time."""

    def __init__(self, queryset: Rows, key: Any, suffix: str) -> None:
        gap = _Gap()
        self._alias, self._compiler = queryset.db, compiler_for(where(queryset, [gap]))
        sql, params = self._compiler.as_sql()
        self._head, self._tail = f"{sql}{suffix}".split("\0")
        place = next(index for index, param in enumerate(params) if param is gap)
        self._before, self._after = params[:place], params[place + 1 :]
        self._by_key = f"{self._head}{self._compiler.compile(key)[0]} = %s{self._tail}"
        self._cursor = db.KeptCursor()

    def fetch(self, condition: Any) -> list[Raw]:
        sql, params = self._compiler.compile(condition)
        params = (*self._before, *params, *self._after)
        return execute(self._alias, f"{self._head}{sql}{self._tail}", params)

    def fetch_row(self, key: Any) -> list[Raw]:
        cursor = self._cursor.get(connections[self._alias])
        cursor.execute(self._by_key, (*self._before, key, *self._after))
        return list(cursor.fetchall())


class Builder:
    """Turns raw rows into what a QuerySet yields, by that QuerySet's own code."""

    def __init__(self, queryset: Rows) -> None:
        self._queryset = queryset
        self._compiler = compiler = compiler_for(queryset.all())
        compiler.setup_query()
        self.related = _related(compiler.klass_info or {})
        self.annotations = list(compiler.annotation_col_map)
        self.columns = [
            column
            for expression, *_ in compiler.select
            for column in (expression if isinstance(expression, ColPairs) else [expression])
        ]
        """The expression behind each value of a raw row."""
        self.end_of_annotations = len(self.columns)
        """Where a further annotation's value would be: before select_related()'s columns."""
        if self.related:
            own = [*compiler.klass_info["select_fields"], *compiler.annotation_col_map.values()]
            self.end_of_annotations = max(own) + 1

    def build(self, raws: list[Raw]) -> list[Any]:
        compiler, queryset = copy(self._compiler), self._queryset.all()
        compiler.execute_sql = lambda *args, **kwargs: [raws]
        vars(queryset.query)["get_compiler"] = lambda *args, **kwargs: compiler
        iterable: Any = queryset._iterable_class
        return list(iterable(queryset))

    def prefetch(self, items: list[Any]) -> None:
        """Do the rest of what evaluating the QuerySet would, which a subclass may add to."""
        queryset = self._queryset.all()
        queryset._result_cache = items
        queryset._fetch_all()


def _related(info: dict[str, Any]) -> Related:
    related = {}
    for each in info.get("related_klass_infos", ()):
        relation = each["field"].remote_field if each["reverse"] else each["field"]
        related[relation.cache_name] = _related(each)
    return related


# Instances and transactions


def cached_relations(instance: Model) -> dict[str, Any]:
    return instance._state.fields_cache


def instances_beneath(items: list[Any]) -> dict[int, Any]:
    """Return the instances that these hold by joins and prefetches, at any depth, by ``id()``."""
    found: dict[int, Any] = {}
    left = list(items)
    while left:
        instance = left.pop()
        querysets = getattr(instance, "_prefetched_objects_cache", {}).values()
        values = (*vars(instance).values(), *(each._result_cache for each in querysets))
        for value in (*values, *cached_relations(instance).values()):
            for other in value if type(value) is list else [value]:
                if not isinstance(other, Model):
                    break
                if id(other) not in found:
                    found[id(other)] = other
                    left.append(other)
    return found


def read_again(instance: Model, rows: Rows) -> Any:
    """Return a new instance of the same row, or None if that is gone."""
    rows = rows.filter(pk=instance.pk)
    return next(iter(Builder(rows).build(fetch(rows))), None)


def settle_relations(instance: Any, fields: list[Any]) -> None:
    """Take the keys of related instances that have been saved since, and refuse unsaved ones."""
    instance._prepare_related_fields_for_save("save", fields)


def is_deleted(instance: Any) -> bool:
    return not instance._is_pk_set()


def has_own_sql(field: Any) -> bool:
    """Whether a field wraps its values in SQL, apart from a cast or a mark that is safe to drop."""
    wraps = hasattr(field, "get_placeholder") or hasattr(field, "get_placeholder_sql")
    is_built_in = type(field).__module__.startswith("django.")
    return wraps and not (is_built_in and type(field).__name__ in ("ArrayField", "BinaryField"))


def after_reload(model: type[Model], callback: Callable[[Model, Any], None]) -> None:
    """Report each ``refresh_from_db()``, which also loads deferred fields. It has no signal."""

    def report(method: Any, instance: Model, *args: Any, **kwargs: Any) -> Any:
        result = method(*args, **kwargs)
        callback(instance, args[1] if len(args) > 1 else kwargs.get("fields"))
        return result

    _wrap(model, "refresh_from_db", report)


def overrides_reload(model: type[Model]) -> bool:
    methods = (vars(each).get("refresh_from_db") for each in model.__mro__ if each is not Model)
    return any(getattr(method, "stands_in_for", method) for method in methods)


def around_write(model: Any, before: Callable[..., Any], after: Callable[..., None]) -> None:
    """Report each ``save()``, between its signals, as the instance, database and ``update_fields``.

    ``before`` may return a context manager, in which the first table is then written.
    """

    def report(method: Any, instance: Any, *args: Any, **kwargs: Any) -> Any:
        given = dict(zip(SAVE_TABLE_PARAMETERS, args, strict=False), **kwargs)
        save = instance, given["using"], given["update_fields"]
        first = last = instance._meta.concrete_model
        while first._meta.parents:
            first = next(iter(first._meta.parents))
        if given["cls"] is first and (guard := before(*save)):
            with guard:
                result = method(*args, **kwargs)
        else:
            result = method(*args, **kwargs)
        if given["cls"] is last:
            after(*save)
        return result

    _wrap(model, "_save_table", report)


def _wrap(model: Any, name: str, wrapper: Callable[..., Any]) -> None:
    """Send a model's method through ``wrapper``, for the instances that a loop has read."""
    own = vars(model).get(name)
    if hasattr(getattr(model, name), "stands_in_for"):
        return

    @wraps(getattr(model, name))
    def method(self: Model, *args: Any, **kwargs: Any) -> Any:
        original = own.__get__(self, type(self)) if own else getattr(super(model, self), name)
        if not hasattr(self._state, "snapshot"):
            return original(*args, **kwargs)
        return wrapper(original, self, *args, **kwargs)

    vars(method)["stands_in_for"] = own
    setattr(model, name, method)


class CommitWatch:
    """Tells later on whether the work that is being done now was rolled back."""

    def __init__(self, alias: str) -> None:
        self._connection, self._is_committed = connections[alias], False
        transaction.on_commit(self, alias)

    def __call__(self) -> None:
        self._is_committed = True

    @property
    def is_rolled_back(self) -> bool:
        waiting = (hook[1] for hook in self._connection.run_on_commit)
        return not self._is_committed and self not in waiting
