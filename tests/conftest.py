"""Fixtures for the whole suite. Run it with `pytest --database=sqlite|postgresql|mariadb`."""

import pytest

from tests.support.plugin import PROJECT


@pytest.fixture(scope="session")
def project(pytestconfig):
    return pytestconfig.stash[PROJECT]


@pytest.fixture(scope="session")
def django_db_modify_db_settings(project):
    """pytest-django asks for this just before it creates the test databases."""
    if project.database_server:
        project.database_server.start()


@pytest.fixture
def redis(project):
    with project.redis as server:
        server.start()
        yield server
