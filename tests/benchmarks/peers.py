"""The same work here, in django-maintenance-tasks and in DBOS, each on its own worker."""

import json
import subprocess
import time
from signal import SIGKILL
from statistics import median
from typing import NamedTuple

from tests.benchmarks import environments, tables
from tests.benchmarks.lab import interleave
from tests.benchmarks.report import Line, figure, ratio
from tests.support.workers import send

PAUSE = 0.002
GUARANTEES = """\
The guarantees differ. Of these, only `step.atomic()` commits a row's work together with its
position, and so never repeats a row. Both peers save after the work, however often they save. (DBOS
has exactly-once transactions too, but through SQLAlchemy and not Django's ORM.) `advance()` and
`iterate()` write to the database by the clock, not at every checkpoint."""
FAULTS = """\
On SIGTERM, django-continuations saves its position and queues the job for any worker.
django-maintenance-tasks works on to the end of its 120 s time slice. DBOS has no handler, so it
ends as it would on SIGKILL. After SIGKILL, any worker takes over a job of django-continuations, and
a restarted DBOS takes over those of its own executor id. django-maintenance-tasks needs its
`recover` command, which by default waits for 600 s of silence; it is run without that wait here, to
count the repeated rows."""


class Contender(NamedTuple):
    name: str
    stack: str
    each: bool = False


PLAIN = Contender("a plain loop", "plain")
HERE = Contender("django-continuations", "continuations")
TASKS = Contender("django-maintenance-tasks, batches of 100", "maintenance_tasks")
DBOS = Contender("DBOS, steps of 100", "dbos")
SAVING_EACH = [
    Contender("django-continuations, each in `atomic()`", "continuations", each=True),
    Contender("django-maintenance-tasks, batches of 1", "maintenance_tasks", each=True),
    Contender("DBOS, steps of 1", "dbos", each=True),
]


def speed(lab):
    """The same work beside the peers, timed from its first item to its last."""
    rounds, rows = lab.size(2, 1), lab.size(1000, 200)

    def backfill(contender):
        return run(contender, rows)

    def checkpoint(contender):
        count = lab.size(500, 100) if contender.each else 1_000_000
        return run(contender, 2, kind="tick", count=count) / (count - 1)

    def run(contender, rows, **work):
        worker = start(lab, contender, rows, **work)
        tables.wait_for_row(rows, worker)
        return tables.tally().seconds

    migrate(lab)
    contenders = [HERE, TASKS, DBOS, *SAVING_EACH]
    seconds = interleave(rounds, [PLAIN, *contenders], backfill)
    yield figure(f"Backfill of {rows:,} rows: {PLAIN.name}", seconds[PLAIN])
    for contender in contenders:
        yield ratio(f"Backfill: {contender.name}", seconds[contender], seconds[PLAIN])

    seconds = interleave(lab.size(2, 1), [HERE, *SAVING_EACH], checkpoint)
    yield figure(f"Checkpoint: {HERE.name}, `advance()`", seconds[HERE])
    for contender in SAVING_EACH:
        yield ratio(f"Checkpoint: {contender.name}", seconds[contender], seconds[HERE])
    yield against_the_best("Checkpoint cost", seconds, HERE)
    yield against_the_best("Checkpoint cost with a commit", seconds, SAVING_EACH[0])
    yield environments.describe()
    yield GUARANTEES


