"""Made-up speakers whose every stored byte can be told from anybody else's."""

import time
import zlib

import numpy as np

from earwitness.store.records import Clip, Terms
from earwitness.store.vault import make_key

STAMPS = {"quality": "old", "voice": "old"}


def clip_of(seed, size=3000):
    return Clip(np.random.default_rng(zlib.crc32(seed.encode())).integers(-30000, 30000, size, np.int16), 8000)


def parts_of(clip, stamp="old"):
    values = clip.samples.astype(np.float32) + len(stamp) / 8
    return {"quality": {"quality": values[:4].astype(float)}, "voice": {"vector": values[4:20], "rest": values[20:90]}}


def save(store, name, seed=None, size=3000, **terms):
    clip = clip_of(seed or name, size)
    return store.save(name, [clip], 9.5, parts_of(clip), STAMPS, store.find(name), Terms(**terms))


def contents(store):
    """All that is stored about speakers, in a form that can be compared."""
    found = {}
    for speaker in store.speakers():
        dossier = store.dossier(speaker.name)
        found[speaker.name] = (
            vars(speaker) | {"revision": None},
            [(clip.rate, clip.samples.tobytes()) for clip in dossier.clips],
            {(*key, name): (a.dtype, a.tolist()) for key, part in dossier.parts.items() for name, a in part.items()},
            dossier.watchlists,
            dossier.vpa,
        )
    return found


def marks_of(name):
    """Bytes that are in a plain store while `save` has the speaker there."""
    clip = clip_of(name)
    voice, samples = parts_of(clip)["voice"], clip.samples.tobytes()
    return [name.encode(), samples[:16], samples[-16:], voice["vector"].tobytes()[:16], voice["rest"].tobytes()[-16:]]


def bytes_in(folder):
    return b"".join(path.read_bytes() for path in folder.rglob("*") if path.is_file())


def new_key(path):
    make_key(path)
    return path


def advance_clock(monkeypatch, seconds):
    clock = time.time
    monkeypatch.setattr(time, "time", lambda: clock() + seconds)
