"""A real browser and real workers, under a strict Content-Security-Policy."""

import re
from datetime import timedelta
from decimal import Decimal
from urllib.parse import parse_qs, urlsplit

import pytest
from django.utils import timezone
from playwright.sync_api import expect

from django_continuations.models import BatchJob, SentEvent
from django_continuations.testing import run_enqueued_jobs
from tests.admin.visiting import LIST, add_rows, job_that_is, start_url, status_of, url
from tests.support.waiting import wait_until
from tests.testapp.jobs.watched import (
    WatchedApproval,
    WatchedCharge,
    WatchedHalves,
    WatchedHang,
    WatchedImport,
    WatchedReport,
    WatchedTally,
    is_set,
)
from tests.testapp.models import Trace

POLICY = "default-src 'self'; base-uri 'none'; form-action 'self'; object-src 'none'"

expect.set_options(timeout=30_000)


def strict_policy(get_response):
    def middleware(request):
        response = get_response(request)
        response["Content-Security-Policy"] = POLICY
        return response

    return middleware


@pytest.fixture(autouse=True)
def _under_strict_policy(page, live_server, settings):
    """The server outlives a test, so its handler is made to read the middleware again."""
    # Past the handlers for static files and for media.
    handler = live_server.thread.httpd.get_app().application.application
    middleware = settings.MIDDLEWARE
    settings.MIDDLEWARE = [f"{__name__}.strict_policy", *middleware]
    handler.load_middleware()
    violations = []
    page.on("console", lambda line: "Content Security" in line.text and violations.append(line))
    assert page.goto("/admin/login/").headers["content-security-policy"] == POLICY
    yield
    page.goto("about:blank")
    settings.MIDDLEWARE = middleware
    handler.load_middleware()
    assert not violations


def log_in(page, client):
    cookie = {"name": "sessionid", "value": client.cookies["sessionid"].value}
    page.context.clear_cookies()
    page.context.add_cookies([{**cookie, "url": page.url.partition("/admin/")[0]}])


def press(page, name):
    page.get_by_role("button", name=name, exact=True).click()


def test_a_job_is_started_watched_paused_and_resumed_past_a_failure(admin_page, workers):
    page, status = admin_page, admin_page.locator("#status")
    lines = [f"{sku},{'free' if sku == 180 else 5}" for sku in range(200)]
    upload = "\n".join(["sku,price", *lines]).encode()

    page.goto(LIST)
    page.get_by_role("link", name="Start a job").click()
    page.get_by_role("link", name="Watched import").click()
    page.get_by_label("Prices").set_input_files(
        {"name": "spring.csv", "mimeType": "text/csv", "buffer": upload}
    )
    press(page, "Start")
    expect(page.locator("#warning")).to_contain_text("No worker is listening")
    expect(page.locator("#arguments")).to_contain_text("spring.csv")

    workers.start()
    expect(status).to_have_text("Running")
    progress = page.locator("#position .dc-progress")
    expect(progress).to_contain_text(re.compile(r"of 200.* left", re.DOTALL))
    expect(page.locator("#cursor")).not_to_have_text(page.locator("#cursor").inner_text())

    press(page, "Pause")
    expect(status).to_have_text("Paused")

    Trace.objects.create(label="hurry")
    press(page, "Resume")
    expect(status).to_have_text("Failed")
    expect(page.locator(".dc-message")).to_have_text("ValueError: 180 has no price")
    expect(progress).to_contain_text("180 of 200")

    Trace.objects.create(label="mended")
    press(page, "Resume")
    expect(status).to_have_text("Succeeded")
    expect(page.locator(".dc-timeline .dc-mark")).to_have_text(
        ["Succeeded", "Failed", "Interrupted"]
    )
    imported = Trace.objects.filter(label="imported").values_list("number", flat=True)
    assert list(imported) == list(range(200))


def test_a_hung_job_is_cancelled_by_force(admin_page, workers):
    job = WatchedHang.enqueue()
    workers.start()
    wait_until(lambda: is_set("hanging"))

    admin_page.goto(url(job))
    admin_page.get_by_role("link", name="Cancel…").click()
    press(admin_page, "Yes, cancel the job")
    expect(admin_page.locator("#status")).to_have_text("Cancelling")
    admin_page.get_by_role("link", name="Force cancel").click()
    press(admin_page, "Force cancel")

    expect(admin_page.locator("#status")).to_have_text("Cancelled")
    expect(admin_page.locator("#requests")).to_contain_text("Cancelled by force")


