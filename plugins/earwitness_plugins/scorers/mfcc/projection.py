"""Fitting the two matrices that take a mixture's statistics to a short voice vector.

The first keeps, within each Gaussian, the directions that tell voices apart. The second damps the directions in which
one voice varies from line to line, and keeps those in which voices differ.
"""

from collections.abc import Callable, Iterator, Sequence
from itertools import islice

import numpy as np

from earwitness.arrays import F32, Array, Arrays
from earwitness_plugins.scorers.mfcc.features import COUNT, FEATURES
from earwitness_plugins.scorers.mfcc.integers import TILE_ROWS, quantised
from earwitness_plugins.scorers.mfcc.mixture import discriminants

VOICE_DIMS = 768
_SUPERVECTOR_DIMS = 4096
_NUISANCE_DIMS = 150
_NUISANCE_SHRINKAGE = 6  # In mean variances. A direction that varies less than this is hardly damped.
_POWER_ITERATIONS = 2
_RIDGE = 0.05  # Of a feature's variance in the average Gaussian.
_BATCH_VOICES = 64

Voices = Callable[[], Iterator[F32]]
"""Goes through the voices afresh, giving each one's (takes, gaussians, FEATURES) centred sums per frame."""


def _principal_axes(rows: F32, most: int) -> tuple[F32, Array]:
    """Orthonormal columns along which `rows` vary most, and the variances, by subspace iteration."""
    axes = rows[np.random.default_rng(0).permutation(len(rows))[:most]].T
    for _ in range(_POWER_ITERATIONS):
        axes = rows.T @ np.linalg.qr(rows @ axes)[0]
    return _orthonormal(axes, most, len(rows))


def _orthonormal(columns: F32, most: int, count: int) -> tuple[F32, Array]:
    energies, turn = np.linalg.eigh((columns.T @ columns).astype(np.float64))
    kept = np.flatnonzero(energies > 1e-5 * energies[-1])[::-1][:most]
    return columns @ (turn[:, kept] / np.sqrt(energies[kept])).astype(np.float32), energies[kept] / count


def _batches(voices: Voices) -> Iterator[tuple[F32, F32]]:
    """By Gaussian: some takes' offsets from their voices' means, and those means."""
    remaining = voices()
    while batch := list(islice(remaining, _BATCH_VOICES)):
        means = [takes.mean(axis=0) for takes in batch]
        within = np.concatenate([takes - mean for takes, mean in zip(batch, means, strict=True)])
        yield np.ascontiguousarray(within.swapaxes(0, 1)), np.stack(means, axis=1)


def _fit_narrowing(voices: Voices, gaussians: int) -> F32:
    scatters, counts = np.zeros((2, gaussians, FEATURES, FEATURES), np.float32), np.zeros((2, 1, 1, 1), np.float32)
    for batch in _batches(voices):
        for side, rows in enumerate(batch):
            scatters[side] += rows.swapaxes(1, 2) @ rows
            counts[side] += rows.shape[1]
    withins, betweens = scatters / counts
    # Without it, a rare Gaussian, or the voicing of one that is nearly always voiced, would be scaled up without limit.
    ridge = np.diag(_RIDGE * np.diag(np.mean(withins + betweens, axis=0)))
    kept = min(max(_SUPERVECTOR_DIMS // gaussians // TILE_ROWS, 1), 4) * TILE_ROWS
    pairs = (discriminants(between, within + ridge) for within, between in zip(withins, betweens, strict=True))
    narrowing = np.array([(directions * np.sqrt(ratios))[:, :kept] for ratios, directions in pairs], np.float32)
    narrowing[:, COUNT] = 0
    return narrowing


def _supervectors(parts: Sequence[F32]) -> F32:
    return np.concatenate([part.swapaxes(0, 1).reshape(part.shape[1], -1) for part in parts])


def fit_projection(voices: Voices, gaussians: int) -> tuple[Arrays, F32]:
    """The matrices, and each training voice's vector."""
    narrowing = _fit_narrowing(voices, gaussians)
    narrowed = [(within @ narrowing, means @ narrowing) for within, means in _batches(voices)]
    within, between = map(_supervectors, zip(*narrowed, strict=True))
    centre = between.mean(axis=0)
    between -= centre

    nuisance, variances = _principal_axes(within, _NUISANCE_DIMS)
    floor = _NUISANCE_SHRINKAGE * np.mean(within[::16] ** 2)
    damping = (1 - np.sqrt(floor / (floor + variances))).astype(np.float32)
    between -= between @ nuisance * damping @ nuisance.T

    axes = _orthonormal(between.T, VOICE_DIMS, len(between))[0]
    cohort = between @ axes
    axes -= nuisance * damping @ (nuisance.T @ axes)
    fitted: Arrays = {"voice_centre": centre @ axes}
    fitted["narrowing"], fitted["narrowing_steps"] = quantised(narrowing)
    fitted["projection"], fitted["projection_steps"] = quantised(axes.reshape(gaussians, narrowing.shape[2], -1))
    return fitted, cohort
