"""How alike the lines are that two stretches of speech came through.

No projection removes a line wholly, so an impostor on the owner's own line scores higher than one elsewhere. Told
when that is so, the threshold can allow for it, and not every caller need clear the bar that this case sets.
"""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from earwitness.arrays import F32, F64, Arrays
from earwitness.dsp import columns
from earwitness.dsp.jit import in_place, kernel
from earwitness.pipeline.scoring.quality import BEST_SNR_DB
from earwitness.pipeline.scoring.scorer import Take

_ORDERS = columns.MFCC_STATIC_SIZE - 1  # Without c0, which is the gain.
_SQUARES, _MOVEMENT = _ORDERS, 2 * _ORDERS
_LEVEL_SQUARED, _ABOVE_NOISE, _FRAMES, WIDTH = range(3 * _ORDERS, 3 * _ORDERS + 4)

_DIMS = 16
SIGNATURE = 2 * _DIMS
"""Where the line seems to lie, and then how unsure each coordinate is."""

_SHORT_FRAMES = 200
_MOST_TAKES = 5000


@in_place
def add(values: F32, sums: F64) -> None:
    for frame in values:
        if frame[columns.SPEECH] > 0:
            cepstra, means = frame[columns.MFCC + 1 :], frame[columns.MFCC_MEAN + 1 :]
            deltas = frame[columns.MFCC + columns.MFCC_STATIC_SIZE + 1 :]
            for d in range(_ORDERS):
                sums[d] += cepstra[d] + means[d]
                sums[_SQUARES + d] += (cepstra[d] + means[d]) ** 2
                sums[_MOVEMENT + d] += deltas[d] ** 2
            sums[_LEVEL_SQUARED] += frame[columns.MFCC] ** 2
            sums[_ABOVE_NOISE] += min(frame[columns.ENERGY_DB] - frame[columns.NOISE_DB], BEST_SNR_DB)
            sums[_FRAMES] += 1


@kernel
def _features(sums: F64) -> F64:
    """The long-term spectrum shows the filter; how much it varies and moves shows the noise, room and codec."""
    features = np.empty(WIDTH)
    for d in range(WIDTH):
        features[d] = sums[d] / max(sums[_FRAMES], 1)
    for d in range(_ORDERS):
        features[_SQUARES + d] -= features[d] ** 2
    for d in range(_SQUARES, _ABOVE_NOISE):
        features[d] = np.log(max(features[d], 0) + 1e-3)
    return features


@kernel
def signature(sums: F64, axes: F64, spreads: F64) -> F64:
    features, out = _features(sums), np.empty(SIGNATURE)
    for dim in range(_DIMS):
        total = 0.0
        for d in range(WIDTH):
            total += axes[dim, d] * features[d]
        out[dim], out[_DIMS + dim] = total, spreads[1, dim] + spreads[2, dim] / max(sums[_FRAMES], 1)
    return out


@kernel
def likeness(first: F64, second: F64, spreads: F64) -> float:
    """The log odds of one line, compressed, by a two-covariance model in which the voice is the nuisance."""
    total, ratio = 0.0, 1.0
    for dim in range(_DIMS):
        gain = spreads[0, dim] / (spreads[0, dim] + first[_DIMS + dim])
        same, other = gain * first[_DIMS + dim] + second[_DIMS + dim], spreads[0, dim] + second[_DIMS + dim]
        total += second[dim] ** 2 / other - (second[dim] - gain * first[dim]) ** 2 / same
        ratio *= other / same
    return np.arcsinh((total + np.log(ratio)) / 16)  # type: ignore[no-any-return]


def sums_of(values: F32) -> F64:
    sums = np.zeros(WIDTH)
    add(values, sums)
    return sums


def fit_lines(takes: Sequence[Take]) -> Arrays:
    """`line_spreads` has the variances due to the line, to the voice, and (times frames) to the words."""
    from scipy.linalg import eigh

    unchanged = [take for take in takes if take.speed == 1]
    by_recording, word_errors = defaultdict(list), []
    for take in unchanged[:_MOST_TAKES]:
        values = take.frames[:].values
        whole = _features(sums_of(values))[:-1]
        by_recording[take.speaker, take.recording].append(whole)
        word_errors.append(_features(sums_of(values[:_SHORT_FRAMES]))[:-1] - whole)
    groups = [np.array(rows) for rows in by_recording.values()]
    centres = np.array([rows.mean(axis=0) for rows in groups])
    residuals = np.vstack([rows - centre for rows, centre in zip(groups, centres, strict=True)])
    lines = residuals.T @ residuals / max(len(residuals) - len(groups), 1)
    voices, words = np.cov(centres.T), np.cov(np.array(word_errors).T)
    nuisance = voices + words / 5
    variances, axes = eigh(lines, nuisance + np.diag(0.01 * np.diag(nuisance) + 1e-9))
    variances, axes = variances[::-1][:_DIMS], axes.T[::-1][:_DIMS]
    # A recording's centre still holds a share of its lines.
    of_voices = np.sum(axes @ voices * axes, axis=1) - variances * np.mean([1 / len(rows) for rows in groups])
    spreads = np.array([variances, of_voices, _SHORT_FRAMES * np.sum(axes @ words * axes, axis=1)])
    return {
        "line_axes": np.ascontiguousarray(np.column_stack([axes, -axes @ centres.mean(axis=0)])),
        "line_spreads": spreads.clip(0.1),
    }
