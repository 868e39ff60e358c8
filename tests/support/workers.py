"""Real `rqworker` processes, and the ways a platform stops them. They work without pytest."""

import os
import uuid
from contextlib import suppress
from signal import SIGCONT, SIGINT, SIGKILL, SIGSTOP, SIGTERM

import psutil

from tests.support.waiting import wait_until

# RQ reports these only once its signal handlers are in place.
READY_STATES = {b"idle", b"busy", b"suspended"}


def has_ended(process):
    try:
        return not process.is_running() or process.status() == psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return True


def send(processes, signum):
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            process.send_signal(signum)


class Worker:
    """A management command that runs in a session of its own, with all that it forks."""

    def __init__(self, project, args, **options):
        self.args = [str(arg) for arg in args]
        self._redis = project.redis.client
        self._directory = project.directory
        self._log_path = project.directory / f"{uuid.uuid4().hex}.log"
        with open(os.devnull) as nothing, self._log_path.open("ab") as log:
            self.process = project.launch(args, stdin=nothing, stdout=log, stderr=log, **options)
        self.pid = self.process.pid
        self._parent = None
        # A command that fails at once may be gone already.
        with suppress(psutil.NoSuchProcess):
            self._parent = psutil.Process(self.pid)

    def __str__(self):
        return f"{' '.join(self.args)} (pid {self.pid})"

    @property
    def log(self):
        """Everything it has written to stdout and stderr."""
        return self._log_path.read_text(errors="replace")

    @property
    def running(self):
        return self.process.poll() is None

    def processes(self):
        """Return its live processes, the parent first, with any horse that outlived the parent."""
        found = [self._parent] if self._parent and self.running else []
        for pid in psutil.pids():
            with suppress(OSError, psutil.Error):
                if pid != self.pid and os.getsid(pid) == self.pid:
                    process = psutil.Process(pid)
                    # Once the session is empty, a stranger may be given its id.
                    if process.environ().get("TEST_DIRECTORY") == str(self._directory):
                        found.append(process)
        return found

    def horses(self):
        """Return its work horses, each of which RQ puts in a process group of its own."""
        found = []
        for process in self.processes():
            with suppress(ProcessLookupError):
                if os.getpgid(process.pid) != self.pid:
                    found.append(process)
        return found

    def horse(self, timeout=20):
        """Wait for a work horse, and return it as a `psutil.Process`."""
        return self._wait_until(self.horses, timeout)[0]

    def wait_until_ready(self, count=1, timeout=60):
        """Wait until `count` of its processes take jobs and handle signals."""
        self._wait_until(lambda: not self.running or self._count_ready() >= count, timeout)
        if self.process.returncode:
            raise AssertionError(f"{self} exited with {self.process.returncode}:\n{self.log}")

    def wait_for_log(self, text, timeout=20):
        self._wait_until(lambda: text in self.log, timeout)

    def wait(self, timeout=20):
        """Wait for the parent to exit, and return its exit status."""
        self._wait_until(lambda: not self.running, timeout)
        return self.process.returncode

    def signal(self, signum=SIGTERM):
        """Signal the parent alone, as Docker and Kubernetes do."""
        self.process.send_signal(signum)

    def signal_all(self, signum=SIGTERM):
        """Signal every process, as Heroku and systemd do."""
        send(self.processes(), signum)

    def signal_group(self, signum=SIGINT):
        """Signal the parent's process group, as Ctrl-C does. That leaves out the horses."""
        os.killpg(self.pid, signum)

    def stop(self, timeout=20):
        """Send the parent SIGTERM, and return its exit status."""
        self.signal()
        return self.wait(timeout)

    def kill_horse(self):
        self._kill([self.horse()])

    def kill_parent(self):
        self._kill([self._parent])

    def kill(self):
        """SIGKILL every process, as when the machine is lost."""
        # Again, in case the parent forked in between.
        while processes := self.processes():
            # Stopped first, or one could react to another's death. Children die before their
            # parents, since the kernel wakes a stopped orphan.
            send(processes, SIGSTOP)
            self._kill(processes[::-1])

    def freeze(self):
        """Pause every process, as a suspended machine or a paused container does."""
        self._wait_until(self._freeze_next, timeout=20)

    def thaw(self):
        self.signal_all(SIGCONT)

    def _freeze_next(self):
        awake = []
        for process in self.processes():
            with suppress(psutil.NoSuchProcess):
                if process.status() != psutil.STATUS_STOPPED:
                    awake.append(process)
        send(awake, SIGSTOP)
        return not awake

    def _kill(self, processes):
        send(processes, SIGKILL)
        self._wait_until(lambda: all(map(has_ended, processes)), timeout=20)
        if self._parent in processes:
            self.process.wait()

    def _count_ready(self):
        pids = {process.pid for process in self.processes()}
        keys = self._redis.smembers("rq:workers")
        workers = [self._redis.hmget(key, "pid", "state") for key in keys]
        return sum(state in READY_STATES and int(pid or 0) in pids for pid, state in workers)

    def _wait_until(self, predicate, timeout):
        return wait_until(predicate, timeout, describe=lambda: f"{self} wrote:\n{self.log}")


class Workers:
    """Starts workers for a `Project`, and kills what is left of them on `close`.

    `env` adds environment variables, and `settings` replaces Django settings with JSON values.
    """

    def __init__(self, project):
        self.project = project
        self.started = []

    def __enter__(self):
        return self

    def __exit__(self, *exc_info):
        self.close()

    def close(self):
        for worker in self.started:
            worker.kill()

    def spawn(self, *args, **options):
        """Start any management command in the background, without waiting for it."""
        worker = Worker(self.project, args, **options)
        self.started.append(worker)
        return worker

    def start(self, *args, worker_class=None, pool=None, wait=True, env=None, settings=None):
        """Start `rqworker`, or `rqworker-pool` with `pool` workers, and wait until it is ready.

        `args` are the command's own: queues (by default, "default") and options.
        """
        command = ["rqworker-pool", "--num-workers", pool] if pool else ["rqworker"]
        if worker_class:
            command += ["--worker-class", worker_class]
        # They take a third of the start. On a server they stay, since they may connect to it.
        if self.project.database == "sqlite":
            command += ["--skip-checks"]
        worker = self.spawn(*command, *args, env=env, settings=settings)
        if wait:
            worker.wait_until_ready(pool or 1)
        return worker

    def burst(self, *args, timeout=60, **options):
        """Run a worker until its queues are empty. It takes the arguments of `start`."""
        worker = self.start(*args, "--burst", wait=False, **options)
        if status := worker.wait(timeout):
            raise AssertionError(f"{worker} exited with {status}:\n{worker.log}")
        return worker
