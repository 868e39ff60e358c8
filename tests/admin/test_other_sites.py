import pytest

from tests.admin.urls import ops
from tests.admin.visiting import add_rows, job_that_is, listed, run, status_of, text
from tests.testapp.jobs.watched import WatchedEcho, WatchedFanOut

pytestmark = [pytest.mark.django_db(transaction=True), pytest.mark.urls("tests.admin.urls")]

JOBS = "/ops/django_continuations/batchjob/"


def test_a_custom_site_passes_the_system_checks():
    assert ops.check(None) == []


def test_every_link_stays_on_a_custom_site(admin_client):
    job = run(WatchedFanOut, broken=True)
    views = ["", "start/", f"start/{job.type}/", f"{job.pk}/change/", f"{job.pk}/restart/"]
    views.append(f"{job.pk}/executions/{job.latest_execution.pk}/")

    for view in views:
        response = admin_client.get(JOBS + view)
        assert response.status_code == 200
        assert '"/admin/' not in response.text
    assert admin_client.post(f"{JOBS}{job.pk}/resume/").url == f"{JOBS}{job.pk}/change/"


def test_a_subclass_can_add_a_filter(admin_client):
    add_rows(1)
    (job,) = add_rows(1, started_by="night")

    assert listed(admin_client.get(JOBS, {"shift": "night"})) == [job.pk]


def test_a_job_type_can_have_the_admin_to_itself_under_its_own_permissions(staff):
    report, other = job_that_is("enqueued"), WatchedEcho.enqueue()
    client, reports = staff("change_watchedreport"), "/ops/testapp/watchedreport/"

    client.post(f"{reports}{report.pk}/pause/")

    assert listed(client.get(reports)) == [report.pk]
    assert status_of(report) == "paused"
    assert client.post(f"{reports}{other.pk}/pause/").status_code == 404


def test_a_job_type_can_have_a_plain_model_admin(admin_client):
    job_that_is("enqueued")
    job = WatchedEcho.enqueue("plum")

    assert listed(admin_client.get("/ops/testapp/watchedecho/")) == [job.pk]
    assert "Change watched echo" in text(
        admin_client.get(f"/ops/testapp/watchedecho/{job.pk}/change/")
    )


def test_a_foreign_key_to_a_job_can_be_autocompleted(admin_client):
    job = job_that_is("enqueued")
    WatchedEcho.enqueue()
    field = {"app_label": "testapp", "model_name": "watchedreceipt", "field_name": "job"}

    response = admin_client.get("/ops/autocomplete/", {**field, "term": "report"})

    assert [result["id"] for result in response.json()["results"]] == [str(job.pk)]
