"""The QuerySets that can't be resumed, and what to write instead."""

from collections.abc import Sequence
from typing import Any, NoReturn

from django.core.exceptions import FieldError
from django.db.models import QuerySet
from django.db.models.expressions import Ref
from django.db.models.functions import Now, Random

from django_continuations.exceptions import InvalidSourceError, InvalidStepError, suggestion
from django_continuations.sources.queryset import internals
from django_continuations.sources.queryset.internals import Col, Query

_VOLATILE = ("RandomUUID", "TransactionNow", "UUID4", "UUID7")
_COMPOUND = ("JSONField", "ArrayField", "HStoreField", "RangeField")


def check_rows(queryset: QuerySet[Any, Any]) -> None:
    """Refuse a QuerySet unless each result is one row of its model, whatever page it is on."""
    query = queryset.query
    by_keys = (
        "Pass a list of its primary keys, or select the rows with one filter(), such as "
        "filter(pk__in=...)."
    )
    by_list = "Pass list(queryset), with an order_by() that leaves no ties"
    if query.is_sliced:
        refuse(query, "is sliced", f"Drop the slice; pages are fetched as needed. Or: {by_keys}")
    if query.combinator:
        refuse(query, f"uses {query.combinator}()", f"Combine with | or &. Or: {by_keys}")
    if query.distinct_fields:
        refuse(query, "uses distinct() with fields", by_keys)
    if query.select_for_update:
        refuse(query, "uses select_for_update()", "Lock each row inside step.atomic() instead.")
    if query.extra_order_by:
        refuse(query, "is ordered by extra()", "Use annotate() and order_by().")
    computed: list[Any] = [query.where, *query.annotations.values()]
    if any(each.contains_over_clause for each in computed):
        refuse(query, "uses a window function, which would see one page", "Use a Subquery.")
    if isinstance(query.group_by, tuple) and not _holds_key(query, query.group_by):
        refuse(query, "groups rows", f"{by_list}, or annotate the model that it groups by.")
    selected = (*query.select, *query.annotation_select.values())
    if query.distinct and not query.default_cols and not _holds_key(query, selected):
        refuse(query, "merges rows with distinct()", f'{by_list}, or add "pk" to its values.')
    for expression in selected:
        _check_single(query, expression, "selects")


def check_term(query: Query, expression: Any) -> None:
    """Refuse to order by anything that doesn't give each row one lasting place."""
    instead = "Order by columns that don't change, or drop order_by() to walk by primary key."
    if expression.contains_over_clause:
        refuse(query, "is ordered by a window function", instead)
    if is_volatile(expression):
        refuse(query, "is ordered at random or by the clock", instead)
    for part in internals.parts(expression):
        if isinstance(part, Ref):
            refuse(query, "is ordered by extra()", "Use annotate() and order_by().")
        if isinstance(part, Col) and getattr(part.target, "auto_now", False):
            name = internals.path(query, part)
            refuse(query, f"is ordered by {name!r}, which auto_now changes on save", instead)
    _check_single(query, expression, "is ordered by")
    if (kind := internal_type(expression)).endswith(_COMPOUND):
        refuse(query, f"is ordered by a {kind}", "Order by one value in it: Cast(KT(...), ...).")


def fields_to_save(queryset: QuerySet[Any, Any], names: Sequence[str]) -> list[Any]:
    """Return the fields that ``save=`` names, in the model's order, or refuse it."""
    meta = queryset.model._meta
    if not internals.has_instances(queryset):
        raise InvalidSourceError("save= needs model instances. Use only() in place of values().")
    if isinstance(names, str) or not names or not all(isinstance(name, str) for name in names):
        raise InvalidStepError(f"save= takes a list of field names, not {names!r}.")
    known = {name: f for f in meta.get_fields() for name in (f.name, getattr(f, "attname", f.name))}
    known["pk"] = meta.pk
    for name in names:
        field = known.get(name)
        if field is None:
            choices = [each.name for each in meta.concrete_fields]
            fault = f"{meta.label} has no such field. {suggestion(name, choices)}"
        elif field in meta.pk_fields or getattr(field, "primary_key", False):
            fault = "it is the primary key, by which the row is found."
        elif field not in meta.concrete_fields:
            fault = f"it has no column in {meta.label}'s table. Set it with atomic=True instead."
        elif field.generated:
            fault = "the database generates it."
        else:
            continue
        raise InvalidStepError(f"save= can't store {name!r}: {fault}")
    return [field for field in meta.concrete_fields if {field.name, field.attname} & set(names)]


def is_volatile(expression: Any) -> bool:
    """Whether an expression gives another value each time, though its row is unchanged."""
    return any(
        isinstance(part, Random | Now) or type(part).__name__ in _VOLATILE
        for part in internals.parts(expression)
    )


def internal_type(expression: Any) -> str:
    """Name an expression's kind of field. An ordering may mix kinds, and so have none."""
    try:
        return str(expression.output_field.get_internal_type())
    except FieldError:
        return ""


def _check_single(query: Query, expression: Any, verb: str) -> None:
    for column in internals.columns(expression):
        if internals.is_to_many(query, column.alias):
            refuse(
                query,
                f"{verb} {internals.path(query, column)!r}, of which a row may have many",
                f"Walk {column.target.model._meta.label} instead, or annotate() one value for "
                "each row with Min(), Max() or a Subquery.",
            )


def _holds_key(query: Query, expressions: tuple[Any, ...]) -> bool:
    held = set()
    for expression in expressions:
        source: Any = (
            expression.get_source_expressions()[0] if isinstance(expression, Ref) else expression
        )
        for column in source.get_cols() if hasattr(source, "get_cols") else [source]:
            if isinstance(column, Col) and not internals.relations(query, column.alias):
                held.add(column.target)
    meta: Any = query.get_meta()
    # Under multi-table inheritance, a parent's key serves as well.
    return any(held.issuperset(each._meta.pk_fields) for each in (meta.model, *meta.all_parents))


def refuse(query: Query, fault: str, advice: str) -> NoReturn:
    label = query.get_meta().label
    raise InvalidSourceError(f"This {label} QuerySet can't be resumed: it {fault}. {advice}")
