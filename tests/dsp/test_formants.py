import numpy as np
import parselmouth
import pytest
from scipy import linalg, signal

from earwitness.dsp import formants
from earwitness.dsp.formants import narrow_formants, wide_formants
from earwitness.lab.corpus import read_wideband
from support.voices import SPEAKERS, TELEPHONE_BAND_HZ, voice, vowels_of

both_bands = pytest.mark.parametrize(("measure", "rate"), [(narrow_formants, 8000), (wide_formants, 16000)])


def coloured_autocorrelation(seed):
    rng = np.random.default_rng(seed)
    samples = signal.lfilter(rng.normal(size=9), 1, rng.normal(size=300))
    return np.correlate(samples, samples, "full")[299:315].astype(np.float32)


@pytest.mark.parametrize("order", [8, 11])
@pytest.mark.parametrize("seed", range(10))
def test_predictor_and_its_roots_match_scipy(seed, order):
    lags, polynomial = coloured_autocorrelation(seed), np.empty(order + 1, np.float32)
    assert formants.predictor(lags, polynomial)
    np.testing.assert_allclose(polynomial, [1, *-linalg.solve_toeplitz(lags[:order], lags[1 : order + 1])], atol=5e-3)

    roots = formants._first_guesses(order)
    assert formants.polish_roots(polynomial, roots)
    gaps = abs(np.roots(polynomial)[:, None] - (roots[0, :order] + 1j * roots[1, :order]))
    assert gaps.min(axis=0).max() < 1e-3
    assert gaps.min(axis=1).max() < 1e-3


def test_an_impossible_autocorrelation_is_refused():
    assert not formants.predictor(np.float32([1, 0.9, -0.9]), np.empty(3, np.float32))


@pytest.mark.parametrize("speaker", SPEAKERS)
@pytest.mark.parametrize(
    ("measure", "rate", "band_hz"),
    [(narrow_formants, 8000, TELEPHONE_BAND_HZ), (narrow_formants, 8000, (0, 4000)), (wide_formants, 16000, (0, 8000))],
)
def test_each_formant_of_synthetic_vowels_is_within_5_percent(measure, rate, band_hz, speaker):
    samples, centres, true_hz = vowels_of(speaker, rate, band_hz)
    hz = measure(samples, centres).reshape(len(true_hz), -1)
    assert np.mean(hz[:, 0] > 0) > 0.95
    assert np.median(abs(hz / true_hz[:, : hz.shape[1]] - 1), axis=0).max() < 0.05


@both_bands
def test_the_second_window_is_5_ms_after_the_first(measure, rate):
    samples = voice(np.linspace(100, 140, rate // 2), rate=rate)
    centres = np.arange(10, 60) * rate // 200
    hz = measure(samples, centres).reshape(len(centres), 2, -1)
    np.testing.assert_allclose(hz[:-1, 1], hz[1:, 0], atol=1)
    assert abs(hz[:, 1] - hz[:, 0]).max() > 10


@both_bands
def test_a_frame_depends_only_on_its_own_span(measure, rate):
    samples, centres, reach = voice(120, rate=rate), np.arange(5, 16) * rate // 100, int(0.0152 * rate)
    for centre, together in zip(centres, measure(samples, centres), strict=True):
        fenced = samples.copy()
        fenced[: centre - reach] = fenced[centre + reach :] = np.nan
        np.testing.assert_array_equal(measure(fenced, np.array([centre]))[0], together)
        assert together.all()


@both_bands
def test_odd_signals_give_rising_formants_or_none(measure, rate):
    steps, centres = np.arange(rate), np.arange(5, 95) * rate // 100
    assert not measure(np.zeros(rate, np.float32), centres).any()
    noise = np.random.default_rng(0).uniform(-1, 1, rate)
    for samples in noise, noise * 1e-12, np.ones(rate), np.sin(0.7 * steps), steps % 400 == 0, (-1.0) ** steps:
        hz = measure(samples.astype(np.float32), centres).reshape(2 * len(centres), -1)
        assert np.isfinite(hz).all()
        assert (np.diff(hz[hz.any(axis=1)], prepend=0) > 0).all()


def test_real_vowels_agree_with_praat(corpus):
    errors = []
    for speaker in sorted((corpus / "dev").glob("*/"))[::4]:
        samples, rate = read_wideband(min(speaker.rglob("*.opus"))), 16000
        sound = parselmouth.Sound(samples[: 3 * rate], rate)
        voicing, praat = sound.to_pitch(0.01), sound.to_formant_burg(0.005, maximum_formant=5000)
        times_s = voicing.xs()[voicing.selected_array["strength"] > 0.9]
        ours = wide_formants(samples, np.rint((times_s + 0.0025) * rate).astype(np.int64))[:, :4]
        theirs = np.reshape([praat.get_value_at_time(n, at) for at in times_s for n in (1, 2, 3, 4)], (-1, 4))
        errors.append(abs(ours / theirs - 1))
    assert np.nanmedian(np.vstack(errors), axis=0).max() < 0.05
