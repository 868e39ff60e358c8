"""Throwaway servers on loopback ports. They work without pytest and without Django.

with PostgreSQL() as server:
    server.start()
    ...
"""

import os
import pwd
import secrets
import shutil
import signal
import socket
import subprocess
import tempfile
from contextlib import closing, suppress
from pathlib import Path

import redis
from redis.backoff import NoBackoff
from redis.retry import Retry

from tests.support.programs import find_program
from tests.support.waiting import wait_until

HOST = "127.0.0.1"
# Below the kernel's range for outgoing connections, which could take a stopped server's port.
PORTS = range(20_000, 32_000)


def claim_port():
    """Return a free TCP port that no other test run takes while this process lives."""
    while True:
        port = secrets.choice(PORTS)
        with socket.socket() as tcp, socket.socket(type=socket.SOCK_DGRAM) as udp:
            try:
                tcp.bind((HOST, port))
                udp.bind((HOST, port))
            except OSError:
                continue
            # The UDP port of the same number stays bound, as the claim.
            udp.detach()
            return port


def unprivileged():
    """Return the arguments for `Popen` that drop root, as which the databases refuse to run."""
    if os.geteuid() != 0:
        return {}
    nobody = pwd.getpwnam("nobody")
    return {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": []}


class Server:
    """Has its port from the outset, listens between `start` and `stop`, and ends with `close`."""

    stop_signal = signal.SIGTERM

    def __init__(self):
        self.port = claim_port()
        self.directory = None
        self.process = None

    def __enter__(self):
        return self

    def __exit__(self, *exc_info):
        self.close()

    def setup(self):
        """Fill the new directory, before the first start."""

    def command(self):
        raise NotImplementedError

    def answers(self):
        with socket.socket() as probe:
            return probe.connect_ex((HOST, self.port)) == 0

    @property
    def log(self):
        return (self.directory / "server.log").read_text(errors="replace")

    def start(self):
        """Start the server unless it is running, and wait until it answers."""
        if self.process and self.process.poll() is None:
            return
        if self.directory is None:
            self.directory = Path(tempfile.mkdtemp(prefix=f"{type(self).__name__.lower()}-"))
            if owner := unprivileged():
                os.chown(self.directory, owner["user"], owner["group"])
            self.setup()
        self.process = self._spawn(self.command())
        wait_until(self._is_ready, timeout=60, describe=lambda: self.log)

    def stop(self):
        if self.process:
            self.process.send_signal(self.stop_signal)
            # A frozen server acts on the signal only once it is thawed.
            self.process.send_signal(signal.SIGCONT)
            self.process.wait(timeout=60)
            self.process = None

    def restart(self):
        self.stop()
        self.start()

    def close(self):
        """Stop the server and delete its files."""
        self.stop()
        if self.directory:
            shutil.rmtree(self.directory)
            self.directory = None

    def _is_ready(self):
        if self.process.poll() is not None:
            raise RuntimeError(f"{type(self).__name__} exited while starting:\n{self.log}")
        return self.answers()

    def _run(self, command):
        if self._spawn(command).wait() != 0:
            raise RuntimeError(f"{command[0]} failed:\n{self.log}")

    def _spawn(self, command):
        with (self.directory / "server.log").open("ab") as log:
            return subprocess.Popen(
                command,
                cwd=self.directory,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                **unprivileged(),
            )


class Redis(Server):
    """Keeps nothing on disk, so it restarts empty unless `client.save()` came first."""

    # It has nothing to save, and SIGTERM would wait for its next tick.
    stop_signal = signal.SIGKILL

    def __init__(self):
        super().__init__()
        self.client = redis.Redis(HOST, self.port, retry=Retry(NoBackoff(), 0))

    def command(self):
        program = find_program("redis-server", "valkey-server", install="Redis (redis-server)")
        return [program, "--bind", HOST, "--port", str(self.port), "--save", ""]

    def answers(self):
        with suppress(redis.ConnectionError):
            return self.client.ping()

    def flush(self):
        self.client.flushall()

    def stop(self):
        self.client.connection_pool.disconnect()
        super().stop()


class PostgreSQL(Server):
    """Trusts the user `postgres`. Commits wait for the disk only if it is `durable`."""

    driver = "psycopg"
    # The fast shutdown, which doesn't wait for clients to leave.
    stop_signal = signal.SIGINT

    def __init__(self, *, durable=False):
        super().__init__()
        self.durable = durable

    def setup(self):
        options = ["--auth=trust", "--username=postgres", "--encoding=UTF8", "--locale=C"]
        self._run([self._program("initdb"), *options, "--no-sync", "data"])

    def command(self):
        return [
            self._program("postgres"),
            *("-D", "data", "-h", HOST, "-p", str(self.port)),
            "--unix_socket_directories=",
            f"--fsync={'on' if self.durable else 'off'}",
        ]

    def answers(self):
        import psycopg

        with suppress(psycopg.OperationalError):
            return self.execute("SELECT 1")

    def execute(self, sql):
        """Run one statement on a connection of its own, and return its rows."""
        import psycopg

        with psycopg.connect(host=HOST, port=self.port, user="postgres", autocommit=True) as db:
            cursor = db.execute(sql)
            return cursor.fetchall() if cursor.description else []

    def drop_connections(self):
        """End every client's connection, as a failover does."""
        self.execute(
            "SELECT pg_terminate_backend(pid, 5000) FROM pg_stat_activity"
            " WHERE backend_type = 'client backend' AND pid <> pg_backend_pid()"
        )

    def _program(self, name):
        return find_program(name, install="PostgreSQL (postgresql)")


class MariaDB(Server):
    """Lets in `root` with no password. Commits wait for the disk only if it is `durable`."""

    driver = "MySQLdb"

    def __init__(self, *, durable=False):
        super().__init__()
        self.durable = durable

    def setup(self):
        options = ["--auth-root-authentication-method=normal", "--skip-test-db"]
        self._run([*self._program("mariadb-install-db"), *options])

    def command(self):
        return [
            *self._program("mariadbd"),
            f"--bind-address={HOST}",
            f"--port={self.port}",
            f"--socket={self.directory}/socket",
            "--character-set-server=utf8mb4",
            # The default of MariaDB's own packages, where a bare server has latin1.
            "--collation-server=utf8mb4_general_ci",
        ]

    def answers(self):
        import MySQLdb

        with suppress(MySQLdb.OperationalError):
            return self.execute("SELECT 1")

    def execute(self, sql):
        """Run one statement on a connection of its own, and return its rows."""
        import MySQLdb

        with closing(MySQLdb.connect(host=HOST, port=self.port, user="root")) as db:
            cursor = db.cursor()
            cursor.execute(sql)
            return list(cursor.fetchall())

    def drop_connections(self):
        """End every client's connection, as a failover does."""
        self.execute("KILL CONNECTION USER root")

    def _program(self, name):
        command = [
            find_program(name, install="MariaDB (mariadb-server)"),
            "--no-defaults",
            f"--datadir={self.directory}/data",
            # A server that starts deletes the temporary tables it finds, even another server's.
            f"--tmpdir={self.directory}",
            "--innodb-log-file-size=16M",
        ]
        if not self.durable:
            command += ["--innodb-flush-log-at-trx-commit=2", "--debug-no-sync"]
        return command


class PgBouncer(Server):
    """Pools a PostgreSQL server in transaction mode."""

    # It has nothing to save, and since 1.23 SIGTERM waits for clients to leave.
    stop_signal = signal.SIGKILL

    def __init__(self, postgresql):
        super().__init__()
        self.postgresql = postgresql

    def setup(self):
        config = self.directory / "pgbouncer.ini"
        config.write_text(
            "[databases]\n"
            f"* = host={HOST} port={self.postgresql.port} user=postgres\n"
            "[pgbouncer]\n"
            f"listen_addr = {HOST}\n"
            f"listen_port = {self.port}\n"
            "unix_socket_dir =\n"
            "auth_type = any\n"
            "pool_mode = transaction\n"
            # Hand connections round, so that code which leans on a session fails early.
            "server_round_robin = 1\n"
        )
        config.chmod(0o644)

    def command(self):
        return [find_program("pgbouncer", install="PgBouncer (pgbouncer)"), "pgbouncer.ini"]
