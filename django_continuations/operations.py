"""Migration operations that start a job, and that hold a deploy until it has succeeded."""

import json
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from datetime import timedelta
from functools import partial
from typing import Any

from django.core.management.base import CommandError, OutputWrapper
from django.db import DEFAULT_DB_ALIAS, Error, connections, router
from django.db.migrations.operations.base import Operation, OperationCategory
from django.db.migrations.state import ProjectState

from django_continuations import arguments as job_arguments
from django_continuations import control, db, masking, migrating, registry
from django_continuations.exceptions import InvalidTransitionError, suggestion
from django_continuations.execution import inline
from django_continuations.execution.context import repeating
from django_continuations.models import BatchJob, Status
from django_continuations.starter import once_key
from django_continuations.transitions import actions

__all__ = ["EnqueueJob", "RequireJob"]

PROGRESS_SECONDS = 5.0


class _JobOperation(Operation):
    """What both operations share: one job for each type and arguments."""

    category = OperationCategory.PYTHON
    reduces_to_sql = False

    def __init__(self, job_type: str, arguments: dict[str, Any] | None = None) -> None:
        if not isinstance(job_type, str) or not isinstance(arguments, dict | None):
            raise TypeError(
                f"{type(self).__name__} takes a job type's name and a dict, as in "
                f'{type(self).__name__}("shop.Fill", arguments={{"size": 100}}).'
            )
        self.job_type = job_type
        self.arguments = arguments or {}

    def state_forwards(self, app_label: str, state: ProjectState) -> None:
        pass

    def database_backwards(
        self, app_label: str, schema_editor: Any, from_state: ProjectState, to_state: ProjectState
    ) -> None:
        """Stop the job that this migration started, and have it start over when reapplied."""
        connection = db.connection()
        if not _holds_the_data(schema_editor.connection.alias, app_label, from_state):
            return
        migrating.take_write_lock(connection)
        if BatchJob._meta.db_table not in connection.introspection.table_names():
            return
        started_here = self._jobs().filter(started_by__in=_actors())
        # This app's newer columns may be gone already, and then no worker can run the job.
        if not migrating.own_unapplied(connection):
            for job in started_here.exclude(status__in=[Status.SUCCEEDED, Status.CANCELLED]):
                with suppress(InvalidTransitionError):
                    control.cancel(job, _actors()[0], force=False)
        started_here.update(once_key=once_key(self._once_per(unapplied=True)))

    def _once_per(self, *, unapplied: bool = False) -> str:
        # Without perform()'s defaults, which a later release may change.
        given = json.dumps(json.loads(job_arguments.codec.dumps(self.arguments)), sort_keys=True)
        return f"{'unapplied migration' if unapplied else 'migration'} {given}"

    def _jobs(self, *, unapplied: bool = False) -> Any:
        key = once_key(self._once_per(unapplied=unapplied))
        return BatchJob.objects.filter(type=self.job_type, once_key=key)

    def _prepare_tables(self, connection: Any, state: ProjectState) -> bool:
        """Bring the jobs' tables up to date, and tell whether they may be used."""
        if connection.alias == db.alias():
            migrating.take_write_lock(connection)
            migrating.apply_own_first(connection, state)
        elif migrating.is_creating_test_database():
            # Test databases are set up one by one, so the jobs' alias may still be the real one.
            return False
        elif migrating.own_unapplied(db.connection()):
            raise CommandError(
                f"{self.job_type} is stored in the database {db.alias()!r}. First run: "
                f"manage.py migrate {migrating.APP_LABEL} --database {db.alias()}"
            )
        return True

    def _start(self) -> BatchJob:
        """Return the job, stored for a worker if it is new. A worker's sweep finds it."""
        job: BatchJob | None = self._jobs().first()
        if job:
            return job
        job_type = registry.find(self.job_type)
        if job_type is None:
            raise CommandError(
                f"There is no job type {self.job_type!r}. "
                f"{suggestion(self.job_type, registry.startable())} Keep a job type for as long as "
                f"a migration names it, or remove the {type(self).__name__} from the migration."
            )
        # Whatever the job did before its migration was unapplied may have been undone since.
        if job := self._jobs(unapplied=True).first():
            with db.transaction():
                key = once_key(self._once_per()) if job_type.restartable else None
                self._jobs(unapplied=True).update(once_key=key, started_by=_actors()[0])
                if key:
                    return actions.restart(job.pk, None, _actors()[0])
        # A job that has a time to wait for sends no message, so Redis is never asked.
        moment = timedelta(milliseconds=1)
        starter = job_type.using(
            once_per=self._once_per(), run_after=moment, started_by=_actors()[0]
        )
        return starter.enqueue(**self.arguments)