def faults(lab):
    """Stops and crashes beside the peers, in a backfill that also waits 2 ms a row."""
    rounds, patience, rows = lab.size(2, 1), 3, 400

    def stop(contender):
        worker = start(lab, contender, 20_000, pause=PAUSE)
        pid = tables.wait_for_some_work(worker)
        # PSS counts once what a forking worker shares with its horse.
        memory = sum(process.memory_full_info().pss for process in worker.processes()) / 1e6
        signalled = time.time()
        worker.signal()
        try:
            worker.process.wait(patience)
        except subprocess.TimeoutExpired:
            assert tables.tally(finished=False).last > time.time() - 1, worker.log
            return memory, None, None, None
        exited = time.time() - signalled
        last_row = max(tables.tally(finished=False).last - signalled, 0)
        replaced = time.time()
        _spawn(lab, contender.stack, "serve")
        return memory, last_row, exited, exited + tables.time_of_takeover(pid, 60) - replaced

    def kill(contender):
        worker = start(lab, contender, rows, pause=PAUSE)
        pid, processes = tables.wait_for_some_work(worker), worker.processes()
        killed = time.time()
        send(processes, SIGKILL)
        worker = _spawn(lab, contender.stack, "serve")
        needs_recover = contender.stack == "maintenance_tasks"
        moved = tables.time_of_takeover(pid, patience if needs_recover else 60)
        if needs_recover:
            settings = {"MAINTENANCE_TASKS": {"STALE_AFTER": 0}}
            _manage(lab, contender.stack, "maintenance_tasks", "recover", settings=settings)
        tables.wait_for_row(rows, worker)
        return moved and moved - killed, tables.tally(once=False).repeated

    def line(measure, samples, otherwise):
        return Line(measure, otherwise) if None in samples else figure(measure, samples)

    migrate(lab)
    stops = interleave(rounds, [HERE, TASKS, DBOS], stop)
    kills = interleave(rounds, [HERE, TASKS, DBOS, SAVING_EACH[0]], kill)
    for index, what in ((1, "last row"), (2, "exit"), (3, "moving again on a new worker")):
        for contender, trials in stops.items():
            samples, late = [trial[index] for trial in trials], f"still working after {patience} s"
            yield line(f"SIGTERM to {what}: {contender.name}", samples, late)
    for contender, trials in kills.items():
        samples, never = [moved for moved, _ in trials], f"not by itself in {patience} s"
        yield line(f"SIGKILL to moving again: {contender.name}", samples, never)
    for measure, results, index in (
        ("Stop, to the exit", stops, 2),
        ("Stop, to moving again", stops, 3),
        ("Recovery", kills, 0),
    ):
        seconds = {each: [trial[index] for trial in trials] for each, trials in results.items()}
        yield against_the_best(measure, seconds, HERE)
    for contender, trials in kills.items():
        yield figure(f"Rows repeated: {contender.name}", [rows for _, rows in trials], "")
    memory = {contender: [trial[0] for trial in trials] for contender, trials in stops.items()}
    for contender, samples in memory.items():
        yield ratio(f"Memory at work: {contender.name}", samples, memory[HERE], "MB")
    yield environments.describe()
    yield FAULTS


def against_the_best(measure, seconds, ours):
    """Judge our times against those of the quickest peer that got there at all."""
    rivals = [each for each in seconds if each.stack != ours.stack and None not in seconds[each]]
    best = min(rivals, key=lambda each: median(seconds[each]))
    return ratio(f"**{measure}**, against {best.name}", seconds[ours], seconds[best], at_least=2)


def migrate(lab):
    _manage(lab, "maintenance_tasks", "migrate")


def start(lab, contender, rows, **work):
    """Start a contender's work, with nothing left of the trial before."""
    lab.stop_workers()
    tables.forget_jobs(lab)
    tables.execute(
        "TRUNCATE maintenance_tasks_run, django_tasks_database_dbtaskresult",
        "DO $$ BEGIN TRUNCATE dbos.workflow_status CASCADE;"
        " EXCEPTION WHEN invalid_schema_name THEN NULL; END $$",
    )
    tables.fill(rows)
    work = {"kind": "touch", "each": contender.each, "count": 0, "pause": 0.0, **work}
    return _spawn(lab, contender.stack, "serve", json.dumps(work))


def _manage(lab, stack, *args, **options):
    command = _spawn(lab, stack, *args, **options)
    assert command.wait(60) == 0, command.log


def _spawn(lab, stack, *args, **options):
    python = environments.python(stack)
    return lab.workers.spawn(*args, env={"BENCH_STACK": stack}, python=python, **options)
