from datetime import date

import pytest

from django_continuations.models import BatchJob
from tests.admin.visiting import LIST, start_url, text, url
from tests.testapp.jobs.watched import (
    WatchedEcho,
    WatchedForm,
    WatchedFromCode,
    WatchedImport,
)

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
    assert client.get(LIST).status_code == 403
