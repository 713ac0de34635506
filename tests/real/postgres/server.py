"""A private PostgreSQL server, and PgBouncer before it, on loopback and in a temporary folder.

with Server() as server:
    url = server.new_database()
"""

import itertools
import os
import pwd
import secrets
import shutil
import signal
import socket
import subprocess
import tempfile
import time
from pathlib import Path

import psycopg

USER = "tester"


def program(name):
    """Debian keeps the server's programs off the PATH."""
    versions = sorted(Path("/usr/lib/postgresql").glob("*/bin"), key=lambda p: float(p.parent.name))
    path = os.pathsep.join([*map(str, reversed(versions)), os.environ["PATH"], "/usr/sbin"])
    found = shutil.which(name, path=path)
    if found is None:
        raise RuntimeError(f"{name} is not installed: `make test-postgres` installs it")
    return found


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


class _Daemon:
    def __init__(self, parent=None):
        self.folder = Path(tempfile.mkdtemp(prefix="lifecycle-postgres-", dir=parent))
        self.port = free_port()
        self.process = None
        self._identity = {}
        if os.geteuid() == 0:  # neither program will run as root
            nobody = pwd.getpwnam("nobody")
            self._identity = {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": []}
            os.chown(self.folder, nobody.pw_uid, nobody.pw_gid)

    def __enter__(self):
        try:
            self.start()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        self.stop(immediate=True)
        shutil.rmtree(self.folder)

    def _spawn(self, *command):
        with open(self.folder / "log", "ab") as log:
            return subprocess.Popen(
                command, stdout=log, stderr=log, cwd=self.folder, **self._identity
            )

    def _failure(self):
        return RuntimeError((self.folder / "log").read_text()[-4000:])

    def _await(self, url):
        deadline = time.monotonic() + 120
        while self.process.poll() is None and time.monotonic() < deadline:
            try:
                psycopg.connect(url).close()
                return
            except psycopg.OperationalError:
                time.sleep(0.05)
        raise self._failure()

    def _end(self, signal_number):
        if self.process is not None:
            self.process.send_signal(signal_number)
            self.process.wait(120)
            self.process = None


class Server(_Daemon):
    """Has PostgreSQL's default durability. *settings* are its own, such as max_wal_size="32MB"."""

    def __init__(self, parent=None, *, initdb=(), **settings):
        super().__init__(parent)
        self.password = secrets.token_hex(8)
        self._initdb = initdb
        self._settings = {"listen_addresses": "127.0.0.1", "unix_socket_directories": ""} | settings
        self._numbers = itertools.count(1)

    def url(self, database="postgres"):
        return f"postgresql://{USER}:{self.password}@127.0.0.1:{self.port}/{database}"

    def new_database(self):
        """Return the URL of a new, empty database."""
        name = f"db{next(self._numbers)}"
        execute(self.url(), f"CREATE DATABASE {name}")
        return self.url(name)

    def start(self):
        data = self.folder / "data"
        if not data.exists():
            (self.folder / "password").write_text(self.password)
            (self.folder / "password").chmod(0o644)  # the folder is private
            options = ["--auth=scram-sha-256", "--pwfile=password", "--encoding=UTF8", "--no-sync"]
            command = [program("initdb"), "-D", data, "-U", USER, "--locale=C", *options]
            if self._spawn(*command, *self._initdb).wait():
                raise self._failure()
        settings = [f"--{name}={value}" for name, value in self._settings.items()]
        self.process = self._spawn(program("postgres"), "-D", data, "-p", str(self.port), *settings)
        self._await(self.url())

    def stop(self, *, immediate=False):
        """An immediate stop is a crash: the next start has to recover from the write-ahead log."""
        self._end(signal.SIGQUIT if immediate else signal.SIGINT)


class Bouncer(_Daemon):
    """PgBouncer in transaction mode, which passes consecutive statements to different sessions."""

    def __init__(self, server):
        super().__init__()
        self._server = server

    def url(self, direct):
        return direct.replace(f":{self._server.port}/", f":{self.port}/")

    def start(self):
        files = {
            "users": f'"{USER}" "{self._server.password}"\n',
            "pgbouncer.ini": (
                f"[databases]\n* = host=127.0.0.1 port={self._server.port}\n"
                f"[pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {self.port}\n"
                "unix_socket_dir =\nauth_type = scram-sha-256\nauth_file = users\n"
                "pool_mode = transaction\ndefault_pool_size = 3\nmin_pool_size = 2\n"
                "server_round_robin = 1\nserver_reset_query_always = 1\nserver_login_retry = 1\n"
            ),
        }
        for name, text in files.items():
            (self.folder / name).write_text(text)
            (self.folder / name).chmod(0o644)
        self.process = self._spawn(program("pgbouncer"), "pgbouncer.ini")
        self._await(self.url(self._server.url()))

    def stop(self, *, immediate=True):
        self._end(signal.SIGKILL)


def execute(url, statement, values=None):
    """Run one statement as the superuser, and return its rows if it has any."""
    with psycopg.connect(url, autocommit=True) as connection:
        cursor = connection.execute(statement, values)
        return cursor.fetchall() if cursor.description else None
