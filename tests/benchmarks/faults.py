"""How soon a job lets go of a worker that stops, and how soon it moves again after a fault."""

import sqlite3
import time
from contextlib import closing
from signal import SIGKILL
from typing import NamedTuple

from django.db import connection

from tests.benchmarks import tables
from tests.benchmarks.app.jobs import Backfill
from tests.benchmarks.lab import interleave
from tests.benchmarks.report import figure
from tests.support.waiting import wait_until
from tests.support.workers import Worker, send

PAUSE = 0.002
ROWS = 400
OUTAGE_SECONDS = 3
# "About 50 ms", since the timer that asks for a save ticks at just that rate.
REPEATED_SECONDS = 0.06


def stop(lab):
    """A backfill that is stopped again and again, and still does each row once."""
    signals = {
        Worker.signal: "SIGTERM to the worker",
        Worker.signal_all: "SIGTERM to every process",
        Worker.signal_group: "Ctrl-C",
    }
    rounds = lab.size(3, 1)
    tables.fill(rounds * len(signals) * 300)
    job = Backfill.enqueue(pause=PAUSE)
    saved = Backfill.objects.filter(pk=job.pk)

    def trial(signal):
        cursor = saved.get().cursor
        worker = lab.workers.start()
        wait_until(lambda: saved.get().cursor != cursor, interval=0.1)
        began = time.perf_counter()
        signal(worker)
        wait_until(saved.filter(status="enqueued").exists, interval=0.002)
        released = time.perf_counter()
        assert worker.wait() == 0, worker.log
        return released - began, time.perf_counter() - began

    trials = interleave(rounds, signals, trial)
    lab.workers.burst(timeout=300)
    tables.tally()
    for signal, name in signals.items():
        released, exited = zip(*trials[signal], strict=True)
        yield figure(f"{name}: the job is back in its queue", released, at_most=0.2)
        yield figure(f"{name}: the worker has exited", exited)


class Recovery(NamedTuple):
    seconds: float
    repeated_rows: int
    # Leaves out the item in hand.
    repeated_seconds: float


def recovery(lab):
    """From a fault to the first row that another process writes, on default settings."""

    def kill_horse(worker):
        horse = worker.horse()
        struck = time.time()
        horse.kill()
        return struck

    def kill_worker(worker):
        processes = worker.processes()
        struck = time.time()
        send(processes, SIGKILL)
        lab.workers.start(wait=False)
        return struck

    def freeze(worker):
        worker.freeze()
        while _locks_sqlite():
            worker.thaw()
            time.sleep(PAUSE)
            worker.freeze()
        struck = time.time()
        lab.workers.start(wait=False)
        return struck

    def crash(case):
        strike, atomic = case
        lab.stop_workers()
        tables.fill(ROWS)
        worker, job = lab.workers.start(), Backfill.enqueue(atomic=atomic, pause=PAUSE)
        pid = tables.wait_for_some_work(worker)
        before = tables.tally(finished=False)
        struck = strike(worker)
        moved = tables.time_of_takeover(pid, 120)
        assert moved, worker.log
        tables.finish(job)
        repeated = tables.tally(once=False).repeated
        pace = before.seconds / (before.done - 1)
        return Recovery(moved - struck, repeated, max(repeated - 1, 0) * pace)

    def lose_redis():
        lab.stop_workers()
        tables.fill(10)
        lab.workers.start()
        lab.redis.stop()
        job = Backfill.enqueue()
        time.sleep(OUTAGE_SECONDS)
        lab.redis.start()
        back = time.time()
        tables.finish(job)
        return tables.tally().first - back

    kills = {
        kill_horse: ("The work horse is killed", 0.5),
        kill_worker: ("The worker is killed and a new one started", 0.8),
    }
    cases = [(kill, atomic) for kill in kills for atomic in (False, True)]
    trials = interleave(lab.size(2, 1), cases, crash)
    for kill, (name, target) in kills.items():
        both = trials[kill, False] + trials[kill, True]
        yield figure(name, [trial.seconds for trial in both], at_most=target)
    # This sits out a whole lease.
    if lab.full or lab.database == "postgresql":
        yield figure("The worker is frozen", [crash((freeze, False)).seconds], at_most=35)
    yield figure(f"Redis comes back empty after {OUTAGE_SECONDS} s", [lose_redis()], at_most=10)

    plain, atomic = ([t for kill in kills for t in trials[kill, flag]] for flag in (False, True))
    yield figure("Rows repeated with `atomic()`", [t.repeated_rows for t in atomic], "", at_most=0)
    yield figure("Rows repeated without it", [t.repeated_rows for t in plain], "")
    work = [t.repeated_seconds for t in plain]
    yield figure("Their time, less the item in hand", work, at_most=REPEATED_SECONDS)


def _locks_sqlite():
    """Tell whether a frozen process holds SQLite's one lock, which nothing can take from it."""
    if connection.vendor != "sqlite":
        return False
    with closing(sqlite3.connect(connection.settings_dict["NAME"], timeout=0)) as database:
        try:
            database.execute("BEGIN EXCLUSIVE")
        except sqlite3.OperationalError:
            return True
    return False
