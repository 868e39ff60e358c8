from django.contrib import admin
from django.contrib.auth.views import LoginView
from django.urls import include, path
from django.views.generic import RedirectView

from shop import views

urlpatterns = [
    path("", RedirectView.as_view(pattern_name="admin:django_continuations_batchjob_changelist")),
    path("admin/", admin.site.urls),
    path("accounts/login/", LoginView.as_view(next_page="upload_prices")),
    path("prices/", views.upload_prices, name="upload_prices"),
    path("prices/<int:job_id>/", views.price_import, name="price_import"),
    # What {% job_progress %} needs.
    path("jobs/", include("django_continuations.urls")),
]
