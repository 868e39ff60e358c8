"""The pages under django-unfold, which replaces the admin's templates, styles and scripts."""

import pytest
from django.conf import settings
from playwright.sync_api import expect

from tests.admin.visiting import LIST, job_that_is, status_of
from tests.support.browser import open_page
from tests.support.servers import claim_port

expect.set_options(timeout=30_000)


@pytest.fixture
def unfold_page(admin_client, workers):
    address = f"127.0.0.1:{claim_port()}"
    apps = {"INSTALLED_APPS": ["unfold", *settings.INSTALLED_APPS]}
    options = ["--noreload", "--insecure", "--skip-checks"]
    server = workers.spawn("runserver", address, *options, settings=apps)
    server.wait_for_log("Starting", timeout=60)
    with open_page(f"http://{address}") as page:
        cookie = {"name": "sessionid", "value": admin_client.cookies["sessionid"].value}
        page.context.add_cookies([{**cookie, "url": f"http://{address}"}])
        yield page


@pytest.mark.databases("sqlite")
def test_jobs_are_listed_acted_on_and_started_under_unfold(unfold_page):
    page = unfold_page
    page.goto(LIST)
    job = job_that_is("failed")

    expect(page.locator("#content .dc-counts .dc-failed")).to_have_text("1 Failed")
    page.locator("#action-toggle").check()
    expect(page.locator(".action-select")).to_be_checked()
    page.locator("[name=action]").select_option("resume")
    page.locator("[name=index]").click()
    expect(page.get_by_text("Resumed 1 job.")).to_be_visible()
    assert status_of(job) == "enqueued"

    page.get_by_role("link", name="Start a job").click()
    page.get_by_role("link", name="Watched echo").click()
    expect(page.get_by_label("Text", exact=True)).to_have_css("border-top-width", "1px")
    start = page.get_by_role("button", name="Start")
    expect(start).not_to_have_css("background-color", "rgba(0, 0, 0, 0)")
    start.click()
    expect(page.locator("#status")).to_have_text("Enqueued")
