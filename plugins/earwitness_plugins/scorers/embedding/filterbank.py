"""Kaldi's mel filterbank, which WeSpeaker and 3D-Speaker networks are trained on: 25 ms every 10 ms, at 16 kHz."""

from typing import Literal

import numpy as np

from earwitness.arrays import F32, I64, Array
from earwitness.dsp.cepstra import mel_filters
from earwitness.dsp.columns import FRAME_S, WIDE_RATE_HZ
from earwitness.dsp.jit import kernel
from earwitness.dsp.linear import pack, product
from earwitness.dsp.simd import LANES, load, store

Taper = Literal["povey", "hamming"]

_WINDOW = 400
_FFT_SIZE = 512
_PRE_EMPHASIS = 0.97
_BAND_HZ = (20, WIDE_RATE_HZ / 2)
_TELEPHONE_TOP_HZ = 3950


def _spectrum_matrix(taper: Taper, rate_hz: int) -> Array:
    """DC removal, pre-emphasis, taper and transform in one: a frame to the real parts, then the imaginary parts."""
    step = WIDE_RATE_HZ // rate_hz
    angles = 2 * np.pi * np.outer(np.arange(_WINDOW), np.arange(_FFT_SIZE // 2 // step)) / _FFT_SIZE
    window = np.hanning(_WINDOW) ** 0.85 if taper == "povey" else np.hamming(_WINDOW)
    tapered = window[:, None] * np.hstack([np.cos(angles), np.sin(angles)])
    matrix = tapered.copy()
    matrix[:-1] -= _PRE_EMPHASIS * tapered[1:]
    matrix[0] -= _PRE_EMPHASIS * tapered[0]
    # Each column is a narrow band below 4 kHz, so every second tap does for 8 kHz audio what upsampling would.
    matrix = step * matrix[::step]
    return np.asarray(matrix - matrix.mean(axis=0))


@kernel
def _energies(samples: F32, starts: I64, spectrum: F32, filters: F32) -> F32:
    frames = np.empty((len(starts), spectrum.shape[1]), np.float32)
    for row, start in enumerate(starts):
        for i in range(frames.shape[1]):
            frames[row, i] = samples[min(max(start + i, 0), samples.size - 1)]
    parts = product(frames, spectrum)
    bins = parts.shape[1] // 2
    for row in range(len(starts)):
        for at in range(2 * row * bins, (2 * row + 1) * bins, LANES):
            real, imaginary = load(parts, at), load(parts, at + bins)
            store(parts, at, real * real + imaginary * imaginary)
    return product(parts, filters)


class Filterbank:
    """The filters of a 16 kHz network, for audio at 8 or 16 kHz."""

    def __init__(self, bands: int, taper: Taper, rate_hz: int) -> None:
        self._bands = bands
        self.hop = round(FRAME_S * rate_hz)
        self._overhang = (_WINDOW * rate_hz // WIDE_RATE_HZ - self.hop) // 2
        bin_hz = np.arange(_FFT_SIZE // 2) * WIDE_RATE_HZ / _FFT_SIZE
        filters = mel_filters(bands, _BAND_HZ, bin_hz)
        self.telephone_bands = int(np.count_nonzero(bin_hz[filters.argmax(axis=0)] < _TELEPHONE_TOP_HZ))
        self._matrices = pack(_spectrum_matrix(taper, rate_hz)), pack(filters[bin_hz < rate_hz / 2])

    def energies(self, samples: F32, frames: I64) -> F32:
        """(frames, bands), before the logarithm. A frame is centred on its hop, as with Kaldi's `snip_edges=false`."""
        samples = np.require(samples, np.float32, ["C", "W"])
        return _energies(samples, frames * self.hop - self._overhang, *self._matrices)[:, : self._bands]
