"""System checks, for mistakes that would otherwise show only once a job runs, or never."""

from collections.abc import Iterable, Sequence
from typing import Any

from django.apps import AppConfig, apps
from django.core.checks import CheckMessage

from django_continuations.checks import job_types, project
from django_continuations.job import ContinuableJob
from django_continuations.models import BatchJob

TAG = "continuations"


def check_project(**kwargs: Any) -> list[CheckMessage]:
    return [
        *project.check_apps(),
        *project.check_tenants(),
        *project.check_worker_class(),
        *project.check_setting(),
    ]


def check_job_types(
    app_configs: Sequence[AppConfig] | None = None, **kwargs: Any
) -> list[CheckMessage]:
    known = _job_types(apps.get_app_configs())
    checked = known if app_configs is None else _job_types(app_configs)
    return [
        *project.check_migrations(checked),
        *(message for job_type in checked for message in job_types.check(job_type, known)),
    ]


def _job_types(app_configs: Iterable[AppConfig]) -> list[Any]:
    return [
        model
        for app_config in app_configs
        for model in app_config.get_models()
        if issubclass(model, BatchJob | ContinuableJob) and model is not BatchJob
    ]
