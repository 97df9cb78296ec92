import numpy as np
import pytest
from scipy import signal

from earwitness.dsp import bands


def tone(hz):
    return np.sin(2 * np.pi * hz * np.arange(3200) / 16000 + 0.3).astype(np.float32)


def test_dc_removal_is_a_one_pole_filter_that_starts_settled():
    samples = np.random.default_rng(0).normal(0.3, 0.1, 960).astype(np.float32)
    offset = bands.new_offset()
    result = np.concatenate([bands.without_dc(part, offset) for part in np.split(samples, [80, 400])])
    np.testing.assert_allclose(result, signal.lfilter([1, -1], [1, -0.99], samples - samples[0]), atol=1e-6)


def test_a_step_decays_to_exact_zeros():
    result = bands.without_dc(np.repeat(np.float32([0.5, 0]), 4000), bands.new_offset())
    assert result[4000] == pytest.approx(-0.5)
    assert not result[-1000:].any()


@pytest.mark.parametrize("hz", [100, 1000, 3500])
def test_the_telephone_band_is_passed_with_the_stated_delay(hz):
    expected = tone(hz)[-1600 - bands.SPLIT_DELAY :: 2][:800]
    np.testing.assert_allclose(bands.telephone_band(tone(hz), 10), expected, atol=0.005)


@pytest.mark.parametrize("hz", [4300, 6000, 7900])
def test_higher_sound_does_not_fold_down(hz):
    assert abs(bands.telephone_band(tone(hz), 10)).max() < 1e-3


@pytest.mark.parametrize(("hz", "power"), [(1000, 0), (3900, 0), (6000, 0.5), (7000, 0.5)])
def test_high_band_power_hears_only_what_a_telephone_cannot(hz, power):
    measured = bands.high_band_power(tone(hz), 1600, np.empty(80, np.float32))
    assert measured == pytest.approx(power, rel=0.01, abs=1e-8)
