"""Events, child jobs, shares in bulk, and the line for a `concurrency` slot."""

import json
import re
import time

import psutil
from django.db import connection
from django.db.models import Max, Min
from django.test.utils import CaptureQueriesContext
from django.utils import timezone

from django_continuations.broker import messages
from django_continuations.models import BatchJob
from django_continuations.testing.executing import run_round
from tests.benchmarks import environments, tables
from tests.benchmarks.app.jobs import Approval, Parent, Shared, Single, Steps
from tests.benchmarks.lab import interleave, timed
from tests.benchmarks.report import SAME, figure, ratio
from tests.support.waiting import wait_until

WORKERS = {
    "the forking worker": "django_continuations.workers.Worker",
    "`SimpleWorker`": "django_continuations.workers.SimpleWorker",
}
TENS = 99


def events(lab):
    """From `send_event` to the job's end, and what waiting jobs cost an idle worker."""
    crowd, seconds = lab.size(100_000, 5000), lab.size(4, 1)
    worker = lab.workers.start()
    alone, quiet = _wake_delays(lab.size(20, 4)), _idle_cpu(worker, seconds)

    waiting = _waiting(Approval.enqueue(), "event")
    tables.multiply(crowd - 1, Approval.objects.filter(pk=waiting.pk))
    crowded, busy = _wake_delays(len(alone)), _idle_cpu(worker, seconds)

    assert Approval.objects.filter(waiting_for="event").count() == crowd
    yield figure("From `send_event` to the job's end", alone, at_most=0.1)
    yield ratio(f"The same with {crowd:,} jobs waiting", crowded, alone, at_most=SAME)
    yield figure("Share of a core for an idle worker and its queries", [quiet], "%")
    yield figure(f"The same with {crowd:,} jobs waiting", [busy], "%", at_most=quiet + 0.5)


def children(lab):
    """A parent with many children, and a step with many shares."""
    few, many, last = lab.size((1000, 10_000, 40), (100, 1000, 10))

    def trial(count):
        tables.forget_jobs(lab)
        job = Parent.enqueue(count)
        lab.workers.burst("--max-jobs", 1, timeout=300)
        job.refresh_from_db()
        assert job.children("start").count() == count
        pausing = _statements(job.pause)
        with messages.muted():
            job.resume()
        run_round(BatchJob.objects.filter(pk=job.pk))
        # The last children are the ones that would pay for those before them.
        left = list(job.children("start").values_list("id", flat=True))[-last:]
        done = job.children("start").exclude(pk__in=left)
        done.update(status="succeeded", waiting_for="", message_sent_at=None)
        tables.execute(f"ANALYZE {BatchJob._meta.db_table}")
        ending = timed(run_round, BatchJob.objects.filter(pk__in=left)) / last
        assert BatchJob.objects.get(pk=job.pk).waiting_for == "worker"
        return job.state["seconds"] / count, ending, job.state["peak"] / 1000, pausing

    trials = interleave(1, [few, many], trial)
    for index, (what, unit) in enumerate(
        [("Starting a child", "s"), ("Running a child", "s"), ("The parent's memory", "MB")]
    ):
        small, large = ([each[index] for each in trials[count]] for count in (few, many))
        yield figure(f"{what}, of {few:,}", small, unit)
        yield ratio(f"{what}, of {many:,}", large, small, unit, at_most=SAME)
    yield figure(f"Statements to pause {many:,} children", [trials[many][0][3]], "", at_most=TENS)

    tables.forget_jobs(lab)
    job = Shared.enqueue(1000, ids=100_000)
    starting = _statements(run_round, BatchJob.objects.filter(pk=job.pk))
    with connection.cursor() as cursor:
        cursor.execute("SELECT pg_total_relation_size(%s) / 1e6", [BatchJob._meta.db_table])
        (size,) = cursor.fetchone()
    assert len(job.shares("work")) == 1000
    yield figure("Statements to start 1,000 shares", [starting], "", at_most=TENS)
    yield figure("Statements to pause them", [_statements(job.pause)], "", at_most=TENS)
    yield figure("The jobs' table, with a state of 0.7 MB", [float(size)], "MB", at_most=5)


def slots(lab):
    """Two workers, and a long line of jobs with `concurrency = 1`."""
    queued, taken = lab.size((1000, 50), (100, 10))
    for _ in range(queued):
        Single.enqueue()
    fleet = lab.start_workers(2)
    done = Single.objects.filter(status="succeeded")
    wait_until(lambda: done.count() >= taken, 300)
    lab.stop_workers()
    forks = sum(worker.log.count("Job OK") for worker in fleet)
    assert forks, "The workers' logs show no jobs."
    yield figure(f"Forks to finish a job, of {queued:,}", [forks / done.count()], "", at_most=1.05)
    yield figure("From one job's end to the next one's", [_seconds_each(done)])


def beside_dbos(lab):
    """Waking a waiting job, and empty jobs of three steps, beside DBOS."""
    wakes, jobs = lab.size((15, 100), (3, 20))
    work = json.dumps({"kind": "wake", "wakes": wakes, "workflows": jobs})
    peer = lab.workers.spawn(
        "serve", work, env={"BENCH_STACK": "dbos"}, python=environments.python("dbos")
    )
    measured = wait_until(lambda: re.search(r"Measured (.*)\n", peer.log), 120)
    delays, each = json.loads(measured[1])
    lab.stop_workers()
    yield figure("Waking: DBOS", delays)
    yield figure("Three empty steps, each second: DBOS", [1 / each], "")
    for name, worker_class in WORKERS.items():
        tables.forget_jobs(lab)
        *_, newest = [Steps.enqueue() for _ in range(jobs)]
        lab.workers.start("--worker-class", worker_class)
        tables.finish(newest)
        rate = 1 / _seconds_each(Steps.objects.all())
        yield ratio(f"Waking: {name}", _wake_delays(wakes), delays)
        yield figure(f"Three empty steps, each second: {name}", [rate], "")
        lab.stop_workers()
    yield (
        "DBOS holds a thread for each waiting workflow, and runs the empty ones in the process that"
        " starts them. Here a waiting job holds nothing, and each job passes through Redis."
    )


def _waiting(job, waiting_for):
    return wait_until(BatchJob.objects.filter(pk=job.pk, waiting_for=waiting_for).first, 60)


def _wake_delays(count):
    delays = []
    for _ in range(count):
        job = _waiting(Approval.enqueue(), "event")
        # Lets the horse of its first execution exit.
        time.sleep(0.05)
        sent = timezone.now()
        job.send_event("approval")
        delays.append((tables.finish(job).finished_at - sent).total_seconds())
    return delays


def _idle_cpu(worker, seconds):
    def used():
        return sum(sum(process.cpu_times()[:2]) for process in processes)

    time.sleep(1)
    with connection.cursor() as cursor:
        cursor.execute("SELECT pid FROM pg_stat_activity WHERE backend_type = 'client backend'")
        processes = [*worker.processes(), *(psutil.Process(pid) for (pid,) in cursor.fetchall())]
    before = used()
    time.sleep(seconds)
    return 100 * (used() - before) / seconds


def _statements(function, *args):
    with CaptureQueriesContext(connection) as queries:
        function(*args)
    return len(queries)


def _seconds_each(jobs):
    span = jobs.aggregate(span=Max("finished_at") - Min("finished_at"))["span"]
    return span.total_seconds() / (jobs.count() - 1)
