"""Does a worker's part of the transitions one move at a time, with no job code in between."""

import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing

from django.db import connection

from django_continuations.execution.context import WorkerContext
from django_continuations.execution.runner import new_token
from django_continuations.execution.store import ProgressStore
from django_continuations.models import BatchJob, EventKind
from django_continuations.recovery import takeover
from django_continuations.steps.checkpoint import Checkpoint, Reason
from django_continuations.transitions import executions, policy, rows
from django_continuations.transitions.executions import Ending

SUCCESS = Ending(EventKind.SUCCEEDED)
SHARES = 2
SHARING = Ending(EventKind.INTERRUPTED, Reason.SHARING, partitions=SHARES)


class Driver:
    """The executions that it claims count as alive until it is closed."""

    def __init__(self):
        self._tokens = ExitStack()

    def close(self):
        self._tokens.close()

    def token(self):
        return self._tokens.enter_context(new_token())

    def claim(self, job):
        return executions.claim(job.pk, self.token(), "driver")

    def save(self, claim, cursor, *, advanced=True):
        position = Checkpoint(step="work", cursor=cursor, advanced=advanced)
        ProgressStore(claim, WorkerContext()).save(position)

    def end(self, claim, ending=SUCCESS):
        with executions.family_transaction(claim.job) as parent:
            job = rows.lock(claim.job.pk)
            assert job.execution_token == claim.job.execution_token
            executions.end(job, parent, claim.execution.pk, ending, policy.decide(job, ending))

    def lose(self, claim):
        return takeover.recover(claim.job.pk, claim.job.execution_token)

    def share_out(self, job):
        """Take a job to its partitioned step, and return the claims of its running shares."""
        claim = self.claim(job)
        self.save(claim, None, advanced=False)
        self.end(claim, SHARING)
        return [self.claim(share) for share in job.shares("work")]


def stored(job):
    return BatchJob.objects.get(pk=job.pk)


def race(*actions):
    """Run the actions at once, each on its own connection. Return their results or errors."""
    start = threading.Barrier(len(actions))

    def run(action):
        with closing(connection):
            connection.ensure_connection()
            start.wait()
            try:
                return action()
            except Exception as error:
                return error

    with ThreadPoolExecutor(len(actions)) as pool:
        return list(pool.map(run, actions))
