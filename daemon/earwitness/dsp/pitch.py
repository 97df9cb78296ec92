"""Pitch periods after the IMBE speech coder.

Each candidate period has an error: the share of the windowed signal that a periodic one cannot explain. A period is
tracked through those errors looking back, and looking two frames ahead, then checked for sub-multiples and refined.

Two things differ from the coder. The spectrum is flattened first, or on a telephone line the one harmonic under F1
would pass for the pitch. And candidates are 0.7% apart instead of half a sample, which is finer for high voices (where
the coarse grid favours the doubled period) and makes "within 20%" a fixed number of candidates.
"""

import numpy as np

from earwitness.arrays import F32, Array
from earwitness.dsp.columns import HOP, RATE_HZ
from earwitness.dsp.history import copy
from earwitness.dsp.jit import in_place, intp, kernel
from earwitness.dsp.linear import aligned, correlate, low_pass_taps, multiply, pack, product
from earwitness.dsp.simd import (
    LANE_NUMBERS,
    LANES,
    choose,
    evens,
    exp,
    lane_min,
    lane_sum,
    load,
    log,
    padded,
    reverse,
    smaller,
    splat,
    store,
    table,
)

CANDIDATES = 256
SHORTEST_PERIOD, LONGEST_PERIOD = 20.5, 124.0  # The coder's 21 to 122 samples, with room to refine either end.
PERIODS = np.geomspace(SHORTEST_PERIOD, LONGEST_PERIOD, CANDIDATES)
LOOK_AHEAD_FRAMES = 2

_LOG_STEP = float(np.log(PERIODS[1] / PERIODS[0]))
_REACH = 26  # Candidates within 20%.
_SCRATCH = CANDIDATES + 4 * LANES
_SUB_MULTIPLE_STEPS = np.rint(np.log(np.arange(6, 1, -1)) / _LOG_STEP).astype(np.int64)
_NO_FIT = 1.0
_VOICED_ERROR = 0.85
# These three are sums of errors over a frame and its look-ahead.
_ONSET_COST = 2.3  # Noise may fit one frame by chance, so a voiced run must begin with three that fit better.
_LOOK_BACK_MARGIN = 0.15
_SUB_MULTIPLE_MARGIN = 0.01

# The low-passed signal is analysed at half the rate, over the coder's 37.6 ms.
_LOW_PASS = low_pass_taps(25, 1900, RATE_HZ, kaiser_beta=6)
_HALF_WINDOW = 75
_FOLDED = padded(_HALF_WINDOW + 1)
_WINDOW = np.kaiser(2 * _HALF_WINDOW + 1, 4)
HALF_SPAN = 2 * _HALF_WINDOW + _LOW_PASS.size // 2
"""Samples read on each side of a frame's centre."""

_BINS, _TOP_HZ = 4 * LANES, 1280.0
_BIN_HZ = (np.arange(_BINS) + 0.5) * _TOP_HZ / _BINS
_RADIANS_PER_LAG = 2 * np.pi * _BIN_HZ / (RATE_HZ / 2)
_BIN_WEIGHTS = aligned(np.minimum(_BIN_HZ / 130, 1) * np.sin(np.pi / 2 * np.minimum((_TOP_HZ - _BIN_HZ) / 400, 1)) ** 2)
_COMPRESSION = 0.35  # The power to which the power spectrum is raised.
_POWER_FLOOR = 1e-20


def _transform_matrices() -> tuple[F32, F32]:
    """Window and transform in one: from a frame's even part to the real parts, and its odd part to the imaginary."""
    angles = np.outer(np.arange(_HALF_WINDOW + 1), _RADIANS_PER_LAG)
    half = _WINDOW[_HALF_WINDOW:, None].copy()
    half[0] /= 2  # Folding counts the centre twice.
    return pack(half * np.cos(angles)), pack(half * np.sin(angles))


