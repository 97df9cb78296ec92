"""A private PostgreSQL on loopback."""

import itertools
import os
import shutil
import signal
import socket
import subprocess
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

import psycopg
import pytest

PASSWORD = "s3same-0pen"


def _programs():
    """Debian keeps them off the PATH."""
    found = shutil.which("initdb") or max(Path("/usr/lib/postgresql").glob("*/bin/initdb"), default=None)
    return Path(found or pytest.skip("PostgreSQL is not installed")).resolve().parent


class Postgres:
    def __init__(self, folder):
        self._programs, self._server, self._numbers = _programs(), None, itertools.count()
        self.data, self._log = folder / "data", folder / "log"
        self._options = {"cwd": folder, "stdout": subprocess.DEVNULL}
        if os.geteuid() == 0:  # It refuses to run as root.
            shutil.chown(folder, "postgres")
            self._options["user"] = "postgres"
        with socket.create_server(("127.0.0.1", 0)) as probe:
            self.port = probe.getsockname()[1]
        (folder / "password").write_text(PASSWORD)
        (folder / "password").chmod(0o644)
        arguments = ["-U", "earwitness", "-A", "scram-sha-256", "--pwfile=password", "-E", "UTF8", "--no-locale", "-N"]
        subprocess.run([self._programs / "initdb", *arguments, self.data], check=True, **self._options)

    def url(self, database="postgres"):
        return f"postgresql://earwitness:{PASSWORD}@127.0.0.1:{self.port}/{database}"

    def new_database(self):
        """The URL of an empty one."""
        name = f"speakers_{next(self._numbers)}"
        with psycopg.connect(self.url(), autocommit=True) as connection:
            connection.execute(f"CREATE DATABASE {name}")
        return self.url(name)

    def start(self):
        # Without fsync, commits survive the server's death, if not the machine's.
        arguments = ["-D", self.data, "-h", "127.0.0.1", "-p", str(self.port), "-k", "", "-F"]
        with self._log.open("a") as log:
            self._server = subprocess.Popen([self._programs / "postgres", *arguments], stderr=log, **self._options)
        deadline = time.monotonic() + 60
        while self._server.poll() is None and time.monotonic() < deadline:
            try:
                return psycopg.connect(self.url()).close()
            except psycopg.OperationalError:
                time.sleep(0.05)
        raise AssertionError(f"PostgreSQL did not start:\n{self._log.read_text()}")

    def stop(self):
        """As a crash would: no checkpoint, and every connection is cut."""
        if self._server is not None:
            self._server.send_signal(signal.SIGQUIT)
            self._server.wait()


@contextmanager
def postgres():
    # Not pytest's tmp_path, which the server's user cannot reach.
    with tempfile.TemporaryDirectory() as folder:
        server = Postgres(Path(folder))
        try:
            server.start()
            yield server
        finally:
            server.stop()
