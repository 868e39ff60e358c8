import re
from datetime import UTC, date, datetime
from decimal import Decimal
from html import unescape

import pytest
from django.core.files.base import ContentFile

from django_continuations.models import BatchJob
from tests.admin.visiting import LIST, add_rows, listed, start_url, text, url
from tests.testapp.jobs.watched import (
    WatchedCharge,
    WatchedEcho,
    WatchedForm,
    WatchedFromCode,
    WatchedImport,
    WatchedTidy,
)
from tests.testapp.models import Trace

pytestmark = pytest.mark.django_db(transaction=True)


def test_it_offers_the_types_that_the_user_may_start_with_their_docstrings(staff):
    client = staff("add_watchedimport", "add_watchedform")

    assert text(client.get(f"{LIST}start/")).endswith(
        "Start a job Watched form testapp.WatchedForm "
        "Watched import testapp.WatchedImport Import prices from a <file>."
    )
    assert "until that is mended" in text(client.get(start_url(WatchedImport)))


def test_it_starts_a_job_with_typed_arguments_in_the_users_name(admin_client):
    values = {"day": "2027-01-31", "errors": "7", "region": "south", "note": ""}

    response = admin_client.post(start_url(WatchedForm), values)

    job = WatchedForm.objects.get()
    assert response.url == url(job)
    assert job.started_by == "admin"
    assert job.arguments == {
        "day": date(2027, 1, 31),
        "errors": 7,
        "region": "south",
        "notify": False,
        "note": None,
    }


def test_bad_values_start_nothing_and_lose_nothing(admin_client):
    assert "was not started" not in text(admin_client.get(start_url(WatchedForm)))

    response = admin_client.post(start_url(WatchedForm), {"day": "never", "note": "keep this"})

    assert "The job was not started." in text(response)
    assert "keep this" in response.text
    assert not BatchJob.objects.exists()


def test_a_queue_that_does_not_exist_is_named_on_the_form(admin_client, monkeypatch):
    monkeypatch.setattr(WatchedEcho, "queue", "retired")

    assert "no queue 'retired'" in text(admin_client.post(start_url(WatchedEcho)))


def test_a_type_that_no_form_can_express_says_so(admin_client):
    response = admin_client.post(start_url(WatchedFromCode), {"thing": "1"})

    assert "can be started only from code" in text(response)
    assert not BatchJob.objects.exists()


@pytest.mark.parametrize("name", ["os.getcwd", "testapp.Trace", "django_continuations.BatchJob"])
def test_nothing_but_a_job_type_can_be_started(admin_client, name):
    assert admin_client.post(f"{LIST}start/{name}/").status_code == 404


def test_someone_who_may_only_start_jobs_finds_the_way_from_the_index(staff):
    client = staff("add_watchedecho")

    assert f"{LIST}add/" in client.get("/admin/").text
    assert client.get(f"{LIST}add/").url == f"{LIST}start/"
    response = client.post(start_url(WatchedEcho), follow=True)

    assert f"Started Watched echo #{WatchedEcho.objects.get().pk}." in response.text
    assert response.redirect_chain == [(url(WatchedEcho.objects.get()), 302)]


def test_someone_who_may_only_start_jobs_follows_their_own_and_no_others(staff):
    client, colleague = staff("add_watchedecho"), staff("add_watchedecho")
    client.post(start_url(WatchedEcho))
    colleague.post(start_url(WatchedEcho), {"text": "private"})
    mine, theirs = WatchedEcho.objects.order_by("id")

    assert listed(client.get(LIST)) == [mine.pk]
    assert listed(client.get(LIST, {"q": "private"})) == []
    assert client.get(url(theirs)).status_code == 404
    assert client.get(start_url(WatchedEcho), {"like": theirs.pk}).status_code == 404
    assert client.post(url(mine, "pause")).status_code == 403