def test_a_job_whose_worker_is_killed_turns_dead_and_can_be_resumed(admin_page, workers):
    job = WatchedHang.enqueue()
    worker = workers.start()
    wait_until(lambda: is_set("hanging"))
    admin_page.goto(url(job))
    expect(admin_page.locator("#status")).to_have_text("Running")

    worker.kill()

    expect(admin_page.locator("#status")).to_have_text("Dead")
    expect(admin_page.locator("#content")).not_to_contain_text("Running")
    press(admin_page, "Resume")
    expect(admin_page.locator("#status")).to_have_text("Enqueued")


def test_each_permission_shows_its_own_controls(page, staff):
    job = job_that_is("failed")
    controls = page.locator("#buttons .dc-button")

    log_in(page, staff())
    assert page.goto(url(job)).status == 403

    log_in(page, staff("view_batchjob"))
    page.goto(url(job))
    expect(page.locator("#status")).to_have_text("Failed")
    expect(controls).to_have_count(0)
    assert page.goto(start_url(WatchedReport)).status == 403

    log_in(page, staff("change_batchjob"))
    page.goto(url(job))
    expect(controls).to_have_text(["Resume", "Set speed…", "Restart…", "Cancel…"])
    page.get_by_role("link", name="Cancel…").click()
    assert status_of(job) == "failed"
    press(page, "Yes, cancel the job")
    expect(controls).to_have_text(["Restart…"])

    log_in(page, staff("view_batchjob", "delete_batchjob"))
    page.goto(url(job))
    page.get_by_role("link", name="Delete").click()
    press(page, "Delete")
    expect(page.locator(".messagelist")).to_have_text("Deleted 1 job.")

    log_in(page, staff("add_watchedreport"))
    page.goto(start_url(WatchedReport))
    press(page, "Start")
    expect(page.locator(".messagelist")).to_contain_text("Started Watched report")
    expect(page.locator("#status")).to_have_text("Enqueued")
    expect(controls).to_have_count(0)


def test_the_list_takes_in_new_jobs_and_they_can_be_selected(admin_page):
    admin_page.goto(LIST)

    jobs = [job_that_is("enqueued"), job_that_is("enqueued")]

    expect(admin_page.locator("#result_list .dc-badge")).to_have_text(["Enqueued", "Enqueued"])
    expect(admin_page.locator(".dc-counts .dc-enqueued strong")).to_have_text("2")
    admin_page.locator("#action-toggle").check()
    admin_page.locator("[name=action]").select_option("pause")
    admin_page.locator("[name=index]").click()
    expect(admin_page.locator(".messagelist")).to_have_text("Paused 2 jobs.")
    assert [status_of(job) for job in jobs] == ["paused", "paused"]


def test_selected_rows_stay_put_and_stay_current(admin_page):
    job = job_that_is("enqueued")
    admin_page.goto(f"{LIST}?status__exact=enqueued")
    admin_page.locator(".action-select").check()

    job.cancel()
    job_that_is("enqueued")

    expect(admin_page.locator("#result_list .dc-badge")).to_have_text(["Cancelled"])
    expect(admin_page.locator(".action-select")).to_be_checked()
    expect(admin_page.locator(".action-select")).to_have_value(str(job.pk))


def test_an_update_keeps_the_focus_and_an_open_traceback(admin_page):
    job = job_that_is("failed")
    admin_page.goto(url(job))
    summary = admin_page.get_by_text("Traceback", exact=True)
    summary.press("Enter")

    job.resume()

    expect(admin_page.locator("#status")).to_have_text("Enqueued")
    expect(summary).to_be_focused()
    expect(admin_page.locator(".dc-traceback")).to_be_visible()


def test_a_focused_button_never_turns_into_another(admin_page):
    job = job_that_is("enqueued")
    admin_page.goto(url(job))
    admin_page.get_by_role("button", name="Pause").focus()

    job.pause()

    expect(admin_page.locator("#status")).to_have_text("Paused")
    expect(admin_page.locator("#buttons :focus")).to_have_count(0)


def test_a_page_that_cannot_update_says_so(admin_page):
    admin_page.goto(url(job_that_is("enqueued")))
    cookies = admin_page.context.cookies()

    admin_page.context.clear_cookies()
    expect(admin_page.locator("#dc-offline")).to_be_visible()

    admin_page.context.add_cookies(cookies)
    expect(admin_page.locator("#dc-offline")).to_be_hidden()


