"""The paper's statistics, from sums that add: a histogram of vowel periods, and power sums over voiced runs."""

import numpy as np

from earwitness.arrays import F32, F64
from earwitness.dsp import columns
from earwitness.dsp.jit import in_place

_SERIES = ("pitch", "delta_pitch", "delta2_pitch", "energy", "delta_energy", "delta2_energy")
NAMES = (
    *(f"{series}_{moment}" for series in _SERIES for moment in ("mean", "variance", "skew", "kurtosis")),
    "run_mean",
    "run_variance",
)
COUNT = len(NAMES)

SHORTEST_PERIOD, BINS = 20.0, 210  # Half a sample each.
_POWERS = BINS  # For each series: the count, then the sums of the first four powers.
_RUNS = _POWERS + 5 * len(_SERIES)
WIDTH = _RUNS + 3

LEAST_FRAMES = 10
_PERIOD_SHIFT = 55.0  # Powers are taken about a typical period, or the fourth would cancel to nothing.
_RELATIVE_ENERGY = columns.CEPSTRA + 12  # Less its running mean, so that gain does not matter.
_KEPT_SPREAD = 0.35
_MOST_ITERATIONS = 20
_BIN_VARIANCE = 0.5**2 / 12
_SPAN = 7


def new_run() -> F64:
    """The last seven periods, the last seven energies, and the length of the voiced run that they end."""
    return np.zeros(2 * _SPAN + 1)


@in_place
def _add_powers(value: float, series: int, sums: F64) -> None:
    power = 1.0
    for order in range(5):
        sums[_POWERS + 5 * series + order] += power
        power *= value


@in_place
def add(frames: F32, run: F64, sums: F64) -> None:
    for frame in frames:
        period = np.float64(frame[columns.PERIOD])
        if frame[columns.SPEECH] == 0 or period == 0:
            if run[-1] > 0:
                sums[_RUNS] += 1
                sums[_RUNS + 1] += run[-1]
                sums[_RUNS + 2] += run[-1] ** 2
            run[-1] = 0
            continue
        run[-1] += 1
        if frame[columns.VOWEL] > 0:
            sums[min(max(int(2 * (period - SHORTEST_PERIOD) + 0.5), 0), BINS - 1)] += 1
        for track in range(2):
            x = run[track * _SPAN :]
            for i in range(_SPAN - 1):
                x[i] = x[i + 1]
            x[6] = np.float64(frame[_RELATIVE_ENERGY]) if track else period - _PERIOD_SHIFT
            _add_powers(x[6], 3 * track, sums)
            slope = 2 * (x[6] - x[2]) + x[5] - x[3]
            if run[-1] >= 5:
                _add_powers(slope, 3 * track + 1, sums)
            if run[-1] >= _SPAN:
                _add_powers(slope - (2 * (x[4] - x[0]) + x[3] - x[1]), 3 * track + 2, sums)


@in_place
def iterated_pitch(sums: F64) -> tuple[float, float]:
    """The mean and variance of the periods within 35% of that mean, which drops halved and doubled ones."""
    low, high, mean, variance = 0, BINS, np.nan, np.nan
    for iteration in range(_MOST_ITERATIONS):
        count = first = second = 0.0
        for i in range(low, high):
            count += sums[i]
            first += sums[i] * i
            second += sums[i] * i * i
        if count < (0.5 if iteration else LEAST_FRAMES):
            break  # Between two far-apart modes nothing is left, and the last estimate stands.
        mean = SHORTEST_PERIOD + first / count / 2
        variance = max(second / count - (first / count) ** 2, 0) / 4 + _BIN_VARIANCE
        next_low = max(int(np.ceil(2 * (mean * (1 - _KEPT_SPREAD) - SHORTEST_PERIOD))), 0)
        next_high = min(int(2 * (mean * (1 + _KEPT_SPREAD) - SHORTEST_PERIOD)) + 1, BINS)
        if next_low == low and next_high == high:
            break
        low, high = next_low, next_high
    return mean, variance


@in_place
def period_quantiles(sums: F64, shares: F64, out: F64) -> None:
    """For rising `shares` of the vowel frames."""
    total = 0.0
    for i in range(BINS):
        total += sums[i]
    below, found = 0.0, 0
    for i in range(BINS):
        while found < shares.size and below + sums[i] > shares[found] * total:
            out[found] = SHORTEST_PERIOD + (i - 0.5 + (shares[found] * total - below) / sums[i]) / 2
            found += 1
        below += sums[i]


@in_place
def describe(sums: F64, out: F64) -> bool:
    """Write the 26 statistics in the order of NAMES. False if there is too little voiced speech."""
    for series in range(6):
        powers = sums[_POWERS + 5 * series :]
        if powers[0] < LEAST_FRAMES:
            return False
        mean, second, third, fourth = powers[1] / powers[0], powers[2] / powers[0], powers[3] / powers[0], powers[4]
        variance = max(second - mean**2, 1e-4)
        out[4 * series] = mean + (_PERIOD_SHIFT if series == 0 else 0)
        out[4 * series + 1] = variance
        out[4 * series + 2] = (third - 3 * mean * second + 2 * mean**3) / (variance * np.sqrt(variance))
        central_fourth = fourth / powers[0] - 4 * mean * third + 6 * mean**2 * second - 3 * mean**4
        out[4 * series + 3] = max(central_fourth / variance**2, 1)
    if sums[_RUNS] < 0.5:
        return False
    out[24] = sums[_RUNS + 1] / sums[_RUNS]
    out[25] = max(sums[_RUNS + 2] / sums[_RUNS] - out[24] ** 2, 0)
    return True
