"""Fitting the background mixture, in the space of sounds."""

from collections.abc import Sequence

import numpy as np

from earwitness.arrays import F32, Array, Arrays
from earwitness.dsp import columns
from earwitness.dsp.gaussians import pack_densities
from earwitness.dsp.linear import pack
from earwitness.dsp.simd import padded
from earwitness.pipeline.front.frames import Frames
from earwitness.pipeline.scoring.scorer import Take
from earwitness_plugins.scorers.mfcc.alignment import best_gaussians, sum_by_gaussian

SOUND_DIMS = 20
_SAMPLE_FRAMES = 300_000
_SPREAD_FRAMES = 100_000
_ITERATIONS = 12
_BATCH_FRAMES = 1000
_VARIANCE_FLOOR = 0.05  # Of the variance of all speech.


def discriminants(between: Array, within: Array) -> tuple[Array, Array]:
    """Variance ratios, largest first, and their directions, scaled to make `within` the identity."""
    within = within.astype(np.float64)
    whiten = np.linalg.inv(np.linalg.cholesky(within + np.diag(0.02 * np.diag(within) + 1e-9))).T
    ratios, directions = np.linalg.eigh(whiten.T @ between @ whiten)
    return np.maximum(ratios[::-1], 0), whiten @ directions[:, ::-1]


def pack_mixture(mixture: Arrays) -> tuple[F32, F32]:
    """The matrices that `alignment` takes."""
    densities = pack_densities(mixture["means"], mixture["variances"], np.log(mixture["weights"]))
    # The columns that pad the last vector must never be chosen.
    densities[-1, -1, (len(mixture["weights"]) - 1) % densities.shape[2] + 1 :] = -np.inf
    return pack(mixture["to_sounds"]), densities


def _sample(takes: Sequence[Take]) -> Frames:
    step = 1 + sum(len(take.frames) for take in takes) // _SAMPLE_FRAMES
    frames = Frames(np.concatenate([take.frames.values[index % step :: step] for index, take in enumerate(takes)]))
    return frames[frames.speech]


def _to_sounds(frames: Frames) -> Array:
    """Discriminants of the phone states. Gaussians fitted along them stand for sounds, not for voices or lines."""
    cepstra = frames.mfcc.astype(np.float64)
    totals = np.zeros((columns.STATES, columns.MFCC_SIZE))
    np.add.at(totals, frames.state, cepstra)
    centres = totals[frames.state] / np.bincount(frames.state)[frames.state, None]
    return discriminants(np.cov(centres.T), np.cov((cepstra - centres).T))[1][:, :SOUND_DIMS].astype(np.float32)


def fit_mixture(takes: Sequence[Take], gaussians: int) -> Arrays:
    frames = _sample(takes)
    to_sounds = _to_sounds(frames)
    sounds = frames.mfcc @ to_sounds
    powers = np.zeros((len(sounds), padded(2 * SOUND_DIMS + 1)), np.float32)
    powers[:, :SOUND_DIMS], powers[:, SOUND_DIMS : 2 * SOUND_DIMS], powers[:, -1] = sounds, sounds**2, 1
    mixture = {
        "to_sounds": to_sounds,
        "weights": np.full(gaussians, 1 / gaussians),
        "means": sounds[np.random.default_rng(0).permutation(max(len(sounds), gaussians))[:gaussians] % len(sounds)],
        "variances": np.tile(sounds.var(axis=0), (gaussians, 1)),
    }
    floor = _VARIANCE_FLOOR * sounds.var(axis=0) + 1e-6
    for _ in range(_ITERATIONS):
        densities = pack_mixture(mixture)[1]
        # One average frame each, so that no Gaussian is ever empty.
        totals = np.tile(powers.mean(axis=0, dtype=np.float64), (gaussians, 1))
        for at in range(0, len(sounds), _BATCH_FRAMES):
            chosen, shares = best_gaussians(sounds[at : at + _BATCH_FRAMES], densities, 1.0)
            heard, sums = sum_by_gaussian(powers[at : at + _BATCH_FRAMES], chosen, shares, gaussians)
            totals[heard] += sums
        moments = totals / totals[:, -1:]
        mixture["weights"], mixture["means"] = totals[:, -1] / totals[:, -1].sum(), moments[:, :SOUND_DIMS]
        mixture["variances"] = np.maximum(moments[:, SOUND_DIMS : 2 * SOUND_DIMS] - mixture["means"] ** 2, floor)
    nearest = best_gaussians(sounds[:_SPREAD_FRAMES], pack_mixture(mixture)[1], 1.0)[0][:, 0]
    cepstra = frames.mfcc[:_SPREAD_FRAMES]
    spreads = [
        cepstra[nearest == at].var(axis=0) if (nearest == at).sum() > 20 else cepstra.var(axis=0)
        for at in range(gaussians)
    ]
    mixture["mfcc_variances"] = np.maximum(spreads, _VARIANCE_FLOOR * cepstra.var(axis=0))
    return {name: array.astype(np.float32) for name, array in mixture.items()}
