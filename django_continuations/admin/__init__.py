"""The admin. For a site of your own: ``site.register(BatchJob, BatchJobAdmin)``."""

from django.contrib import admin

from django_continuations.admin.model_admin import BatchJobAdmin
from django_continuations.models import BatchJob

__all__ = ["BatchJobAdmin"]

admin.site.register(BatchJob, BatchJobAdmin)
