import numpy as np
import pytest

from earwitness.dsp.jit import kernel
from earwitness.dsp.simd import (
    LANES,
    choose,
    delayed,
    evens,
    exp,
    lane_max,
    lane_min,
    lane_of,
    lane_sum,
    larger,
    load,
    log,
    odds,
    padded,
    reverse,
    smaller,
    splat,
    spread,
    store,
    table,
)


@kernel
def lanewise(x, y, out):
    a, b = load(x, 1), load(y, 0)
    store(out, 0, a + b)
    store(out, LANES, a - b)
    store(out, 2 * LANES, a * b)
    store(out, 3 * LANES, larger(a, b))
    store(out, 4 * LANES, smaller(a, b))
    store(out, 5 * LANES, spread(x, 3))
    store(out, 6 * LANES, splat(lane_max(a)))
    store(out, 7 * LANES, choose(a, b, splat(1), splat(lane_min(a))))
    return lane_sum(a)


COUNTING = np.arange(2 * LANES, dtype=np.float32)


@kernel
def rearranged(out):
    values = table(COUNTING)
    a, b = load(values, 0), load(values, LANES)
    for row, vector in enumerate((reverse(a), evens(a, b), odds(a, b), delayed(a, b), a / b)):
        store(out, row * LANES, vector)
    return values.ctypes.data % 64, lane_of(a, 5), lane_of(b, 5)


@kernel
def exp_or_log(values, is_exp):
    out = np.empty_like(values)
    for at in range(0, values.size, LANES):
        store(out, at, exp(load(values, at)) if is_exp else log(load(values, at)))
    return out


@pytest.mark.parametrize("peak_lane", [0, 5, 15])
def test_arithmetic_matches_numpy_from_an_unaligned_offset(peak_lane):
    rng = np.random.default_rng(peak_lane)
    x, b = rng.standard_normal(LANES + 1, np.float32), rng.standard_normal(LANES, np.float32)
    out = np.empty((8, LANES), np.float32)
    a = x[1:]
    a[peak_lane] = 9
    assert lanewise(x, b, out) == pytest.approx(a.sum(), rel=1e-5)
    expected = np.broadcast_arrays(
        a + b, a - b, a * b, np.maximum(a, b), np.minimum(a, b), x[3], 9, np.where(a >= b, 1, a.min())
    )
    np.testing.assert_array_equal(out, expected)


def test_rearranging_matches_numpy_and_a_table_starts_on_a_cache_line():
    out, (a, b) = np.empty((5, LANES), np.float32), COUNTING.reshape(2, LANES)
    assert rearranged(out) == (0, 5, LANES)
    np.testing.assert_array_equal(out, [a[::-1], COUNTING[::2], COUNTING[1::2], COUNTING[LANES - 1 : -1], a / b])


def test_exp_is_as_accurate_as_it_claims():
    x = np.linspace(-60, 80, 1000 * LANES, dtype=np.float32)
    np.testing.assert_allclose(exp_or_log(x, True), np.exp(x.astype(float)), rtol=2e-5)


@pytest.mark.parametrize("low", [-61, -1e9, -np.inf])
def test_exp_has_a_floor(low):
    np.testing.assert_allclose(exp_or_log(np.full(LANES, low, np.float32), True), np.exp(-60), rtol=2e-5)


def test_log_covers_the_normal_numbers():
    x = np.geomspace(1.2e-38, 3e38, 1000 * LANES).astype(np.float32)
    np.testing.assert_allclose(exp_or_log(x, False), np.log(x.astype(float)), rtol=1e-6, atol=1e-6)


def test_sizes_are_padded_to_whole_vectors():
    assert [padded(size) for size in (0, 1, 16, 17)] == [0, 16, 16, 32]
