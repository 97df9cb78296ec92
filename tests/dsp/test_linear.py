import numpy as np
import pytest
from scipy import signal

from earwitness.dsp.history import after_history, copy
from earwitness.dsp.linear import aligned, correlate, low_pass_taps, multiply, pack, product


def noise(*shape):
    return np.random.default_rng(shape).standard_normal(shape, np.float32)


@pytest.mark.parametrize("rows", [0, 1, 4, 5, 7, 13])
@pytest.mark.parametrize("outputs", [1, 16, 50, 100])
def test_product_matches_numpy_and_pads_with_zeros(rows, outputs):
    left, right = noise(rows, 37), noise(37, outputs)
    result = product(left, pack(right))
    np.testing.assert_allclose(result[:, :outputs], left.astype(float) @ right, atol=1e-4)
    assert not result[:, outputs:].any()


def test_a_row_rounds_the_same_alone_as_in_a_block():
    left, packed = noise(13, 37), pack(noise(37, 100))
    np.testing.assert_array_equal(product(left, packed), [product(row[None], packed)[0] for row in left])


def test_only_the_leading_columns_count():
    left, right, out = noise(8, 40), noise(30, 16), np.empty((8, 16), np.float32)
    multiply(left, pack(right), out)
    np.testing.assert_allclose(out, left[:, :30] @ right, atol=1e-4)


def test_correlate_matches_numpy():
    samples, taps, out = noise(300), noise(33), np.empty(160, np.float32)
    correlate(samples, 7, taps, out)
    np.testing.assert_allclose(out, np.correlate(samples[7:], taps)[:160], atol=1e-4)


def test_low_pass_taps_match_scipy():
    expected = signal.firwin(33, 1200, window=("kaiser", 4), fs=8000)
    np.testing.assert_allclose(low_pass_taps(33, 1200, 8000, 4), expected, atol=1e-7)


@pytest.mark.parametrize("size", [1, 7, 100])
def test_aligned_copies_start_on_a_cache_line(size):
    result = aligned(noise(size, 3))
    assert result.ctypes.data % 64 == 0
    np.testing.assert_array_equal(result, noise(size, 3))


def test_copy_touches_only_its_span():
    target = np.zeros(6, np.float32)
    copy(np.arange(9, dtype=np.float32), 4, target, 1, 3)
    assert target.tolist() == [0, 4, 5, 6, 0, 0]


@pytest.mark.parametrize("size", [0, 2, 9])
def test_history_becomes_the_tail(size):
    history, expected = noise(5), np.concatenate([noise(5), noise(size)])
    np.testing.assert_array_equal(after_history(history, noise(size)), expected)
    np.testing.assert_array_equal(history, expected[-5:])
