"""What a benchmark runs in: a project with durable commits, its workers, and rounds."""

import sqlite3
import sys
import time
from collections import defaultdict

from tests.support.project import Project
from tests.support.workers import Workers


class Lab(Project):
    def __init__(self, *, quick, full, database="postgresql", stack="continuations"):
        self.quick = quick
        self.full = full
        self.stack = stack
        super().__init__(database, durable=True)
        self.workers = self._cleanup.enter_context(Workers(self))

    @property
    def variables(self):
        return {
            **super().variables,
            "DJANGO_SETTINGS_MODULE": "tests.benchmarks.settings",
            "BENCH_STACK": self.stack,
        }

    def launch(self, args, *, python=None, **options):
        # A new interpreter for each, so that its start and memory are those of a real worker.
        return super().launch(args, python=python or sys.executable, **options)

    def describe(self):
        if not self.database_server:
            return f"SQLite {sqlite3.sqlite_version} with Django's default options"
        if self.database == "mariadb":
            return f"MariaDB {self.database_server.execute('SELECT version()')[0][0].split('-')[0]}"
        ((release, fsync),) = self.database_server.execute(
            "SELECT current_setting('server_version'), current_setting('fsync')"
        )
        return f"PostgreSQL {release.split()[0]}, fsync {fsync}"

    def size(self, usual, quick, *, full=None):
        if self.quick:
            return quick
        return full if self.full and full else usual

    def start_workers(self, count):
        fleet = [self.workers.start(wait=False) for _ in range(count)]
        for worker in fleet:
            worker.wait_until_ready()
        return fleet

    def stop_workers(self):
        self.workers.close()
        self.workers.started.clear()


def interleave(rounds, contenders, trial):
    """Return each contender's results of `trial(contender)`. Each round starts one further on."""
    contenders = list(contenders)
    results = defaultdict(list)
    for number in range(rounds):
        first = number % len(contenders)
        for contender in contenders[first:] + contenders[:first]:
            results[contender].append(trial(contender))
    return results


def timed(function, /, *args, **kwargs):
    began = time.perf_counter()
    function(*args, **kwargs)
    return time.perf_counter() - began
