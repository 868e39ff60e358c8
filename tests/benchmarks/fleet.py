"""Workers that are idle, that share a step, and that end waits."""

import re
import time
from datetime import timedelta
from functools import partial

from tests.benchmarks import tables
from tests.benchmarks.app.jobs import SharedBackfill, Steps, Waits
from tests.benchmarks.lab import interleave
from tests.benchmarks.report import SAME, figure, ratio

STATEMENT = re.compile(r"LOG:  (statement|execute)")


def idle(lab):
    """Workers with nothing to do. PostgreSQL's own log counts their queries."""
    server, fleet = lab.database_server, []
    server.execute("ALTER DATABASE test_default SET log_statement = 'all'")

    def counters():
        times = [worker.processes()[0].cpu_times() for worker in fleet]
        cpu = [each.user + each.system for each in times]
        return time.monotonic(), len(STATEMENT.findall(server.log)), *cpu

    def rates():
        before = counters()
        time.sleep(lab.size(5, 2))
        seconds, queries, *cpu = (new - old for new, old in zip(counters(), before, strict=True))
        assert queries, "The log shows no queries."
        return queries / seconds, 100 * sum(cpu) / len(cpu) / seconds

    for count in (1, lab.size(8, 3)):
        fleet += lab.start_workers(count - len(fleet))
        time.sleep(1)
        queries, cpu = zip(*(rates() for _ in range(lab.size(3, 1))), strict=True)
        yield figure(f"Queries a second, a fleet of {count}", queries, "", at_most=5)
        yield figure(f"Share of a core for each worker, a fleet of {count}", cpu, "%", at_most=1)
    tables.finish(Steps.enqueue())


def partitions(lab):
    """One step on several workers, from `enqueue` to the job's end. The keys are cubes."""

    def trial(rows, work, partitions):
        tables.fill(rows, key="n * n * n")
        seconds = tables.duration(SharedBackfill.enqueue(partitions, **work))
        tables.tally()
        return seconds

    for name, workers, rows, work, target in (
        ("that mostly waits", 8, lab.size(400, 40), {"pause": 0.05}, 6.5),
        ("bound by the CPU", 2, lab.size(200, 30), {"sums": 2_000_000}, 1.7),
    ):
        lab.start_workers(workers)
        seconds = interleave(lab.size(3, 1), [None, workers], partial(trial, rows, work))
        lab.stop_workers()
        yield figure(f"A step {name}, unshared", seconds[None])
        yield ratio(
            f"Speed-up on {workers} workers", seconds[workers], seconds[None], at_least=target
        )


def waits(lab):
    """How late a step goes on after `step.wait()`, and how soon a new job starts."""
    crowd, count = lab.size(100_000, 5000), lab.size(10, 3)

    def start():
        job = tables.finish(Steps.enqueue())
        return (job.latest_execution.started_at - job.created_at).total_seconds()

    def trial(waiting):
        tables.forget_jobs(lab)
        if waiting:
            Steps.using(run_after=timedelta(days=1)).enqueue()
            tables.multiply(waiting - 1, Steps.objects.all())
        lab.workers.start()
        late = tables.finish(Waits.enqueue(count)).state["late"]
        starts = [start() for _ in range(count)]
        lab.stop_workers()
        assert Steps.objects.filter(status="enqueued").count() == waiting
        return late, starts

    trials = interleave(lab.size(3, 1), [0, crowd], trial)
    late, starts = (
        {waiting: [s for run in runs for s in run[index]] for waiting, runs in trials.items()}
        for index in (0, 1)
    )
    yield figure("Lateness", late[0], at_most=1)
    yield figure(f"Lateness with {crowd:,} jobs waiting", late[crowd], at_most=1)
    yield figure("Never early: the least lateness", [min(late[0] + late[crowd])], at_least=0)
    yield figure("Start of a new job", starts[0])
    yield ratio(f"Start with {crowd:,} jobs waiting", starts[crowd], starts[0], at_most=SAME)
