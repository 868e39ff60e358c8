"""The ``migrate`` that this thread is running. All use of its private parts is here.

Django tells an operation nothing about its run, so that is read from the call stack.
"""

import inspect
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from django.apps import apps as live_apps
from django.apps.registry import Apps
from django.core.management.base import OutputWrapper
from django.db.migrations import Migration
from django.db.migrations.executor import MigrationExecutor
from django.db.migrations.recorder import MigrationRecorder
from django.db.migrations.state import ProjectState

from django_continuations.exceptions import ContinuationError

APP_LABEL = "django_continuations"

# Not a context variable, because a job's threads must see it too.
_historical: list[Apps] = []


class CurrentApps:
    """``self.apps``. Unlike a property, it gives way when a job assigns its own."""

    def __get__(self, instance: object, owner: type) -> Apps:
        return _historical[-1] if _historical else live_apps


@contextmanager
def historical(apps: Apps) -> Iterator[None]:
    """Give a migration's models to the jobs that run during the block."""
    _historical.append(apps)
    try:
        yield
    finally:
        _historical.pop()


def refuse_live_models(call: str) -> None:
    if migration() and not _historical:
        raise ContinuationError(
            f"{call} can't be used in a migration: the job would use today's models on an older "
            "schema. Use django_continuations.operations.RequireJob, and take the job's models "
            "from self.apps."
        )


def migration() -> Migration | None:
    """Return the migration that is being applied or unapplied."""
    return _variable("migrations.migration", "self", "apply", "unapply")  # type: ignore[no-any-return]


def is_creating_test_database() -> bool:
    return _variable("backends.base.creation", "self", "create_test_db") is not None


def began_with_no_tables() -> bool:
    executor = _executor()
    return executor is not None and not executor.loader.applied_migrations


def output() -> OutputWrapper | None:
    """Return where the command writes, unless it was asked to be quiet."""
    command = getattr(getattr(_executor(), "progress_callback", None), "__self__", None)
    return command.stdout if command and getattr(command, "verbosity", 0) else None


def take_write_lock(connection: Any) -> None:
    """On SQLite, a transaction that reads first fails at its first write if the site is writing."""
    if connection.vendor == "sqlite" and connection.in_atomic_block:
        MigrationRecorder(connection).migration_qs.filter(pk=0).update(app="")


def own_unapplied(connection: Any) -> list[Migration]:
    """Return this app's migrations that a database lacks, in order."""
    executor = MigrationExecutor(connection)
    plan = executor.migration_plan(executor.loader.graph.leaf_nodes(APP_LABEL))
    return [each for each, backwards in plan if not backwards]


def apply_own_first(connection: Any, state: ProjectState) -> None:
    """Apply this app's migrations now, and take them out of the rest of the run.

    No dependency can ask for that: one on ``__latest__`` would make the project's history
    inconsistent as soon as this app gained a migration.
    """
    executor = _executor() or MigrationExecutor(connection)
    to_come = _variable("migrations.executor", "migrations_to_run", "_migrate_all_forwards")
    for each in own_unapplied(connection):
        executor.apply_migration(state, each)
        if to_come:
            to_come.discard(each)


@contextmanager
def outside(schema_editor: Any) -> Iterator[None]:
    """Give the block the connection as a worker has it. An open transaction commits first."""
    connection = schema_editor.connection
    with ExitStack() as restore:
        if schema_editor.atomic_migration:
            schema_editor.atomic.__exit__(None, None, None)
            restore.callback(schema_editor.atomic.__enter__)
        # Its schema editor turns foreign keys off, and a job may rely on their errors.
        if connection.vendor == "sqlite":
            connection.enable_constraint_checking()
            restore.callback(connection.disable_constraint_checking)
        yield


def _executor() -> MigrationExecutor | None:
    return _variable("migrations.executor", "self", "apply_migration")  # type: ignore[no-any-return]


def _variable(module: str, name: str, *functions: str) -> Any:
    """Return a variable of the nearest caller that is one of these functions in ``django.db``."""
    frame = inspect.currentframe()
    while frame := frame and frame.f_back:
        is_there = frame.f_globals.get("__name__") == f"django.db.{module}"
        if is_there and frame.f_code.co_name in functions:
            return frame.f_locals[name]
    return None
