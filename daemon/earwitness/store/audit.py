"""The audit log, which knows a speaker by a random id alone."""

import os
import socket
import time
from collections.abc import Sequence

import sqlalchemy as sql

from earwitness.store.database import Transaction
from earwitness.store.records import Action, AuditEntry
from earwitness.store.schema import audit

ENTRIES_KEPT = 1_000_000
_COLUMNS = (audit.c.time, audit.c.action, audit.c.speaker_id, audit.c.actor)


def log(transaction: Transaction, action: Action, ids: Sequence[str | None]) -> None:
    """The actor is a number, since a login name is often a speaker's name too."""
    if ids:
        actor = f"{os.environ.get('SUDO_UID', os.getuid())}@{socket.gethostname()}"
        entry = {"time": time.time(), "action": action, "actor": actor}
        transaction.execute(audit.insert(), [{**entry, "speaker_id": each} for each in ids])
        newest = sql.select(sql.func.max(audit.c.number)).scalar_subquery()
        transaction.execute(audit.delete().where(audit.c.number <= newest - ENTRIES_KEPT))


def read(transaction: Transaction, speaker_id: str | None, last: int | None) -> list[AuditEntry]:
    """Oldest first, and without names."""
    query = sql.select(*_COLUMNS).order_by(audit.c.time.desc(), audit.c.number.desc()).limit(last)
    found = transaction.execute(query.filter_by(speaker_id=speaker_id) if speaker_id else query).all()
    return [AuditEntry(*entry) for entry in reversed(found)]


def merge(transaction: Transaction, history: Sequence[AuditEntry]) -> None:
    """Add those of another store's entries that are not here yet."""
    known = set(map(tuple, transaction.execute(sql.select(*_COLUMNS)))) if history else set()
    entries = [{column.name: getattr(entry, column.name) for column in _COLUMNS} for entry in history]
    if fresh := [entry for entry in entries if tuple(entry.values()) not in known]:
        transaction.execute(audit.insert(), fresh)
