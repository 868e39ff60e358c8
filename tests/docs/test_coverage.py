from importlib import import_module
from pathlib import Path

import pytest

from tests.docs.pages import PAGES, blocks


def marks():
    for path in Path(__file__).parent.glob("test_*.py"):
        module = import_module(f"tests.docs.{path.stem}")
        for owner in (
            module,
            *(test for name, test in vars(module).items() if name[:5] == "test_"),
        ):
            yield from getattr(owner, "pytestmark", [])


@pytest.mark.parametrize("page", PAGES)
def test_every_python_example_is_run_by_a_test(page):
    run = {block for mark in marks() if mark.name == "examples" for block in blocks(*mark.args)}
    assert [f"{page}:{block.line}" for block in blocks(page) if block not in run] == []
