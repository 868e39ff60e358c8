import pytest

from tests.testapp.jobs.improvised import Improvised
from tests.testapp.models import Row

ALIASES = ["default", "other"]


@pytest.fixture
def define(monkeypatch):
    """Turn a function into the `perform` of a job type, and return the type."""

    def define(perform, **options):
        for name, value in {"perform": perform, **options}.items():
            monkeypatch.setattr(Improvised, name, value)
        return Improvised

    return define


@pytest.fixture
def rows():
    """Four rows, once inside a test's transaction and once with real commits."""
    return [Row.objects.create(value=value) for value in range(4)]


def pytest_generate_tests(metafunc):
    if "rows" in metafunc.fixturenames:
        modes = [
            pytest.param(name, marks=pytest.mark.django_db(transaction=real, databases=ALIASES))
            for name, real in (("rolled_back", False), ("committed", True))
        ]
        metafunc.parametrize("rows", modes, indirect=True)
