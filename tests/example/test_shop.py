"""The shop without the demo, by the commands in its README."""

import json
import os
import re

import pytest

from tests.example.demo import EXAMPLE

pytestmark = pytest.mark.databases("sqlite")

SKIPPED_LINES = """
from shop.jobs import ImportPrices
job = ImportPrices.objects.get()
print(job.counts["updated"], job.counts["added"], [line for _, line, _ in job.skipped()])
"""


@pytest.fixture
def shop(tmp_path, project):
    # Nothing listens on that port.
    variables = {
        "SHOP_DATA_DIR": str(tmp_path),
        "SHOP_REDIS_URL": f"redis://127.0.0.1:{project.redis.port}",
    }

    def manage(*args):
        return project.run_python("manage.py", *args, cwd=EXAMPLE, env=os.environ | variables)

    return manage


def test_the_shop_passes_its_checks_and_has_all_its_migrations(shop):
    assert "no issues" in shop("check", "--fail-level=WARNING")
    assert "No changes" in shop("makemigrations", "--check")


def test_the_readmes_commands_import_the_good_rows_and_skip_the_bad(shop):
    readme = (EXAMPLE / "README.md").read_text(encoding="utf-8")
    for command in re.findall(r"^\$ python manage\.py (.+)", readme, re.MULTILINE):
        # A small shop is as good a test, and much quicker.
        shop(*command.replace("seed", "seed --orders 100").split())

    jobs = json.loads(shop("continuations", "list", "--json"))
    assert {job["type"]: (job["status"], job["counts"]) for job in jobs} == {
        "wallets.FillCents": ("succeeded", {}),
        "shop.ImportPrices": ("succeeded", {"added": 4, "updated": 4}),
        "shop.BackfillOrderTotals": ("succeeded", {"orders": 100}),
    }
    assert shop("shell", "--verbosity=0", "--command", SKIPPED_LINES) == "4 4 [4, 6, 10, 12]\n"
