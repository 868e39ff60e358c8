"""Settings for the tests and every process they start. `Project` sets the variables."""

import json
import os
from pathlib import Path

DIRECTORY = Path(os.environ["TEST_DIRECTORY"])


def database(alias):
    server = {
        "NAME": f"test_{alias}",
        "HOST": "127.0.0.1",
        "PORT": os.environ["TEST_DATABASE_PORT"],
    }
    options = {
        "sqlite": {
            "ENGINE": "django.db.backends.sqlite3",
            "NAME": f"{DIRECTORY}/{alias}.sqlite3",
            "OPTIONS": {"init_command": f"PRAGMA synchronous={os.environ['TEST_SQLITE_SYNC']}"},
        },
        "postgresql": {"ENGINE": "django.db.backends.postgresql", "USER": "postgres", **server},
        "mariadb": {"ENGINE": "django.db.backends.mysql", "USER": "root", **server},
    }[os.environ["TEST_DATABASE"]]
    # One name inside and outside the test runner, so that workers see what a test sees.
    return {**options, "TEST": {"NAME": options["NAME"], "DEPENDENCIES": []}}


DATABASES = {alias: database(alias) for alias in ("default", "other")}
RQ_QUEUES = {
    name: {"HOST": "127.0.0.1", "PORT": int(os.environ["TEST_REDIS_PORT"]), "DB": 0}
    for name in ("default", "other")
}

INSTALLED_APPS = [
    "django.contrib.admin",
    "django.contrib.auth",
    "django.contrib.contenttypes",
    "django.contrib.messages",
    "django.contrib.sessions",
    "django.contrib.staticfiles",
    "django_rq",
    "django_continuations",
    "tests.testapp",
]
MIDDLEWARE = [
    "django.contrib.sessions.middleware.SessionMiddleware",
    "django.middleware.common.CommonMiddleware",
    "django.middleware.csrf.CsrfViewMiddleware",
    "django.contrib.auth.middleware.AuthenticationMiddleware",
    "django.contrib.messages.middleware.MessageMiddleware",
]
TEMPLATES = [
    {
        "BACKEND": "django.template.backends.django.DjangoTemplates",
        "APP_DIRS": True,
        "OPTIONS": {
            "context_processors": [
                "django.template.context_processors.request",
                "django.contrib.auth.context_processors.auth",
                "django.contrib.messages.context_processors.messages",
            ],
        },
    },
]

ALLOWED_HOSTS = ["127.0.0.1", "localhost"]
DEFAULT_AUTO_FIELD = "django.db.models.BigAutoField"
MEDIA_ROOT = DIRECTORY / "media"
MEDIA_URL = "media/"
PASSWORD_HASHERS = ["django.contrib.auth.hashers.MD5PasswordHasher"]
ROOT_URLCONF = "tests.urls"
SECRET_KEY = "only-for-tests"
STATIC_URL = "static/"
TIME_ZONE = "UTC"

globals().update(json.loads(os.environ.get("TEST_SETTINGS", "{}")))
