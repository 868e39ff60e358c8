"""The recipe in docs/deploys.md: two deploys of the wallets app, under a writer, with two kills."""

import random
import shutil
import sqlite3
import threading
from contextlib import closing

import pytest

from tests.docs.pages import blocks
from tests.example.demo import EXAMPLE
from tests.support.project import CHECKOUT
from tests.support.waiting import wait_until

pytestmark = [pytest.mark.databases("sqlite"), pytest.mark.timeout(300)]

WALLETS = 20_000
# What each release of the site does to add 25 cents to a wallet, and to open one.
OLD = ("credit = credit + 0.25", "(credit) VALUES (0)")
BOTH = ("credit = credit + 0.25, cents = (credit + 0.25) * 100", "(credit, cents) VALUES (0, 0)")
NEW = ("cents = cents + 25", "(cents) VALUES (0)")


class Site(threading.Thread):
    """Writes to the wallets all the time, and keeps its own account of what they should hold."""

    def __init__(self, path):
        super().__init__(daemon=True)
        self.path, self.release, self.writes = path, OLD, 0
        self.cents = {pk: pk * 25 for pk in range(1, WALLETS + 1)}
        self.closing = threading.Event()

    def query(self, sql):
        with closing(sqlite3.connect(self.path, timeout=60, isolation_level=None)) as database:
            return database.execute(sql).fetchall()

    def run(self):
        keys = random.Random(0)
        while not self.closing.wait(0.005):
            (add, new), pk = self.release, keys.randint(1, WALLETS)
            self.query(f"UPDATE wallets_wallet SET {add} WHERE id = {pk}")
            self.cents[pk] += 25
            ((opened,),) = self.query(f"INSERT INTO wallets_wallet {new} RETURNING id")
            self.cents[opened] = 0
            self.writes += 1

    def roll_out(self, release):
        self.release, writes = release, self.writes
        wait_until(lambda: self.writes > writes + 1)

    def job(self):
        (row,) = self.query("SELECT status, progress_done FROM django_continuations_batchjob")
        return row


@pytest.fixture
def releases(tmp_path, project):
    """The options that run a command with the code of the first deploy, and of the second."""
    first = tmp_path / "first"
    shutil.copytree(EXAMPLE, first, ignore=shutil.ignore_patterns("data", "000[456]_*"))
    (first / "wallets/models.py").write_text(blocks("docs/deploys.md", "The first deploy")[0].text)
    variables = {
        "DJANGO_SETTINGS_MODULE": "config.settings",
        "SHOP_DATA_DIR": str(tmp_path),
        "SHOP_REDIS_URL": f"redis://127.0.0.1:{project.redis.port}",
    }
    return [{"env": {**variables, "PYTHONPATH": f"{code}:{CHECKOUT}"}} for code in (first, EXAMPLE)]


def test_a_column_changes_in_two_deploys_and_loses_no_write(project, workers, releases, tmp_path):
    first, second = releases
    site = Site(tmp_path / "shop.sqlite3")
    project.manage("migrate", "wallets", "0001", **first)
    site.query(
        f"WITH RECURSIVE n(id) AS (SELECT 1 UNION ALL SELECT id + 1 FROM n WHERE id < {WALLETS})"
        " INSERT INTO wallets_wallet (id, credit) SELECT id, id * 0.25 FROM n"
    )
    site.start()
    try:
        project.manage("migrate", "wallets", "0002", **first)
        site.roll_out(BOTH)
        project.manage("migrate", **first)
        # So slow that it is unfinished at both kills.
        project.manage("continuations", "throttle", 1, "5%", **first)
        worker = workers.start(**first)
        wait_until(lambda: site.job()[1] > 0, 60)
        worker.kill()
        _, done_by_worker = site.job()

        migrate = workers.spawn("migrate", "wallets", "0005", **second)
        wait_until(lambda: site.job()[1] > done_by_worker, 120, describe=lambda: migrate.log)
        migrate.kill()
        assert site.query("SELECT 1 FROM wallets_wallet WHERE cents IS NULL LIMIT 1")
        project.manage("continuations", "throttle", 1, "100%", **second)
        out = project.manage("migrate", "wallets", "0005", **second).stdout
        assert "wallets.FillCents #1 has succeeded" in out
        site.roll_out(NEW)
        project.manage("migrate", **second)
        site.roll_out(NEW)
    finally:
        site.closing.set()
        site.join()

    assert dict(site.query("SELECT * FROM wallets_wallet")) == site.cents
