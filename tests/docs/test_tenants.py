"""The recipe for django-tenants, in a project of its own, since it replaces the database engine."""

import pytest

from tests.docs.pages import blocks, examples

RECIPE = ("docs/recipes.md", "One job for each tenant")

SETTINGS = """
from tests.settings import *

ENGINE = "django_tenants.postgresql_backend"
DATABASES = {"default": {**DATABASES["default"], "ENGINE": ENGINE, "NAME": "tenants"}}
DATABASE_ROUTERS = ["django_tenants.routers.TenantSyncRouter"]
SHARED_APPS = ["django_tenants", "customers", "django_rq", "django_continuations"]
TENANT_APPS = ["shop"]
INSTALLED_APPS = ["django.contrib.contenttypes", "django.contrib.auth", *SHARED_APPS, *TENANT_APPS]
SHARED_APPS = INSTALLED_APPS[:-1]
TENANT_MODEL, TENANT_DOMAIN_MODEL = "customers.Tenant", "customers.Domain"
ROOT_URLCONF = None
"""
CUSTOMERS = """
from django_tenants.models import DomainMixin, TenantMixin

class Tenant(TenantMixin):
    auto_create_schema = True

class Domain(DomainMixin): ...
"""
SHOP = """
from django.db import models

class Invoice(models.Model):
    is_paid = models.BooleanField(default=False)
    reminders = models.IntegerField(default=0)
"""
IMPORTS = """
from django_continuations import ContinuableJob, Step
from django_continuations.models import BatchJob
from shop.models import Invoice
"""
START = """
from django.core.management import call_command
from django_tenants.utils import tenant_context
from customers.models import Tenant
from shop.jobs import Invoice, RemindAllTenants

call_command("makemigrations", "customers", "shop")
call_command("migrate_schemas", "--shared")
Tenant.objects.create(schema_name="public")
for name, unpaid in [("north", 3), ("south", 2)]:
    with tenant_context(Tenant.objects.create(schema_name=name)):
        Invoice.objects.bulk_create(Invoice(is_paid=n == 0) for n in range(unpaid + 1))
        if name == "south":
            RemindAllTenants.enqueue()
"""
RESULT = """
from django_tenants.utils import schema_context
from shop.jobs import BatchJob, Invoice, RemindTenant

for name in ("north", "south"):
    with schema_context(name):
        print(name, *Invoice.objects.order_by("pk").values_list("reminders", flat=True))
print(*BatchJob.objects.values_list("status", flat=True))
print(all(job.executions.count() > 1 for job in RemindTenant.objects.all()))
"""


@pytest.mark.databases("postgresql")
@examples(*RECIPE)
def test_each_tenant_s_job_works_in_its_own_schema_in_every_execution(project, workers, tmp_path):
    (recipe,) = blocks(*RECIPE)
    files = {
        # With no time to run in, each job resumes after each of its items.
        "tenant_settings.py": f"{SETTINGS}CONTINUATIONS = {{'MAX_RUNTIME': 0}}",
        "customers/models.py": CUSTOMERS,
        "shop/models.py": SHOP,
        "shop/jobs.py": IMPORTS + recipe.text,
    }
    for app in ("customers", "shop"):
        (tmp_path / app / "migrations").mkdir(parents=True)
        files |= {f"{app}/__init__.py": "", f"{app}/migrations/__init__.py": ""}
    for name, text in files.items():
        (tmp_path / name).write_text(text)
    env = {"DJANGO_SETTINGS_MODULE": "tenant_settings", "PYTHONPATH": str(tmp_path)}
    project.database_server.execute("CREATE DATABASE tenants")

    project.manage("shell", "--no-imports", "-c", START, env=env)
    workers.burst(env=env)

    assert project.manage("shell", "-v0", "-c", RESULT, env=env).stdout.splitlines() == [
        "north 0 1 1 1",
        "south 0 1 1",
        "succeeded succeeded succeeded",
        "True",
    ]
