"""Optional pages on which a site's own users follow their jobs."""

from django.urls import path

from django_continuations import views

app_name = "continuations"
urlpatterns = [
    path("<int:job_id>/", views.status, name="status"),
    path("<int:job_id>/progress/", views.progress, name="progress"),
    path("<int:job_id>/files/<str:name>", views.download, name="download"),
]
