import sqlite3
from contextlib import closing

import psycopg
import pytest

from earwitness.config import make_config
from earwitness.errors import EnrolmentError, StoreError
from earwitness.store.speakers import Store
from support.stores import bytes_in, contents, marks_of, new_key, save

NAMES = [f"person-number-{number}." for number in range(12)]
MARKS = [b"secret list", b"secret note", b"secret setting", *(mark for name in NAMES for mark in marks_of(name))]


def fill(store):
    for name in NAMES:
        save(store, name, consent="secret note")
    store.add_to_watchlist("secret list", NAMES)
    store.set_vpa({NAMES[1]: {"secret setting": 1}})
    store.opt_out(NAMES[0])


def files_of(location, request):
    if not hasattr(location, "reveal"):
        return bytes_in(location.parent)
    with psycopg.connect(location.reveal(), autocommit=True) as connection:
        connection.execute("ANALYZE; CHECKPOINT")
    return bytes_in(request.getfixturevalue("server").data / "base")


def test_turning_encryption_on_keeps_everything_and_leaves_no_plaintext(opened, location, tmp_path, request):
    store, daemon = opened(location), opened(location)
    fill(store)
    before, plain = contents(store), files_of(location, request)
    assert sum(mark in plain for mark in MARKS) > len(MARKS) / 2
    store.encrypt(key := new_key(tmp_path / "key"))
    sealed = files_of(location, request)
    assert [mark for mark in MARKS if mark in sealed] == []
    assert contents(store) == contents(opened(location, key)) == before
    assert len(store.vectors("voice", "old", "secret list")) == len(NAMES) - 1
    with pytest.raises(EnrolmentError, match="opted out"):
        save(store, NAMES[0])
    with pytest.raises(StoreError, match="is encrypted"):  # It was opened before, and must not add plaintext.
        daemon.opt_out("ann")


def test_a_key_can_be_changed_and_only_the_right_one_fits(opened, location, tmp_path):
    first, second = new_key(tmp_path / "first"), new_key(tmp_path / "second")
    save(store := opened(location, first), "ann")
    before = contents(store)
    store.encrypt(second)
    assert contents(opened(location, second)) == before
    for key, cause in (
        (first, "first is not the key"),
        (None, "set store_key"),
        (tmp_path / "lost", "lost is missing"),
    ):
        with pytest.raises(StoreError, match=cause):
            opened(location, key)


def test_a_key_never_silently_goes_unused(opened, path, tmp_path):
    opened(path)
    with pytest.raises(StoreError, match="not encrypted yet"):
        opened(path, new_key(tmp_path / "key"))


def test_key_files(opened, path, tmp_path):
    opened(path, key := new_key(tmp_path / "key"))
    key.write_text(key.read_text().strip() + "\r\n", "utf-8-sig")
    assert opened(path, key).speakers() == []
    key.write_text("hunter2")
    with pytest.raises(StoreError, match="is not a key"):
        opened(path, key)
    key.chmod(0o644)
    with pytest.raises(StoreError, match="open to every user"):
        opened(path, key)


def test_a_systemd_credential_stands_in_for_the_key_file(opened, path, tmp_path, monkeypatch):
    save(opened(path, new_key(tmp_path / "store-key")), "ann")
    monkeypatch.setenv("CREDENTIALS_DIRECTORY", str(tmp_path))
    with closing(Store.from_config(make_config({"store": path, "store_key": tmp_path / "out-of-reach"}))) as store:
        assert store.find("ann")


def test_a_voiceprint_in_another_speakers_row_is_not_used(opened, path, tmp_path):
    store = opened(path, new_key(tmp_path / "key"))
    ann, bob = save(store, "ann"), save(store, "bob")
    with closing(sqlite3.connect(path)) as connection, connection:
        connection.execute("DELETE FROM voiceprints WHERE speaker = ?", [ann.id])
        connection.execute("UPDATE voiceprints SET speaker = ? WHERE speaker = ?", [ann.id, bob.id])
    with pytest.raises(StoreError, match="damaged"):
        store.dossier("ann")
