"""Reads the examples out of the Markdown pages."""

import re
from typing import NamedTuple

import pytest

from tests.support.project import CHECKOUT

PAGES = ["README.md", *sorted(f"docs/{path.name}" for path in (CHECKOUT / "docs").glob("*.md"))]

_HEADING_OR_FENCE = re.compile(r"^#+ (?P<heading>[^\n]+)|^```(\w*)\n(.*?)^```$", re.M | re.S)


class Block(NamedTuple):
    page: str
    heading: str
    line: int
    text: str

    @property
    def module(self):
        """The module that its first line names, as in `# shop/cron.py`, or else `shop.jobs`."""
        named = re.match(r"# (\S+)\.py\n", self.text)
        return named[1].replace("/", ".") if named else "shop.jobs"

    def run(self, namespace):
        # Padded, so that a traceback points at the page's own line.
        exec(compile("\n" * self.line + self.text, CHECKOUT / self.page, "exec"), namespace)


def blocks(page, *headings, language="python"):
    """Return a page's fenced blocks, or those under the headings that start with these words."""
    text = (CHECKOUT / page).read_text()
    found, heading = [], ""
    for match in _HEADING_OR_FENCE.finditer(text):
        heading = match["heading"] or heading
        if match[2] == language and heading.startswith(headings or ""):
            found.append(Block(page, heading, text.count("\n", 0, match.start(3)), match[3]))
    assert found or not headings, f"{page} has no {language} block under {headings}."
    return found


def examples(page, *headings):
    """Mark a test as the one that runs these examples. The `shop` fixture loads them."""
    return pytest.mark.examples(page, *headings)
