"""The pytest plugin that leaves browsers, and most combinations of parameters, to `-m variant`."""

from collections import defaultdict

import pytest


def variant(*values, marks=(), **options):
    """Return a case for `parametrize` that only `-m variant` runs."""
    return pytest.param(*values, marks=[pytest.mark.variant, *marks], **options)


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    cases_by_test = defaultdict(list)
    for item in items:
        # The test client covers the same pages at a tenth of the cost.
        if "page" in item.fixturenames:
            item.add_marker("variant")
        if item.get_closest_marker("combinations"):
            cases_by_test[item.parent, item.originalname].append(item)
    for cases in cases_by_test.values():
        for case in spare(cases):
            case.add_marker("variant")


def spare(cases):
    """Return the cases that are left once the others have used each value of each parameter."""
    values = {case: {(name, id(v)) for name, v in case.callspec.params.items()} for case in cases}
    unused = set().union(*values.values())
    while unused:
        unused -= values.pop(max(values, key=lambda case: len(values[case] & unused)))
    return list(values)
