"""Jobs whose steps fork."""

import multiprocessing
import os
import signal
import sys

from django.db import connection
from django.db.backends.signals import connection_created

from django_continuations import ContinuableJob
from django_continuations.models import BatchJob
from tests.testapp.jobs.fleet import hit
from tests.testapp.models import Row


class ForkingPools(ContinuableJob, BatchJob):
    steps = ["rows"]

    class Meta:
        proxy = True

    def rows(self, step):
        for rows in step.batches(Row.objects.all(), size=4):
            # Leaving the block sends SIGTERM, also to a child that has only just been forked.
            with multiprocessing.get_context("fork").Pool(3) as pool:
                pool.map(hit, [row.value for row in rows], chunksize=1)


class ForkingChild(ContinuableJob, BatchJob):
    steps = ["fork"]

    class Meta:
        proxy = True

    def fork(self, step):
        for how in step.iterate(["exit", "raise", "inherit"]):
            if not (pid := os.fork()):
                if how == "raise":
                    raise ValueError("In the child.")
                sys.exit(7 if how == "exit" else int(has_inherited_anything()))
            self.state[how] = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])


def has_inherited_anything():
    return (
        any(callable(signal.getsignal(each)) for each in (signal.SIGTERM, signal.SIGURG))
        or bool(signal.pthread_sigmask(signal.SIG_BLOCK, []))
        or connection.connection is not None
        or "mark_again" in repr(connection_created.receivers)
    )