class EnqueueJob(_JobOperation):
    """Start a job in the background, once for its type and arguments."""

    def describe(self) -> str:
        return f"Enqueue job {self.job_type}"

    def database_forwards(
        self, app_label: str, schema_editor: Any, from_state: ProjectState, to_state: ProjectState
    ) -> None:
        connection = schema_editor.connection
        is_here = _holds_the_data(connection.alias, app_label, to_state)
        if not (is_here and self._prepare_tables(connection, to_state)):
            return
        if connection.alias != db.alias() and connection.in_atomic_block and not _only_jobs():
            raise CommandError(
                f"{self.job_type} is stored in the database {db.alias()!r}, so it would start "
                "before this migration has committed. Put EnqueueJob in a migration of its own."
            )
        self._start()


class RequireJob(_JobOperation):
    """Pass only once the job has succeeded. With ``run``, see to it that it does."""

    def __init__(
        self, job_type: str, arguments: dict[str, Any] | None = None, run: bool = True
    ) -> None:
        super().__init__(job_type, arguments)
        self.run = run

    def describe(self) -> str:
        return f"Require job {self.job_type}"

    def database_forwards(
        self, app_label: str, schema_editor: Any, from_state: ProjectState, to_state: ProjectState
    ) -> None:
        connection = schema_editor.connection
        if not router.allow_migrate(connection.alias, app_label):
            return
        is_here = _holds_the_data(connection.alias, app_label, to_state)
        # No worker can have run the job on a database that is only now being built.
        is_new = migrating.is_creating_test_database() or (
            migrating.began_with_no_tables() and _is_empty(connection.alias, app_label, to_state)
        )
        if (is_new and not is_here) or not self._prepare_tables(connection, to_state):
            return
        job = self._jobs().first()
        if job and job.status == Status.SUCCEEDED:
            return
        # Without run, only a new database gets as far as running it, and can spare an early commit.
        if connection.in_atomic_block and self.run:
            raise CommandError(
                f"RequireJob can't run {self.job_type} inside the migration's transaction. "
                "Put it in a migration of its own, with atomic = False."
            )
        if is_here and (self.run or is_new):
            with migrating.outside(schema_editor):
                job = self._run(to_state)
        if job is None or job.status != Status.SUCCEEDED:
            standing = _how_far(job) if job else f"{self.job_type} has not been started."
            raise CommandError(f"{standing} This migration needs it to have succeeded.")

    def _run(self, state: ProjectState) -> BatchJob:
        job = self._start()
        state.clear_delayed_apps_cache()
        try:
            with migrating.historical(state.apps), _reporting(job):
                inline.finish(job, _actors()[0])
        except InvalidTransitionError as error:
            raise CommandError(f"{error} This migration needs it to have succeeded.") from error
        return job


def _actors() -> list[str]:
    """Return the current migration as a job's ``started_by``, and then those that it replaces."""
    migration = migrating.migration()
    keys = [(migration.app_label, migration.name), *migration.replaces] if migration else []
    return [f"migration {app_label}.{name}" for app_label, name in keys] or ["migration"]


def _only_jobs() -> bool:
    operations = getattr(migrating.migration(), "operations", ())
    return all(isinstance(each, _JobOperation) for each in operations)


def _tables(app_label: str, state: ProjectState) -> list[Any]:
    models = state.apps.all_models[app_label].values()
    return [model for model in models if model._meta.managed and not model._meta.proxy]


def _holds_the_data(alias: str, app_label: str, state: ProjectState) -> bool:
    """Tell whether a job's writes to an app's models would go to this database."""
    writers = {router.db_for_write(model) for model in _tables(app_label, state)}
    return alias in (writers or {DEFAULT_DB_ALIAS}) and router.allow_migrate(alias, app_label)


def _is_empty(alias: str, app_label: str, state: ProjectState) -> bool:
    here = filter(partial(router.allow_migrate_model, alias), _tables(app_label, state))
    return not any(model._base_manager.using(alias).exists() for model in here)


@contextmanager
def _reporting(job: BatchJob) -> Iterator[None]:
    def report(out: OutputWrapper) -> None:
        with suppress(Error):
            out.write(f"\n    {_how_far(BatchJob.objects.get(pk=job.pk))}", ending="")
            out.flush()

    with ExitStack() as stack:
        if out := migrating.output():
            report(out)
            stack.callback(report, out)
            stack.enter_context(
                repeating(PROGRESS_SECONDS, lambda: report(out), connections.close_all)
            )
        yield


def _how_far(job: BatchJob) -> str:
    text = f"{job} has {job.status}" if job.status in _ENDED else f"{job} is {job.status}"
    if job.current_step:
        text += f" in step {job.current_step!r}"
    progress = job.progress
    if progress.total is not None or progress.done:
        of_total = "" if progress.total is None else f" of {progress.total:,}"
        text += f", with {progress.done:,}{of_total} done"
    if skipped := job.skipped_events().count():
        text += f" and {skipped:,} skipped"
    error = f" {job.errors.last()}" if job.status == Status.FAILED else ""
    return masking.scrubbed(job, f"{text}.{error}")


_ENDED = (Status.SUCCEEDED, Status.FAILED)
