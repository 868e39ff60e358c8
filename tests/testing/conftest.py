from functools import partial

import pytest

from tests.support.variants import variant
from tests.testapp.jobs.improvised import Improvised
from tests.testapp.models import Row

ALIASES = ["default", "other"]
LONG_MODULES = ("test_resumable_correct_jobs", "test_resumable_faulty_jobs")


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
        on_database = partial(pytest.mark.django_db, databases=ALIASES)
        # assert_resumable rolls each run back in either, so for these jobs the two differ little.
        committed = variant if metafunc.module.__name__.endswith(LONG_MODULES) else pytest.param
        modes = [
            pytest.param("rolled_back", marks=[on_database()]),
            committed("committed", marks=[on_database(transaction=True)]),
        ]
        metafunc.parametrize("rows", modes, indirect=True)