def _comb_matrix() -> Array:
    """Maps a spectrum to its autocorrelation at each candidate's multiples, allowing for the window's own decay."""
    window_decay = np.correlate(_WINDOW, _WINDOW, "full")[2 * _HALF_WINDOW :] / np.sum(_WINDOW**2)
    multiples = np.arange(1, 9)[:, None]
    lags = multiples * PERIODS / 2
    # Later multiples count less, since pitch moves within the window.
    weights = np.clip((_HALF_WINDOW - lags) / 12, 0, 1) / multiples**2
    weights /= np.sum(weights * np.interp(lags, np.arange(_WINDOW.size), window_decay), axis=0)
    return np.asarray(np.sum(weights * np.cos(_RADIANS_PER_LAG[:, None, None] * lags), axis=1))


_COSINES, _SINES = _transform_matrices()
_COMBS = pack(_comb_matrix())


@kernel
def _flattened_spectra(audio: F32, first_centre: int, wanted: Array) -> F32:
    """One row, which sums to 1, for each wanted frame."""
    low = np.zeros(padded((wanted.size + 4) * HOP // 2 + LANES) * 2, np.float32)
    correlate(audio, first_centre - HALF_SPAN, _LOW_PASS, low[2 * LANES :][: (wanted.size + 3) * HOP])
    for at in range(0, low.size // 2, LANES):
        store(low, at, evens(load(low, 2 * at), load(low, 2 * at + LANES)))

    even, used = np.empty((wanted.size, _FOLDED), np.float32), 0
    odd = np.empty_like(even)
    for frame in range(wanted.size):
        if wanted[frame]:
            centre = LANES + frame * HOP // 2 + _HALF_WINDOW
            for i in range(0, _FOLDED, LANES):
                after, before = load(low, centre + i), reverse(load(low, centre - i - (LANES - 1)))
                store(even, used * _FOLDED + i, after + before)
                store(odd, used * _FOLDED + i, after - before)
            used += 1

    spectra, imaginaries = product(even[:used], table(_COSINES)), product(odd[:used], table(_SINES))
    # In separate passes, since short chains of dependent instructions overlap better.
    for at in range(0, spectra.size, LANES):
        real, imaginary = load(spectra, at), load(imaginaries, at)
        store(spectra, at, splat(_COMPRESSION) * log(real * real + imaginary * imaginary + splat(_POWER_FLOOR)))
    for at in range(0, spectra.size, LANES):
        store(spectra, at, exp(load(spectra, at)) * load(_BIN_WEIGHTS, at % _BINS))
    for row in range(0, spectra.size, _BINS):
        total = splat(0)
        for at in range(row, row + _BINS, LANES):
            total = total + load(spectra, at)
        scale = splat(np.float32(1) / lane_sum(total))
        for at in range(row, row + _BINS, LANES):
            store(spectra, at, load(spectra, at) * scale)
    return spectra


@kernel
def period_errors(audio: F32, first_centre: int, wanted: Array, errors: F32) -> None:
    """Fill (frames, CANDIDATES) `errors`: 1 for noise or a frame that is not `wanted`, and about 0.4 for a clear voice.

    `audio` must reach HALF_SPAN before the first centre, and 182 samples past the last.
    """
    spectra = _flattened_spectra(audio, first_centre, wanted)
    multiply(spectra, table(_COMBS), errors)
    used = len(spectra)
    for frame in range(wanted.size - 1, -1, -1):  # Backwards, so that no fit is overwritten before it has moved.
        used -= 1 if wanted[frame] else 0
        for first in range(0, CANDIDATES, LANES):
            fit = load(errors, used * CANDIDATES + first) if wanted[frame] else splat(0)
            store(errors, frame * CANDIDATES + first, splat(_NO_FIT) - fit)


@in_place
def _best_near(values: F32, centre: int, reach: int) -> int:
    """The first candidate within `reach` that has the least value."""
    lowest, highest = splat(centre - reach), splat(centre + reach)
    least, where, far = splat(np.inf), splat(centre), splat(np.inf)
    for first in range(max(centre - reach, 0) // LANES * LANES, min(centre + reach + 1, CANDIDATES), LANES):
        candidates = splat(first) + load(LANE_NUMBERS, 0)
        near = choose(candidates, lowest, choose(highest, candidates, load(values, first), far), far)
        least, where = smaller(near, least), choose(near, least, where, candidates)
    return min(intp(lane_min(choose(splat(lane_min(least)), least, where, far))), CANDIDATES - 1)


@in_place
def _least(values: F32) -> float:
    least = load(values, 0)
    for first in range(LANES, CANDIDATES, LANES):
        least = smaller(least, load(values, first))
    return lane_min(least)  # type: ignore[no-any-return]


@in_place
def _add_best_continuation(errors: F32, following: F32, scratch: F32, out: F32) -> None:
    """`out = errors +` the least of `following` within 20% of each candidate, by minima over 4, 16 and all.

    `scratch` begins as infinities, which stay in its margins.
    """
    copy(following, intp(0), scratch, intp(_REACH), intp(CANDIDATES))
    spans = scratch[_SCRATCH:]
    for first in range(0, CANDIDATES + 3 * LANES, LANES):
        pairs = smaller(load(scratch, first), load(scratch, first + 1))
        store(spans, first, smaller(pairs, smaller(load(scratch, first + 2), load(scratch, first + 3))))
    for first in range(0, CANDIDATES + 3 * LANES, LANES):
        pairs = smaller(load(spans, first), load(spans, first + 4))
        store(spans, first, smaller(pairs, smaller(load(spans, first + 8), load(spans, first + 12))))
    for first in range(0, CANDIDATES, LANES):
        pairs = smaller(load(spans, first), load(spans, first + 16))
        least = smaller(pairs, smaller(load(spans, first + 32), load(spans, first + 2 * _REACH + 1 - 16)))
        store(out, first, load(errors, first) + least)


@in_place
def _shortest_equivalent(costs: F32, candidate: int) -> int:
    """A multiple of the period fits too, so prefer the smallest sub-multiple that is as good."""
    for steps in _SUB_MULTIPLE_STEPS:
        if candidate >= steps:
            shorter = _best_near(costs, candidate - steps, intp(3))
            if costs[shorter] <= costs[candidate] + _SUB_MULTIPLE_MARGIN:
                return shorter
    return candidate


@in_place
def _refine(errors: F32, candidate: int) -> float:
    middle = min(max(candidate, 1), CANDIDATES - 2)
    before, at, after = errors[middle - 1], errors[middle], errors[middle + 1]
    curvature = before - 2 * at + after
    offset = min(max(0.5 * (before - after) / curvature, -1.0), 1.0) if curvature > 1e-6 else 0.0
    return SHORTEST_PERIOD * np.exp((middle + offset) * _LOG_STEP)  # type: ignore[no-any-return]


def new_track() -> F32:
    """The last frame's candidate (-1 if unvoiced), its error, and the error before that."""
    return np.array([-1, _NO_FIT, _NO_FIT], np.float32)


@in_place
def _track(errors: F32, track: F32, scratch: F32, ahead: F32, periods: F32) -> None:
    for frame in range(periods.size):
        now, chosen = errors[frame], intp(-1)
        if _least(now) < _VOICED_ERROR:
            _add_best_continuation(errors[frame + 1], errors[frame + 2], scratch, ahead)
            _add_best_continuation(now, ahead, scratch, ahead)
            chosen = _best_near(ahead, intp(0), intp(CANDIDATES))
            if track[0] >= 0:
                back = _best_near(now, intp(track[0]), intp(_REACH))
                if now[back] + track[1] + track[2] <= ahead[chosen] + _LOOK_BACK_MARGIN:
                    chosen = back
            chosen = _best_near(now, _shortest_equivalent(ahead, chosen), intp(3))
        voiced = chosen >= 0 and now[chosen] < _VOICED_ERROR and (track[0] >= 0 or ahead[chosen] < _ONSET_COST)
        track[2] = track[1]
        track[1] = now[chosen] if voiced else _NO_FIT
        track[0] = chosen if voiced else -1
        if voiced:
            periods[frame] = _refine(now, chosen)


@kernel
def track_periods(errors: F32, track: F32) -> F32:
    """Periods in samples, 0 where unvoiced, for all but the last LOOK_AHEAD_FRAMES rows of `errors`."""
    periods = np.zeros(errors.shape[0] - LOOK_AHEAD_FRAMES, np.float32)
    _track(errors, track, np.full(2 * _SCRATCH, np.inf, np.float32), np.empty(CANDIDATES, np.float32), periods)
    return periods
