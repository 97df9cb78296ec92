import itertools

import numpy as np
import pytest
import soxr

from earwitness.dsp import columns
from earwitness.dsp.phones import PhoneModels
from earwitness.errors import EnrolmentError
from earwitness.inputs.selection import Audio
from earwitness.lab.corpus import read_noises, read_wideband
from earwitness.lab.simulation import sounds
from earwitness.lab.simulation.lines import CODECS, simulate
from earwitness.pipeline.front import gate
from earwitness.pipeline.front.frames import Frames
from earwitness.pipeline.front.frontend import FrontEnd, frames_of
from earwitness.pipeline.scoring import quality
from earwitness.pipeline.scoring.model import SHIPPED, Model
from support.speech import states

RATE = 16000


@pytest.fixture(scope="module")
def models():
    groups = Model.load().groups
    return PhoneModels.from_arrays(groups["phones"]), gate.GateModel.from_arrays(groups["gate"])


@pytest.fixture(scope="module")
def hear(models):
    return lambda samples, rate=RATE: frames_of(samples, rate, *models)


@pytest.fixture(scope="module")
def speech():
    return read_wideband(SHIPPED.parent / "demo" / "owner-enrol.opus")[: 10 * RATE]


def synthetic(make, seconds, seed=0):
    return 0.05 * sounds.at_unit_level(make(np.random.default_rng(seed), seconds * RATE))


def fault(frames):
    return quality.fault(quality.quality_of(frames))


@pytest.mark.parametrize("rate", [8000, 16000])
def test_any_chunking_gives_the_same_frames(models, hear, speech, rate):
    parts = [speech[: 2 * RATE], synthetic(sounds.music, 3), np.clip(30 * speech[: 2 * RATE], -0.2, 0.2)]
    samples = soxr.resample(np.concatenate(parts), RATE, rate)
    whole = hear(samples, rate)
    assert 0 < whole.speech_s < frames_of(samples, rate, models[0]).speech_s
    assert whole.values[:, columns.CLIPPED].any()
    for count in (5, 60, 3000):
        front_end = FrontEnd(rate, models[0], gate=models[1])
        chunks = np.split(samples, np.sort(np.random.default_rng(count).integers(len(samples), size=count)))
        chunked = Frames.join([*map(front_end.push, chunks), front_end.flush()])
        np.testing.assert_array_equal(chunked.values, whole.values)


def test_the_gate_only_clears_flags(models, hear, speech):
    samples = np.concatenate([speech, synthetic(sounds.music, 5)])
    gated, ungated = hear(samples), frames_of(samples, RATE, models[0])
    others = np.setdiff1d(np.arange(columns.WIDTH), [columns.SPEECH, columns.VOWEL, columns.CLIPPED])
    np.testing.assert_array_equal(gated.values[:, others], ungated.values[:, others])
    np.testing.assert_array_equal(gated.vowel, ungated.vowel & gated.speech)
    assert not (gated.speech & ~ungated.speech).any()
    assert not ungated.values[:, columns.CLIPPED].any()


def test_a_stream_hears_the_rows_that_training_does(models, speech):
    """A network that repeats one input shows which step each frame was judged by."""
    ungated = frames_of(speech, RATE, models[0])
    shapes = {"entry": (gate.INPUTS, gate.FEATURES), "drive": (gate.FEATURES, 3 * gate.UNITS), "readout": gate.UNITS}
    arrays = {name: np.zeros(shape) for name, shape in (shapes | {"feedback": (gate.UNITS, 3 * gate.UNITS)}).items()}
    glide = 2 * gate.STEP_FRAMES
    arrays["entry"][gate.CONSTANT, 0], arrays["entry"][glide, 1] = 1, 1e9
    arrays["drive"][0, 0], arrays["drive"][:2, 2 * gate.UNITS], arrays["readout"][0] = 50, (-10, 1), 50
    gated = frames_of(speech, RATE, models[0], gate.GateModel.from_arrays(arrays))
    is_falling = np.repeat(gate.describe(ungated.values)[1:, glide] > 0, gate.STEP_FRAMES)
    np.testing.assert_array_equal(gated.speech[: len(is_falling)], ungated.speech[: len(is_falling)] & is_falling)
    assert gated.speech_s > 0.5


