import numpy as np
from scipy import stats

from earwitness.dsp.gaussians import expand, pack_densities, rows_where
from earwitness.dsp.linear import product


def test_densities_match_scipy():
    rng = np.random.default_rng(0)
    means, variances, weights = rng.normal(size=(21, 6)), rng.uniform(0.2, 3, (21, 6)), rng.dirichlet(np.ones(21))
    values, rows = rng.standard_normal((12, 10), np.float32), np.array([0, 3, 4, 7, 8, 11])
    logliks = product(expand(values, rows, 2, 6), pack_densities(means, variances, np.log(weights)))
    expected = stats.norm.logpdf(values[rows, None, 2:8], means, np.sqrt(variances)).sum(axis=2) + np.log(weights)
    np.testing.assert_allclose(logliks[:, :21], expected, atol=1e-4)


def test_rows_where_finds_flags_within_a_span():
    values = np.random.default_rng(0).integers(0, 2, (40, 3)).astype(np.float32)
    for start, stop in (0, 40), (7, 31), (5, 5):
        np.testing.assert_array_equal(rows_where(values, 1, start, stop), start + np.flatnonzero(values[start:stop, 1]))
