"""The background of each band: its mixture, and the axes on which voices differ."""

import numpy as np

from earwitness.arrays import F32, F64, I64, Arrays
from earwitness.errors import DataError
from earwitness.pipeline.scoring.scorer import Training
from earwitness_plugins.scorers.ltfd.bands import BANDS, NARROW, Band, vowel_formants
from earwitness_plugins.scorers.ltfd.kernels import AXES, BACKGROUND_GAUSSIANS, LEAST_WINDOWS, summarise, sums_of
from earwitness_plugins.scorers.ltfd.mixture import fit_mixture

SPEAKER_GAUSSIANS = 8
_MOST_TRAINING_FRAMES = 50_000
_SHRINKAGE = 0.2


def _speaker_axes(summaries: F64, voices: I64) -> tuple[F64, F64]:
    """The map from a summary to axes where a voice varies by 1, and the variance between voices on each."""
    centre, scale = summaries.mean(axis=0), summaries.std(axis=0) + 1e-6
    standard, sizes = (summaries - centre) / scale, np.bincount(voices)
    means = np.zeros((sizes.size, centre.size))
    np.add.at(means, voices, standard / sizes[voices, None])
    rest = standard - means[voices]
    # The identity weighs as much as one take a dimension, which is all that a very small corpus has to go on.
    within = (rest.T @ rest + centre.size * np.eye(centre.size)) / (len(rest) - sizes.size + centre.size)
    within += _SHRINKAGE * np.diag(np.diag(within))
    whiten = np.linalg.inv(np.linalg.cholesky(within)).T
    variances, directions = np.linalg.eigh(whiten.T @ means.T @ means @ whiten / sizes.size)
    axes = whiten @ directions[:, -AXES:] / scale[:, None]
    return np.vstack([axes, -centre @ axes]), np.maximum(variances[-AXES:] - np.mean(1 / sizes), 0)


def _fit_band(band: Band, takes: list[tuple[tuple[str, float], F32]]) -> Arrays:
    stride = -(-sum(len(hz) for _, hz in takes) // _MOST_TRAINING_FRAMES)
    pooled = np.concatenate([hz[::stride] for _, hz in takes])
    mixture = fit_mixture(pooled, BACKGROUND_GAUSSIANS)
    lanes = mixture.lanes()
    summaries = np.array([summarise(sums_of(hz, lanes, BACKGROUND_GAUSSIANS))[0, :-1] for _, hz in takes], np.float64)
    numbers = {voice: number for number, voice in enumerate(dict(takes))}
    axes, between = _speaker_axes(summaries, np.array([numbers[voice] for voice, _ in takes]))
    return {
        **mixture.to_arrays(band.prefix),
        **fit_mixture(pooled, SPEAKER_GAUSSIANS).to_arrays(band.prefix + "seed_"),
        band.prefix + "axes": axes.astype(np.float32),
        band.prefix + "between": between,
        band.prefix + "typical_windows": np.array([np.median([2 * len(hz) for _, hz in takes])]),
    }


def fit_background(training: Training) -> Arrays:
    heard: dict[Band, list[tuple[tuple[str, float], F32]]] = {band: [] for band in BANDS}
    for done, take in enumerate(training.takes):
        vowels = vowel_formants(take.frames)
        for band in BANDS:
            hz = band.measured_hz(vowels)
            if 2 * len(hz) >= max(LEAST_WINDOWS, len(vowels)):
                heard[band].append((take.voice, hz))
        training.report(0.7 * done / len(training.takes))
    # A corpus of telephone calls has no wide band to learn.
    bands = [band for band in BANDS if len(dict(heard[band])) > 1]
    if NARROW not in bands:
        raise DataError("ltfd: found vowels of fewer than two voices in the corpus")
    background = {key: values for band in bands for key, values in _fit_band(band, heard[band]).items()}
    training.report(1.0)
    return background
