"""Opening the database, and transactions that seal what they write."""

import hmac
import secrets
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, TypeVar

import msgpack
import sqlalchemy as sql

from earwitness.config import DatabaseUrl
from earwitness.errors import StoreError
from earwitness.store import schema
from earwitness.store.backends import Backend, Postgres, Sqlite
from earwitness.store.vault import StoreKeyError, Vault

_ABOUT = schema.about.select()
_FORMAT = sql.select(schema.about.c.format)
_VALUES_PER_QUERY = 5000

T = TypeVar("T")


def batches(values: Sequence[T]) -> Iterator[Sequence[T]]:
    return (values[at : at + _VALUES_PER_QUERY] for at in range(0, len(values), _VALUES_PER_QUERY))


class Transaction:
    def __init__(self, database: "Database", connection: sql.Connection, secret: bytes, generation: int) -> None:
        self.execute = connection.execute
        self.generation = generation
        self._database, self._secret = database, secret

    def digest(self, value: bytes) -> bytes:
        """Stands for `value` in an index. In an encrypted store it tells nothing without the key."""
        return hmac.digest(self._secret, value, "sha256")[:16]

    def put(self, table: sql.Table, rows: Iterable[Mapping[str, Any]]) -> None:
        """Insert rows, whose `content` is anything that msgpack can hold."""
        if sealed := [{**row, "content": self._seal(table, row)} for row in rows]:
            self.execute(table.insert(), sealed)

    def update(self, table: sql.Table, row: Mapping[str, Any]) -> None:
        key = {column.name: row[column.name] for column in table.primary_key}
        self.execute(table.update().filter_by(**key).values({**row, "content": self._seal(table, row)}))

    def get(self, table: sql.Table, *conditions: sql.ColumnElement[bool]) -> list[list[Any]]:
        """Each row as its primary key's values, and then its content."""
        rows = self.execute(sql.select(*table.primary_key, table.c.content).where(*conditions))
        unseal, name = self._database.vault.open, table.name
        try:
            return [[*key, msgpack.unpackb(unseal(content, [name, *key]))] for *key, content in rows]
        except ValueError:
            rows.close()
            raise StoreError(f"the store {self._database.name} is damaged, in its table {name}") from None

    def reseal(self, vault: Vault) -> None:
        """A row at a time, since one may be an hour of audio."""
        for table in schema.WITH_CONTENT:
            columns = list(table.primary_key)
            for key in self.execute(sql.select(*columns)).all() if columns else [()]:
                is_this = [column == value for column, value in zip(columns, key, strict=True)]
                sealed = vault.seal(msgpack.packb(self.get(table, *is_this)[0][-1]), [table.name, *key])
                self.execute(table.update().where(*is_this).values(content=sealed))
        self.execute(schema.about.update().values(is_encrypted=True))

    def _seal(self, table: sql.Table, row: Mapping[str, Any]) -> bytes:
        place = [table.name, *(row[column.name] for column in table.primary_key)]
        return self._database.vault.seal(msgpack.packb(row["content"]), place)


class Database:
    def __init__(self, location: Path | DatabaseUrl, vault: Vault, group: str | None) -> None:
        self.name, self.vault = str(location), vault
        self._backend: Backend = Postgres(location) if isinstance(location, DatabaseUrl) else Sqlite(location, group)
        try:
            self._create_if_new()
            with self.reading():
                self._backend.restrict_access()
        except StoreError:
            self.close()
            raise

    def close(self) -> None:
        self._backend.engine.dispose()

    @contextmanager
    def reading(self) -> Iterator[Transaction]:
        with self._begin(self._backend.begin_reading) as connection:
            yield self._unlock(connection)

    @contextmanager
    def writing(self) -> Iterator[Transaction]:
        """All or nothing, and one writer at a time."""
        with self._begin(self._backend.begin_writing) as connection:
            transaction = self._unlock(connection)
            connection.execute(schema.about.update().values(generation=secrets.randbits(63)))
            yield transaction

    def adopt(self, vault: Vault) -> None:
        """Go on with the key that a transaction has resealed everything with."""
        self.vault = vault
        with self._explaining(), self._backend.engine.connect() as connection:
            _run(connection.execution_options(isolation_level="AUTOCOMMIT"), self._backend.after_encrypting)

    def _create_if_new(self) -> None:
        with self._begin(self._backend.begin_reading) as connection:
            tables = sql.inspect(connection).get_table_names()
            if schema.about.name in tables:
                return self._check_format(connection.execute(_FORMAT).scalar_one())
        if tables:
            raise StoreError(f"{self.name} is some other program's database; name another store")
        with self._begin(self._backend.begin_writing) as connection:
            if not sql.inspect(connection).get_table_names():  # Another process may have been quicker.
                schema.metadata.create_all(connection, checkfirst=False)
                _run(connection, self._backend.after_creating)
                about = {"format": schema.FORMAT, "generation": 0, "is_encrypted": bool(self.vault.key_file)}
                Transaction(self, connection, b"", 0).put(schema.about, [about | {"content": secrets.token_bytes(32)}])
        return None

    def _check_format(self, found: int) -> None:
        if found > schema.FORMAT:
            raise StoreError(
                f"{self.name} has format {found}, and this release reads {schema.FORMAT}; upgrade earwitness"
            )

    def _unlock(self, connection: sql.Connection) -> Transaction:
        """In every transaction, since another process may have upgraded or encrypted the store."""
        about, key_file = connection.execute(_ABOUT).one(), self.vault.key_file
        self._check_format(about.format)
        if about.is_encrypted and not key_file:
            raise StoreKeyError(f"the store {self.name} is encrypted; set store_key in the config to its key file")
        if key_file and not about.is_encrypted:
            raise StoreKeyError(f"the store {self.name} is not encrypted yet; run `earwitness speakers encrypt`")
        try:
            secret = msgpack.unpackb(self.vault.open(about.content, [schema.about.name]))
        except ValueError:
            fault = f"{key_file} is not the key of the store {self.name}"
            raise StoreKeyError(fault if key_file else f"the store {self.name} is damaged") from None
        return Transaction(self, connection, secret, about.generation)

    @contextmanager
    def _begin(self, statements: Sequence[str]) -> Iterator[sql.Connection]:
        with self._explaining(), self._backend.engine.begin() as connection:
            _run(connection, statements)
            yield connection

    @contextmanager
    def _explaining(self) -> Iterator[None]:
        try:
            yield
        except sql.exc.SQLAlchemyError as error:
            cause = str(getattr(error, "orig", error)).partition("\n")[0]  # Later lines may quote a row.
            raise StoreError(f"the store {self.name}: {cause}") from None


def _run(connection: sql.Connection, statements: Sequence[str]) -> None:
    for statement in statements:
        connection.exec_driver_sql(statement)
