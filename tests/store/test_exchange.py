import json
import random
import time
import zipfile

import pytest

from earwitness.errors import DataError, EnrolmentError, StoreError, UnknownSpeakerError
from earwitness.store.exchange import export_speakers, import_speakers
from earwitness.store.vault import Vault
from support.stores import advance_clock, contents, marks_of, new_key, save


@pytest.fixture
def source(opened, tmp_path):
    store = opened(tmp_path / "source.db")
    save(store, "Zoë Ångström", consent="form 12,\nsigned", expires=time.time() + 1000), save(store, "bob")
    store.drop_audio(["bob"])
    store.set_vpa({"bob": {"nasal": 2}})
    store.add_to_watchlist("staff", ["Zoë Ångström", "bob"])
    store.opt_out("cy")
    return store


@pytest.fixture
def file(source, tmp_path):
    export_speakers(source, tmp_path / "all.zip")
    return tmp_path / "all.zip"


def test_everything_makes_the_round_trip(source, file, store, opened, tmp_path):
    assert import_speakers(store, file).imported == ["Zoë Ångström", "bob"]
    export_speakers(store, tmp_path / "back.zip")
    for _ in range(2):
        import_speakers(back := opened(tmp_path / "back.db"), tmp_path / "back.zip", replace=True)
    assert (contents(back), back.opt_outs()) == (contents(source), source.opt_outs())
    assert list(back.vectors("voice", "old", "staff")) == ["Zoë Ångström", "bob"]
    history = [entry for entry in source.audit_log() if entry.action != "exported"]
    assert [entry for entry in back.audit_log() if entry in history] == history
    assert (file.stat().st_mode & 0o777, source.audit_log()[-1].action) == (0o600, "exported")
    with pytest.raises(EnrolmentError, match="opted out"):
        save(back, "Cy")


def test_an_old_export_brings_back_nobody_who_opted_out_or_expired(file, store, monkeypatch):
    store.opt_out("BOB")
    advance_clock(monkeypatch, 2000)
    assert import_speakers(store, file, replace=True).skipped == {"Zoë Ångström": "expired", "bob": "opted out"}
    assert store.speakers() == []


@pytest.mark.parametrize(("name", "cause"), [("bob", "already enrolled"), ("cy", "opted out in the file")])
def test_import_overwrites_or_removes_only_when_told_to(source, file, store, name, cause):
    save(store, name, seed="local")
    before = contents(store)
    with pytest.raises(EnrolmentError, match=cause):
        import_speakers(store, file)
    assert (contents(store), store.opt_outs()) == (before, [])
    import_speakers(store, file, replace=True)
    assert [each[1:] for each in contents(store).values()] == [each[1:] for each in contents(source).values()]


def test_the_importing_stores_choices_apply(file, opened, path):
    import_speakers(store := opened(path, keep_audio=False, keep_days=1), file)
    assert [(store.audio(each.name)[1], each.expires is None) for each in store.speakers()] == [([], False)] * 2


def test_an_encrypted_stores_export_is_encrypted(source, opened, path, tmp_path):
    source.encrypt(key := new_key(tmp_path / "key"))
    export_speakers(source, file := tmp_path / "sealed.zip")
    export_speakers(source, plain := tmp_path / "plain.zip", vault=Vault())
    marks = [*marks_of("Zoë Ångström"), b"staff", b"form 12"]
    assert [(mark in plain.read_bytes(), mark in file.read_bytes()) for mark in marks] == [(True, False)] * len(marks)
    for vault, cause in ((None, "--key"), (Vault(new_key(tmp_path / "wrong")), "is not the key")):
        with pytest.raises(StoreError, match=cause):
            import_speakers(opened(path), file, vault=vault)
    import_speakers(store := opened(path), file, vault=Vault(key))
    assert contents(store) == contents(source)


def test_a_failed_export_harms_no_file(source, file):
    before = file.read_bytes()
    with pytest.raises(UnknownSpeakerError):
        export_speakers(source, file, ["bob", "nobody"])
    with pytest.raises(DataError, match="one of the inputs"):
        export_speakers(source, source.location)
    assert (file.read_bytes(), len(source.speakers())) == (before, 2)


def test_a_damaged_file_gives_all_or_nothing(source, file, opened, path):
    store, whole, chance, refused = opened(path), file.read_bytes(), random.Random(2), 0
    for _ in range(60):
        at = chance.choice([chance.randrange(len(whole)), len(whole) - 1 - chance.randrange(350)])
        file.write_bytes(whole[:at] + chance.choice([b"", bytes([whole[at] ^ 0xFF]) + whole[at + 1 :]]))
        try:
            import_speakers(store, file)
        except StoreError:
            refused += 1
            assert store.speakers() == []
        else:
            assert contents(store) == contents(source)
            store.remove("Zoë Ångström", "bob")
    assert refused > 30


def test_a_newer_or_missing_file_is_refused(opened, path, tmp_path):
    with zipfile.ZipFile(tmp_path / "newer.zip", "w") as archive:
        archive.writestr("header.json", json.dumps({"format": 2}))
    for name, cause in (("newer.zip", "upgrade"), ("missing.zip", "No such file")):
        with pytest.raises(StoreError, match=cause):
            import_speakers(opened(path), tmp_path / name)
