"""Checks deferred constraints where a worker would commit, since a test's transaction never does.

There, each outermost ``atomic`` block and each write outside one gets a savepoint, and releasing
that savepoint stands for the commit.
"""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any
from unittest import mock

from django.db import transaction

from django_continuations import db
from django_continuations.steps.threads import WRITE

_enter = transaction.Atomic.__enter__
_mark_for_rollback = transaction.mark_for_rollback_on_error


@contextmanager
def as_if_committing(databases: list[Any]) -> Iterator[None]:
    with ExitStack() as stack:
        stack.enter_context(mock.patch.object(transaction.Atomic, "__enter__", _enter_block))
        stack.enter_context(mock.patch.object(transaction, "mark_for_rollback_on_error", _write))
        for database in databases:
            if database.features.can_defer_constraint_checks:
                stack.enter_context(database.execute_wrapper(_ConstraintCheck()))
        yield


def _enter_block(block: Any) -> None:
    asked = block.savepoint
    block.savepoint = asked or db.only_in_test_case(transaction.get_connection(block.using))
    try:
        _enter(block)
    finally:
        block.savepoint = asked


def _write(using: str | None = None) -> Any:
    """Django puts this around ``save()`` and ``update()``."""
    is_alone = db.only_in_test_case(transaction.get_connection(using))
    return transaction.atomic(using) if is_alone else _mark_for_rollback(using)


class _ConstraintCheck:
    has_written = False

    def __call__(self, execute: Any, sql: Any, params: Any, many: bool, context: Any) -> Any:
        database, text = context["connection"], str(sql)
        if WRITE.match(text) and "django_continuations_" not in text.partition("(")[0]:
            self.has_written = True
            # SQLite can't release a savepoint while a statement has rows left to fetch.
            is_fetched = database.vendor == "sqlite" and "RETURNING" in text.upper()
            if db.only_in_test_case(database) and not is_fetched:
                with transaction.atomic(database.alias):
                    return execute(sql, params, many, context)
        elif self.has_written and text.startswith("RELEASE") and db.only_in_test_case(database):
            self.has_written = False
            database.check_constraints()
        return execute(sql, params, many, context)
