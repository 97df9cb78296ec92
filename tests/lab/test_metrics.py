import os
import runpy
from pathlib import Path

import numpy as np
import pytest
from scipy.special import ndtr
from sklearn.metrics import roc_auc_score

from earwitness.lab import metrics


def random_scores(seed, decimals):
    rng = np.random.default_rng(seed)
    is_target = rng.random(4000) < rng.uniform(0.03, 0.5)
    return rng.normal(rng.uniform(0, 5) * (is_target - 0.5), 1.5).round(decimals), is_target


@pytest.mark.parametrize("decimals", [0, 1, 9])
@pytest.mark.parametrize("seed", range(4))
def test_the_outside_judge_agrees(seed, decimals):
    if "EARWITNESS_BENCH" not in os.environ:
        pytest.skip("EARWITNESS_BENCH does not name the outside judge's folder")
    judge = runpy.run_path(str(Path(os.environ["EARWITNESS_BENCH"], "metrics.py")))
    trials = random_scores(seed, decimals)
    for name in ("eer", "cllr", "min_cllr"):
        assert getattr(metrics, name)(*trials) == pytest.approx(judge[name](*trials), abs=1e-8), name
    assert metrics.curve_min_dcf(*metrics.error_curve(*trials)) == pytest.approx(judge["min_dcf"](*trials))


@pytest.mark.parametrize("decimals", [0, 9])
@pytest.mark.parametrize("seed", range(4))
def test_the_figure_of_merit_is_the_partial_area_under_the_roc(seed, decimals):
    scores, is_target = random_scores(seed, decimals)
    standardised = roc_auc_score(is_target, scores, max_fpr=0.1)  # 0.5 for chance, where ours is 0.05.
    assert metrics.curve_merit(*metrics.error_curve(scores, is_target)) == pytest.approx(1.9 * standardised - 0.9)


def test_perfect_useless_and_gaussian_scores_give_their_known_figures():
    is_target = np.arange(200_000) % 2 == 0
    for scores, expected in ((99.0 * (is_target - 0.5), [0, 0, 1, 0, 0]), (0.0 * is_target, [0.5, 1, 0.05, 1, 1])):
        curve = metrics.error_curve(scores, is_target)
        found = [figure(*curve) for figure in (metrics.curve_eer, metrics.curve_min_dcf, metrics.curve_merit)]
        found += [metrics.cllr(scores, is_target), metrics.min_cllr(scores, is_target)]
        assert found == pytest.approx(expected, abs=1e-9)
    true_llrs = np.random.default_rng(0).normal(4 * (is_target - 0.5), 2)
    assert metrics.eer(true_llrs, is_target) == pytest.approx(ndtr(-1), abs=0.003)
    assert 0 < metrics.cllr(true_llrs, is_target) - metrics.min_cllr(true_llrs, is_target) < 0.002
