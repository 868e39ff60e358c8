"""Move money with real workers under random faults, then check the books and the history.

The seed fixes the sequence of faults and of jobs. Where each fault lands is up to the scheduler.
"""

import argparse
import logging
import os
import signal
import sys

import django

from tests.faults.faults import FAULTS
from tests.support.project import DATABASE_SERVERS, Project


def parse_arguments():
    parser = argparse.ArgumentParser(prog="python -m tests.faults", description=__doc__)
    add = parser.add_argument
    add("--database", choices=list(DATABASE_SERVERS), default="sqlite")
    add("--faults", type=int, default=200, help="how many to inject (default: %(default)s)")
    add("--seed", type=int, default=1)
    add("--workers", type=int, default=4)
    add("--only", nargs="+", choices=list(FAULTS), metavar="FAULT", help="some of: %(choices)s")
    add("--pgbouncer", action="store_true", help="run the last third behind PgBouncer")
    add("--without-fencing", action="store_true", help="let replaced executions write: must fail")
    add("--keep", metavar="DIRECTORY", help="leave the workers' logs and the history here")
    options = parser.parse_args()
    if options.faults < 1 or options.workers < 2:
        parser.error("The run needs at least one fault and two workers.")
    if options.pgbouncer and options.database != "postgresql":
        parser.error("--pgbouncer needs --database postgresql.")
    options.kinds = [
        name
        for name in options.only or FAULTS
        if options.database != "sqlite" or not FAULTS[name].needs_server
    ]
    if not options.kinds:
        parser.error("Those faults need a database server.")
    return options


def main():
    options = parse_arguments()
    # Each unwinds the stack, which ends the workers and the servers. A script's background job
    # starts with SIGINT and SIGQUIT ignored, which would pass on to the servers.
    for signum in (signal.SIGINT, signal.SIGQUIT, signal.SIGTERM):
        signal.signal(signum, signal.default_int_handler)
    with Project(options.database) as project:
        project.redis.start()
        project.create_tables()
        os.environ.update(project.variables)
        django.setup()
        logging.getLogger("django_continuations").addHandler(logging.NullHandler())
        from tests.faults.run import Run

        return 0 if Run(project, options).passes() else 1


if __name__ == "__main__":
    sys.exit(main())
