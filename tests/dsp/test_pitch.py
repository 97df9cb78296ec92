import numpy as np
import parselmouth
import pytest
import soxr
from scipy import ndimage, signal

from earwitness.dsp import pitch
from earwitness.dsp.columns import HOP
from earwitness.inputs.audio import read_audio
from support.voices import VOWELS_HZ, voice


def period_errors(audio, first_centre, wanted):
    errors = np.empty((wanted.size, pitch.CANDIDATES), np.float32)
    pitch.period_errors(audio, first_centre, wanted, errors)
    return errors


def errors_of(samples):
    audio = np.pad(samples, 400).astype(np.float32)
    return period_errors(audio, 400 + HOP // 2, np.ones(samples.size // HOP, bool))


def pitch_hz(samples):
    periods = pitch.track_periods(errors_of(samples), pitch.new_track())
    return 8000 / np.where(periods > 0, periods, np.nan)


@pytest.mark.parametrize("lowest_harmonic", [1, 2])
@pytest.mark.parametrize("vowel", VOWELS_HZ)
def test_steady_voices_are_exact(vowel, lowest_harmonic):
    for true_hz in np.geomspace(66, 380, 23):
        band_hz = (0, 4000) if lowest_harmonic == 1 else (max(1.5 * true_hz, 300), 3400)
        measured_hz = pitch_hz(voice(true_hz, 0.14, formants_hz=VOWELS_HZ[vowel], band_hz=band_hz))
        np.testing.assert_allclose(measured_hz[3:], true_hz, rtol=0.01)


@pytest.mark.parametrize("ends_hz", [(80, 160), (360, 180)])
def test_a_glide_of_two_octaves_a_second_is_followed_without_lag(ends_hz):
    true_hz = np.geomspace(*ends_hz, 4000)
    np.testing.assert_allclose(pitch_hz(voice(true_hz))[3:], true_hz[HOP // 2 :: HOP][3:-2], rtol=0.01)


@pytest.mark.parametrize("true_hz", [90, 140, 250])
def test_a_voice_is_tracked_in_noise_as_loud_as_itself(true_hz):
    samples = voice(true_hz, 1)
    samples += np.random.default_rng(0).normal(0, samples.std(), samples.size)
    assert np.mean(abs(pitch_hz(samples) / true_hz - 1) < 0.05) > 0.9


@pytest.mark.parametrize("pole", [0, 0.98])
def test_hiss_and_rumble_are_unvoiced(pole):
    noise = signal.lfilter([1], [1, -pole], np.random.default_rng(0).normal(0, 0.01, 80000))
    assert np.mean(pitch_hz(noise) > 0) < 0.01


def test_silence_is_unvoiced():
    assert np.isnan(pitch_hz(np.zeros(4000))).all()


def test_unwanted_frames_do_not_fit_and_leave_the_others_alone():
    audio, wanted = voice(150), np.arange(12) % 3 > 0
    errors = period_errors(audio, 400, wanted)
    np.testing.assert_array_equal(errors[wanted], period_errors(audio, 400, np.ones(12, bool))[wanted])
    assert (errors[~wanted] == 1).all()


def test_nothing_is_read_beyond_the_stated_span():
    audio, wanted = voice(150), np.ones(7, bool)
    fenced = audio.copy()
    fenced[: 400 - pitch.HALF_SPAN] = fenced[400 + 6 * HOP + pitch.HALF_SPAN + 1 :] = np.nan
    np.testing.assert_array_equal(period_errors(fenced, 400, wanted), period_errors(audio, 400, wanted))


def test_the_best_candidate_within_reach_matches_numpy():
    rng = np.random.default_rng(0)
    for centre, reach in zip(rng.integers(pitch.CANDIDATES, size=300), rng.choice([3, 26, 256], 300), strict=True):
        values, first = rng.integers(20, size=pitch.CANDIDATES).astype(np.float32), max(centre - reach, 0)
        assert pitch._best_near(values, centre, reach) == first + values[first : centre + reach + 1].argmin()


def test_look_ahead_takes_the_best_candidate_within_20_percent():
    errors, following = np.random.default_rng(0).random((2, pitch.CANDIDATES), np.float32)
    out, reach = np.empty_like(errors), np.sum(1.205 * pitch.PERIODS[0] >= pitch.PERIODS) - 1
    pitch._add_best_continuation(errors, following, np.full(2 * pitch._SCRATCH, np.inf, np.float32), out)
    np.testing.assert_array_equal(out, errors + ndimage.minimum_filter1d(following, 2 * reach + 1, mode="nearest"))


def test_telephone_speech_agrees_with_praat(corpus):
    line, pairs = signal.butter(4, (300, 3400), "bandpass", fs=8000, output="sos"), []
    for speaker in sorted((corpus / "dev").glob("*/"))[::2]:
        samples = signal.sosfilt(line, soxr.resample(*read_audio(min(speaker.rglob("*.opus"))), 8000)[:40000])
        praat = parselmouth.Sound(samples, 8000).to_pitch_ac(0.01, 65, pitch_ceiling=400)
        pairs.append(
            [pitch_hz(samples).take((praat.xs() * 100).astype(int), mode="clip"), praat.selected_array["frequency"]]
        )
    ours, theirs = np.hstack(pairs)
    both = (ours > 0) & (theirs > 0)
    assert np.mean(abs(ours[both] / theirs[both] - 1) <= 0.2) > 0.97
    assert both.sum() > 0.93 * np.sum(theirs > 0)
