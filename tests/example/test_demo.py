import json
import os
import signal

import pytest

from tests.example.demo import EXAMPLE, ORDERS
from tests.support.browser import open_page
from tests.support.programs import find_program
from tests.support.variants import variant

pytestmark = [pytest.mark.databases("sqlite"), pytest.mark.timeout(300)]

WRONG_TOTALS = """
    SELECT id FROM shop_order WHERE total IS NOT (
        SELECT round(sum(quantity * unit_price), 2) FROM shop_orderline
        WHERE order_id = shop_order.id
    )
"""


def real_redis(name="redis-server"):
    return {name: find_program("redis-server", "valkey-server", install="Redis (redis-server)")}


def log_in(page, demo):
    page.goto("/")
    page.get_by_label("Username").fill(demo.wait_for(r"Username: (\w+)"))
    page.get_by_label("Password:").fill(demo.wait_for(r"Password: (\w+)"))
    page.get_by_role("button", name="Log in").click()
    page.wait_for_url(demo.wait_for(r"Admin: +(\S+)"))


def import_prices(page, demo):
    page.goto(demo.wait_for(r"Admin: +(\S+)"))
    page.get_by_role("link", name="Start").first.click()
    page.locator("#content").get_by_role("link", name="Import prices").click()
    page.get_by_label("Price list").set_input_files(EXAMPLE / "prices.csv")
    page.get_by_role("button", name="Start").click()
    page.wait_for_url("**/change/")
    job_id = page.url.split("/")[-3]
    demo.wait_for(rf"ImportPrices #{job_id} +Succeeded")
    page.reload()


@pytest.mark.variant
@pytest.mark.parametrize("server", ["redis-server", "fakeredis"])
def test_the_demo_carries_a_job_over_a_deploy_and_resumes_a_failed_one(start_demo, server):
    demo = start_demo(programs=None if server == "fakeredis" else real_redis(), orders=ORDERS)
    assert demo.wait_for(r"Started (\S+)\.") == server

    site = demo.wait_for(r"Admin: +(http://127\.0\.0\.1:\d+)")
    failed_job = demo.wait_for(r"Resume it at (\S+)")
    assert demo.query("SELECT status, count(*) FROM shop_order GROUP BY status") == [
        ("booked", ORDERS / 20),
        ("packed", ORDERS / 20),
        ("shipped", ORDERS * 0.9),
    ]
    with open_page(site) as page:
        log_in(page, demo)
        assert page.request.get("/static/admin/css/base.css").ok
        page.goto("/admin/")
        for link in page.locator("#content-main th a").all():
            assert page.request.get(link.get_attribute("href")).ok, link.inner_text()
        page.goto(failed_job)
        assert "The courier's service was down" in page.inner_text("#content")
        page.get_by_role("button", name="Resume").click()
        demo.wait_for(r"ShipOrders #\d+ +Succeeded")
        page.goto(demo.wait_for(r"Send it the value true at (\S+)"))
        page.get_by_text("Send event").first.click()
        page.get_by_label("Value").fill("true")
        page.get_by_role("button", name="Send event").click()
        payout = demo.show(demo.wait_for(r"PayOutTakings #(\d+) +Succeeded"))
        assert payout["state"]["transfer"].startswith("TR-")
        import_prices(page, demo)
        assert "Price: Enter a number." in page.inner_text("#content")
    assert demo.query("SELECT DISTINCT status FROM shop_order") == [("shipped",)]
    codes = demo.query("SELECT DISTINCT tracking_code FROM shop_order WHERE tracking_code != ''")
    assert len(codes) == ORDERS / 10

    backfill = demo.show(demo.wait_for(r"BackfillOrderTotals #(\d+) +Succeeded"))
    assert [each["outcome"] for each in backfill["executions"]] == ["interrupted", "succeeded"]
    assert backfill["counts"] == {"orders": ORDERS}
    assert demo.query(WRONG_TOTALS) == []

    stock = demo.show(demo.wait_for(r"SyncStock #(\d+) +Succeeded"))
    asked = demo.query("SELECT count(*) FROM shop_product WHERE stock IS NOT NULL")
    assert [(sum(stock["counts"].values()),)] == asked != [(0,)]

    sales = demo.show(demo.wait_for(r"CountSales #(\d+) +Succeeded"))
    units = [(sales["state"]["units"],)]
    assert demo.query("SELECT sum(quantity) FROM shop_orderline") == units
    assert demo.query("SELECT sum(units_sold) FROM shop_product") == units

    demo.wait_for(r"ImportPrices #\d+ +Succeeded")
    for pid in demo.wait_for(r"The workers are processes ([\d ]+)").split():
        os.kill(int(pid), signal.SIGKILL)
    for number in (1, 2, 3):
        demo.wait_for(f"worker-{number} was stopped, and starts again")
    later = json.loads(demo.manage("continuations", "enqueue", "shop.ShipOrders", "--json"))
    demo.wait_for(rf"ShipOrders #{later['id']} +Succeeded")
    demo.press_ctrl_c()
    demo.assert_ends_cleanly()


@pytest.mark.parametrize(
    "stop",
    [
        variant(lambda demo: demo.press_ctrl_c(), id="Ctrl-C"),
        pytest.param(lambda demo: demo.process.terminate(), id="SIGTERM"),
        variant(lambda demo: os.killpg(demo.process.pid, signal.SIGTERM), id="SIGTERM to all"),
        variant(lambda demo: os.killpg(demo.process.pid, signal.SIGHUP), id="hang-up"),
    ],
)
def test_stopping_the_demo_in_the_middle_of_a_job_leaves_nothing(start_demo, stop):
    demo = start_demo(programs=real_redis())
    demo.wait_for(r"BackfillOrderTotals #\d+ +Step started")

    stop(demo)

    demo.assert_ends_cleanly()


def test_valkey_serves_too_and_ctrl_c_works_during_the_start(start_demo):
    demo = start_demo(programs=real_redis("valkey-server"))
    demo.wait_for("Started valkey-server")

    demo.press_ctrl_c()

    demo.assert_ends_cleanly()


def test_a_server_that_fails_ends_the_demo_with_its_log(start_demo, tmp_path):
    broken = tmp_path / "broken"
    broken.write_text("#!/bin/sh\necho Out of memory\n")
    broken.chmod(0o755)

    demo = start_demo(programs={"redis-server": broken})

    demo.assert_ends_cleanly(status=1)
    assert "redis-server has stopped. Its log:\nOut of memory" in demo.output
