"""Workers that are idle, that share a step, and that end waits."""

import re
import time
from datetime import timedelta
from functools import partial
from operator import sub
from statistics import fmean

from tests.benchmarks import tables
from tests.benchmarks.app.jobs import Backfill, SharedBackfill, Steps, Waits
from tests.benchmarks.lab import interleave
from tests.benchmarks.report import SAME, figure, ratio
from tests.support.waiting import wait_until

STATEMENT = re.compile(r"LOG:  (statement|execute)")


def idle(lab):
    """Workers with nothing to do. PostgreSQL's own log counts their queries."""
    server, fleet = lab.database_server, []
    server.execute("ALTER DATABASE test_default SET log_statement = 'all'")

    def counters():
        cpu = [sum(sum(each.cpu_times()[:2]) for each in worker.processes()) for worker in fleet]
        commands = lab.redis.client.info("stats")["total_commands_processed"]
        return time.monotonic(), len(STATEMENT.findall(server.log)), commands, *cpu

    def rates():
        before = counters()
        time.sleep(lab.size(4, 2))
        seconds, queries, commands, *cpu = map(sub, counters(), before, strict=True)
        assert queries, "The log shows no queries."
        return queries / seconds, commands / seconds, 100 * sum(cpu) / len(cpu) / seconds

    for count in (1, lab.size(8, 3)):
        fleet += lab.start_workers(count - len(fleet))
        time.sleep(2)
        queries, commands, cpu = zip(*(rates() for _ in range(lab.size(2, 1))), strict=True)
        yield figure(f"Queries a second, a fleet of {count}", queries, "", at_most=5)
        yield figure(f"Redis commands a second, a fleet of {count}", commands, "", at_most=20)
        yield figure(f"Share of a core for each worker, a fleet of {count}", cpu, "%", at_most=1)
    tables.finish(Steps.enqueue())


def connections(lab):
    """The database connections of a fleet whose jobs all have slow items, sampled often."""
    count = lab.size(20, 8)
    tables.fill(1000)
    lab.workers.start(pool=count, env={"PGAPPNAME": "fleet"})
    open_now = "SELECT count(*) FROM pg_stat_activity WHERE application_name LIKE 'fleet%'"

    def sample():
        time.sleep(0.1)
        return lab.database_server.execute(open_now)[0][0] / count

    for pause in (1, 10):
        jobs = [Backfill.enqueue(pause=pause) for _ in range(count)]
        wait_until(lambda: Backfill.objects.filter(status="running").count() == count, 60)
        time.sleep(1)
        mean = fmean(sample() for _ in range(lab.size(50, 20)))
        yield figure(f"For each of {count} jobs with items of {pause} s", [mean], "", at_most=1.2)
        for job in jobs:
            job.cancel(force=True)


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
        seconds = interleave(1, [None, workers], partial(trial, rows, work))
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

    trials = interleave(1, [0, crowd], trial)
    late, starts = (
        {waiting: [s for run in runs for s in run[index]] for waiting, runs in trials.items()}
        for index in (0, 1)
    )
    yield figure("Lateness", late[0], at_most=1)
    yield figure(f"Lateness with {crowd:,} jobs waiting", late[crowd], at_most=1)
    yield figure("Never early: the least lateness", [min(late[0] + late[crowd])], at_least=0)
    yield figure("Start of a new job", starts[0])
    yield ratio(f"Start with {crowd:,} jobs waiting", starts[crowd], starts[0], at_most=SAME)
