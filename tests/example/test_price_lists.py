"""The shop's own upload page, in a browser, with its web server and a worker."""

import csv
import sqlite3
from contextlib import closing
from functools import partial

import pytest
from playwright.sync_api import expect

from tests.example.demo import EXAMPLE
from tests.support.browser import open_page
from tests.support.servers import Server
from tests.support.waiting import wait_until

pytestmark = [pytest.mark.databases("sqlite"), pytest.mark.timeout(300)]

SET_UP = """
from django.contrib.auth.hashers import PBKDF2PasswordHasher
from django.contrib.auth.models import User
from django.core.management import call_command

call_command("migrate", verbosity=0)
for name in ("buyer", "other"):
    User.objects.create(username=name, password=PBKDF2PasswordHasher().encode("pw", "s" * 22, 1))
"""
PRICES = "Preisliste\nSKU;Name;Price\nA;Crème;1.234,50 €\nB;=Mug;on request\nC;;1.200\nTotal;;9\n"
PATIENCE_MS = 120_000


@pytest.fixture
def start(tmp_path, redis, workers):
    """Return a function that starts one of the shop's commands."""
    variables = {
        "DJANGO_SETTINGS_MODULE": "config.settings",
        "PYTHONPATH": str(EXAMPLE),
        "SHOP_DATA_DIR": str(tmp_path),
        "SHOP_REDIS_URL": f"redis://127.0.0.1:{redis.port}",
    }
    return partial(workers.spawn, env=variables)


def log_in(page, name):
    page.context.clear_cookies()
    page.goto("/prices/")
    page.get_by_label("Username").fill(name)
    page.get_by_label("Password").fill("pw")
    page.get_by_role("button", name="Log in").click()
    page.wait_for_url("**/prices/")


def upload(page, path):
    page.get_by_label("Price list").set_input_files(path)
    page.get_by_role("button", name="Upload").click()


def test_a_user_uploads_watches_corrects_the_rejected_rows_and_uploads_again(start, tmp_path):
    assert start("shell", "--command", SET_UP).wait(timeout=120) == 0
    site = Server()
    start("runserver", "--noreload", "--skip-checks", f"127.0.0.1:{site.port}")
    prices, corrected = tmp_path / "prices.csv", tmp_path / "corrected.csv"
    prices.write_text(PRICES, encoding="utf-8")

    with open_page(f"http://127.0.0.1:{site.port}") as page:
        wait_until(site.answers, timeout=120)
        status = page.get_by_role("status")
        log_in(page, "buyer")
        upload(page, prices)
        expect(status).to_have_text("Enqueued", timeout=PATIENCE_MS)
        start("rqworker", "--skip-checks")
        expect(status).to_have_text("Succeeded, 3 skipped", timeout=PATIENCE_MS)
        expect(page.get_by_role("progressbar")).to_have_attribute("value", "100")
        expect(page.get_by_text("Added: 1")).to_be_visible()
        with page.expect_download() as download:
            page.get_by_role("link", name="rejected.csv").click()
        status_url = page.url.replace("/prices/", "/jobs/")
        addresses = [page.url, download.value.url, status_url, f"{status_url}progress/"]

        with open(download.value.path(), encoding="utf-8-sig", newline="") as file:
            header, mug, nameless, _ = csv.reader(file, delimiter=";")
        assert mug == ["4", "Price: Enter a number.", "", "B", "'=Mug", "on request"]
        mug[-1], nameless[-2] = "8", "Kettle"
        with corrected.open("w", encoding="utf-8", newline="") as file:
            csv.writer(file, delimiter=";").writerows([header, mug, nameless])
        page.get_by_role("link", name="upload that file").click()
        upload(page, corrected)
        expect(status).to_have_text("Succeeded", timeout=PATIENCE_MS)

        assert [page.request.get(address).status for address in addresses] == [200] * 4
        log_in(page, "other")
        assert [page.request.get(address).status for address in addresses] == [404] * 4

    with closing(sqlite3.connect(tmp_path / "shop.sqlite3")) as database:
        products = database.execute("SELECT sku, name, price FROM shop_product").fetchall()
    assert products == [("A", "Crème", 1234.5), ("B", "=Mug", 8), ("C", "Kettle", 1200)]
