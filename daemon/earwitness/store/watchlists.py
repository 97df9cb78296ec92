"""Watchlists, and the ids of their members. A list exists while it has any."""

from collections.abc import Sequence

import sqlalchemy as sql

from earwitness.store.database import Transaction, batches
from earwitness.store.records import clean_name, new_id, normal_form
from earwitness.store.schema import lists, members


def member_ids(transaction: Transaction, watchlist: str) -> "sql.Select[str]":
    return sql.select(members.c.speaker).filter_by(watchlist=_digest(transaction, watchlist))


def memberships(transaction: Transaction) -> list[tuple[str, str]]:
    """Each is a list's name and a speaker's id."""
    names = {row[0]: row[-1] for row in transaction.get(lists)}
    return [(names[digest], speaker_id) for digest, speaker_id in transaction.execute(members.select())]


def names_with(transaction: Transaction, speaker_id: str) -> list[str]:
    return sorted(name for _, name in transaction.get(lists, _has_any_of([speaker_id])))


def revisions(transaction: Transaction, names: Sequence[str]) -> dict[str, str | None]:
    found = {row.digest: row.revision for row in transaction.execute(sql.select(lists.c.digest, lists.c.revision))}
    return {name: found.get(_digest(transaction, name)) for name in names}


def add_members(transaction: Transaction, watchlist: str, ids: Sequence[str]) -> list[str]:
    """Return those who were not on it yet."""
    watchlist, fresh = clean_name(watchlist, "watchlist"), []
    for batch in batches(ids):
        listed = member_ids(transaction, watchlist).where(members.c.speaker.in_(batch))
        fresh += sorted(set(batch) - set(transaction.execute(listed).scalars()))
    if fresh:
        digest = _digest(transaction, watchlist)
        if not _revise(transaction, lists.c.digest == digest):
            transaction.put(lists, [{"digest": digest, "revision": new_id(), "content": watchlist}])
        transaction.execute(members.insert(), [{"watchlist": digest, "speaker": each} for each in fresh])
    return fresh


def remove_members(transaction: Transaction, watchlist: str, ids: Sequence[str]) -> None:
    digest = _digest(transaction, watchlist)
    for batch in batches(ids):
        transaction.execute(members.delete().where(members.c.watchlist == digest, members.c.speaker.in_(batch)))
    _revise(transaction, lists.c.digest == digest)
    drop_empty(transaction)


def touch(transaction: Transaction, ids: Sequence[str]) -> None:
    """Have daemons reload the lists that these speakers are on."""
    _revise(transaction, _has_any_of(ids))


def drop_empty(transaction: Transaction) -> None:
    transaction.execute(lists.delete().where(~sql.exists().where(members.c.watchlist == lists.c.digest)))


def _revise(transaction: Transaction, which: sql.ColumnElement[bool]) -> int:
    return transaction.execute(lists.update().where(which).values(revision=new_id())).rowcount


def _digest(transaction: Transaction, watchlist: str) -> bytes:
    return transaction.digest(normal_form(watchlist).encode(errors="backslashreplace"))


def _has_any_of(ids: Sequence[str]) -> sql.ColumnElement[bool]:
    return lists.c.digest.in_(sql.select(members.c.watchlist).where(members.c.speaker.in_(ids)))
