import numpy as np
import pytest
from scipy import special

from earwitness.dsp.phones import PhoneModels, untrained_arrays
from earwitness.lab.corpus import Recording, read_wideband
from earwitness.lab.parallel import no_progress
from earwitness.lab.simulation import sounds
from earwitness.lab.training import recurrent
from earwitness.lab.training.gate_model import _examples, train_gate
from earwitness.pipeline.front import gate
from earwitness.pipeline.front.frontend import frames_of
from earwitness.pipeline.scoring.model import SHIPPED

DEMO = SHIPPED.parent / "demo"
PHONES = PhoneModels.from_arrays(untrained_arrays())


def recording(name):
    return Recording(name, name, None, (DEMO / f"{name}.opus",))


def test_gradients_match_finite_differences():
    rng = np.random.default_rng(0)
    weights = {name: values.astype(float) for name, values in recurrent.first_weights(rng).items()}
    rows, stakes = rng.normal(size=(12, 3, gate.INPUTS)), rng.normal(size=(12, 3))
    batch = rows, stakes, rng.random((12, 3)) < 0.8, rng.normal(size=(3, gate.UNITS))

    def loss(changed):
        log_odds = recurrent.gradients(weights | changed, *batch)[1]
        return -np.sum(abs(stakes) * special.log_expit(np.sign(stakes) * log_odds))

    for name, gradient in recurrent.gradients(weights, *batch)[0].items():
        step = 1e-7 * rng.normal(size=gradient.shape)
        rise = loss({name: weights[name] + step}) - loss({name: weights[name] - step})
        assert rise == pytest.approx(2 * np.sum(gradient * step), rel=1e-4)


def test_the_kernel_computes_the_network_that_is_trained():
    rng = np.random.default_rng(1)
    weights, rows = recurrent.first_weights(rng), rng.normal(0, 3, (50, 1, gate.INPUTS)).astype(np.float32)
    ones, units = np.ones((50, 1), np.float32), np.zeros((1, gate.UNITS), np.float32)
    expected = recurrent.gradients(weights, rows, ones, ones, units)[1]
    found = gate._log_odds(rows[:, 0], units[0], *gate.GateModel.from_arrays(weights))
    np.testing.assert_allclose(found, expected[:, 0], atol=1e-3)


@pytest.mark.parametrize("make", sounds.MAKERS)
def test_sounds_are_finite_and_of_the_size_asked_for(make):
    rng = np.random.default_rng(2)
    for size in (1, 777, *rng.integers(8000, 40000, 8)):
        sound = make(rng, size)
        assert sound.shape == (size,)
        assert np.isfinite(sound).all()


def test_the_same_input_gives_the_same_weights():
    def fit():
        click = np.ones(3, np.float32)
        examples = _examples([click], PHONES, (0, recording("stranger")))
        return recurrent.fit_network(examples, np.random.default_rng(0), no_progress(""))

    np.testing.assert_equal(fit(), fit())


def test_two_voices_and_no_noises_train_a_gate_that_works_on_a_third():
    arrays = train_gate([recording("owner-enrol"), recording("intruder-call")], [], PHONES, no_progress)
    assert sum(array.nbytes for array in arrays.values()) < 100_000

    def kept_share(samples):
        gated = frames_of(samples, 16000, PHONES, gate.GateModel.from_arrays(arrays))
        return gated.speech_s / frames_of(samples, 16000, PHONES).speech_s

    assert kept_share(read_wideband(DEMO / "stranger.opus")) > 0.6
    assert kept_share(0.05 * sounds.dtmf(np.random.default_rng(0), 160000)) < 0.1
