"""The faults. Each gets the run and a `Target`, and leaves any aftermath to the run."""

import os
import time
from collections.abc import Callable
from contextlib import suppress
from signal import SIGKILL, SIGSTOP, SIGTERM
from typing import Any, NamedTuple

from rq import Queue

from tests.faults.apps import LEASE_SECONDS
from tests.support.workers import send


class Target(NamedTuple):
    worker: Any
    # The job that the worker is running, if any.
    job: Any
    # From 0 to 1: how long the fault lasts, within its range.
    length: float


class Fault(NamedTuple):
    inject: Callable
    weight: int
    # It strikes every running job, not just the target's.
    is_general: bool
    needs_server: bool
    # It may rightly cost the target's executions their jobs.
    is_fatal: bool


FAULTS = {}


def fault(weight, *, is_general=False, needs_server=False, is_fatal=False):
    def register(inject):
        name = inject.__name__.replace("_", "-")
        FAULTS[name] = Fault(inject, weight, is_general, needs_server, is_fatal)
        return inject

    return register


@fault(4)
def term_parent(run, target):
    target.worker.signal(SIGTERM)
    run.fleet.replace(target.worker)


@fault(3)
def term_all(run, target):
    target.worker.signal_all(SIGTERM)
    run.fleet.replace(target.worker)


@fault(12)
def term_horse(run, target):
    send(target.worker.horses(), SIGTERM)


@fault(2, is_fatal=True)
def term_twice(run, target):
    """RQ takes a second signal as a cold shutdown, but only a second after the first."""
    send(target.worker.horses(), SIGSTOP)
    target.worker.signal(SIGTERM)
    run.fleet.thaw_later(target.worker, 1.1 + target.length / 10)
    # SQLite's lock can hold the run up, and the second signal then finds a later execution.
    run.later(1.1, lambda: (run.excuse(target.worker), target.worker.signal()))
    run.fleet.replace(target.worker)


@fault(20, is_fatal=True)
def kill_horse(run, target):
    # By group, or a child that the job forks at this moment would be left behind.
    for horse in target.worker.horses():
        with suppress(ProcessLookupError):
            os.killpg(os.getpgid(horse.pid), SIGKILL)


@fault(3)
def kill_parent(run, target):
    target.worker.kill_parent()
    run.fleet.replace(target.worker)


@fault(5, is_fatal=True)
def kill_all(run, target):
    target.worker.kill()
    run.fleet.replace(target.worker)


@fault(10)
def freeze_briefly(run, target):
    target.worker.signal_all(SIGSTOP)
    run.fleet.thaw_later(target.worker, target.length * LEASE_SECONDS / 4)


@fault(2, is_fatal=True)
def freeze_past_lease(run, target):
    target.worker.signal_all(SIGSTOP)
    run.fleet.thaw_later(target.worker, target.length, lambda: run.await_takeover(target))


@fault(1, is_fatal=True)
def freeze_horse_past_lease(run, target):
    send(target.worker.horses(), SIGSTOP)
    run.fleet.thaw_later(target.worker, target.length, lambda: run.await_takeover(target))


@fault(2, is_fatal=True)
def freeze_in_a_busy_fleet(run, target):
    """Give every other worker a plain RQ job that lasts until the takeover."""
    flag = run.project.directory / f"takeover-{len(run.log)}"
    queue = Queue(connection=run.project.redis.client)
    for _ in run.fleet.serving:
        queue.enqueue(wait_for_file, flag, at_front=True)
    target.worker.signal_all(SIGSTOP)
    run.fleet.thaw_later(target.worker, 0, lambda: (run.await_takeover(target), flag.touch()))


def wait_for_file(path):
    while not path.exists():
        time.sleep(0.05)


@fault(8)
def pause_network(run, target):
    """Up to a third of the lease, as 10 s is of the default one."""
    for link in filter(None, target.worker.links):
        link.pause()
    run.fleet.thaw_later(target.worker, target.length * LEASE_SECONDS / 3)


@fault(2, needs_server=True, is_fatal=True)
def cut_off_from_sql(run, target):
    target.worker.links[0].pause()
    run.fleet.thaw_later(target.worker, target.length, lambda: run.await_takeover(target))


@fault(2, needs_server=True, is_fatal=True)
def silence_connections(run, target):
    """It costs a job only if it catches a heartbeat on its way."""
    run.later(2 * LEASE_SECONDS, target.worker.links[0].silence_open_connections())


@fault(6, is_general=True)
def flush_redis(run, target):
    run.project.redis.flush()


@fault(3, is_general=True)
def restart_redis(run, target):
    (run.project.redis.directory / "dump.rdb").unlink(missing_ok=True)
    _interrupt(run.project.redis, target.length / 2)


@fault(2, is_general=True)
def rewind_redis(run, target):
    """Restart from a snapshot, which brings back messages that were already delivered."""
    run.project.redis.client.save()
    time.sleep(target.length / 2)
    run.project.redis.restart()


@fault(8, is_general=True, needs_server=True)
def drop_connections(run, target):
    run.project.database_server.drop_connections()


@fault(1, is_general=True, needs_server=True)
def restart_database(run, target):
    """Behind PgBouncer, it is PgBouncer that restarts."""
    _interrupt(run.front_server, target.length / 2)


@fault(15)
def pause_and_resume(run, target):
    run.workload.pause(target.job, seconds=target.length**2)


def _interrupt(server, seconds):
    server.stop()
    time.sleep(seconds)
    server.start()
