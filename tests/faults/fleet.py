"""Keeps a number of stock workers up, as a platform's supervisor does."""

import threading
import time
from itertools import count

from django.conf import settings

from tests.faults.apps import LEASE_SECONDS
from tests.support.workers import Workers

HOSTS = 2


class Fleet(Workers):
    def __init__(self, project, size, *, without_fencing):
        super().__init__(project)
        self._settings = {
            "INSTALLED_APPS": [*settings.INSTALLED_APPS, "tests.faults"],
            "CONTINUATIONS": {"LEASE": LEASE_SECONDS},
            "WITHOUT_FENCING": without_fencing,
        }
        self._numbers = count()
        self._thaws = {}
        self._size = size
        self.serving = []
        self.quitters = []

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
        """Thaw a worker that long after `after()` has returned."""

        def thaw():
            try:
                after()
                time.sleep(seconds)
            finally:
                worker.thaw()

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
        worker = self.start(
            "--name", name, wait=False, env={"TMPDIR": str(host)}, settings=self._settings
        )
        worker.name = name
        return worker
