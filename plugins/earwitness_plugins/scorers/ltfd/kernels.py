"""Summing how formants fill a mixture, and scoring those sums against speakers' templates."""

import math

import numpy as np

from earwitness.arrays import F32, F64, I64
from earwitness.dsp.columns import FORMANTS, VOWEL, WIDE_FORMANTS
from earwitness.dsp.gaussians import rows_where
from earwitness.dsp.jit import intp, kernel
from earwitness.dsp.linear import product
from earwitness.dsp.simd import LANES, exp, lane_max, lane_sum, load, splat, spread, store

BACKGROUND_GAUSSIANS = 10
LEAST_WINDOWS = 30  # About two vowels; there are 200 windows to the second.
AXES = 3 * LANES

_RELEVANCE_WINDOWS = 20.0  # What the background counts for in each Gaussian.
_CHANCE_SHARE = 0.5  # Of a typical take's variation within a speaker: the part that more speech would average away.

# Sums are (counts, first moments, second moments) by Gaussian, in its own standard deviations: narrow band, then wide.
NARROW_WIDTH, WIDE_WIDTH = (1 + 2 * 3) * BACKGROUND_GAUSSIANS, (1 + 2 * 4) * BACKGROUND_GAUSSIANS
# A template, one for each band: its count of windows, its place on the speaker axes, and its adapted means.
_WINDOWS, _PLACE, _SHIFTS = 0, 1, 1 + AXES
TEMPLATE_WIDTH = _SHIFTS + 4 * BACKGROUND_GAUSSIANS


@kernel
def _accumulate(values: F32, rows: I64, column: int, lanes: F32, sums: F64) -> None:
    """Add both windows of each row. `lanes` is from `Mixture.lanes`."""
    dims = len(lanes) // 2
    totals, offsets = np.zeros((len(lanes), LANES), np.float32), np.empty((dims, LANES), np.float32)
    for row in rows:
        for first in range(column, column + 2 * dims, dims):
            if values[row, first] > 0:
                loglik = load(lanes, 0)
                for d in range(dims):
                    hz = spread(values, row * values.shape[1] + first + d)
                    offset = (hz - load(lanes, (1 + d) * LANES)) * load(lanes, (1 + dims + d) * LANES)
                    loglik = loglik - splat(0.5) * offset * offset
                    store(offsets, d * LANES, offset)
                share = exp(loglik - splat(lane_max(loglik)))
                share = share * splat(1 / lane_sum(share))
                store(totals, 0, load(totals, 0) + share)
                for d in range(dims):
                    offset, linear, square = load(offsets, d * LANES), (1 + d) * LANES, (1 + dims + d) * LANES
                    store(totals, linear, load(totals, linear) + share * offset)
                    store(totals, square, load(totals, square) + share * offset * offset)
    gaussians = sums.size // len(lanes)
    for moment in range(len(lanes)):
        for k in range(gaussians):
            sums[moment * gaussians + k] += totals[moment, k]


def sums_of(hz: F32, lanes: F32, gaussians: int) -> F64:
    sums = np.zeros(len(lanes) * gaussians)
    _accumulate(hz, np.arange(len(hz)), 0, lanes, sums)
    return sums


@kernel
def summarise(sums: F64) -> F32:
    """One row: each Gaussian's share, shifts and log variances, drawn towards the background's, then a 1."""
    out = np.ones((1, sums.size + 1), np.float32)
    dims, windows = sums.size // BACKGROUND_GAUSSIANS // 2, count_windows(sums)
    for k in range(BACKGROUND_GAUSSIANS):
        count = max(sums[k], 0)
        out[0, k] = math.sqrt((count + 1) / (windows + BACKGROUND_GAUSSIANS))
        for d in range(dims):
            linear, square = (1 + d) * BACKGROUND_GAUSSIANS + k, (1 + dims + d) * BACKGROUND_GAUSSIANS + k
            out[0, linear] = sums[linear] / (count + _RELEVANCE_WINDOWS)
            out[0, square] = math.log((sums[square] + 2 * _RELEVANCE_WINDOWS) / (count + 2 * _RELEVANCE_WINDOWS))
    return out


@kernel
def count_windows(sums: F64) -> float:
    total = 0.0
    for k in range(BACKGROUND_GAUSSIANS):  # Loading a kernel that calls `sum` would import SciPy.
        total += sums[k]
    return total


@kernel
def is_wide(narrow_windows: float, wide_windows: float) -> bool:
    return wide_windows >= max(LEAST_WINDOWS, narrow_windows / 2)


@kernel
def add_vowels(values: F32, narrow_lanes: F32, wide_lanes: F32, sums: F64) -> None:
    rows = rows_where(values, intp(VOWEL), intp(0), len(values))
    _accumulate(values, rows, intp(FORMANTS), narrow_lanes, sums[:NARROW_WIDTH])
    if wide_lanes.size:
        _accumulate(values, rows, intp(WIDE_FORMANTS), wide_lanes, sums[NARROW_WIDTH:])


@kernel
def _compare(template: F64, sums: F64, place: F32, between: F64, typical_windows: float, out: F64) -> None:
    windows = count_windows(sums)
    known_noise = 1 + _CHANCE_SHARE * (typical_windows / template[_WINDOWS] - 1)
    heard_noise = 1 + _CHANCE_SHARE * (typical_windows / windows - 1)
    squares, volume = 0.0, 1.0
    for axis in range(AXES):
        trust = between[axis] / (between[axis] + known_noise)
        if_same, if_other = trust * known_noise + heard_noise, between[axis] + heard_noise
        heard = place[0, axis]
        squares += heard**2 / if_other - (heard - trust * template[_PLACE + axis]) ** 2 / if_same
        volume *= if_other / if_same
    out[0] = 0.5 * (squares + math.log(volume))

    # Windows keep the Gaussians that the background gave them, so that the sums serve any voiceprint.
    gain = 0.0
    for d in range(sums.size // BACKGROUND_GAUSSIANS // 2):
        for k in range(BACKGROUND_GAUSSIANS):
            shift = template[_SHIFTS + d * BACKGROUND_GAUSSIANS + k]
            gain += shift * (sums[(1 + d) * BACKGROUND_GAUSSIANS + k] - 0.5 * shift * sums[k])
    out[1] = gain / windows


@kernel
def score_templates(
    sums: F64, templates: F64, narrow_axes: F32, wide_axes: F32, between: F64, typical: F64, out: F64
) -> None:
    narrow, wide = sums[:NARROW_WIDTH], sums[NARROW_WIDTH:]
    narrow_windows = count_windows(narrow)
    heard_wide = is_wide(narrow_windows, count_windows(wide))
    narrow_place = product(summarise(narrow), narrow_axes)
    wide_place = product(summarise(wide), wide_axes) if heard_wide else narrow_place
    for i in range(len(templates)):
        if heard_wide and templates[i, 1, _WINDOWS] > 0:
            _compare(templates[i, 1], wide, wide_place, between[1], typical[1], out[i])
        elif narrow_windows >= LEAST_WINDOWS and templates[i, 0, _WINDOWS] > 0:
            _compare(templates[i, 0], narrow, narrow_place, between[0], typical[0], out[i])
        else:
            out[i, 0] = out[i, 1] = np.nan
