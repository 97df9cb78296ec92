"""The little that differs between SQLite and PostgreSQL."""

import grp
import os
import shutil
import sqlite3
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Protocol

import sqlalchemy as sql

from earwitness.config import DatabaseUrl
from earwitness.errors import StoreError
from earwitness.outputs import make_private_folder
from earwitness.store import schema

LOCK_TIMEOUT_S = 20


class Backend(Protocol):
    engine: sql.Engine
    begin_reading: Sequence[str]
    """Statements after which reads see one snapshot."""
    begin_writing: Sequence[str]
    """Statements after which no other transaction writes."""
    after_creating: Sequence[str]
    after_encrypting: Sequence[str]
    """These alone run outside a transaction."""

    def restrict_access(self) -> None: ...


class _Connection(sqlite3.Connection):
    file_id: int | None


def _file_id(path: Path) -> int | None:
    with suppress(OSError):
        return path.stat().st_ino
    return None


class Sqlite:
    begin_reading: Sequence[str] = ("BEGIN",)
    begin_writing: Sequence[str] = ("BEGIN IMMEDIATE",)
    after_creating: Sequence[str] = ()
    after_encrypting: Sequence[str] = ()

    def __init__(self, path: Path, group: str | None) -> None:
        self._path, self._group = path, group
        try:
            if not path.parent.exists():
                make_private_folder(path.parent)
                if group:
                    shutil.chown(path.parent, group=group)
                    path.parent.chmod(0o2770)  # Journals inherit the group, so any member can recover from a crash.
            # Closing a file that is already open in this process would drop SQLite's locks on it.
            with suppress(FileExistsError):
                os.close(os.open(path.resolve(), os.O_CREAT | os.O_EXCL | os.O_WRONLY, 0o600))
            if not path.is_file():
                raise StoreError(f"cannot open the store {path}: it is not a file")
            if not os.access(path, os.R_OK):
                raise StoreError(f"cannot open the store {path}: permission denied")
        except OSError as error:
            raise StoreError(f"cannot open the store {path}: {error.strerror}") from None
        self.engine = sql.create_engine(
            "sqlite://", creator=self._connect, poolclass=sql.QueuePool, max_overflow=-1, hide_parameters=True
        )
        sql.event.listen(self.engine, "checkout", self._check_file)

    def _connect(self) -> _Connection:
        """The journal stays SQLite's default one, since a write-ahead log would keep removed speakers."""
        file_id = _file_id(self._path)
        connection = sqlite3.connect(
            f"{self._path.absolute().as_uri()}?mode=rw",  # A file that SQLite made would not be private.
            LOCK_TIMEOUT_S,
            isolation_level=None,  # Transactions are begun by hand, so that reads get one too.
            check_same_thread=False,
            factory=_Connection,
            uri=True,
        )
        connection.file_id = file_id
        connection.execute(f"PRAGMA page_size = {schema.SQLITE_PAGE_BYTES}")
        for setting in ("foreign_keys = ON", "secure_delete = ON", "temp_store = MEMORY", "synchronous = EXTRA"):
            connection.execute(f"PRAGMA {setting}")
        return connection

    def _check_file(self, connection: _Connection, *_: object) -> None:
        """Once a backup is moved into place, a connection would go on reading the deleted file for ever."""
        if connection.file_id != _file_id(self._path):
            raise sql.exc.DisconnectionError

    def restrict_access(self) -> None:
        """The group gets the owner's rights and others get none, also on a file that was copied into place."""
        try:
            status = self._path.stat()
            if os.geteuid() in (0, status.st_uid):
                owners = status.st_mode & 0o600
                if self._group and grp.getgrnam(self._group).gr_gid != status.st_gid:
                    shutil.chown(self._path, group=self._group)
                if status.st_mode & 0o777 != (mode := owners | owners >> 3 if self._group else owners):
                    self._path.chmod(mode)
        except OSError as error:
            whose = f"open to the group {self._group!r}" if self._group else "private"
            raise StoreError(f"cannot make the store {self._path} {whose}: {error.strerror}") from None


class Postgres:
    begin_reading: Sequence[str] = ("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ READ ONLY",)
    begin_writing: Sequence[str] = (
        "SET TRANSACTION ISOLATION LEVEL READ COMMITTED",
        f"SET LOCAL lock_timeout = '{LOCK_TIMEOUT_S}s'",
        "SET LOCAL idle_in_transaction_session_timeout = '60s'",  # A machine that vanishes must not keep the lock.
        "SELECT pg_advisory_xact_lock(hashtext('earwitness'))",
    )
    # The planner's statistics would keep samples of what was removed.
    after_creating: Sequence[str] = tuple(
        f"ALTER TABLE {column.table.name} ALTER {column.name} SET STATISTICS 0"
        for column in (schema.name_index.c.digest, *(table.c.content for table in schema.WITH_CONTENT))
    )
    after_encrypting: Sequence[str] = tuple(f"VACUUM FULL {table.name}" for table in schema.WITH_CONTENT)

    def __init__(self, location: DatabaseUrl) -> None:
        url = sql.make_url(location.reveal()).set(drivername="postgresql+psycopg")
        defaults = {
            "application_name": "earwitness",
            "client_encoding": "utf8",
            "connect_timeout": "3",
            "keepalives_idle": "5",
            "keepalives_interval": "2",
            "tcp_user_timeout": "10000",
        }
        url = url.set(query={**defaults, **url.query})
        try:
            self.engine = sql.create_engine(url, pool_pre_ping=True, max_overflow=-1, hide_parameters=True)
        except ImportError:
            raise StoreError(
                "PostgreSQL needs psycopg; install earwitness with its extra [postgres] or [all]"
            ) from None
        except sql.exc.ArgumentError:
            raise StoreError(f"the store {location}: the hosts and ports after the ? do not pair up") from None

    def restrict_access(self) -> None:
        """The server's roles do that."""
