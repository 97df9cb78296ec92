"""How good a set of scores is. LLRs are in nats; rates are shares."""

import numpy as np
from scipy.optimize import isotonic_regression

from earwitness.arrays import F64, Bool

TARGET_PRIOR = 0.01
"""Of minDCF, whose two errors cost the same."""
MERIT_FALSE_ACCEPTS = 0.1
"""The figure of merit looks at false-accept rates up to this."""

Curve = tuple[F64, F64]
"""Miss and false-accept rates as the threshold rises from accepting all to accepting none, along the last axis."""


def _tied_counts(scores: F64, is_target: Bool) -> tuple[F64, F64]:
    """Targets and impostors at each distinct score, lowest first."""
    ranks = np.unique(scores, return_inverse=True)[1]
    return np.bincount(ranks, is_target).astype(float), np.bincount(ranks, ~is_target).astype(float)


def curve_from_counts(targets: F64, impostors: F64) -> Curve:
    """From the trials at each score, lowest first."""
    misses, rejected = (_shares_below(counts) for counts in (targets, impostors))
    return misses, np.subtract(1, rejected, out=rejected)


def _shares_below(counts: F64) -> F64:
    """In place where it can be: resampling runs this on millions of counts."""
    shares = np.zeros((*counts.shape[:-1], counts.shape[-1] + 1))
    np.cumsum(counts, axis=-1, out=shares[..., 1:])
    shares /= shares[..., -1:].copy()
    return shares


def error_curve(scores: F64, is_target: Bool) -> Curve:
    return curve_from_counts(*_tied_counts(scores, is_target))


def curve_eer(misses: F64, false_accepts: F64) -> F64:
    nearest = np.argmin(abs(misses - false_accepts), axis=-1, keepdims=True)
    miss, false_accept = (np.take_along_axis(rates, nearest, axis=-1)[..., 0] for rates in (misses, false_accepts))
    return np.asarray((miss + false_accept) / 2)


def _strict_end(misses: F64, false_accepts: F64, most_false_accepts: float) -> Curve:
    """From the last threshold at which every curve is still above that rate. Looser ones cannot matter."""
    first = max(int(np.sum(np.atleast_2d(false_accepts).min(axis=0, initial=1) > most_false_accepts)) - 1, 0)
    return misses[..., first:], false_accepts[..., first:]


def curve_min_dcf(misses: F64, false_accepts: F64) -> F64:
    """Normalised, so that rejecting everybody costs 1."""
    misses, false_accepts = _strict_end(misses, false_accepts, TARGET_PRIOR / (1 - TARGET_PRIOR))
    return np.asarray(np.min(misses + false_accepts * (1 - TARGET_PRIOR) / TARGET_PRIOR, axis=-1))


def curve_merit(misses: F64, false_accepts: F64) -> F64:
    """The share of targets accepted, averaged over false-accept rates from 0 to MERIT_FALSE_ACCEPTS. Chance is 0.05."""
    misses, false_accepts = _strict_end(misses, false_accepts, MERIT_FALSE_ACCEPTS)
    widths, inside = -np.diff(false_accepts), -np.diff(np.minimum(false_accepts, MERIT_FALSE_ACCEPTS))
    # Tied scores make a sloping stretch of the curve, of which only the lower part may be inside.
    heights = 1 - misses[..., 1:] + np.diff(misses) * inside / np.maximum(widths, 1e-300) / 2
    return np.asarray(np.sum(inside * heights, axis=-1) / MERIT_FALSE_ACCEPTS)


def eer(scores: F64, is_target: Bool) -> float:
    return float(curve_eer(*error_curve(scores, is_target)))


def surprise_bits(llrs: F64, is_target: Bool) -> F64:
    """What each trial costs in Cllr."""
    return np.asarray(np.logaddexp(0, np.where(is_target, -llrs, llrs)) / np.log(2))


def cllr(llrs: F64, is_target: Bool) -> float:
    """In bits: 0 is perfect, and 1 is no better than saying nothing."""
    bits = surprise_bits(llrs, is_target)
    return float(bits[is_target].mean() + bits[~is_target].mean()) / 2


def min_cllr(scores: F64, is_target: Bool) -> float:
    """The Cllr after the best monotonic calibration, in hindsight."""
    targets, impostors = (counts / counts.sum() for counts in _tied_counts(scores, is_target))
    posterior = isotonic_regression(targets / (targets + impostors), weights=targets + impostors).x
    return float(-targets @ np.log2(posterior.clip(1e-300)) - impostors @ np.log2((1 - posterior).clip(1e-300))) / 2
