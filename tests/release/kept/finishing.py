"""What a person does with the kept jobs after an upgrade, and what they see."""

import json

from django_continuations.models import BatchJob, Status
from tests.release.kept.models import Done


def resume():
    for job in BatchJob.objects.filter(status__in=[Status.FAILED, Status.PAUSED]):
        job.resume()


def report():
    jobs = {}
    for job in BatchJob.objects.filter(parent_job=None):
        label = job.arguments["label"]
        done = Done.objects.filter(label=label).order_by("id")
        jobs[label] = {
            "status": job.status,
            "done": " ".join(done.values_list("item", flat=True)),
            "count": job.state.get("count"),
            "skipped": [key for _, key, _ in job.skipped()],
            "outcomes": [execution.outcome for execution in job.executions.all()],
            "errors": [str(error) for error in job.errors.all()],
        }
    print(json.dumps(jobs))
