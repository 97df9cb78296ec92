"""A mixture of Gaussians over formants: fitting one, and the divergence between two."""

import itertools
import math
from functools import cache
from typing import NamedTuple, Self

import numpy as np

from earwitness.arrays import F32, F64, Arrays
from earwitness.dsp.simd import LANES
from earwitness_plugins.scorers.ltfd.bands import as_windows
from earwitness_plugins.scorers.ltfd.kernels import (
    sums_of,
)

_LEAST_SPREAD_HZ = 20.0
_EM_STEPS = 30


@cache
def _quadrature(dims: int) -> tuple[F64, F64]:
    """Gauss-Hermite nodes, (nodes, dims), and weights for the mean of a function over a standard Gaussian."""
    nodes, weights = np.polynomial.hermite_e.hermegauss(20 if dims == 1 else 4)
    grid = np.array(list(itertools.product(range(nodes.size), repeat=dims)))
    return nodes[grid], np.prod(weights[grid] / weights.sum(), axis=1)


class Mixture(NamedTuple):
    """Diagonal Gaussians over formants. The last two fields are (gaussians, formants)."""

    weights: F64
    centres_hz: F64
    spreads_hz: F64

    @classmethod
    def from_arrays(cls, arrays: Arrays, prefix: str = "") -> Self:
        """A voiceprint's model of F1 to F3, or with the prefix `wide_` of F1 to F4."""
        return cls(*(np.asarray(arrays[prefix + field], np.float64) for field in cls._fields))

    def to_arrays(self, prefix: str) -> Arrays:
        return {prefix + field: values for field, values in self._asdict().items()}

    def of(self, formants: slice) -> "Mixture":
        return Mixture(self.weights, self.centres_hz[:, formants], self.spreads_hz[:, formants])

    def _log_heights(self) -> F64:
        return np.asarray(np.log(self.weights) - np.log(math.sqrt(2 * math.pi) * self.spreads_hz).sum(axis=1))

    def log_density(self, hz: F64) -> F64:
        """At each row of (points, formants)."""
        precisions = self.spreads_hz**-2
        logliks = (self.centres_hz * precisions) @ hz.T - 0.5 * precisions @ (hz * hz).T
        logliks += (self._log_heights() - 0.5 * np.sum(self.centres_hz**2 * precisions, axis=1))[:, None]
        best = logliks.max(axis=0)
        return np.asarray(best + np.log(np.exp(logliks - best).sum(axis=0)))

    def divergence(self, other: "Mixture") -> float:
        """Kullback-Leibler, in nats."""
        nodes, weights = _quadrature(self.centres_hz.shape[1])
        hz = np.concatenate(self.centres_hz[:, None] + self.spreads_hz[:, None] * nodes)
        return max(float(np.outer(self.weights, weights).ravel() @ (self.log_density(hz) - other.log_density(hz))), 0)

    def lanes(self) -> F32:
        """Rows of log height, centres and inverse spreads, with one Gaussian in each lane."""
        rows = np.vstack([self._log_heights(), self.centres_hz.T, 1 / self.spreads_hz.T])
        lanes = np.zeros((len(rows), LANES), np.float32)
        lanes[0] = -np.inf
        lanes[:, : self.weights.size] = rows
        return lanes

    def refitted(self, hz: F32) -> "Mixture":
        """Expectation-maximisation on rows of two windows, starting here."""
        mixture, dims = self, self.centres_hz.shape[1]
        for _ in range(_EM_STEPS):
            sums = sums_of(hz, mixture.lanes(), self.weights.size).reshape(1 + 2 * dims, -1).T
            counts = sums[:, :1] + 1  # One imaginary window keeps an unused Gaussian where it is.
            shifts = sums[:, 1 : 1 + dims] / counts
            stretch = np.sqrt(np.maximum((sums[:, 1 + dims :] + 1) / counts - shifts**2, 0))
            mixture = Mixture(
                counts[:, 0] / counts.sum(),
                mixture.centres_hz + shifts * mixture.spreads_hz,
                np.maximum(stretch * mixture.spreads_hz, _LEAST_SPREAD_HZ),
            )
        return mixture


def fit_mixture(hz: F32, gaussians: int) -> Mixture:
    windows = as_windows(hz)
    centres_hz = np.random.default_rng(0).choice(windows, gaussians, replace=False)
    spreads_hz = np.tile(windows.std(axis=0) + _LEAST_SPREAD_HZ, (gaussians, 1))
    return Mixture(np.full(gaussians, 1 / gaussians), centres_hz, spreads_hz).refitted(hz).refitted(hz)