def test_a_job_can_be_started_later_but_not_in_the_past(admin_client, settings):
    settings.TIME_ZONE = "Asia/Tokyo"

    late = admin_client.post(start_url(WatchedEcho), {"start-run_after": "2020-01-01T09:00"})
    page = admin_client.post(
        start_url(WatchedEcho), {"start-run_after": "2100-01-01T09:00"}, follow=True
    )

    assert "That time has passed." in text(late)
    assert "In the time zone Asia/Tokyo." in text(late)
    assert WatchedEcho.objects.get().run_after == datetime(2100, 1, 1, tzinfo=UTC)
    assert "2100-01-01 09:00:00 JST" in text(page)
    assert "Created just now" in text(page, "position")
    assert "Started" not in text(page, "position")


def test_starting_again_keeps_every_value_and_asks_for_the_secret(admin_client, monkeypatch):
    monkeypatch.setattr(WatchedCharge, "concurrency", 1)
    values = {"amount": Decimal("1.10"), "limit": None, "skus": ["a", "b"], "note": "two\nlines"}
    prices = ContentFile(b"sku", "prices.csv")
    starter = WatchedCharge.using(queue="other", concurrency_key="north")
    first = starter.enqueue(**values, api_key="hush-1", prices=prices)
    again = f"{start_url(WatchedCharge)}?like={first.pk}"
    typed = {"amount": "1.10", "limit": "", "skus": "a\r\nb", "note": "two\r\nlines"}

    assert "hush" not in admin_client.get(again).text
    assert "Give this again" in text(admin_client.post(again, {**typed, "api_key": ""}))
    admin_client.post(again, {**typed, "api_key": "hush-2"})
    first.delete()

    second = WatchedCharge.objects.get()
    assert second.arguments.items() >= {**values, "api_key": "hush-2"}.items()
    assert (second.queue_name, second.slot_group) == ("other", first.slot_group)
    with second.arguments["prices"] as kept:
        assert (kept.name, kept.read()) == ("prices.csv", b"sku")


def test_a_dry_run_is_started_reported_and_then_started_for_real(admin_client):
    Trace.objects.bulk_create(Trace(label="old") for _ in range(2))
    assert "Dry run" not in text(admin_client.get(start_url(WatchedEcho)))

    admin_client.post(start_url(WatchedTidy), {"start-dry_run": "on"})
    job = WatchedTidy.objects.get()
    job.resume_now()
    page = admin_client.get(url(job))
    again, for_real = map(unescape, re.findall(r'id="start-\d"[^>]* href="([^"]*)"', page.text))

    assert "testapp_trace 1 inserted 0 updated 2 deleted" in text(page, "report")
    assert f"#{job.pk} Dry run" in text(admin_client.get(LIST))
    assert Trace.objects.filter(label="old").count() == 2
    assert " checked" in admin_client.get(again).text
    assert " checked" not in admin_client.get(for_real).text


def test_a_dry_runs_sample_of_values_stays_text(admin_client):
    (job,) = add_rows(1, dry_run_report={"changes": [["tidy", "7", "name", "<b>Old", "New"]]})

    assert "name tidy @ 7 <b>Old → New" in text(admin_client.get(url(job)), "report")


def test_a_file_that_cannot_be_stored_is_a_message(admin_client, settings, tmp_path):
    settings.CONTINUATIONS = {"STORAGE": "default"}
    settings.MEDIA_ROOT = tmp_path / "a file"
    settings.MEDIA_ROOT.touch()

    response = admin_client.post(start_url(WatchedImport), {"prices": ContentFile(b"a", "a.csv")})

    assert "The file could not be stored (Not a directory)." in text(response)
    assert not BatchJob.objects.exists()


def test_a_file_may_have_the_longest_name(admin_client, settings):
    settings.CONTINUATIONS = {"STORAGE": "default"}

    admin_client.post(start_url(WatchedImport), {"prices": ContentFile(b"a", f"{'é' * 250}.csv")})

    assert WatchedImport.objects.get().arguments["prices"].name.endswith("é.csv")
