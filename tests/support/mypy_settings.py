"""The apps whose models django-stubs must know, and the settings that the source reads."""

import sys
from pathlib import Path

DATA_DIR = Path(__file__).resolve().parents[2] / "example_project"
sys.path.append(str(DATA_DIR))

INSTALLED_APPS = [
    "django.contrib.admin",
    "django.contrib.auth",
    "django.contrib.contenttypes",
    "django_continuations",
    "shop",
    "wallets",
]
RQ_QUEUES: dict[str, dict[str, object]] = {}
