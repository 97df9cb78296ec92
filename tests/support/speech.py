"""The bundled synthetic voices."""

import wave
from functools import cache

import numpy as np
import soxr

from earwitness.inputs.audio import read_audio
from earwitness.samples import as_int16
from earwitness.warm_up import DEMO_CLIPS

OWNER_ENROL, OWNER, INTRUDER, STRANGER = (
    DEMO_CLIPS / f"{name}.opus" for name in ("owner-enrol", "owner-call", "intruder-call", "stranger")
)


@cache
def _resampled(path, rate):
    return soxr.resample(*read_audio(path), rate)


def samples(path, rate=8000, seconds=None):
    return _resampled(path, rate)[: None if seconds is None else round(seconds * rate)].copy()


def silence(seconds, rate=8000):
    return np.zeros(round(seconds * rate), np.float32)


def write_wav(path, *parts, rate=8000):
    with wave.open(str(path), "wb") as writer:
        writer.setparams((1, 2, rate, 0, "NONE", ""))
        writer.writeframes(as_int16(np.concatenate(parts)).tobytes())
    return path


def of_type(events, name):
    return [event for event in events if event.type == name]


def states(events):
    return [event.state for event in of_type(events, "decision")]
