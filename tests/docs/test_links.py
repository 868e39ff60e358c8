import re

import pytest

from tests.docs.pages import PAGES
from tests.support.project import CHECKOUT


def prose(path):
    return re.sub(r"^```.*?^```$", "", path.read_text(), flags=re.M | re.S)


def links(page):
    return re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose(CHECKOUT / page))


def anchors(path):
    headings = re.findall(r"^#+ (.+)", prose(path), re.M)
    return [re.sub(r"[^\w -]", "", heading).lower().replace(" ", "-") for heading in headings]


@pytest.mark.parametrize("page", [*PAGES, "CHANGELOG.md", "example_project/README.md"])
def test_every_link_leads_to_a_file_and_a_heading(page):
    for name, anchor in links(page):
        target = (CHECKOUT / page).parent / name if name else CHECKOUT / page
        assert target.exists(), name
        assert not anchor or anchor in anchors(target), f"{name}#{anchor}"


def test_the_readme_lists_every_page():
    listed = re.findall(r"^\| \[.+?\]\((.+?)\)", prose(CHECKOUT / "README.md"), re.M)
    assert sorted(["README.md", *listed]) == PAGES
