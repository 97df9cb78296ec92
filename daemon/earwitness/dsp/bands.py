"""Conditioning of the waveform: DC removal, and splitting wideband audio at the top of the telephone band."""

import numpy as np

from earwitness.arrays import F32, F64
from earwitness.dsp.columns import HOP, WIDE_RATE_HZ
from earwitness.dsp.jit import in_place, kernel
from earwitness.dsp.linear import correlate, low_pass_taps, pack, product
from earwitness.dsp.simd import LANE_NUMBERS, LANES, choose, larger, load, splat, store, table

_DC_STEP = 0.01  # A corner at 13 Hz for 8 kHz audio.
_DECAYS = ((1 - _DC_STEP) ** LANE_NUMBERS.astype(float)).astype(np.float32)
_OWN_LEVELS = pack(np.triu(_DC_STEP / (1 - _DC_STEP) * _DECAYS / _DECAYS[:, None], 1))

_ANTI_ALIAS = low_pass_taps(97, 3900, WIDE_RATE_HZ, kaiser_beta=6)
SPLIT_DELAY = _ANTI_ALIAS.size // 2
"""Wideband samples by which the telephone band lags."""

# 80 dB down at 4 kHz, so upsampled telephone audio has nothing here.
_HIGH_PASS = -low_pass_taps(49, 4900, WIDE_RATE_HZ, kaiser_beta=8)
_HIGH_PASS[_HIGH_PASS.size // 2] += 1


def new_offset() -> F64:
    return np.array([np.nan])


@kernel
def without_dc(samples: F32, offset: F64) -> F32:
    """Whole vectors of samples, less a level that follows them slowly."""
    # What a vector's own samples add to the level is a product, so only one step in 16 waits for the last.
    out = product(samples.reshape(-1, LANES), table(_OWN_LEVELS)).reshape(-1)
    level = np.float64(samples[0]) if np.isnan(offset[0]) else offset[0]
    for at in range(0, samples.size, LANES):
        own_level = (1 - _DC_STEP) * out[at + LANES - 1] + _DC_STEP * samples[at + LANES - 1]
        rest = load(samples, at) - load(out, at) - splat(level) * load(_DECAYS, 0)
        # A decaying tail would turn into slow denormals.
        store(out, at, choose(larger(rest, splat(0) - rest), splat(1e-9), rest, splat(0)))
        level = (1 - _DC_STEP) ** LANES * level + own_level if abs(level) + abs(own_level) > 1e-12 else 0.0
    offset[0] = level
    return out


@kernel
def telephone_band(wide: F32, count: int) -> F32:
    """The last `count` hops of 16 kHz audio, at 8 kHz."""
    filtered, out = np.empty(2 * count * HOP, np.float32), np.empty(count * HOP, np.float32)
    correlate(wide, wide.size - filtered.size - 2 * SPLIT_DELAY, _ANTI_ALIAS, filtered)
    for i in range(out.size):
        out[i] = filtered[2 * i]
    return out


@in_place
def high_band_power(wide: F32, centre: int, scratch: F32) -> float:
    """Mean power above the telephone band in the middle of a frame. `scratch` holds 80 samples."""
    correlate(wide, centre - (scratch.size + _HIGH_PASS.size) // 2, _HIGH_PASS, scratch)
    total = 0.0
    for sample in scratch:
        total += sample * sample
    return total / scratch.size
