"""A real PostgreSQL, in a temporary folder and on a private socket."""

import os
import shutil
import signal
import subprocess
import tempfile
from pathlib import Path

import psycopg
import pytest

from . import until


def find_programs():
    """The folder of the server's programs. Debian keeps them off PATH."""
    found = [shutil.which("initdb"), *Path("/usr/lib/postgresql").glob("*/bin/initdb")]
    for initdb in filter(None, found):
        return Path(initdb).resolve().parent
    (pytest.fail if os.environ.get("CI") else pytest.skip)("needs PostgreSQL's initdb")


class Postgres:
    """`database` is an entry for Django's DATABASES, and `dsn` is the same for psycopg.

    Each argument is a setting of the server, such as "fsync=on". It is off by default, which
    loses nothing unless the machine itself stops.
    """

    def __init__(self, *config):
        self._programs = find_programs()
        self.folder = Path(tempfile.mkdtemp(prefix="antelope-"))
        self.dsn = f"host={self.folder} user=postgres dbname=postgres port=5433"
        self.database = {
            "ENGINE": "django.db.backends.postgresql",
            "HOST": str(self.folder),
            "PORT": 5433,  # This is only a part of the socket's name.
            "USER": "postgres",
            "NAME": "postgres",
        }
        basics = ["listen_addresses=", f"unix_socket_directories={self.folder}", "port=5433"]
        self._config = [f"--{each}" for each in (*basics, "fsync=off", *config)]
        self._how = {"cwd": self.folder}
        if os.geteuid() == 0:  # PostgreSQL refuses to run as root.
            shutil.chown(self.folder, "nobody")
            self._how["user"] = "nobody"
        options = ["--no-sync", "--auth=trust", "--username=postgres", "--locale=C", "-E", "UTF8"]
        initdb = [self._programs / "initdb", *options, "data"]
        subprocess.run(initdb, check=True, stdout=subprocess.DEVNULL, **self._how)

    def start(self):
        command = [self._programs / "postgres", "-D", "data", *self._config]
        with (self.folder / "log").open("a") as log:
            self.process = subprocess.Popen(command, stdout=log, stderr=log, **self._how)
        until(self._answers)

    def _answers(self):
        assert self.process.poll() is None, (self.folder / "log").read_text()
        try:
            return self.query("SELECT 1")
        except psycopg.OperationalError:
            return False

    def query(self, sql, *values):
        """Runs one statement on a connection of its own, and gives its rows."""
        with psycopg.connect(self.dsn, autocommit=True) as connection:
            cursor = connection.execute(sql, values or None)
            return cursor.fetchall() if cursor.description else []

    def stop(self):
        """Ends every session and stops, without waiting for the clients."""
        self.process.send_signal(signal.SIGINT)
        self.process.wait()

    def restart(self):
        self.stop()
        self.start()

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        self.stop()
        shutil.rmtree(self.folder, ignore_errors=True)
