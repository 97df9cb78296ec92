import numpy as np

from earwitness.lab.calibration.fitting import fit_calibration, subset_llrs
from earwitness.lab.calibration.trials import Trials

COLUMNS = ["voice", "line"]


def trials_of(seed, count=12_000):
    """Sharing a line lifts the voice's score as much as being the owner does, and a second measure shows it."""
    rng = np.random.default_rng(seed)
    is_target, is_same_line = rng.random(count) < 0.3, rng.random(count) < 0.3
    measures = rng.normal(size=(count, 2)) + np.column_stack([4 * is_target + 4 * is_same_line, 6 * is_same_line])
    known, heard = rng.uniform([8, 0, 15, 0], [11, 0, 35, 0], (2, count, 4))
    speakers = rng.integers(60, size=(2, count))
    return Trials(measures, known, heard, np.ones(count, bool), is_target, is_same_line, *speakers)


def accepted(calibration, trials):
    margins = subset_llrs(calibration.fusion, COLUMNS, trials)
    if calibration.allowance:
        margins -= subset_llrs(calibration.allowance, COLUMNS, trials).clip(0)
    return margins >= calibration.accept_above(1, 0.01)


def test_the_bound_holds_on_a_shared_line_and_the_allowance_saves_owners_elsewhere():
    fresh, owner_shares = trials_of(1), []
    for line_measures in ({}, {"voice": ["line"]}):
        calibration = fit_calibration({"voice": ["voice"]}, COLUMNS, trials_of(0), "synthetic", line_measures)
        passed = accepted(calibration, fresh)
        assert passed[~fresh.is_target & fresh.is_same_line].mean() < 0.015
        assert passed[~fresh.is_target & ~fresh.is_same_line].mean() < 0.015
        owner_shares.append(passed[fresh.is_target & ~fresh.is_same_line].mean())
    assert owner_shares[0] < 0.1 < 0.7 < owner_shares[1]
