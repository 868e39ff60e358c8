"""Runs each benchmark in a new process, on servers of its own, and prints Markdown tables."""

import argparse
import multiprocessing
import os
import platform
import sys
import time
from importlib.metadata import version
from pkgutil import resolve_name

import django
import psutil

from tests.benchmarks import report
from tests.benchmarks.lab import Lab

# For each name, its function and how its `Lab` differs.
BENCHMARKS = {
    "peer-speed": ("peers:speed", {}),
    "peer-faults": ("peers:faults", {}),
    "peer-backfill": ("peer_items:backfill", {}),
    "peer-parallel": ("peer_items:parallel", {}),
    "peer-events": ("family:beside_dbos", {}),
    "starts": ("everywhere:ways_to_start", {"stack": "admin"}),
    "starts-mariadb": ("everywhere:ways_to_start", {"stack": "admin", "database": "mariadb"}),
    "starts-sqlite": ("everywhere:ways_to_start", {"stack": "admin", "database": "sqlite"}),
    "tables": ("everywhere:kinds_of_table", {"stack": "admin"}),
    "tables-mariadb": ("everywhere:kinds_of_table", {"stack": "admin", "database": "mariadb"}),
    "tables-sqlite": ("everywhere:kinds_of_table", {"stack": "admin", "database": "sqlite"}),
    "items": ("items:backfill", {}),
    "items-mariadb": ("items:backfill", {"database": "mariadb"}),
    "items-sqlite": ("items:backfill", {"database": "sqlite"}),
    "items-growth": ("items:growth", {}),
    "parallel": ("items:parallel", {}),
    "skips": ("items:skips", {}),
    "snapshot": ("items:snapshot", {}),
    "advance": ("loops:advance", {}),
    "loops": ("loops:backfills", {}),
    "memory": ("loops:memory", {}),
    "stop": ("faults:stop", {}),
    "recovery": ("faults:recovery", {}),
    "recovery-sqlite": ("faults:recovery", {"database": "sqlite"}),
    "idle": ("fleet:idle", {}),
    "connections": ("fleet:connections", {}),
    "partitions": ("fleet:partitions", {}),
    "waits": ("fleet:waits", {}),
    "events": ("family:events", {}),
    "children": ("family:children", {}),
    "slots": ("family:slots", {}),
    "overhead": ("costs:overhead", {}),
    "growth": ("costs:growth", {}),
    "large-table": ("large_tables:backfill", {}),
    "throttle": ("deploys:throttle", {}),
    "upgrade": ("deploys:upgrade", {}),
    "reading": ("files:reading", {}),
    "writing": ("files:writing", {}),
    "workbooks": ("files:workbooks", {}),
    "admin": ("pages:admin", {"stack": "admin"}),
}
GROUPS = {
    "peers": [name for name in BENCHMARKS if name.startswith("peer-")],
    "everywhere": [name for name in BENCHMARKS if name.startswith(("starts", "tables"))],
    # Those that `--full` makes larger, on PostgreSQL.
    "large": [
        "large-table",
        "items-growth",
        "memory",
        "reading",
        "writing",
        "workbooks",
        "admin",
        "starts",
    ],
}


def run(name, quick, full):
    path, options = BENCHMARKS[name]
    began = time.monotonic()
    with Lab(quick=quick, full=full, **options) as lab:
        lab.redis.start()
        lab.create_tables()
        os.environ.update(lab.variables)
        django.setup()
        benchmark = resolve_name(f"tests.benchmarks.{path}")
        print(f"\n### {name}\n\n{benchmark.__doc__} {lab.describe()}.\n", flush=True)
        print(report.markdown(benchmark(lab)), flush=True)
    print(f"({name} took {time.monotonic() - began:.0f} s)", file=sys.stderr)


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.benchmarks", description=__doc__)
    choices = ", ".join([*GROUPS, *BENCHMARKS])
    parser.add_argument("names", nargs="*", help=f"any of {choices}; by default all")
    sizes = parser.add_mutually_exclusive_group()
    sizes.add_argument("--quick", action="store_true", help="small sizes and few rounds")
    sizes.add_argument("--full", action="store_true", help="up to 8 million rows")
    args = parser.parse_args()
    names = [name for given in args.names for name in GROUPS.get(given, [given])] or BENCHMARKS
    if unknown := [name for name in names if name not in BENCHMARKS]:
        parser.error(f"no benchmark is named {unknown[0]}. Choose from {choices}.")

    print(
        f"{os.cpu_count()} cores, {psutil.virtual_memory().total / 2**30:.0f} GB,"
        f" {platform.system()} on {platform.machine()}, load {os.getloadavg()[0]:.1f} at the start."
        f" Python {platform.python_version()}, Django {version('django')}, RQ {version('rq')}."
    )
    if args.quick:
        print("A quick run: its sizes are too small to judge the targets by.")
    failed = []
    for name in names:
        arguments = (name, args.quick, args.full)
        process = multiprocessing.get_context("fork").Process(target=run, args=arguments)
        process.start()
        process.join()
        if process.exitcode:
            failed.append(name)
    if failed:
        sys.exit(f"Failed: {', '.join(failed)}")


if __name__ == "__main__":
    main()
