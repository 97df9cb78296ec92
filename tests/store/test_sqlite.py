import grp
import os
import random
import re
import resource
import sqlite3
from contextlib import closing, contextmanager
from dataclasses import replace

import pytest

from earwitness.errors import StoreError
from earwitness.store import rows
from earwitness.store.database import Database
from earwitness.store.exchange import export_speakers, import_speakers
from earwitness.store.records import Speaker
from earwitness.store.vault import Vault
from support.stores import bytes_in, contents, marks_of, new_key, save


def run_sql(path, statement):
    with closing(sqlite3.connect(path)) as connection, connection:
        return connection.execute(statement).fetchall()


def test_removal_leaves_no_trace(opened, path):
    store, chance = opened(path), random.Random(1)
    names = [f"person-{chance.getrandbits(64):x}" for _ in range(30)]
    for name in names:
        save(store, name, consent=f"signed by {name}")
    store.set_vpa({name: {f"setting of {name}": 3} for name in names})
    store.add_to_watchlist("staff", names)
    chance.shuffle(names)
    kept, gone = names[:10], names[10:]
    for at in range(0, len(gone), 10):
        store.remove(*gone[at : at + 10])
    store.opt_out(opted_out := kept.pop())
    found = bytes_in(path.parent)
    assert all(name.encode() in found for name in kept)
    assert sum(mark in found for name in kept for mark in marks_of(name)) > 0.8 * 5 * len(kept)  # A few span pages.
    assert [name for name in [*gone, opted_out] if any(mark in found for mark in marks_of(name))] == []


def test_rows_that_moved_between_pages_leave_no_trace(opened, path):
    """With `secure_delete` alone, a few would."""
    store, chance = opened(path), random.Random(1)
    people = [Speaker(f"person-{number}.", f"{number:016x}", "", 9, 1, 1, False) for number in range(1500)]
    with closing(Database(path, Vault(), None)) as database, database.writing() as transaction:
        rows.insert_speakers(transaction, people)
        for person in chance.sample(people, len(people)):
            rows.update_speaker(transaction, replace(person, consent="y" * chance.randrange(300)))
    names = chance.sample([person.name for person in people], len(people))
    digests = {digest for (digest,) in run_sql(path, "SELECT digest FROM speaker_names")}
    store.remove(*names[:1000])
    digests -= {digest for (digest,) in run_sql(path, "SELECT digest FROM speaker_names")}
    stretches = re.sub(b"\0{32,}", bytes(16), path.read_bytes())  # Shorter to search.
    assert (len(digests), [digest for digest in digests if digest in stretches]) == (1000, [])
    found = set(re.findall(r"person-\d+\.", bytes_in(path.parent).decode("latin-1")))
    assert found <= set(names[1000:])
    assert len(found) > 450


def test_replaced_and_dropped_audio_leaves_no_trace(opened, path):
    store = opened(path)
    save(store, "ann"), save(store, "bob"), save(opened(path, keep_audio=False), "cy")
    save(store, "ann", seed="other", size=100)
    store.drop_audio(["bob"])
    found = bytes_in(path.parent)
    assert not any(mark in found for mark in [*marks_of("ann")[1:], *marks_of("bob")[1:3], *marks_of("cy")[1:3]])


@contextmanager
def no_room_past(size_bytes):
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size_bytes, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


@pytest.mark.parametrize("spare_bytes", [0, 20_000, 150_000])
def test_a_write_that_runs_out_of_room_changes_nothing(opened, path, tmp_path, spare_bytes):
    store, other = opened(path), opened(tmp_path / "other.db")
    save(store, "ann"), save(other, "ann", seed="new"), save(other, "bob", size=100_000)
    export_speakers(other, tmp_path / "other.zip")
    before = contents(store)
    for write in (
        lambda: save(store, "ann", seed="new", size=100_000),
        lambda: import_speakers(store, tmp_path / "other.zip", replace=True),
    ):
        with pytest.raises(StoreError, match=r"disk"), no_room_past(path.stat().st_size + spare_bytes):
            write()
        assert contents(store) == before
    assert run_sql(path, "PRAGMA integrity_check") == [("ok",)]
    save(store, "bob")


def test_files_are_private_or_the_groups(opened, path, tmp_path):
    save(opened(path), "ann")
    assert [each.stat().st_mode & 0o7777 for each in (path.parent, path)] == [0o700, 0o600]
    path.chmod(0o644)
    opened(path)
    assert path.stat().st_mode & 0o777 == 0o600
    gid = grp.getgrall()[-1].gr_gid if os.geteuid() == 0 else os.getgid()
    opened(shared := tmp_path / "shared" / "speakers.db", group=grp.getgrgid(gid).gr_name)
    found = [(each.stat().st_mode & 0o7777, each.stat().st_gid) for each in (shared.parent, shared)]
    assert found == [(0o2770, gid), (0o660, gid)]


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (lambda path: run_sql(path, "UPDATE earwitness SET format = 2"), "has format 2.*upgrade"),
        (lambda path: run_sql(path, "DROP TABLE earwitness"), "other program's"),
        (lambda path: path.write_text("name,age\n" * 100), "not a database"),
        (lambda path: os.truncate(path, 5000), "malformed"),
    ],
)
def test_a_newer_foreign_or_damaged_store_is_refused_untouched(opened, path, tmp_path, spoil, cause):
    save(opened(path), "ann")
    spoil(path)
    path.chmod(0o644)
    before = bytes_in(path.parent), path.stat().st_ctime_ns
    for key in (None, new_key(tmp_path / "key")):
        with pytest.raises(StoreError, match=cause):
            opened(path, key)
    assert (bytes_in(path.parent), path.stat().st_ctime_ns) == before


def test_a_path_that_cannot_be_a_store_is_refused(opened, tmp_path):
    (tmp_path / "file").touch()
    for path in (tmp_path, tmp_path / "file" / "speakers.db"):
        with pytest.raises(StoreError, match="cannot open"):
            opened(path)
