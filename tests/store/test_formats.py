"""What a release has written must open in every later one. The files in `format-1` are never made again.

A new format gets a folder of its own, from `python tests/store/test_formats.py`.
"""

import json
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path
from tempfile import TemporaryDirectory
from unittest.mock import patch

import numpy as np
import pytest

from earwitness.errors import EnrolmentError, ModelError
from earwitness.pipeline.scoring import model
from earwitness.store import schema
from earwitness.store.exchange import export_speakers, import_speakers
from earwitness.store.records import Clip, Terms
from earwitness.store.speakers import Store
from earwitness.store.vault import Vault

HERE = Path(__file__).parent
NEWEST = HERE / f"format-{schema.FORMAT}"
STAMPS = {"voice": "a model"}
EXPIRES = 3e10
SAMPLES = np.arange(-32000, 32000, 500, np.int16)
VOICE = {"vector": np.array([0.5, -0.25], np.float32), "table": np.arange(6.0).reshape(2, 3)}


def write_key(folder):
    (key := folder / "key").touch(0o600)
    key.write_text("this key protects nothing but a test\n")
    return key


def fill(store):
    clips = [Clip(SAMPLES, 8000), Clip(SAMPLES[::-1], 16000)]
    store.save("Zoë", clips, 9.5, {"voice": VOICE}, STAMPS, None, Terms("form 12", EXPIRES))
    store.save("bob", [], 6, {"voice": VOICE}, STAMPS, None)
    store.set_vpa({"Zoë": {"nasal": 2}})
    store.add_to_watchlist("café", ["Zoë"])
    store.opt_out("Cy")


def assert_is_as_filled(store):
    assert [(each.name, each.speech_s, each.has_audio, each.consent, each.expires) for each in store.speakers()] == [
        ("Zoë", 9.5, True, "form 12", EXPIRES),
        ("bob", 6, False, None, None),
    ]
    clips = [(clip.samples.tolist(), clip.rate) for clip in store.audio("Zoë")[1]]
    assert clips == [(SAMPLES.tolist(), 8000), (SAMPLES[::-1].tolist(), 16000)]
    for key, array in VOICE.items():
        np.testing.assert_array_equal(store.voiceprint("bob", STAMPS)[1]["voice"][key], array, strict=True)
    assert store.vectors("voice", "a model", "café")["Zoë"].tolist() == [0.5, -0.25]
    assert (store.vpa("Zoë"), store.watchlists()) == ({"nasal": 2}, {"café": ["Zoë"]})
    assert [(entry.action, entry.name) for entry in store.audit_log()][:5] == [
        ("enrolled", "Zoë"),
        ("enrolled", "bob"),
        ("vpa_set", "Zoë"),
        ("listed", "Zoë"),
        ("opted_out", None),
    ]
    with pytest.raises(EnrolmentError, match="opted out"):
        store.save("cy", [], 6, {"voice": VOICE}, STAMPS, None)


@pytest.mark.parametrize("kind", ["plain", "encrypted"])
@pytest.mark.parametrize("number", range(1, schema.FORMAT + 1))
class TestEveryFormat:
    def test_its_store_opens_and_can_be_changed(self, number, kind, opened, tmp_path):
        path = Path(shutil.copy(HERE / f"format-{number}" / f"{kind}.db", tmp_path))
        assert_is_as_filled(store := opened(path, write_key(tmp_path) if kind == "encrypted" else None))
        store.remove("Zoë")
        store.save("di", [Clip(SAMPLES, 8000)], 6, {"voice": VOICE}, STAMPS, None)
        assert (list(store.vectors("voice", "a model")), store.watchlists()) == (["bob", "di"], {})

    def test_its_export_is_imported(self, number, kind, store, tmp_path):
        import_speakers(store, HERE / f"format-{number}" / f"{kind}.zip", vault=Vault(write_key(tmp_path)))
        assert_is_as_filled(store)


def test_the_tables_have_not_changed_without_a_new_format(opened, path):
    def layout(file):
        with closing(sqlite3.connect(f"{file.as_uri()}?immutable=1", uri=True)) as connection:
            return [
                sorted(connection.execute(f"SELECT m.name, p.* FROM sqlite_master m, pragma_{pragma}(m.name) p"))
                for pragma in ("table_info", "index_info", "foreign_key_list")
            ]

    opened(path)
    assert layout(path) == layout(NEWEST / "plain.db")


def test_a_newer_model_or_calibration_is_refused(tmp_path):
    header = json.dumps({"format": model.FORMAT + 1}).encode()
    np.savez(tmp_path / "model.npz", header=np.frombuffer(header, np.uint8))
    (tmp_path / "calibration.json").write_bytes(header)
    for load, name in ((model.Model.load, "model.npz"), (model.load_site_calibrations, "calibration.json")):
        with pytest.raises(ModelError, match="upgrade earwitness"):
            load(tmp_path / name)


if __name__ == "__main__":
    NEWEST.mkdir()
    with TemporaryDirectory() as folder, patch("socket.gethostname", lambda: "example"):
        for kind, key in (("plain", None), ("encrypted", write_key(Path(folder)))):
            with closing(Store(NEWEST / f"{kind}.db", key)) as store:
                fill(store)
                export_speakers(store, NEWEST / f"{kind}.zip")
