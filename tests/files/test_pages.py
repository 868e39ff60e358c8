"""A job's status, bar and files on a site's own pages."""

import pytest
from django.contrib.auth.models import AnonymousUser, Group, Permission, User
from django.core.files.base import ContentFile
from django.template import Context, Template
from django.urls import reverse

from django_continuations.models import BatchJob
from tests.steps.jobs import failure, finish
from tests.testapp.jobs.files import CopyAmounts

pytestmark = pytest.mark.django_db


@pytest.fixture
def owner():
    return User.objects.create(username="owner")


def start(owner, content="name,amount\nA,1\nB,x\n"):
    upload = ContentFile(content, "secret-plans.csv")
    return CopyAmounts.using(started_by=owner).run_now(upload, password="hunter2").job


def addresses(job):
    return [
        reverse("continuations:status", args=[job.pk]),
        reverse("continuations:progress", args=[job.pk]),
        reverse("continuations:download", args=[job.pk, "rejected.csv"]),
    ]


def bar(job):
    return Template("{% load continuations %}{% job_progress job %}").render(Context({"job": job}))


def test_only_a_user_owns_a_job(owner):
    job = start(owner)
    for other in ("owner", str(owner.pk), Group(pk=owner.pk)):
        start(other)
    start(AnonymousUser())
    assert list(BatchJob.objects.started_by(owner)) == [job]
    assert not BatchJob.objects.started_by(AnonymousUser())
    assert job.started_by == "owner"


def test_the_status_has_no_argument_state_or_error(client, owner):
    job = start(owner)
    client.force_login(owner)
    response = client.get(addresses(job)[0])
    assert response.json() == job.as_dict()
    assert job.as_dict() == {
        "id": job.pk,
        "type": "testapp.CopyAmounts",
        "status": "succeeded",
        "step": None,
        "progress": {"done": 2, "total": 2, "fraction": 1.0, "seconds_left": 0.0},
        "counts": {"copied": 1},
        "skipped": 1,
        "files": ["amounts.txt", "rejected.csv"],
    }
    assert "no-store" in response["Cache-Control"]


@pytest.mark.parametrize(
    ("is_staff", "may_view", "status"),
    [(True, True, 200), (True, False, 404), (False, True, 404), (False, False, 404)],
)
def test_besides_its_owner_only_staff_who_may_view_it_find_a_job(
    client, owner, is_staff, may_view, status
):
    job = start(owner)
    assert [client.get(address).status_code for address in addresses(job)] == [404] * 3
    user = User.objects.create(username="other", is_staff=is_staff)
    if may_view:
        user.user_permissions.add(Permission.objects.get(codename="view_batchjob"))
    client.force_login(user)
    for address in addresses(job):
        response = client.get(address)
        assert response.getvalue()
        assert response.status_code == status


def test_a_download_is_an_attachment_whatever_its_name(client, owner, define):
    name = 'é "a"; <b>?#%.html'
    job_type = define(lambda self: self.step(lambda step: step.output(name).write("<p>"), name="a"))
    job = finish(job_type.using(started_by=owner).enqueue())
    client.force_login(owner)
    address = reverse("continuations:download", args=[job.pk, name])
    response = client.get(address)
    assert (response.getvalue(), response["Content-Length"]) == (b"<p>", "3")
    assert response["Content-Disposition"] == (
        "attachment; filename*=utf-8''%C3%A9%20%22a%22%3B%20%3Cb%3E%3F%23%25.html"
    )
    assert "<b>" not in bar(job)
    assert client.get(addresses(job)[2]).status_code == 404
    job.restart()
    assert client.get(address).status_code == 404


def test_the_bar_follows_a_job_until_it_ends(one_step, settings):
    settings.USE_THOUSAND_SEPARATOR = True
    job = one_step(lambda self, step: step.count("<i>", 1200))
    assert 'data-interval="1000"' in bar(job)
    assert "data-interval" not in bar(finish(job))
    assert "&lt;i&gt;: 1,200" in bar(job)


def test_the_bar_says_why_a_file_was_refused_but_shows_no_other_error(owner, one_step):
    assert "it is a PDF document" in bar(start(owner, "%PDF-1.7"))
    job = one_step(lambda self, step: int("internal detail"))
    failure(job)
    assert "Failed" in bar(job)
    assert "internal detail" not in bar(job)
