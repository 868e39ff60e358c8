from contextlib import closing

import pytest

from tests.transitions.driving import Driver


@pytest.fixture
def driver(transactional_db):
    with closing(Driver()) as driver:
        yield driver