@pytest.mark.parametrize("gain", [1, 0.03])
@pytest.mark.parametrize("kind", ["microphone", "clean_phone"])
def test_speech_is_kept(models, hear, speech, kind, gain):
    samples, rate = simulate(speech, kind, np.random.default_rng(0), [])
    frames = hear(gain * samples, rate)
    assert frames.speech_s > 0.97 * frames_of(gain * samples, rate, models[0]).speech_s
    assert fault(frames) is None


@pytest.mark.parametrize("level", [0, 0.5, -1])
def test_constant_input_is_no_speech(hear, level):
    frames = hear(np.full(3 * RATE, level, np.float32))
    assert fault(frames) == "no_speech"
    assert np.isfinite(frames.values).all()


@pytest.mark.parametrize("make", sounds.MAKERS)
def test_a_minute_of_a_synthetic_sound_allows_no_decision(hear, make):
    samples = np.tile(synthetic(make, 15), 4)
    assert hear(samples).speech_s < quality.LEAST_DECIDED_S
    assert hear(*simulate(samples, "clean_phone", np.random.default_rng(0), [])).speech_s < quality.LEAST_DECIDED_S


def test_recorded_noises_end_to_end_are_neither_accepted_nor_enrolled(models, verifier, corpus):
    samples = np.concatenate(read_noises(corpus / "noise" / "dev"))
    assert frames_of(samples, RATE, models[0]).speech_s > 10
    stream = verifier.open(RATE, "owner")
    assert "accepted" not in states(stream.feed(samples) + stream.close())
    with pytest.raises(EnrolmentError, match="too little speech"):
        verifier.enrol("noise", [Audio(samples, RATE, "noises")])


def test_hold_music_soon_stops_counting_and_speech_counts_again(hear, speech):
    leaks_s = []
    for seed in range(5):
        frames = hear(np.concatenate([speech, synthetic(sounds.music, 10, seed), speech]))
        leaks_s.append(frames[1000:2000].speech_s)
        assert frames[2000:].speech_s > 0.85 * frames[:1000].speech_s
    assert np.median(leaks_s) < 0.5


@pytest.mark.parametrize("labels", [labels for labels in sounds.MISLABELLINGS if "PCM_16" in labels])
def test_speech_garbled_by_a_wrong_label_allows_no_decision(hear, speech, labels):
    """One G.711 law read as the other leaves speech intelligible, and may pass."""
    assert fault(hear(sounds.mislabelled(speech, *labels), 8000)) is not None


@pytest.mark.parametrize(("rate", "level"), list(itertools.product([8000, 16000, 48000], [0.99, 0.05])))
def test_clipping_is_found_at_any_level_and_rate(hear, speech, rate, level):
    samples = level * np.clip(soxr.resample(speech, RATE, rate) * 15 / abs(speech).max(), -1, 1)
    assert fault(hear(CODECS["g711-a"].round_trip(samples) if rate == 8000 else samples, rate)) == "clipped"


def test_clipped_frames_are_those_whose_own_samples_are_at_the_limit(hear, speech):
    samples = np.clip(speech * 15 / abs(speech).max(), -1, 1) / 2 + 0.2
    frames = hear(samples)
    share_at_limit = np.isin(samples, [samples.min(), samples.max()]).reshape(len(frames), -1).mean(axis=1)
    is_marked = frames.values[:, columns.CLIPPED] > 0
    assert is_marked[frames.speech & (share_at_limit > 0.33)].mean() == 1
    assert is_marked[frames.speech & (share_at_limit == 0)].mean() < 0.05
    assert not is_marked[~frames.speech].any()


def test_speech_in_as_much_noise_is_called_noisy(hear, speech):
    noise = np.random.default_rng(0).normal(0, speech.std(), len(speech))
    assert fault(hear(speech + noise)) == "noisy"


def test_a_word_is_too_little(hear, speech):
    assert fault(hear(speech[:RATE])) == "too_little_speech"
