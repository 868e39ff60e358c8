"""What the fault run prints, and what it can leave behind for a closer look."""

from collections import Counter
from pathlib import Path

from django.core import serializers

from django_continuations.models import BatchJob, BatchJobError, BatchJobEvent, BatchJobExecution
from django_continuations.models.choices import ENDINGS
from tests.testapp.models.bank import BankCard, BankNote, BankTransfer

MAX_PROBLEMS = 20


def summarize(run, problems):
    print(f"\n{'Fault':<26}{'Injected':>9}{'On a running job':>18}")
    for name, injected in sorted(run.injected.items()):
        print(f"{name:<26}{injected:>9}{run.landed[name]:>18}")
    print(f"{'all':<26}{run.injected.total():>9}{run.landed.total():>18}\n")

    jobs = BatchJob.objects.filter(parent_job=None)
    endings = BatchJobEvent.objects.filter(kind__in=ENDINGS).values_list("kind", "reason")
    errors = BatchJobError.objects.values_list("exception_class", flat=True)
    batches = BankCard.objects.values("batch").distinct()
    print(f"Jobs: {_tally(jobs.values_list('status', flat=True))}")
    print(f"Transfers: {BankTransfer.objects.count()}")
    print(f"Cards: {BankCard.objects.count()}, in {batches.count()} jobs")
    print(f"The site's writes: {_tally(BankNote.objects.values_list('kind', flat=True))}")
    print(f"Executions: {_tally(' '.join(ending).strip() for ending in endings)}")
    print(f"Errors: {_tally(errors)}")
    print(f"Takeovers from a frozen or cut-off worker: {len(run.takeovers)}")
    print(f"Failures resumed by a person: {_tally(run.workload.resumed_failures)}")
    print(f"Workers started: {len(run.fleet.started)}\n")

    for problem in problems[:MAX_PROBLEMS]:
        print(problem)
    verdict = f"FAILED with {len(problems)} problems" if problems else "PASSED"
    print(f"{verdict}: {run.options.database}, seed {run.options.seed}, {run.elapsed:.0f} s")


def keep(run, directory):
    directory = Path(directory)
    directory.mkdir(parents=True, exist_ok=True)
    (directory / "faults.log").write_text("".join(f"{line}\n" for line in run.log))
    for worker in run.fleet.started:
        (directory / f"{worker.name}.log").write_text(worker.log)
    for model in (BatchJob, BatchJobExecution, BatchJobEvent, BatchJobError):
        rows = serializers.serialize("jsonl", model.objects.all())
        (directory / f"{model._meta.model_name}.jsonl").write_text(rows)


def _tally(items):
    return ", ".join(f"{number} {item}" for item, number in Counter(items).most_common()) or "none"
