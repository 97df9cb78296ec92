import numpy as np
import pytest
import soxr

from earwitness.dsp import analysis
from earwitness.dsp.phones import PhoneModels
from earwitness.pipeline.front.frames import Frames
from earwitness.pipeline.front.frontend import FrontEnd, Resampler, frames_of
from support.phones import random_phone_arrays
from support.voices import VOWELS_HZ, syllables, voice

PHONES = PhoneModels.from_arrays(random_phone_arrays())


def speech(rate, seconds=1.5):
    """Syllables with enough treble to count as wideband where the rate allows."""
    samples = syllables(seconds, 16000)
    samples += abs(samples) * np.random.default_rng(0).normal(0, 0.05, samples.size).astype(np.float32)
    return soxr.resample(samples, 16000, rate)


def streamed(chunks, rate):
    resampler = Resampler(rate)
    front_end = FrontEnd(resampler.rate, PHONES)
    parts = [front_end.push(resampler.push(chunk)) for chunk in chunks]
    return Frames.join([*parts, front_end.push(resampler.push(chunks[0][:0], last=True)), front_end.flush()])


@pytest.mark.parametrize("rate", [6000, 8000, 11025, 16000, 44100, 48000])
@pytest.mark.parametrize("chunking", ["single samples", "packets", "random"])
def test_frames_are_identical_for_any_chunking(rate, chunking):
    samples = speech(rate, 0.4 if chunking == "single samples" else 1.5)
    cuts = {
        "single samples": np.arange(1, samples.size),
        "packets": np.arange(0, samples.size, rate // 50),
        "random": np.sort(np.random.default_rng(rate).integers(0, samples.size, 12)).repeat(2),
    }[chunking]
    whole = frames_of(samples, rate, PHONES)
    assert whole.formants_hz.any()
    assert whole.wide_formants_hz.any() or rate < 16000
    assert streamed(np.split(samples, cuts), rate).values.tobytes() == whole.values.tobytes()


@pytest.mark.parametrize("size", [0, 1, 79, 80, 81, 879, 4001])
def test_each_whole_hop_makes_one_frame(size):
    assert len(frames_of(speech(8000)[:size], 8000, PHONES)) == size // 80


@pytest.mark.parametrize("rate", [8000, 16000])
def test_a_frame_comes_out_110_ms_after_its_audio(rate):
    front_end = FrontEnd(rate, PHONES)
    assert [len(front_end.push(hop)) for hop in np.split(speech(rate, 0.2), 20)] == [0] * 11 + [1] * 9


@pytest.mark.parametrize("rate", [4000, 6000, 11025, 22050, 44100, 48000])
def test_look_ahead_with_resampling_is_at_most_250_ms(rate):
    resampler = Resampler(rate)
    front_end, heard_s, frame_count = FrontEnd(resampler.rate, PHONES), 0.0, 0
    for chunk in np.array_split(speech(rate), 300):
        heard_s += chunk.size / rate
        frame_count += len(front_end.push(resampler.push(chunk)))
        assert heard_s - frame_count / 100 <= 0.25


@pytest.mark.parametrize("rate", [8000, 16000, 44100])
def test_measurements_line_up_with_the_audio(rate):
    vowel = soxr.resample(voice(125, 0.5, 16000, VOWELS_HZ["head"]), 16000, rate)
    samples = np.pad(vowel, rate // 2) + np.random.default_rng(0).normal(0, 1e-4, 3 * vowel.size)
    frames = frames_of(samples, rate, PHONES)
    for flags in frames.speech, frames.period > 0:
        np.testing.assert_allclose(np.flatnonzero(flags)[[0, -1]], [50, 99], atol=2)
    np.testing.assert_allclose(frames.pitch_hz[55:95], 125, rtol=0.005)
    np.testing.assert_allclose(np.median(frames.formants_hz[55:95], axis=(0, 1)), VOWELS_HZ["head"][:3], rtol=0.05)
    assert not frames.formants_hz[~frames.vowel].any()


@pytest.mark.parametrize("rate", [8000, 16000])
@pytest.mark.parametrize(("gain", "offset"), [(0.3, 0), (3, 0), (-1, 0), (1, 0.2)])
def test_gain_polarity_and_dc_change_only_the_level(rate, gain, offset):
    # The hiss keeps every band above the fixed floor that digital silence gets.
    samples = speech(rate) + np.random.default_rng(0).normal(0, 0.004, round(1.5 * rate))
    plain, changed = (frames_of(x, rate, PHONES) for x in (samples, gain * samples + offset))
    for flag in "speech", "vowel", "wide":
        np.testing.assert_array_equal(getattr(changed, flag), getattr(plain, flag))
    # The last deltas reach into the digital silence after the end, whose level is fixed.
    plain, changed = (frames[:-8][frames.speech[:-8]] for frames in (plain, changed))
    assert len(plain) > 50
    np.testing.assert_allclose(changed.energy_db, plain.energy_db + 20 * np.log10(abs(gain)), atol=0.01)
    np.testing.assert_allclose(changed.period, plain.period, rtol=1e-3)
    np.testing.assert_allclose(changed.cepstra, plain.cepstra, atol=0.02)
    np.testing.assert_allclose(changed.mfcc, plain.mfcc, atol=0.02)
    np.testing.assert_allclose(changed.formants_hz, plain.formants_hz, atol=2)
    np.testing.assert_allclose(changed.wide_formants_hz, plain.wide_formants_hz, atol=2)


@pytest.mark.parametrize("rate", [16000, 48000])
def test_bandwidth_is_measured_and_not_taken_from_the_rate(rate):
    wide, upsampled = (frames_of(x, rate, PHONES) for x in (speech(rate), soxr.resample(speech(8000), 8000, rate)))
    assert wide.wide[wide.speech].mean() > 0.9
    assert upsampled.speech_s > 0.5
    assert not upsampled.wide.any()
    assert not upsampled.wide_formants_hz.any()


@pytest.mark.parametrize("rate", [8000, 16000])
def test_silence_and_unvoiced_noise_are_not_speech(rate):
    hiss = np.random.default_rng(0).normal(0, 0.1, 3 * rate)
    bursts = hiss * np.where(np.arange(hiss.size) % rate < rate / 2, 0.01, 1)
    for samples in 0 * hiss, 0 * hiss + 1, hiss, bursts:
        frames = frames_of(samples, rate, PHONES)
        assert np.isfinite(frames.values).all()
        assert not frames.speech.any()


def test_a_stream_remembers_under_32_kb():
    assert analysis.new_memory().nbytes < 32_000
