import numpy as np
import pytest
from scipy import signal

from earwitness.lab.simulation.lines import CODECS, simulate

KINDS = {"microphone": 16000, "clean_phone": 8000, "handset": 8000}


def hiss(seed, seconds=2.0):
    return np.random.default_rng(seed).normal(0, 0.05, int(16000 * seconds)).astype(np.float32)


def tone(hz, rate):
    return (0.2 * np.sin(2 * np.pi * hz * np.arange(2 * rate) / rate)).astype(np.float32)


def peak_hz(samples, rate):
    return np.abs(np.fft.rfft(samples)).argmax() * rate / len(samples)


def shape_db(samples):
    power_db = 10 * np.log10(signal.welch(samples, nperseg=64)[1][3:26])
    return power_db - power_db.mean()


@pytest.mark.parametrize("name", CODECS)
def test_a_codec_changes_the_samples_but_keeps_a_tone(name):
    sent = tone(440, 8000)
    heard = CODECS[name].round_trip(sent)[: len(sent)]
    assert heard.dtype == np.float32
    assert not np.array_equal(heard, sent)
    assert peak_hz(heard, 8000) == pytest.approx(440, abs=2)
    assert heard.std() == pytest.approx(sent.std(), rel=0.3)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("seconds", [0, 0.001, 0.5])
def test_any_line_gives_valid_audio_of_the_same_duration(kind, seconds):
    for seed in range(60):
        noises = [hiss(1), np.zeros(100, np.float32)][: seed % 3]
        samples, rate = simulate(hiss(0, seconds), kind, np.random.default_rng(seed), noises)
        assert (rate, samples.dtype, len(samples)) == (KINDS[kind], np.float32, seconds * rate)
        assert np.all(np.abs(samples) < 1)


def test_speed_raises_pitch_and_shortens():
    samples, rate = simulate(tone(1000, 16000), "clean_phone", np.random.default_rng(0), [], speed=1.25)
    assert len(samples) / rate == pytest.approx(1.6)
    assert peak_hz(samples, rate) == pytest.approx(1250, abs=2)


def test_the_seed_alone_picks_the_line():
    same, other = [], []
    for seed in range(20):
        rngs = [np.random.default_rng(value) for value in (seed, seed, seed + 100)]
        shapes = [shape_db(simulate(hiss(i, 3 + i), "handset", rng, [hiss(9)])[0]) for i, rng in enumerate(rngs)]
        assert rngs[0].random() == rngs[1].random()
        same.append(np.std(shapes[0] - shapes[1]))
        other.append(np.std(shapes[0] - shapes[2]))
    assert max(same) < 1 < min(other)
