"""Which frames the network hears, and how they are conditioned."""

import numpy as np

from earwitness.arrays import F32, I64, Bool

SIZES = np.array([60, 80, 100, 120, 140, 160, 180, 210, 240, 280, 320, 370, 430])
"""The only counts of frames that the network is run on, so that its memory stays flat. Longer ones gain nothing."""

LEAST_SPEECH_FRAMES = 50

_MARGIN_FRAMES = 6  # The network needs onsets and short closures: on bare speech frames it errs a quarter more.
_FLOOR = 10 ** (-32 / 10)  # Of the mean energy. Lines differ most in what they put between words and harmonics.


def _frames_from_speech(speech: Bool) -> I64:
    spoken, frames = np.flatnonzero(speech), np.arange(len(speech))
    following = np.searchsorted(spoken, frames)
    neighbours = spoken[np.clip([following - 1, following], 0, len(spoken) - 1)]
    return np.asarray(abs(neighbours - frames).min(axis=0))


def choose_windows(speech: Bool) -> I64:
    """(windows, size) frame numbers: the speech, and as much of its margins as makes up one of `SIZES`."""
    if np.count_nonzero(speech) < LEAST_SPEECH_FRAMES:
        return np.empty((0, SIZES[0]), np.int64)
    distances = _frames_from_speech(speech)
    wanted = int(np.count_nonzero(distances <= _MARGIN_FRAMES))
    count = -(-wanted // SIZES[-1])
    size = SIZES[np.argmin(abs(SIZES - wanted / count))]
    nearest = np.sort(np.argsort(distances, kind="stable")[: count * size])
    if len(nearest) < size:
        return np.resize(nearest, (1, size))
    # Where frames run short, windows overlap.
    return np.asarray(nearest[np.linspace(0, len(nearest) - size, count).astype(np.int64)[:, None] + np.arange(size)])


def features(energies: F32, telephone_bands: int, wide: bool) -> F32 | None:
    """What the network takes, whatever the level. None if the window holds no sound that changes."""
    level = energies[:, :telephone_bands].mean()
    if not 1e-12 < level < 1e30:
        return None
    logs = np.log(energies / level + np.float32(_FLOOR))
    logs -= logs.mean(axis=0)
    if not wide:
        logs[:, telephone_bands:] = 0  # Whatever a resampler left there would be taken for part of the voice.
    return np.asarray(logs) if logs.std() > 0.01 else None
