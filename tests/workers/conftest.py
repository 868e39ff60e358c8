import pytest

from tests.support.network import Link
from tests.testapp.jobs.fleet import ARRIVED, FAULT, FINISH


@pytest.fixture(autouse=True)
def _clear_flags():
    for flag in (ARRIVED, FAULT, FINISH):
        flag.take()


@pytest.fixture
def other_host(tmp_path_factory):
    """Return a function that makes the environment of a host whose lock files no other sees."""
    return lambda **more: {"TMPDIR": str(tmp_path_factory.mktemp("host")), **more}


@pytest.fixture
def database_link(database_server):
    with Link(database_server.port) as link:
        yield link


@pytest.fixture
def redis_link(redis):
    with Link(redis.port) as link:
        yield link
