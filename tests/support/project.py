"""The Django project of tests/settings.py, with a directory and servers of its own.

with Project("postgresql") as project:
    project.redis.start()
    project.create_tables()
    os.environ.update(project.variables)
    django.setup()
"""

import json
import os
import subprocess
import tempfile
from contextlib import ExitStack, closing, contextmanager
from functools import partial
from pathlib import Path

from tests.support.launcher import Launcher
from tests.support.servers import MariaDB, PostgreSQL, Redis

CHECKOUT = Path(__file__).resolve().parents[2]
# What a project's manage.py runs.
MANAGE = ["-m", "django"]
DATABASE_SERVERS = {"sqlite": None, "postgresql": PostgreSQL, "mariadb": MariaDB}
# Django's set-up reads none of these, so a command can be given them afterwards.
LATE_SETTINGS = {"CONTINUATIONS"}
LATE_VARIABLES = {"PARTITIONS", "PGAPPNAME", "TMPDIR"}
APPS_WITH_TABLES = [
    "admin",
    "auth",
    "contenttypes",
    "django_continuations",
    "django_rq",
    "sessions",
    "testapp",
]


@contextmanager
def text_file(content=""):
    with tempfile.TemporaryFile("w+") as file:
        file.write(content)
        file.seek(0)
        yield file


def run_to_end(start, *, input="", check=True, timeout=120):
    """Give `start` the standard streams, wait for its process, and return a `CompletedProcess`."""
    with text_file(input) as stdin, text_file() as stdout, text_file() as stderr:
        process = start(stdin=stdin, stdout=stdout, stderr=stderr)
        try:
            status = process.wait(timeout)
        finally:
            process.kill()
            process.wait()
        stdout.seek(0)
        stderr.seek(0)
        result = subprocess.CompletedProcess(process.args, status, stdout.read(), stderr.read())
    if check and status != 0:
        raise AssertionError(f"{result.args} exited with {status}:\n{result.stdout}{result.stderr}")
    return result


class Project:
    """Its servers start when asked to, and `close` removes everything.

    Commits wait for the disk only if it is `durable`.
    """

    def __init__(self, database="sqlite", *, durable=False):
        self._cleanup = ExitStack()
        keep = self._cleanup.enter_context
        server = DATABASE_SERVERS[database]
        self.directory = Path(keep(tempfile.TemporaryDirectory(prefix="continuations-")))
        self.database = database
        self.durable = durable
        self.database_server = keep(server(durable=durable)) if server else None
        self.database_port = self.database_server.port if server else ""
        self.redis = keep(Redis())
        launcher = partial(Launcher, cwd=CHECKOUT, libraries=[server.driver] if server else [])
        # Without settings, a library that reads them on import fails there instead of keeping them.
        no_settings = self.environment({"DJANGO_SETTINGS_MODULE": ""})
        self._bare_launcher = keep(closing(launcher(env=no_settings)))
        self._django_launcher = keep(closing(launcher(env=self.environment())))
        self._first_variables = self.variables

    def __enter__(self):
        return self

    def __exit__(self, *exc_info):
        self.close()

    def close(self):
        self._cleanup.close()

    @property
    def variables(self):
        """The environment variables that point tests/settings.py at this project."""
        return {
            "DJANGO_SETTINGS_MODULE": "tests.settings",
            "TEST_DIRECTORY": str(self.directory),
            "TEST_DATABASE": self.database,
            "TEST_DATABASE_PORT": str(self.database_port),
            "TEST_REDIS_PORT": str(self.redis.port),
            "TEST_SQLITE_SYNC": "FULL" if self.durable else "OFF",
        }

    def environment(self, env=None, settings=None):
        """Return a subprocess's environment. `settings` replace the project's, through JSON."""
        return {
            **os.environ,
            **self.variables,
            "PYTHONUNBUFFERED": "1",
            "TEST_SETTINGS": json.dumps(settings or {}),
            **(env or {}),
        }

    def launch(self, args, *, env=None, settings=None, python=None, **streams):
        """Start a management command in a session of its own, and return its process.

        `streams` are open files for `stdin`, `stdout` and `stderr`. The process is forked from a
        launcher, unless `python` names an interpreter to start.
        """
        args, environment = [*MANAGE, *map(str, args)], self.environment(env, settings)
        if python:
            return subprocess.Popen(
                [python, *args], cwd=CHECKOUT, env=environment, start_new_session=True, **streams
            )
        is_set_up_as_usual = (
            LATE_SETTINGS.issuperset(settings or {})
            and LATE_VARIABLES.issuperset(env or {})
            and self.variables == self._first_variables
        )
        launcher = self._django_launcher if is_set_up_as_usual else self._bare_launcher
        return launcher.launch(args, cwd=CHECKOUT, env=environment, **streams)

    def manage(self, *args, env=None, settings=None, input="", check=True, timeout=60):
        """Run a management command in a new process, and return the `CompletedProcess`."""
        start = partial(self.launch, args, env=env, settings=settings)
        return run_to_end(start, input=input, check=check, timeout=timeout)

    def run_python(self, *args, cwd, env):
        """Run another project's script, or `-m` and a module, and return what it printed."""
        return run_to_end(partial(self._bare_launcher.launch, args, cwd=cwd, env=env)).stdout

    def create_databases(self):
        """Start the database server, and give each alias an empty database."""
        if self.database_server:
            self.database_server.start()
            for alias in ("default", "other"):
                self.database_server.execute(f"CREATE DATABASE test_{alias}")

    def create_tables(self):
        """Create the databases and the default one's tables, as pytest-django does in a test."""
        self.create_databases()
        # The test app has no migrations, so it can't depend on those of other apps.
        settings = {"MIGRATION_MODULES": dict.fromkeys(APPS_WITH_TABLES)}
        self.manage("migrate", "--run-syncdb", settings=settings)
