"""What is summed for each Gaussian: the 60 coefficients, and functions of them that a mean would otherwise miss."""

import numpy as np

from earwitness.arrays import F32, I64
from earwitness.dsp import columns
from earwitness.dsp.cepstra import FINE_FILTERS
from earwitness.dsp.jit import in_place, kernel
from earwitness.dsp.linear import aligned, pack, product
from earwitness.dsp.simd import LANES, exp, lane_sum, larger, load, splat, store

VOICING, LOG_PERIOD, COUNT = columns.MFCC_SIZE, columns.MFCC_SIZE + 1, 4 * LANES - 1
_LOUDNESS = 4 * LANES  # The cube-root spectrum, in which peaks count for more than the valleys that noise fills.
_PITCH_BINS, _MOVEMENT, _BY_PITCH, _BY_VOICING, FEATURES = range(_LOUDNESS + FINE_FILTERS, 11 * LANES, LANES)

_MIDDLE_PERIOD = 50
_BIN_WIDTH = 0.25
_BIN_CENTRES = aligned(np.linspace(-0.95, 0.85, LANES))
_ORDERS = np.arange(1, columns.MFCC_STATIC_SIZE)
_TO_LOG_LOUDNESS = pack(
    np.sqrt(2 / FINE_FILTERS) / 3 * np.cos(np.pi * np.outer(_ORDERS, np.arange(FINE_FILTERS) + 0.5) / FINE_FILTERS)
)


@in_place
def _describe(values: F32, rows: I64, out: F32, statics: F32) -> None:
    for i in range(rows.size):
        frame, features = values[rows[i]], out[i]
        for d in range(0, _LOUDNESS, LANES):
            store(features, d, load(frame, columns.MFCC + d))
        for d in range(_ORDERS.size):  # Not c0's mean, which is the gain.
            statics[i, d] = frame[columns.MFCC + 1 + d]
            features[1 + d] += frame[columns.MFCC_MEAN + 1 + d]
        is_voiced = frame[columns.PERIOD] > 0
        features[VOICING], features[COUNT - 1], features[COUNT] = is_voiced, 0, 1
        features[LOG_PERIOD] = np.log(frame[columns.PERIOD] / _MIDDLE_PERIOD) if is_voiced else 0
        voicing, log_period, zero = splat(features[VOICING]), splat(features[LOG_PERIOD]), splat(0)
        gaps = (log_period - load(_BIN_CENTRES, 0)) * splat(1 / _BIN_WIDTH)
        store(features, _PITCH_BINS, voicing * larger(zero, splat(1) - larger(gaps, zero - gaps)))
        deltas = load(frame, columns.MFCC + columns.MFCC_STATIC_SIZE)
        store(features, _MOVEMENT, larger(deltas, zero - deltas))
        store(features, _BY_PITCH, log_period * load(frame, columns.MFCC))
        store(features, _BY_VOICING, voicing * load(frame, columns.MFCC))


@kernel
def features_of(values: F32, rows: I64) -> F32:
    """(rows, FEATURES). The running mean is put back: it is partly the voice, and the projection removes the line."""
    out, statics = np.empty((rows.size, FEATURES), np.float32), np.empty((rows.size, _ORDERS.size), np.float32)
    _describe(values, rows, out, statics)
    logs = product(statics, _TO_LOG_LOUDNESS)
    for i in range(rows.size):
        low, high = exp(load(logs, i * FINE_FILTERS)), exp(load(logs, i * FINE_FILTERS + LANES))
        scale = splat(FINE_FILTERS / lane_sum(low + high))
        store(out, i * FEATURES + _LOUDNESS, low * scale)
        store(out, i * FEATURES + _LOUDNESS + LANES, high * scale)
    return out
