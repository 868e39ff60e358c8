"""Fixtures for the whole suite. Run it with `pytest --database=sqlite|postgresql|mariadb`.

redis            An empty Redis behind RQ_QUEUES: `client`, `stop`, `start`, `restart`, `flush`.
                 Without this fixture, nothing listens on its port.
workers          Real workers on that Redis and the test's database: `start`, `burst`, `spawn`.
                 Each can be signalled, killed and frozen; see tests/support/workers.py.
manage           Runs a management command in a new process: `manage("check").stdout`.
database_server  The PostgreSQL or MariaDB server: `stop`, `start`, `restart`, `drop_connections`.
                 These end the test's own connection too, so call `connection.close()` next.
pgbouncer        Sends the test, and the processes it starts, through PgBouncer's transaction mode.
page             A Playwright page that resolves paths against `live_server`.
admin_page       The same, logged in as `admin_user`. An error in a script fails the test.
project          The run's `directory`, `database` name and subprocess `environment()`.

All but `redis` and `project` imply `transactional_db`. To poll, use
`tests.support.waiting.wait_until`. `@pytest.mark.databases("postgresql", "mariadb")` deselects a
test on other databases, as `database_server` and `pgbouncer` do by themselves. Models and job
types go in a module of tests/testapp/models/ or tests/testapp/jobs/, where workers find them.
"""

import pytest
from django.db import connections
from hypothesis import HealthCheck, settings

from tests.support.browser import browser, open_page
from tests.support.plugin import PROJECT
from tests.support.servers import PgBouncer
from tests.support.workers import Workers

# The same examples in every run, and no verdict that depends on how busy the machine is.
settings.register_profile(
    "suite",
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=[HealthCheck.too_slow],
)
settings.load_profile("suite")


def pytest_sessionfinish():
    browser.close()


@pytest.fixture(scope="session")
def project(pytestconfig):
    return pytestconfig.stash[PROJECT]


@pytest.fixture(scope="session")
def django_db_modify_db_settings(project):
    """pytest-django asks for this just before it creates the tables."""
    # Both, whichever the tests use: a worker's system checks may connect to every alias.
    project.create_databases()


@pytest.fixture
def redis(project):
    with project.redis as server:
        server.start()
        yield server


@pytest.fixture
def workers(project, redis, transactional_db):
    with Workers(project) as workers:
        yield workers


@pytest.fixture
def manage(project, transactional_db):
    return project.manage


@pytest.fixture
def database_server(project, transactional_db):
    yield project.database_server
    project.database_server.start()
    connections.close_all()


@pytest.fixture
def pgbouncer(project, database_server):
    with PgBouncer(database_server) as server, pytest.MonkeyPatch.context() as patch:
        server.start()
        connections.close_all()
        patch.setattr(project, "database_port", server.port)
        for connection in connections.all():
            patch.setitem(connection.settings_dict, "PORT", server.port)
        yield server


@pytest.fixture
def page(live_server, transactional_db):
    with open_page(live_server.url) as page:
        yield page


@pytest.fixture
def admin_page(admin_client, page, live_server):
    page.context.add_cookies(
        [
            {"name": name, "value": cookie.value, "url": live_server.url}
            for name, cookie in admin_client.cookies.items()
        ]
    )
    return page
