"""Runs Python programs by forking a process that has already imported the libraries.

Importing Django, RQ and the models is most of a worker's start. A launcher whose environment names
a settings module also sets Django up. One without leaves that, and this package, to each program.
As under `python`, a program is a real process with its own session, environment, signals and exit
status.
"""

import gc
import json
import os
import runpy
import signal
import socket
import subprocess
import sys
import tempfile
from contextlib import suppress
from importlib import import_module
from multiprocessing.connection import Connection, Pipe

import django
from django.conf import settings

LIBRARIES = [
    "django.contrib.admin.apps",
    "django.contrib.admin.views.decorators",
    "django.contrib.auth.apps",
    "django.contrib.contenttypes.apps",
    "django.contrib.staticfiles.apps",
    "django.core.management.commands.migrate",
    "django.db.backends.sqlite3.base",
    "django.db.models.sql.compiler",
    "django.template.defaulttags",
    "django.template.loader_tags",
    "django.views.debug",
    "encodings.idna",
    "rq.cron",
    "rq.worker_pool",
    "tqdm",
]


class Launcher:
    """Starts on first use, and ends with `close` or with the process that started it."""

    def __init__(self, *, cwd, env, libraries=()):
        self._command = [sys.executable, "-m", __name__, *LIBRARIES, *libraries]
        self._cwd = cwd
        self._env = env
        self._process = None

    def launch(self, args, *, cwd, env, stdin, stdout, stderr):
        """Start `python SCRIPT ...` or `python -m MODULE ...` in a new session, on open files."""
        if self._process is None:
            self._start()
        ours, theirs = Pipe()
        with theirs:
            files = [file.fileno() for file in (theirs, stdin, stdout, stderr)]
            socket.send_fds(self._requests, [b"."], files)
        return LaunchedProcess(ours, [*map(str, args)], cwd, env)

    def close(self):
        if self._process:
            self._requests.close()
            self._process.kill()
            self._process.wait()
            self._process = None

    def _start(self):
        self._requests, theirs = socket.socketpair()
        with theirs:
            self._process = subprocess.Popen(
                self._command,
                cwd=self._cwd,
                env=self._env,
                stdin=theirs,
                stdout=subprocess.DEVNULL,
                start_new_session=True,
            )


class LaunchedProcess:
    """The part of `subprocess.Popen` that the tests use."""

    def __init__(self, channel, args, cwd, env):
        self.args = args
        self.returncode = None
        self._channel = channel
        self.pid = channel.recv()
        channel.send((args, cwd, env))

    def poll(self):
        with suppress(subprocess.TimeoutExpired):
            return self.wait(timeout=0)

    def wait(self, timeout=None):
        if self.returncode is None:
            if not self._channel.poll(timeout):
                raise subprocess.TimeoutExpired(self.args, timeout)
            with self._channel:
                self.returncode = self._channel.recv()
        return self.returncode

    def send_signal(self, signum):
        if self.poll() is None:
            with suppress(ProcessLookupError):
                os.kill(self.pid, signum)

    def kill(self):
        self.send_signal(signal.SIGKILL)


def fork_for_each_request():
    """Return a request's channel and standard streams, in a new process for each request."""
    with socket.socket(fileno=os.dup(sys.stdin.fileno())) as requests:
        while files := socket.recv_fds(requests, 1, 4)[1]:
            if os.fork() == 0:
                return Connection(files[0]), files[1:]
            for file in files:
                os.close(file)
            with suppress(ChildProcessError):
                while os.waitpid(-1, os.WNOHANG)[0]:
                    pass
    sys.exit()


def fork_and_report_exit(channel):
    """Return in a new process. This one stays behind to tell the test how that one ended."""
    if pid := os.fork():
        _, status = os.waitpid(pid, 0)
        with suppress(OSError):
            channel.send(os.waitstatus_to_exitcode(status))
        os._exit(0)


def set_path(own_directory):
    """Begin `sys.path` as a new interpreter would."""
    first = [] if os.getenv("PYTHONSAFEPATH") else [own_directory]
    sys.path[:1] = [*first, *filter(None, os.getenv("PYTHONPATH", "").split(os.pathsep))]


def run_as_main(args):
    if args[0] == "-m":
        sys.argv[:] = args[1:]
        set_path(os.getcwd())
        runpy.run_module(args[1], run_name="__main__", alter_sys=True)
    else:
        script = os.path.abspath(args[0])
        sys.argv[:] = args
        set_path(os.path.dirname(script))
        runpy.run_path(script, run_name="__main__")


def take_environment(env):
    os.environ.clear()
    os.environ.update(env)
    tempfile.tempdir = None
    if settings.configured:
        for name, value in json.loads(env["TEST_SETTINGS"]).items():
            setattr(settings, name, value)


def main():
    gc.disable()
    for library in sys.argv[1:]:
        import_module(library)
    if os.environ["DJANGO_SETTINGS_MODULE"]:
        django.setup()
    # Otherwise each program's garbage collector would visit, and so copy, the shared memory.
    gc.freeze()
    gc.enable()

    channel, streams = fork_for_each_request()
    for number, stream in enumerate(streams):
        os.dup2(stream, number)
        os.close(stream)
    fork_and_report_exit(channel)

    os.setsid()
    with channel:
        channel.send(os.getpid())
        args, cwd, env = channel.recv()
    os.chdir(cwd)
    take_environment(env)
    run_as_main(args)


if __name__ == "__main__":
    main()
