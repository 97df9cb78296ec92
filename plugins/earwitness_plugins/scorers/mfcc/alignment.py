"""Sharing each frame of speech among the background mixture's Gaussians, and summing what each one gets."""

import numpy as np

from earwitness.arrays import F32, I64
from earwitness.dsp import columns
from earwitness.dsp.gaussians import expand, rows_where
from earwitness.dsp.jit import intp, kernel
from earwitness.dsp.linear import product
from earwitness.dsp.simd import LANES, lane_max, lane_of, larger, load, padded, splat, store
from earwitness_plugins.scorers.mfcc.features import features_of

TOP_GAUSSIANS = 4
POSTERIOR_POWER = 0.3  # Diagonal Gaussians are too sure of themselves.
FAINTEST_LOG_SHARE = -3.0  # Relative to the best Gaussian's.
_MFCC_ROOM = padded(columns.MFCC_SIZE)


@kernel
def sounds_of(values: F32, rows: I64, to_sounds: F32) -> F32:
    """The mean-subtracted coefficients along the few directions that tell phones apart."""
    cepstra = np.empty((rows.size, _MFCC_ROOM), np.float32)
    for i in range(rows.size):
        for d in range(0, _MFCC_ROOM, LANES):
            store(cepstra, i * _MFCC_ROOM + d, load(values, rows[i] * values.shape[1] + columns.MFCC + d))
    return product(cepstra, to_sounds)


@kernel
def best_gaussians(sounds: F32, densities: F32, power: float) -> tuple[I64, F32]:
    """Each frame's likeliest Gaussians and their shares, (frames, TOP_GAUSSIANS). Unused places have a share of 0."""
    logliks = product(expand(sounds, np.arange(len(sounds)), intp(0), densities.shape[1] // 2), densities)
    count, gaussians = logliks.shape
    chosen, shares = np.zeros((count, TOP_GAUSSIANS), np.int64), np.zeros((count, TOP_GAUSSIANS), np.float32)
    for i in range(count):
        best = total = np.float32(0)
        for place in range(TOP_GAUSSIANS):
            peaks = load(logliks, i * gaussians)
            for at in range(i * gaussians + LANES, (i + 1) * gaussians, LANES):
                peaks = larger(peaks, load(logliks, at))
            peak = lane_max(peaks)
            best = peak if place == 0 else best
            if not power * (peak - best) >= FAINTEST_LOG_SHARE:  # Also NaN, which the search below would never find.
                break
            gaussian = lane_of(peaks, peak)
            while logliks[i, gaussian] != peak:
                gaussian += LANES
            logliks[i, gaussian] = -np.inf
            chosen[i, place], shares[i, place] = gaussian, np.exp(np.float32(power) * (peak - best))
            total += shares[i, place]
        for place in range(TOP_GAUSSIANS):
            shares[i, place] /= max(total, np.float32(1))
    return chosen, shares


@kernel
def sum_by_gaussian(features: F32, chosen: I64, shares: F32, gaussians: int) -> tuple[I64, F32]:
    """The Gaussians that got any share, and each one's weighted sum of `features`, whose width is whole vectors."""
    width = features.shape[1]
    slots, heard, count = np.full(gaussians, -1), np.empty(gaussians, np.int64), 0
    totals = np.zeros((min(gaussians, chosen.size), width), np.float32)
    for i in range(len(chosen)):
        for place in range(TOP_GAUSSIANS):
            gaussian, share = chosen[i, place], shares[i, place]
            if share > 0:
                if slots[gaussian] < 0:
                    slots[gaussian], heard[count] = count, gaussian
                    count += 1
                for d in range(0, width, LANES):
                    to = slots[gaussian] * width + d
                    store(totals, to, load(totals, to) + splat(share) * load(features, i * width + d))
    return heard[:count], totals[:count]


@kernel
def statistics(values: F32, to_sounds: F32, densities: F32) -> tuple[I64, F32]:
    """`sum_by_gaussian` for the speech among some frames."""
    rows = rows_where(values, intp(columns.SPEECH), intp(0), len(values))
    chosen, shares = best_gaussians(sounds_of(values, rows, to_sounds), densities, POSTERIOR_POWER)
    return sum_by_gaussian(features_of(values, rows), chosen, shares, len(densities) * LANES)
