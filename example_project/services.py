"""The processes behind the demo: Redis, workers and the web server."""

import shutil
import signal
import socket
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

HERE = Path(__file__).resolve().parent
HOST = "127.0.0.1"
MANAGE = [sys.executable, str(HERE / "manage.py")]
POLL_SECONDS = 0.1
GRACE_SECONDS = 10


class Service:
    """A process that runs in ``directory`` and writes its log there."""

    def __init__(self, name: str, command: list[str], directory: Path) -> None:
        self.name = name
        self._command = command
        self._log = directory / f"{name}.log"

    def start(self) -> None:
        with self._log.open("ab") as log, _deaf_to_ctrl_c():
            self._process = subprocess.Popen(
                self._command,
                cwd=self._log.parent,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
            )

    @property
    def pid(self) -> int:
        return self._process.pid

    def terminate(self) -> None:
        self._process.terminate()

    def wait(self) -> None:
        """Give it a grace period to end in, and then kill it, as a platform does."""
        try:
            self._process.wait(GRACE_SECONDS)
        except subprocess.TimeoutExpired:
            self._process.kill()
            self._process.wait()

    def keep_running(self) -> bool:
        """Start it again if a signal has ended it, as a platform does, and tell whether so."""
        status = self._process.poll()
        if status is None:
            return False
        if status > 0:
            # An error of its own would only come again.
            self.check()
        self.start()
        return True

    def check(self) -> None:
        """End the demo if the process has ended."""
        if self._process.poll() is not None:
            sys.exit(f"{self.name} has stopped. Its log:\n{self._log.read_text(errors='replace')}")

    def wait_for_port(self, port: int) -> None:
        while True:
            self.check()
            with socket.socket() as probe:
                if probe.connect_ex((HOST, port)) == 0:
                    return
            time.sleep(POLL_SECONDS)


@contextmanager
def running(*services: Service) -> Iterator[None]:
    started = []
    try:
        for service in services:
            service.start()
            started.append(service)
        yield
    finally:
        stop(started)


def stop(services: list[Service]) -> None:
    # All at once, or one worker would take over the job that another has just let go of.
    for service in services:
        service.terminate()
    for service in services:
        service.wait()


def redis(port: int, directory: Path) -> Service:
    for name in ("redis-server", "valkey-server"):
        if program := shutil.which(name):
            command = [program, "--bind", HOST, "--port", str(port), "--save", ""]
            return Service(name, command, directory)
    return Service("fakeredis", [sys.executable, str(HERE / "fake_redis.py"), str(port)], directory)


def worker(number: int, directory: Path) -> Service:
    return Service(f"worker-{number}", [*MANAGE, "rqworker"], directory)


def web_server(port: int, directory: Path) -> Service:
    return Service("runserver", [*MANAGE, "runserver", "--noreload", f"{HOST}:{port}"], directory)


def free_port() -> int:
    with socket.create_server((HOST, 0)) as listener:
        return int(listener.getsockname()[1])


@contextmanager
def _deaf_to_ctrl_c() -> Iterator[None]:
    """Children inherit this, so the demo can stop its workers before their Redis."""
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
    try:
        yield
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)
