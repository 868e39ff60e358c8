"""Checks of the settings and the installed apps."""

from collections.abc import Iterator, Mapping
from importlib import import_module
from typing import Any

from django.apps import apps
from django.conf import settings
from django.core.checks import CheckMessage
from django.db.migrations.loader import MigrationLoader
from django_rq.workers import get_worker_class

from django_continuations import conf
from django_continuations.checks import values
from django_continuations.checks.values import problem
from django_continuations.exceptions import suggestion
from django_continuations.workers import ContinuationsWorkerMixin


def check_apps() -> Iterator[CheckMessage]:
    if not apps.is_installed("django_rq"):
        yield problem(
            "E001",
            "django_rq is not installed, so there is no rqworker command to run jobs.",
            'Add "django_rq" to INSTALLED_APPS.',
        )
    if not getattr(settings, "RQ_QUEUES", None):
        yield problem(
            "W001",
            "RQ_QUEUES names no queue, so jobs can run only through run_now().",
            'Set RQ_QUEUES = {"default": {"URL": "redis://localhost:6379/0"}}, for instance.',
        )


def check_tenants() -> Iterator[CheckMessage]:
    lists = {"TENANT_APPS": getattr(settings, "TENANT_APPS", ())}
    for kind, options in getattr(settings, "TENANT_TYPES", {}).items():
        if kind != getattr(settings, "PUBLIC_SCHEMA_NAME", "public"):
            lists[f"TENANT_TYPES[{kind!r}]"] = options.get("APPS", ())
    for setting, entries in lists.items():
        if any(entry.partition(".")[0] == "django_continuations" for entry in entries):
            yield problem(
                "E007",
                f"django_continuations is in {setting}, so a job would be stored in its "
                "tenant's schema, where no worker finds it.",
                "List it among the shared apps alone, and enter the tenant's schema in the job "
                "type's execution_context().",
            )


def check_worker_class() -> Iterator[CheckMessage]:
    try:
        worker_class = get_worker_class()  # type: ignore[no-untyped-call]
    except (ImportError, AttributeError, ValueError) as error:
        yield problem(
            "E002",
            f'RQ["WORKER_CLASS"] can\'t be imported: {error}',
            "Correct the path, or remove the key to get django_continuations.workers.Worker.",
        )
        return
    if isinstance(worker_class, type) and not issubclass(worker_class, ContinuationsWorkerMixin):
        yield problem(
            "W002",
            f'RQ["WORKER_CLASS"] is {worker_class.__name__}, which neither recovers dead jobs '
            "nor ends their waits.",
            "Put django_continuations.workers.ContinuationsWorkerMixin first in its bases: "
            f"class MyWorker(ContinuationsWorkerMixin, {worker_class.__name__}). That module "
            "also has Worker and SimpleWorker, ready to use.",
        )


def check_setting() -> Iterator[CheckMessage]:
    setting = getattr(settings, "CONTINUATIONS", {})
    if not isinstance(setting, Mapping):
        yield problem(
            "E003",
            f"CONTINUATIONS is a {type(setting).__name__}, not a dict.",
            'Write CONTINUATIONS = {"QUEUE": "default"}, for instance.',
        )
        return
    keys = [name.upper() for name in conf.DEFAULTS]
    for key, value in setting.items():
        if key not in keys:
            hint = suggestion(str(key), keys)
            yield problem("E004", f"CONTINUATIONS has the unknown key {key!r}.", hint)
        elif advice := values.advice(key.lower(), value):
            yield problem("E005", f"CONTINUATIONS[{key!r}] can't be {value!r}.", advice)
        elif key == "QUEUE" and (advice := values.queue_advice(value)):
            yield problem("E006", f"CONTINUATIONS['QUEUE'] is {value!r}, not in RQ_QUEUES.", advice)


def check_migrations(job_types: list[Any]) -> Iterator[CheckMessage]:
    if not _has_migrations("django_continuations"):
        return
    for label in sorted({job_type._meta.app_label for job_type in job_types}):
        # Not an error, which would keep makemigrations from mending it.
        if not _has_migrations(label):
            yield problem(
                "W003",
                f"The app {label!r} has job types but no migrations, so migrate will fail with "
                "InvalidBasesError.",
                f"Run: python manage.py makemigrations {label}",
            )


def _has_migrations(label: str) -> bool:
    module, _ = MigrationLoader.migrations_module(label)
    try:
        # Django takes a folder without __init__.py for no migrations.
        return bool(module and import_module(module).__file__)
    except ModuleNotFoundError:
        return False
