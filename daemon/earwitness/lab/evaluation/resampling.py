"""Figures with intervals. Trials that share a speaker are not independent, so it is speakers that are resampled."""

from functools import lru_cache
from typing import NamedTuple

import numpy as np
from scipy.sparse import csr_array

from earwitness.arrays import F32, F64, Array
from earwitness.lab import metrics
from earwitness.lab.evaluation.outcomes import Outcomes
from earwitness.lab.parallel import seeded

RESAMPLES = 1000
_CELLS_PER_KIND = 300
_PAIRS_AT_ONCE = 5000
_RESAMPLES_AT_ONCE = 50  # Their curves stay in cache.
_CURVE_FIGURES = {"eer": metrics.curve_eer, "min_dcf": metrics.curve_min_dcf, "merit": metrics.curve_merit}


class Estimate(NamedTuple):
    value: float
    resampled: F64

    def summary(self) -> dict[str, float | None]:
        """With its 95% interval, if the speakers are enough to give one."""
        usable = self.resampled[np.isfinite(self.resampled)]
        low, high = np.quantile(usable, (0.025, 0.975)).tolist() if len(usable) else (None, None)
        return {"value": float(self.value) if np.isfinite(self.value) else None, "low": low, "high": high}


def draw_speakers(count: int) -> F32:
    """(speakers, resamples): how often each is drawn."""
    return seeded("resamples").multinomial(count, np.full(count, 1 / count), RESAMPLES).T.astype(np.float32, order="C")


class Resampler:
    """Every column sees the same draws of speakers, so the difference between two has an interval too."""

    def __init__(self, outcomes: Outcomes) -> None:
        self.outcomes = outcomes
        speakers, numbers = np.unique([outcomes.known, outcomes.heard], return_inverse=True)
        shape = (len(speakers), len(speakers))
        pairs, self._pair_of = np.unique(np.ravel_multi_index(numbers.reshape(2, -1), shape), return_inverse=True)
        self._pairs = np.array(np.unravel_index(pairs, shape))
        self._draws = draw_speakers(len(speakers))
        self._weights = lru_cache(maxsize=1)(self._weigh_pairs)

    def _totals(self, cells: Array, values: Array) -> F32:
        """(resamples, cells): the sum of `values`, each counted as often as its speakers were drawn."""
        by_pair = csr_array((values.astype(np.float32), (self._pair_of, cells)))
        totals = np.zeros((by_pair.shape[1], RESAMPLES), np.float32)
        for start in range(0, by_pair.shape[0], _PAIRS_AT_ONCE):
            totals += by_pair[start : start + _PAIRS_AT_ONCE].T @ self._weights(start)
        return totals.T

    def _weigh_pairs(self, start: int) -> F32:
        """(pairs, resamples)"""
        known, heard = self._pairs[:, start : start + _PAIRS_AT_ONCE]
        return np.asarray(self._draws[known] * np.where((known == heard)[:, None], 1, self._draws[heard]))

    def means(self, values: Array) -> tuple[Estimate, Estimate]:
        """Over the targets, and over the impostors."""
        is_target = self.outcomes.is_target
        kinds = (~is_target).astype(int)
        with np.errstate(invalid="ignore"):
            resampled = self._totals(kinds, values).astype(np.float64) / self._totals(kinds, np.ones(len(kinds)))
        return Estimate(values[is_target].mean(), resampled[:, 0]), Estimate(values[~is_target].mean(), resampled[:, 1])

    def discrimination(self, column: str) -> dict[str, Estimate]:
        """Figures that depend only on the order of the scores."""
        scores, is_target = self.outcomes.scores(column), self.outcomes.is_target
        # Resamples look at a few hundred thresholds, spread over both kinds of trial, and at the highest impostors.
        targets, impostors = np.sort(scores[is_target]), np.sort(scores[~is_target])
        spread = [kind[:: len(kind) // _CELLS_PER_KIND + 1] for kind in (targets, impostors)]
        edges = np.unique(np.concatenate([*spread, impostors[-_CELLS_PER_KIND // 3 :]]))
        cells = np.searchsorted(edges, scores, side="right")
        counts = [self._totals(cells, kind) for kind in (is_target, ~is_target)]
        resampled: dict[str, list[F64]] = {name: [] for name in _CURVE_FIGURES}
        for at in range(0, RESAMPLES, _RESAMPLES_AT_ONCE):
            part = np.array([each[at : at + _RESAMPLES_AT_ONCE] for each in counts], np.float64)
            curves = metrics.curve_from_counts(*part[:, part.any(axis=2).all(axis=0)])
            for name, figure in _CURVE_FIGURES.items():
                resampled[name].append(figure(*curves))
        whole = metrics.error_curve(scores, is_target)
        return {
            name: Estimate(float(figure(*whole)), np.concatenate(resampled[name]))
            for name, figure in _CURVE_FIGURES.items()
        }

    def errors_at_zero(self, column: str) -> dict[str, Estimate]:
        """Of accepting every score above 0."""
        false_reject, false_accept = self.means((self.outcomes.scores(column) > 0) != self.outcomes.is_target)
        return {"false_accept": false_accept, "false_reject": false_reject}

    def calibration(self, column: str) -> dict[str, Estimate]:
        """Figures that take the scores as LLRs."""
        llrs, is_target = self.outcomes.scores(column), self.outcomes.is_target
        targets, impostors = self.means(metrics.surprise_bits(llrs, is_target))
        return {
            "cllr": Estimate((targets.value + impostors.value) / 2, (targets.resampled + impostors.resampled) / 2),
            "min_cllr": Estimate(metrics.min_cllr(llrs, is_target), np.empty(0)),
        }
