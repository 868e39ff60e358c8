"""Lets a job run again and again from the same database contents."""

import logging
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from django.conf import settings
from django.core.exceptions import ImproperlyConfigured
from django.db import connections, transaction
from django.test import override_settings
from django.test.testcases import DatabaseOperationForbidden

from django_continuations.broker import messages
from django_continuations.testing.commits import as_if_committing

logger = logging.getLogger("django_continuations")


class Sandbox:
    """The transactions around one run, which never commit."""

    def __init__(self, databases: list[Any]) -> None:
        # Hooks that are already waiting belong to the test's set-up.
        self._earlier_hooks = [(database, len(database.run_on_commit)) for database in databases]

    def run_commit_hooks(self) -> None:
        """Run the ``on_commit()`` hooks that would have run by now on a worker."""
        for database, earlier in self._earlier_hooks:
            while database.atomic_blocks[-1]._from_testcase and database.run_on_commit[earlier:]:
                _, hook, is_robust = database.run_on_commit.pop(earlier)
                try:
                    hook()
                except Exception:
                    if not is_robust:
                        raise
                    logger.exception("The on_commit() hook %r failed.", hook)


@contextmanager
def sandbox() -> Iterator[Sandbox]:
    """Undo the block's writes to every database, and keep its jobs away from any queue."""
    databases = [database for database in connections.all() if _is_usable(database)]
    # With ASYNC off, enqueue() would itself run the job, and nothing would recover it.
    queues = {name: {**queue, "ASYNC": True} for name, queue in settings.RQ_QUEUES.items()}
    with ExitStack() as stack:
        stack.enter_context(override_settings(RQ_QUEUES=queues))
        stack.enter_context(messages.muted())
        stack.enter_context(_errors_only())
        for database in databases:
            stack.enter_context(_rolled_back(database.alias))
        stack.enter_context(as_if_committing(databases))
        yield Sandbox(databases)


def _is_usable(database: Any) -> bool:
    """Tell whether the test may use a database. ``DATABASES`` may also hold an empty entry."""
    try:
        database.cursor().close()
    except DatabaseOperationForbidden, ImproperlyConfigured:
        return False
    return True


@contextmanager
def _rolled_back(alias: str) -> Iterator[None]:
    block: Any = transaction.atomic(alias)
    # Marked as TestCase marks its own, so that the guard and durable blocks look past it.
    block._from_testcase = True
    with block:
        yield
        transaction.set_rollback(True, alias)


@contextmanager
def _errors_only() -> Iterator[None]:
    """Keep hundreds of staged stops and crashes out of the log."""

    def is_error(record: logging.LogRecord) -> bool:
        return record.levelno >= logging.ERROR

    logger.addFilter(is_error)
    try:
        yield
    finally:
        logger.removeFilter(is_error)
