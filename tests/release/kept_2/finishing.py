"""What people do with the kept jobs after an upgrade, and what they see."""

import json

import openpyxl

from django_continuations.models import BatchJob
from tests.release.kept.models import Done, Item
from tests.release.kept_2 import jobs


class Owner:
    """Stands in for a user, since the project has no app for them."""

    pk, is_authenticated = 7, True

    def __str__(self):
        return "the owner"


def resume():
    for job in BatchJob.objects.filter(status="failed", parent_job=None):
        job.resume()
    for job in jobs.Approval.objects.all():
        if job.arguments["label"] == "event":
            job.send_event("approval", jobs.ANSWER)
    for job in jobs.Answers.objects.all():
        for number in (1, 4, 6):
            job.send_event(f"item {number}")


def report():
    found = {}
    for job in BatchJob.objects.filter(parent_job=None):
        label, family = job.arguments["label"], [job, *job.children("start")]
        found[label] = {
            "status": job.status,
            "waiting_for": job.waiting_for,
            "done": sorted(Done.objects.filter(label=label).values_list("item", flat=True)),
            "counted": sum(each.counts.get("handled", 0) for each in family),
            "log": [line.message for line in job.log_lines],
            "skipped": [skip.key for skip in job.skipped()],
            "files": {name: _content(name, file) for name, file in job.output_files.items()},
            "is_owned": BatchJob.objects.started_by(Owner()).filter(pk=job.pk).exists(),
            "errors": [str(error) for error in job.errors.all()],
        }
    ranks = list(Item.objects.order_by("pk").values_list("rank", flat=True))
    print(json.dumps({"jobs": found, "ranks": ranks}))


def _content(name, file):
    if name.endswith(".xlsx"):
        return list(openpyxl.load_workbook(file).active.values)
    return file.read().decode("utf-8-sig").splitlines()