def test_the_pages_steer_without_javascript(admin_page, live_server):
    job = job_that_is("failed")
    context = admin_page.context.browser.new_context(
        base_url=live_server.url,
        java_script_enabled=False,
        storage_state=admin_page.context.storage_state(),
    )
    page = context.new_page()

    page.goto(LIST)
    page.locator(".action-select").check()
    page.locator("[name=action]").select_option("restart")
    page.locator("[name=index]").click()
    page.get_by_label("Restart from").select_option("2. add_up")
    press(page, "Restart")
    page.get_by_role("link", name="Watched report #").click()
    press(page, "Pause")

    expect(page.locator("#status")).to_have_text("Paused")
    assert BatchJob.objects.get(pk=job.pk).completed_steps == ["gather"]


def test_on_a_phone_nothing_scrolls_sideways_no_word_breaks_and_filters_come_first(admin_page):
    job = job_that_is("failed")
    BatchJob.objects.update(arguments={"long": "x" * 300}, cursor="y" * 300, started_by="z" * 99)
    admin_page.set_viewport_size({"width": 360, "height": 700})

    execution = url(job, f"executions/{job.latest_execution.pk}")
    for path in (url(job), execution, url(job, "restart"), start_url(WatchedImport), LIST):
        admin_page.goto(path)
        assert admin_page.locator("html").evaluate("node => node.scrollWidth") <= 360, path
        if path == execution:
            assert admin_page.get_by_text("Step completed").bounding_box()["height"] < 30

    filters, rows = (admin_page.locator(each) for each in ("#changelist-filter", "#result_list"))
    assert filters.bounding_box()["y"] < rows.bounding_box()["y"] < 1100


def test_a_double_click_and_the_back_button_act_once(admin_page):
    page, messages = admin_page, admin_page.locator(".messagelist")
    page.goto(start_url(WatchedReport))
    page.get_by_role("button", name="Start").dblclick()
    expect(messages).to_contain_text("Started Watched report")
    page.go_back()
    press(page, "Start")
    expect(messages).to_contain_text("acted once")
    job = BatchJob.objects.get()
    job.resume_now()

    page.get_by_role("link", name="Restart").click()
    page.get_by_role("button", name="Restart").dblclick()
    expect(messages).to_have_text("Restarted 1 job.")
    job.resume_now()
    page.go_back()
    press(page, "Restart")
    expect(messages).to_contain_text("This form has acted already.")
    assert job.events.filter(kind="restarted").count() == 1

    page.goto(url(job, "delete"))
    page.get_by_role("button", name="Delete").dblclick()
    expect(messages).to_have_text("Deleted 1 job.")
    page.go_back()
    expect(messages).to_contain_text("It may have been deleted.")


def test_a_job_runs_only_with_values_that_were_meant_and_can_be_started_again(admin_page):
    page, upload = admin_page, {"name": "p.csv", "mimeType": "text/csv", "buffer": b"sku"}

    def enter(**values):
        for label, value in values.items():
            field = page.locator(f"#id_{label}")
            field.clear()
            field.press_sequentially(value)

    page.goto(start_url(WatchedCharge))
    enter(amount="1,10", limit="abc", every="1:30", size="", api_key="typed-key", skus="a\nb")
    page.get_by_label("Prices").set_input_files(upload)
    press(page, "Start")
    expect(page.locator(".dc-invalid label")).to_have_text(
        ["Amount (required)", "Limit", "Every", "Size", "Api key (required)", "Prices (required)"]
    )

    enter(amount="1.10", limit="7", every="1:30:00", size="6")
    page.locator(".dc-form").evaluate("form => form.noValidate = true")
    with page.expect_navigation():
        press(page, "Start")
    expect(page.locator(".errorlist")).to_contain_text(["Give this again", "Give this again"])
    assert not BatchJob.objects.exists()

    enter(api_key="typed-key")
    page.get_by_label("Prices").set_input_files(upload)
    press(page, "Start")
    expect(page.locator("#arguments")).to_contain_text("p.csv")
    first = BatchJob.objects.get()
    assert (first.arguments["amount"], first.arguments["skus"]) == (Decimal("1.10"), ["a", "b"])
    first.resume_now()

    page.get_by_role("link", name="Start again").click()
    expect(page.get_by_label("Every")).to_have_value("01:30:00")
    enter(api_key="typed-key")
    press(page, "Start")
    expect(page.locator("#status")).to_have_text("Enqueued")
    second = BatchJob.objects.latest("id")
    assert second.arguments["prices"].name == "p.csv"
    assert {**second.arguments, "prices": None} == {**first.arguments, "prices": None}


