"""The tests' servers with as few apps as will do, because a worker's start-up is measured."""

import os

from tests import settings as tests
from tests.settings import *  # noqa: F403

STACK = os.environ["BENCH_STACK"]
INSTALLED_APPS = [
    *{
        "plain": [],
        "continuations": ["django_rq", "django_continuations"],
        "admin": [app for app in tests.INSTALLED_APPS if not app.startswith("tests.")],
        "maintenance_tasks": [
            "django.contrib.auth",
            "django.contrib.contenttypes",
            "django_tasks_db",
            "maintenance_tasks",
        ],
        "dbos": [],
    }[STACK],
    "tests.benchmarks.app",
]
if STACK != "admin":
    del MIDDLEWARE, ROOT_URLCONF, TEMPLATES  # noqa: F821
if STACK == "maintenance_tasks":
    TASKS = {"default": {"BACKEND": "django_tasks_db.DatabaseBackend"}}

DATABASES = {"default": tests.DATABASES["default"]}
RQ_QUEUES = {"default": tests.RQ_QUEUES["default"]}
