from io import StringIO
from types import SimpleNamespace

import pytest
from django.core.management import CommandError, call_command

from tests.steps.jobs import define

__all__ = ["define"]


@pytest.fixture
def command(transactional_db):
    """Call `manage.py continuations` in this process, and return what a shell would see."""

    def call(*words, stderr=None, **options):
        stdout, stderr, status = StringIO(), stderr or StringIO(), 0
        try:
            call_command("continuations", *words, stdout=stdout, stderr=stderr, **options)
        except CommandError as error:
            stderr.write(f"{error}\n")
            status = error.returncode
        return SimpleNamespace(status=status, out=stdout.getvalue(), err=stderr.getvalue())

    return call


@pytest.fixture
def stored_files(settings, tmp_path):
    """Give the test a storage of its own, and return a function that lists what is in it."""
    settings.CONTINUATIONS = {"STORAGE": "default"}
    root = settings.MEDIA_ROOT = tmp_path / "media"
    return lambda: [path for path in root.rglob("*") if path.is_file()]