def test_filters_last_and_a_ticked_job_that_leaves_them_is_still_acted_on(admin_page):
    page, jobs = admin_page, [job_that_is("enqueued"), job_that_is("enqueued")]
    (old,) = add_rows(1, created_at=timezone.now() - timedelta(days=400))
    page.goto(f"{LIST}?q=report")
    page.get_by_role("link", name="Past 7 days").click()
    page.locator(".dc-counts .dc-enqueued").click()
    expect(page).to_have_url(re.compile("created_at__gte=.*q=report.*status__exact=enqueued"))
    page.wait_for_load_state()
    filtered = parse_qs(urlsplit(page.url).query)
    page.locator("#action-toggle").check()
    jobs[0].pause()

    page.locator("[name=action]").select_option("cancel")
    page.locator("[name=index]").click()
    press(page, "Yes, cancel the jobs")

    expect(page.locator(".messagelist")).to_have_text("Cancelled 2 jobs.")
    assert [status_of(job) for job in (*jobs, old)] == ["cancelled", "cancelled", "enqueued"]
    assert parse_qs(urlsplit(page.url).query) == filtered

    job_that_is("enqueued")
    page.get_by_role("link", name="Watched report #").click()
    press(page, "Pause")
    expect(page.locator("#status")).to_have_text("Paused")
    page.locator(".breadcrumbs").get_by_role("link", name="Jobs").click()
    expect(page.locator(".dc-counts")).to_be_visible()
    assert parse_qs(urlsplit(page.url).query) == filtered


def test_the_pages_of_an_execution_and_of_an_ended_job_stay_current(admin_page):
    job = job_that_is("succeeded")
    execution = job.executions.create(hostname="host", pid=1)
    admin_page.goto(url(job, f"executions/{execution.pk}"))
    expect(admin_page.locator("#status")).to_have_text("Running")
    job.events.create(kind="interrupted", execution=execution)
    expect(admin_page.locator("#status")).to_have_text("Interrupted")

    admin_page.goto(url(job))
    job.restart()
    expect(admin_page.locator("#status")).to_have_text("Enqueued")
    job.delete()
    expect(admin_page.locator("#content h1")).to_have_text("No such job")


def test_counts_and_the_log_grow_while_the_page_is_open(admin_page):
    job = WatchedTally.enqueue()
    admin_page.goto(f"{url(job)}?level=WARNING")

    job.resume_now()

    expect(admin_page.locator("#counts dd")).to_have_text("2,000")
    expect(admin_page.locator("#log .dc-mark")).to_have_text(["WARNING", "WARNING"])


def test_an_action_goes_on_after_logging_in_again(admin_page):
    page, job = admin_page, job_that_is("failed")
    page.goto(url(job))
    page.context.clear_cookies(name="sessionid")

    press(page, "Resume")
    page.get_by_label("Username").fill("admin")
    page.get_by_label("Password").fill("password")
    press(page, "Log in")
    expect(page.locator("#content")).to_contain_text("Nothing has been done yet.")
    press(page, "Resume")

    expect(page.locator("#status")).to_have_text("Enqueued")


def test_a_job_with_working_shares_is_found_running_mended_and_shows_its_skips(admin_page, workers):
    page, job = admin_page, WatchedHalves.enqueue("Öland")
    job_that_is("paused")
    workers.start()
    page.goto(f"{LIST}?status__exact=running")
    page.locator("#searchbar").fill(f"region=öland {timezone.localdate(job.created_at)}")
    with page.expect_navigation():
        press(page, "Search")
    workers.start()
    wait_until(lambda: {share.status for share in job.shares("halves")} == {"failed", "running"})
    expect(page.locator("#result_list .dc-badge")).to_have_text(["Running"])

    page.get_by_role("link", name="Watched halves #").click()
    shares = page.locator("#shares .dc-mark")
    expect(shares).to_have_text(["Failed", "Running"])
    Trace.objects.create(label="mended")
    press(page, "Resume")
    expect(shares).to_have_text(["Succeeded, 1 skipped", "Running"])
    working_time, over_a_second = page.locator("#steps .dc-length"), re.compile(r"\d (s|min)$")
    expect(working_time).to_have_text(over_a_second)

    Trace.objects.create(label="end")
    expect(page.locator("#status")).to_have_text("Succeeded, 2 skipped")
    expect(working_time).to_have_text(over_a_second)


def test_an_event_is_sent_once_with_the_text_that_was_typed(admin_page):
    page, job = admin_page, WatchedApproval.enqueue()
    run_enqueued_jobs()
    page.goto(url(job, "send_event"))

    page.get_by_label("Value").fill('"<b>yes</b>"')
    page.get_by_role("button", name="Send event").dblclick()

    expect(page.locator("#requests")).to_contain_text("Event sent approved admin")
    assert SentEvent.objects.get().value == "<b>yes</b>"
