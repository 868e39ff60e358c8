from itertools import count

import pytest

from tests.settings import database

numbers = count()


@pytest.fixture
def empty_database(project, django_db_setup):
    """Return a function that creates a database without tables, and gives `DATABASES` for it."""

    def create():
        alias = f"empty_{next(numbers)}"
        if project.database_server:
            project.database_server.execute(f"CREATE DATABASE test_{alias}")
        return {"default": database(alias)}

    return create
