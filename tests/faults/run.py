"""One fault run: inject the faults, let the jobs finish, audit."""

import random
import sched
import time
from collections import Counter
from contextlib import ExitStack, closing
from itertools import count, islice

from django.db import connection
from django.utils import timezone

from django_continuations.db import TRANSIENT_ERRORS
from django_continuations.models import BatchJobEvent, Outcome
from tests.faults import audit, report
from tests.faults.apps import LEASE_SECONDS
from tests.faults.faults import FAULTS, Target
from tests.faults.fleet import Fleet
from tests.faults.site import Site
from tests.faults.workload import Workload
from tests.support.servers import PgBouncer

MEAN_GAP_SECONDS = 0.2
# The share of faults that take any worker, and so may find it starting, sweeping or claiming.
UNAIMED = 0.1
POLL_SECONDS = 0.05
# A frozen worker that holds SQLite's write lock can't be replaced, so the wait has an end.
SQLITE_TAKEOVER_SECONDS = LEASE_SECONDS + 2
# With work to do and no new event for this long, the jobs are stuck.
STUCK_SECONDS = 60


class Run:
    def __init__(self, project, options):
        self.project = project
        self.options = options
        self.front_server = project.database_server
        self.fleet = Fleet(project, options.workers, without_fencing=options.without_fencing)
        self.workload = Workload(options.seed, with_cards=not options.without_fencing)
        self.injected, self.landed = Counter(), Counter()
        self.takeovers = set()
        # When each worker met a fault that may rightly have cost it a job.
        self.excuses = []
        self.log = []
        self._site = Site(options.seed)
        self._missed_takeovers = []
        self._aftermath = sched.scheduler()
        self._cleanup = ExitStack()
        self._began = time.monotonic()

    @property
    def elapsed(self):
        return time.monotonic() - self._began

    def later(self, seconds, action):
        self._aftermath.enter(seconds, 0, action)

    def excuse(self, worker):
        self.excuses.append((worker.name, timezone.now()))

    def await_takeover(self, target):
        """In a thread of its own, wait until a worker that is out of action has lost its job."""
        job, is_sqlite = target.job, self.options.database == "sqlite"
        deadline = time.monotonic() + (SQLITE_TAKEOVER_SECONDS if is_sqlite else STUCK_SECONDS)
        with closing(connection):
            while job and time.monotonic() < deadline:
                self.excuse(target.worker)
                try:
                    outcome = job.executions.get(pk=job.execution_id).outcome
                except TRANSIENT_ERRORS:
                    # Not patiently: a worker frozen in a commit keeps SQLite's readers out too.
                    connection.close()
                    outcome = Outcome.RUNNING
                if outcome == Outcome.LOST:
                    self.takeovers.add(job.execution_id)
                if outcome != Outcome.RUNNING:
                    return
                time.sleep(4 * POLL_SECONDS)
        if job and not is_sqlite:
            self._missed_takeovers.append(f"Execution {job.execution_id} of {job}")

    def passes(self):
        with self._cleanup, self.fleet:
            self.fleet.start_all()
            channels = self.project.redis.client.pubsub_channels("continuations:*:sweep")
            assert len(channels) <= 1, "The workers would each sweep, and never elect a leader."
            with self._site:
                self._inject_all()
            if not (problems := _repeats()):
                self._wait_until(lambda: not self.workload.unfinished().exists())
                self._wait_until(lambda: not self.fleet.lingering())
                problems = [*audit.problems(), *self._fleet_problems()]
            report.summarize(self, problems)
            if self.options.keep:
                report.keep(self, self.options.keep)
        return not problems

    def _inject_all(self):
        options = self.options
        draw = random.Random(f"faults {options.seed}")
        # Dealt from a deck, so that a long run can't miss a rare kind.
        deck = [name for name in options.kinds for _ in range(FAULTS[name].weight)]
        names = (name for _ in count() for name in draw.sample(deck, len(deck)))
        for number, name in enumerate(islice(names, options.faults)):
            if options.pgbouncer and number == options.faults * 2 // 3:
                self._move_behind_pgbouncer()
            time.sleep(draw.uniform(0, 2 * MEAN_GAP_SECONDS))
            if not self._inject(name, draw.random() >= UNAIMED, draw.random(), draw.random()):
                return
            if number % 50 == 49:
                print(f"{number + 1} faults in {self.elapsed:.0f} s", flush=True)
            # More faults can't undo that, so the run fails early.
            if (options.without_fencing or number % 5 == 4) and _repeats():
                return

    def _inject(self, name, is_aimed, choice, length):
        """Inject a fault once it has a target. Return False if none came."""

        def find_targets():
            self.workload.top_up(self.options.workers * 2)
            running = self.workload.running()
            self._site.batches = [job.arguments.get("batch", -1) for job in running.values()]
            targets = [Target(each, running.get(each.name), length) for each in self.fleet.awake()]
            # A worker that has just lost its horse is still named as the job's.
            busy = [each for each in targets if each.job and each.worker.horses()]
            # One worker stays awake, to take over from the others.
            return len(targets) > 1 and (busy or not is_aimed) and (targets, busy)

        if not (found := self._wait_until(find_targets)):
            return False
        targets, busy = found
        choices = busy if is_aimed else targets
        target = choices[int(choice * len(choices))]
        self.log.append(f"{timezone.now()} {name} {target.worker.name} {target.job}")
        self.injected[name] += 1
        self.landed[name] += bool(busy) if FAULTS[name].is_general else target in busy
        if FAULTS[name].is_fatal:
            self.excuse(target.worker)
        _patiently(lambda: FAULTS[name].inject(self, target))
        return True

    def _move_behind_pgbouncer(self):
        self.front_server = self._cleanup.enter_context(PgBouncer(self.project.database_server))
        self.front_server.start()
        connection.settings_dict["PORT"] = self.front_server.port
        connection.close()
        for database_link, _ in self.fleet.links:
            database_link.server_port = self.front_server.port
        for worker in self.fleet.serving:
            worker.signal()
            self.fleet.replace(worker)
        print("Now behind PgBouncer", flush=True)

    def _wait_until(self, predicate):
        """Keep things going until the predicate holds. Return None if the jobs get stuck."""
        latest, deadline = None, float("inf")
        while time.monotonic() < deadline:
            self._aftermath.run(blocking=False)
            self.fleet.supervise()
            _patiently(self.workload.attend)
            if result := _patiently(predicate):
                return result
            event = _patiently(BatchJobEvent.objects.values_list("pk").last) or ()
            if event != latest:
                latest, deadline = event, time.monotonic() + STUCK_SECONDS
            time.sleep(POLL_SECONDS)
        return None

    def _fleet_problems(self):
        if self.injected.total() < self.options.faults:
            yield f"The run stopped after {self.injected.total()} faults"
        logs = {worker.name: worker.log for worker in self.fleet.started}
        yield from audit.live_executions_lost(self.excuses, logs)
        for execution in self._missed_takeovers:
            yield f"{execution} was never taken from its worker"
        for worker in self.fleet.lingering():
            left = f"{len(worker.horses())} of {worker.processes()} are a horse or its children"
            yield f"{worker} was stopped, but did not exit. {left}:\n{worker.log[-1000:]}"
        for worker in self.fleet.quitters:
            yield f"{worker} exited though nothing told it to:\n{worker.log[-1000:]}"


def _repeats():
    return _patiently(lambda: list(audit.repeated_transfers()))


def _patiently(action):
    """Try again after a database error: the faults hit the run's own connection too."""
    deadline = time.monotonic() + STUCK_SECONDS
    while True:
        try:
            return action()
        except TRANSIENT_ERRORS:
            if time.monotonic() > deadline:
                raise
            connection.close()
            time.sleep(POLL_SECONDS)
