"""The demo, run as a terminal runs it."""

import json
import os
import re
import shlex
import signal
import sqlite3
import subprocess
import sys
from contextlib import closing, suppress

import psutil

from tests.support.project import CHECKOUT
from tests.support.waiting import wait_until

EXAMPLE = CHECKOUT / "example_project"
# Enough for a deploy to come in the middle of the backfill, on a busy machine.
ORDERS = 2000
FEWEST_ORDERS = 1000
MANAGE = r"(env .*manage\.py'?) "


class Demo:
    """`programs` maps the only names on its PATH to their files."""

    def __init__(self, project, directory, *, programs=None, orders=FEWEST_ORDERS):
        self._project = project
        self.temporary, path = directory / "tmp", directory / "bin"
        self.temporary.mkdir(parents=True)
        path.mkdir()
        for name, file in (programs or {}).items():
            (path / name).symlink_to(file)
        self._log = directory / "output"
        with self._log.open("wb") as log:
            self.process = subprocess.Popen(
                [sys.executable, "example_project/demo.py", "--orders", str(orders)],
                cwd=CHECKOUT,
                env={**os.environ, "PATH": str(path), "TMPDIR": str(self.temporary)},
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )

    @property
    def output(self):
        return self._log.read_text(errors="replace")

    def wait_for(self, pattern):
        """Wait until it prints something, and return the pattern's last group or whole match."""
        wait_until(
            lambda: re.search(pattern, self.output) or self.process.poll() is not None,
            timeout=120,
            describe=lambda: self.output,
            interval=0.05,
        )
        match = re.search(pattern, self.output)
        assert match, f"The demo ended without printing {pattern!r}:\n{self.output}"
        return match[match.lastindex or 0]

    def manage(self, *args):
        """Run a command the way that the demo says to."""
        command = shlex.split(self.wait_for(MANAGE))
        return subprocess.check_output([*command, *args], text=True)

    def show(self, job_id):
        """Describe a job by the same command, but without the start of an interpreter."""
        _, *variables, _, script = shlex.split(self.wait_for(MANAGE))
        env = os.environ | dict(variable.split("=", 1) for variable in variables)
        args = ["continuations", "show", job_id, "--json"]
        return json.loads(self._project.run_python(script, *args, cwd=CHECKOUT, env=env))

    def query(self, sql):
        (file,) = self.temporary.glob("*/shop.sqlite3")
        with closing(sqlite3.connect(file)) as database:
            return database.execute(sql).fetchall()

    def processes(self):
        """Return the live processes of its session."""
        found = []
        for process in psutil.process_iter():
            with suppress(OSError, psutil.Error):
                in_session = os.getsid(process.pid) == self.process.pid
                if in_session and process.status() != psutil.STATUS_ZOMBIE:
                    found.append(process)
        return found

    def press_ctrl_c(self):
        os.killpg(self.process.pid, signal.SIGINT)

    def assert_ends_cleanly(self, status=0):
        assert self.process.wait(timeout=60) == status, self.output
        assert self.processes() == []
        assert list(self.temporary.iterdir()) == []
        assert "Traceback" not in self.output

    def kill(self):
        for process in self.processes():
            with suppress(psutil.NoSuchProcess):
                process.kill()
        self.process.wait()
