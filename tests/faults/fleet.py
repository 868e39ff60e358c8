"""Keeps a number of stock workers up, as a platform's supervisor does."""

import threading
import time
from contextlib import ExitStack
from itertools import count

from django.conf import settings

from tests.faults.apps import LEASE_SECONDS
from tests.support.network import Link, through
from tests.support.workers import Workers

HOSTS = 2


class Fleet(Workers):
    def __init__(self, project, size, *, without_fencing):
        super().__init__(project)
        self._settings = {
            "INSTALLED_APPS": [*settings.INSTALLED_APPS, "tests.faults"],
            "CONTINUATIONS": {"LEASE": LEASE_SECONDS, "SWEEP_INTERVAL": 0.15},
            "WITHOUT_FENCING": without_fencing,
        }
        self._numbers = count()
        self._thaws = {}
        self._size = size
        self.serving = []
        self.quitters = []
        self._cleanup = ExitStack()
        ports = (project.database_port, project.redis.port)
        # For each place in the fleet, its links to the database, if that is a server, and to Redis.
        self.links = [
            [self._cleanup.enter_context(Link(port)) if port else None for port in ports]
            for _ in range(size)
        ]

    def close(self):
        with self._cleanup:
            super().close()

    def start_all(self):
        self.serving = [self._start(place) for place in range(self._size)]
        for worker in self.serving:
            worker.wait_until_ready(timeout=120)

    def replace(self, worker):
        """Start a successor, without waiting for this one to go."""
        place = self.serving.index(worker)
        self.serving[place] = self._start(place)

    def supervise(self):
        for worker in self.serving:
            if not worker.running:
                # One that never got to listen found Redis down, and RQ gives up on that.
                if "Listening on" in worker.log:
                    self.quitters.append(worker)
                self.replace(worker)

    def awake(self):
        return [worker for worker in self.serving if not self._is_frozen(worker)]

    def thaw_later(self, worker, seconds, after=lambda: None):
        """Thaw a worker, and resume its links, that long after `after()` has returned."""

        def thaw():
            try:
                after()
                time.sleep(seconds)
            finally:
                worker.thaw()
                for link in filter(None, worker.links):
                    link.resume()

        # In a thread, since the frozen worker may hold a lock that the run is waiting for.
        self._thaws[worker] = threading.Thread(target=thaw, daemon=True)
        self._thaws[worker].start()

    def lingering(self):
        """Return the workers that were replaced, but still have a process."""
        return [each for each in self.started if each not in self.serving and each.processes()]

    def _is_frozen(self, worker):
        return worker in self._thaws and self._thaws[worker].is_alive()

    def _start(self, place):
        # Lock files lie in TMPDIR, so a worker with another one is as if on another host.
        host = self.project.directory / f"host-{place % HOSTS}"
        host.mkdir(exist_ok=True)
        name = f"worker-{next(self._numbers)}"
        env = {"TMPDIR": str(host), **through(*self.links[place])}
        worker = self.start("--name", name, wait=False, env=env, settings=self._settings)
        worker.name, worker.links = name, self.links[place]
        return worker
