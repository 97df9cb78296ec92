"""Matrix products and filters whose rounding does not depend on how many rows or samples come at once."""

import numpy as np

from earwitness.arrays import F32, Array
from earwitness.dsp.jit import in_place, kernel
from earwitness.dsp.simd import HAS_WIDE_REGISTERS, LANES, load, padded, splat, spread, store

_CACHE_LINE_BYTES = 64


def aligned(values: Array, dtype: type = np.float32) -> Array:
    """A copy that starts on a cache line, so that no vector load straddles two."""
    spare: Array = np.empty(values.size + _CACHE_LINE_BYTES, dtype)
    skip = -spare.ctypes.data % _CACHE_LINE_BYTES // spare.itemsize
    copy = spare[skip : skip + values.size].reshape(values.shape)
    copy[...] = values
    return copy


def pack(matrix: Array) -> F32:
    """Lay out a (inputs, outputs) matrix for `multiply`: panels of 16 columns, the last padded with zeros."""
    inputs, outputs = matrix.shape
    whole = np.pad(matrix, ((0, 0), (0, padded(outputs) - outputs)))
    return aligned(whole.reshape(inputs, -1, LANES).transpose(1, 0, 2))


@in_place
def _five_rows(source: F32, at: int, stride: int, packed: F32, panel: int, out: F32, to: int) -> None:
    """Times one panel, or two where registers allow. Ten sums in flight hide the latency of a multiply-add."""
    panels, inputs, _ = packed.shape
    width, onward = panels * LANES, LANES if panel + 1 < panels else 0  # Past the last panel, it is done twice.
    a = b = c = d = e = f = g = h = i = j = splat(0)
    for k in range(inputs):
        first_weight = (panel * inputs + k) * LANES
        left, right = load(packed, first_weight), load(packed, first_weight + inputs * onward)
        value = spread(source, at + k)
        a, f = a + left * value, f + right * value
        value = spread(source, at + k + stride)
        b, g = b + left * value, g + right * value
        value = spread(source, at + k + 2 * stride)
        c, h = c + left * value, h + right * value
        value = spread(source, at + k + 3 * stride)
        d, i = d + left * value, i + right * value
        value = spread(source, at + k + 4 * stride)
        e, j = e + left * value, j + right * value
    for row, sums in enumerate((a, b, c, d, e)):
        store(out, to + row * width, sums)
    if HAS_WIDE_REGISTERS:
        for row, sums in enumerate((f, g, h, i, j)):
            store(out, to + row * width + onward, sums)


@in_place
def _one_row(source: F32, at: int, packed: F32, out: F32, to: int) -> None:
    """Times four panels at once."""
    panels, inputs, _ = packed.shape
    for panel in range(0, panels, 4):
        second, third, fourth = min(panel + 1, panels - 1), min(panel + 2, panels - 1), min(panel + 3, panels - 1)
        a = b = c = d = splat(0)
        for k in range(inputs):
            value = spread(source, at + k)
            a = a + load(packed, (panel * inputs + k) * LANES) * value
            b = b + load(packed, (second * inputs + k) * LANES) * value
            c = c + load(packed, (third * inputs + k) * LANES) * value
            d = d + load(packed, (fourth * inputs + k) * LANES) * value
        store(out, to + panel * LANES, a)
        store(out, to + second * LANES, b)
        store(out, to + third * LANES, c)
        store(out, to + fourth * LANES, d)


@in_place
def multiply(matrix: F32, packed: F32, out: F32) -> None:
    """The leading columns of `matrix` times a packed matrix, into (rows, padded outputs). Both are C-contiguous."""
    (rows, stride), width = matrix.shape, len(packed) * LANES
    # Three rows alone cost more than a tile that overlaps the one before.
    tiled = rows if rows > 5 and rows % 5 > 2 else rows - rows % 5
    for panel in range(0, len(packed), 2 if HAS_WIDE_REGISTERS else 1):
        for first in range(0, tiled, 5):
            row = min(first, rows - 5)
            _five_rows(matrix, row * stride, stride, packed, panel, out, row * width + panel * LANES)
    for row in range(tiled, rows):
        _one_row(matrix, row * stride, packed, out, row * width)


@kernel
def product(matrix: F32, packed: F32) -> F32:
    """`multiply` into a new array."""
    out = np.empty((len(matrix), len(packed) * LANES), np.float32)
    multiply(matrix, packed, out)
    return out


CORRELATION_SPAN = 5 * LANES


@in_place
def correlate(signal: F32, start: int, taps: F32, out: F32) -> None:
    """`out[i] = sum(taps[k] * signal[start + i + k])`. The size of `out` is a multiple of 80: one hop at 8 kHz."""
    for first in range(0, out.size, CORRELATION_SPAN):
        a = b = c = d = e = splat(0)
        for k in range(taps.size):
            tap, at = spread(taps, k), start + first + k
            a = a + tap * load(signal, at)
            b = b + tap * load(signal, at + LANES)
            c = c + tap * load(signal, at + 2 * LANES)
            d = d + tap * load(signal, at + 3 * LANES)
            e = e + tap * load(signal, at + 4 * LANES)
        store(out, first, a)
        store(out, first + LANES, b)
        store(out, first + 2 * LANES, c)
        store(out, first + 3 * LANES, d)
        store(out, first + 4 * LANES, e)


def low_pass_taps(count: int, cutoff_hz: float, rate_hz: int, kaiser_beta: float) -> F32:
    """A linear-phase low-pass filter with unit gain at DC."""
    taps = np.sinc((np.arange(count) - (count - 1) / 2) * 2 * cutoff_hz / rate_hz) * np.kaiser(count, kaiser_beta)
    return np.asarray(taps / taps.sum(), np.float32)
