"""Sites as a project might set them up."""

from django.contrib import admin
from django.urls import path

from django_continuations.admin import BatchJobAdmin
from django_continuations.models import BatchJob
from tests.testapp.jobs.watched import WatchedEcho, WatchedReport
from tests.testapp.models.watched import WatchedReceipt


class NightFilter(admin.SimpleListFilter):
    title = parameter_name = "shift"

    def lookups(self, request, model_admin):
        return [("night", "Night")]

    def queryset(self, request, queryset):
        return queryset.filter(started_by=self.value()) if self.value() else queryset


ops = admin.AdminSite(name="ops")
ops.register(BatchJob, BatchJobAdmin, list_filter=[*BatchJobAdmin.list_filter, NightFilter])
ops.register(WatchedReport, BatchJobAdmin)
ops.register(WatchedEcho, admin.ModelAdmin)
ops.register(WatchedReceipt, autocomplete_fields=["job"])

urlpatterns = [path("admin/", admin.site.urls), path("ops/", ops.urls)]
