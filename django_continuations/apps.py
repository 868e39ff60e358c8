from django.apps import AppConfig, apps
from django.conf import settings
from django.core.checks import register
from django.utils.module_loading import autodiscover_modules
from django.utils.translation import gettext_lazy as _

DEFAULT_WORKER_CLASS = "django_continuations.workers.Worker"


class ContinuationsConfig(AppConfig):
    name = "django_continuations"
    verbose_name = _("Continuations")
    default_auto_field = "django.db.models.BigAutoField"

    def ready(self) -> None:
        # django-rq reads this when a worker starts, so the stock command recovers jobs.
        settings.RQ = {"WORKER_CLASS": DEFAULT_WORKER_CLASS, **getattr(settings, "RQ", {})}
        autodiscover_modules("jobs")

        # These need the models.
        from django_continuations import checks, file_cleanup

        register(checks.check_project, checks.TAG)
        register(checks.check_job_types, checks.TAG)
        file_cleanup.delete_files_with_jobs(apps.get_models())
