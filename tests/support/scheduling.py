"""The pytest plugin that decides how many tests run at once, and in which order."""

import os

import pytest

# A test of real processes spends about two thirds of its time waiting for them.
PROCESSES_PER_CORE = 3
MAX_PROCESSES = 12
# Starting a browser costs as much as a test that uses it, so only this many processes do.
BROWSERS = 3
SLOW_FIXTURES = {"manage", "page", "workers"}


@pytest.hookimpl(tryfirst=True)
def pytest_xdist_auto_num_workers():
    return min(PROCESSES_PER_CORE * (os.cpu_count() or 1), MAX_PROCESSES)


@pytest.hookimpl(wrapper=True)
def pytest_collection_modifyitems(config, items):
    """Start with the slow tests, so that quick ones fill the time that those spend waiting."""
    for number, item in enumerate(item for item in items if "page" in item.fixturenames):
        item.add_marker(pytest.mark.xdist_group(f"browser-{number % BROWSERS}"))
    yield
    if hasattr(config, "workerinput"):
        items.sort(key=expected_length, reverse=True)


def expected_length(item):
    # A test that is known to be long has asked for more time.
    is_long = item.get_closest_marker("timeout") is not None
    return (is_long, not SLOW_FIXTURES.isdisjoint(item.fixturenames))
