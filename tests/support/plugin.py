"""The pytest plugin that picks the database before Django loads, and reports tests left out."""

import gc
import os
import signal
import unittest
from collections import Counter, defaultdict

import pytest

from tests.support.programs import MissingProgram
from tests.support.project import DATABASE_SERVERS, Project

pytest_plugins = ["tests.support.scheduling", "tests.support.variants"]

PROJECT = pytest.StashKey[Project]()
DATABASE_FIXTURES = {"db", "django_db_setup", "live_server", "project", "transactional_db"}
LEFT_OUT = "Left out: "


def pytest_addoption(parser):
    parser.addoption(
        "--database",
        choices=list(DATABASE_SERVERS),
        default="sqlite",
        help="The database to run on. The run starts its own server.",
    )
    parser.addoption(
        "--only-database-tests",
        action="store_true",
        help="Leave out the tests that use no database, and those that drive a browser.",
    )


@pytest.hookimpl(tryfirst=True)
def pytest_load_initial_conftests(early_config):
    project = Project(early_config.known_args_namespace.database)
    early_config.add_cleanup(project.close)
    early_config.stash[PROJECT] = project
    os.environ.update(project.variables)
    # Imports and collection make many objects that last, and little garbage.
    gc.disable()


@pytest.hookimpl(tryfirst=True)
def pytest_runtestloop():
    # Otherwise each full collection and each search for an object's holders visits them all.
    gc.freeze()
    gc.set_threshold(20_000)
    gc.enable()


def pytest_configure():
    # A run in a script's background ignores SIGINT, and the commands it starts would too.
    signal.signal(signal.SIGINT, signal.default_int_handler)


def pytest_report_header(config):
    return f"database: {config.option.database}"


def pytest_collection_modifyitems(config, items):
    kept, deselected = [], []
    for item in items:
        is_wanted = not config.option.only_database_tests or database_matters(item)
        is_kept = applies_to(item, config.option.database) and is_wanted
        (kept if is_kept else deselected).append(item)
    config.hook.pytest_deselected(items=deselected)
    items[:] = kept


def applies_to(item, database):
    databases = set(DATABASE_SERVERS)
    for marker in item.iter_markers("databases"):
        if not marker.args or not set(marker.args) <= set(DATABASE_SERVERS):
            raise pytest.UsageError(
                f"{item.nodeid}: `databases` takes some of {list(DATABASE_SERVERS)},"
                f" not {list(marker.args)}."
            )
        databases &= set(marker.args)
    if "pgbouncer" in item.fixturenames:
        databases &= {"postgresql"}
    if "database_server" in item.fixturenames:
        databases -= {"sqlite"}
    return database in databases


def database_matters(item):
    if item.get_closest_marker("databases"):
        return True
    # What a page reads from the database is also tested without a browser.
    if "page" in item.fixturenames:
        return False
    return bool(
        DATABASE_FIXTURES.intersection(item.fixturenames)
        or item.get_closest_marker("django_db")
        or (item.cls and issubclass(item.cls, unittest.TestCase))
    )


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item, call):
    report = yield
    # CI installs everything, so there a missing program stays a failure.
    if call.excinfo and call.excinfo.errisinstance(MissingProgram) and os.getenv("CI") != "true":
        report.outcome = "skipped"
        report.longrepr = (str(item.path), item.location[1], f"{LEFT_OUT}{call.excinfo.value}")
    if report.failed and (workers := getattr(item, "funcargs", {}).get("workers")):
        report.sections += [(f"Log of {worker}", worker.log) for worker in workers.started]
    return report


@pytest.hookimpl(wrapper=True)
def pytest_report_to_serializable():
    # pytest-xdist sends reports as UTF-8, and some tests log a lone surrogate.
    return escape_surrogates((yield))


def escape_surrogates(value):
    if isinstance(value, str):
        return value.encode(errors="backslashreplace").decode()
    if isinstance(value, dict):
        return {key: escape_surrogates(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return type(value)(map(escape_surrogates, value))
    return value


def pytest_terminal_summary(terminalreporter):
    left_out = defaultdict(Counter)
    for report in terminalreporter.stats.get("skipped", []):
        _, _, reason = report.longrepr
        if reason.startswith(LEFT_OUT):
            left_out[reason.removeprefix(LEFT_OUT)][report.fspath] += 1
    if left_out:
        terminalreporter.section("tests left out", yellow=True)
    for reason, files in left_out.items():
        terminalreporter.line(reason, yellow=True)
        for file, count in files.items():
            terminalreporter.line(f"{count:6} in {file}")
