"""Addresses, jobs in each state, and a reader for pages."""

import re
import threading
from concurrent.futures import ThreadPoolExecutor
from html import unescape

from django.contrib.messages import get_messages
from django.db import connections
from django.test import Client
from django.utils.html import strip_tags

from django_continuations.models import BatchJob
from django_continuations.recovery import liveness
from tests.testapp.jobs.watched import WatchedFanOut, WatchedReport
from tests.testapp.models import Trace

LIST = "/admin/django_continuations/batchjob/"


def url(job, view="change"):
    return f"{LIST}{job.pk}/{view}/"


def start_url(job_type):
    return f"{LIST}start/{job_type.job_type}/"


def run(job_type, *args, broken=False, **kwargs):
    """Run a job in this process, and return it as it is stored afterwards."""
    if broken:
        Trace.objects.create(label="broken")
    execution = job_type.run_now(*args, **kwargs)
    Trace.objects.filter(label="broken").delete()
    return BatchJob.objects.get(pk=execution.job_id)


def job_that_is(status):
    if status in ("succeeded", "failed"):
        return run(WatchedReport, broken=status == "failed")
    job = WatchedReport.enqueue()
    if status != "enqueued":
        {"paused": job.pause, "cancelled": job.cancel}[status]()
    return job


def job_with_a_running_share(monkeypatch):
    """Return a job that waits for three shares: one has succeeded, one failed and one runs."""
    job = run(WatchedFanOut, broken=True)
    share = job.share_jobs.filter(status="succeeded").last()
    BatchJob.objects.filter(pk=job.pk).update(status="enqueued", waiting_for="shares")
    BatchJob.objects.filter(pk=share.pk).update(status="running", execution_token="xheld")
    monkeypatch.setattr(liveness, "dead", lambda job_ids: [])
    return job


def add_rows(count, **columns):
    columns = {"type": WatchedReport.job_type, "queue_name": "default", **columns}
    return BatchJob.objects.bulk_create(BatchJob(**columns) for _ in range(count))


def status_of(job):
    return BatchJob.objects.get(pk=job.pk).status


def act(client, action, jobs, query="", **fields):
    data = {"action": action, "_selected_action": [job.pk for job in jobs], "index": 0, **fields}
    return client.post(LIST + query, data)


def confirm(client, question, **fields):
    """Submit the form of a page that asks first, as a browser would."""
    form = question.text.partition('class="dc-form"')[2]
    data = {}
    for name, value in re.findall(r'type="hidden" name="(\w+)" value="([^"]*)"', form):
        data.setdefault(name, []).append(value)
    return client.post(question.wsgi_request.get_full_path(), data | fields)


def at_once(client, questions, **fields):
    """Confirm each question from a thread of its own, and return the responses."""
    barrier = threading.Barrier(len(questions))

    def send(question):
        twin = Client()
        twin.cookies.load({"sessionid": client.cookies["sessionid"].value})
        barrier.wait()
        try:
            return confirm(twin, question, **fields)
        finally:
            connections.close_all()

    with ThreadPoolExecutor(len(questions)) as pool:
        return list(pool.map(send, questions))


def said(response):
    return [str(message) for message in get_messages(response.wsgi_request)]


def text(response, section=None):
    """Return the words of a page, or of the section with that id."""
    assert response.status_code == 200
    html = response.text.partition('id="content"')[2]
    if section:
        html = re.search(rf'<section id="{section}.*?</section>', html, re.DOTALL)[0]
    return " ".join(unescape(strip_tags(html.replace("<", " <"))).split())


def listed(response):
    return [job.pk for job in response.context["cl"].result_list]


def buttons(response):
    return re.findall(
        r'id="(resume|pause|wake|send_event|restart|cancel|force_cancel|delete)"', response.text
    )
