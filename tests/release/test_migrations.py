"""The real migrations, which the rest of the suite goes without, in a host project."""

import pytest
from django.apps import apps

from tests.release.new_site import Site
from tests.support.project import CHECKOUT

REPORT_MODEL = """
class Report(models.Model):
    job = models.ForeignKey("django_continuations.BatchJob", models.CASCADE, related_name="+")
    typed = models.ForeignKey("shop.LowercaseEmails", models.SET_NULL, null=True, related_name="+")
"""
USE_REPORT = """
from shop.jobs import LowercaseEmails
from shop.models import Report

job = LowercaseEmails.run_now().job
Report.objects.create(job=job, typed=job)
report = Report.objects.get()
print(type(report.job).__name__, report.typed.status)
job.delete()
print(Report.objects.count())
"""
OUR_TABLES = """
from django.db import connection
print(*sorted(name for name in connection.introspection.table_names() if "continuations" in name))
"""


@pytest.fixture
def site(tmp_path, project, empty_database):
    site = Site(tmp_path / "site", project)
    site.append("mysite/settings.py", f"DATABASES = {empty_database()!r}")
    return site


def our_migrations():
    return sorted((CHECKOUT / "django_continuations" / "migrations").glob("*.py"))


def test_migrations_match_the_models_and_apply_both_ways(site):
    assert "No changes" in site.manage("makemigrations", "django_continuations", "--check")

    site.manage("migrate", "django_continuations")
    models = apps.get_app_config("django_continuations").get_models()
    assert site.shell(OUR_TABLES).split() == sorted(model._meta.db_table for model in models)

    site.manage("migrate", "django_continuations", "zero")
    assert site.shell(OUR_TABLES) == ""


def test_a_job_type_migrates_in_its_own_app_and_adds_nothing_to_ours(site):
    before = our_migrations()

    site.manage("makemigrations")
    site.manage("migrate")

    migration = (site.directory / "shop/migrations/0001_initial.py").read_text()
    assert "'proxy': True" in migration
    # Hosts keep their migrations for good, so these must name the mixin by its public path.
    assert "django_continuations.ContinuableJob" in migration
    assert our_migrations() == before
    assert "No changes" in site.manage("makemigrations", "--check")
    assert "no issues" in site.manage("check", "--database=default", "--fail-level=WARNING")


def test_a_hosts_model_can_point_to_a_job(site):
    site.append("shop/models.py", REPORT_MODEL)

    site.manage("makemigrations", "shop")
    site.manage("migrate")

    assert site.shell(USE_REPORT).splitlines() == ["LowercaseEmails succeeded", "0"]
