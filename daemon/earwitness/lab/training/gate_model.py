"""Training the speech gate, on scenes in which speech and other sounds take turns on a simulated line."""

from collections.abc import Sequence
from functools import partial

import numpy as np
import soxr
from numpy.random import Generator
from scipy import ndimage
from threadpoolctl import threadpool_limits

from earwitness.arrays import F32, Array, Arrays
from earwitness.dsp.columns import FRAME_S, RATE_HZ, WIDE_RATE_HZ
from earwitness.dsp.phones import PhoneModels
from earwitness.lab.corpus import Recording
from earwitness.lab.parallel import Progress, in_parallel, seeded
from earwitness.lab.simulation import sounds
from earwitness.lab.simulation.lines import Kind, simulate
from earwitness.lab.simulation.sounds import at_unit_level, log_uniform
from earwitness.lab.training.recurrent import Example, fit_network
from earwitness.pipeline.front import gate
from earwitness.pipeline.front.frontend import frames_of

_MOST_RECORDINGS = 360
_LEAST_ROUNDS = 30  # A small corpus is heard several times over.
_SPEECH_PER_RECORDING_S = 12
_SCENES = (*["speech"] * 3, *["other"] * 6, "turns")
_KINDS: tuple[Kind, ...] = ("microphone", "microphone", "clean_phone", "handset", "handset")
_MAKERS = (*sounds.MAKERS, sounds.beeps, sounds.hum, sounds.cries, sounds.cries, sounds.coughs, *[sounds.music] * 7)
_HOP = round(WIDE_RATE_HZ * FRAME_S)
_OTHER_STAKE = 2.0  # Letting another sound through is worse than dropping speech.
_UNFLAGGED_STAKE = 0.15  # Where the front end finds no speech the answer is not used, but it still teaches.


def _excerpt(rng: Generator, audio: F32, size: int, speed: float) -> F32:
    """`size` samples from anywhere in `audio`, looped and played at `speed`."""
    looped = np.resize(np.roll(audio, -rng.integers(len(audio))), int(size * speed) + _HOP)
    return at_unit_level(soxr.resample(looped, WIDE_RATE_HZ * speed, WIDE_RATE_HZ, "LQ")[:size])


def _frame_powers(samples: F32) -> Array:
    return np.asarray(np.mean(np.pad(samples, (0, -len(samples) % _HOP)).reshape(-1, _HOP) ** 2, axis=1))


def _without_lulls(rng: Generator, noise: F32) -> F32:
    """Long silences cut short, so that one bark in a recording is heard as often as a chainsaw."""
    powers = _frame_powers(noise)
    near_sound = ndimage.maximum_filter1d(powers >= 1e-3 * powers.max(), rng.integers(10, 120))
    return noise.compress(np.repeat(near_sound, _HOP)[: len(noise)])


def _other_sound(rng: Generator, noises: Sequence[F32], size: int) -> F32:
    if not noises or rng.random() < 0.5:
        sound = at_unit_level(_MAKERS[rng.integers(len(_MAKERS))](rng, size))
    else:
        noise = noises[int(rng.integers(len(noises)))]
        sound = _excerpt(
            rng, _without_lulls(rng, noise)[:: rng.choice([1, 1, 1, -1])], size, log_uniform(rng, 0.5, 1.6)
        )
        if rng.random() < 0.5:
            sound = sounds.resonate(rng, sound, rng.integers(1, 4))
    if rng.random() < 0.3:
        sound = sounds.reverberate(rng, sound)
    if rng.random() < 0.15:
        sound += log_uniform(rng, 0.1, 1) * _other_sound(rng, noises, size)
    return sound


def _speech(rng: Generator, audio: F32, noises: Sequence[F32], size: int) -> tuple[F32, F32]:
    """A voice from deep to childlike, in good or bad conditions, and in which frames it is talking."""
    trouble = rng.random()
    # A high voice that is deep in noise cannot be told from a dog, so those two never come together.
    speech = _excerpt(rng, audio, size, log_uniform(rng, 0.75, 1.4) if trouble > 0.14 and rng.random() < 0.5 else 1)
    talking = ndimage.maximum_filter1d(_frame_powers(speech) > 0.01, 9).astype(np.float32)
    if rng.random() < 0.15:  # A noise gate, or a synthesiser's silent pauses.
        speech *= np.repeat(ndimage.uniform_filter1d(talking, 3), _HOP)
    if trouble < 0.14:
        speech += log_uniform(rng, 0.3, 1.3) * sounds.coloured_noise(rng, size)
    elif trouble < 0.22:
        speech = at_unit_level(np.clip(speech * log_uniform(rng, 0.5, 15), -1, 1))
    elif trouble < 0.28:
        speech += log_uniform(rng, 0.03, 0.2) * _other_sound(rng, noises, size)
    elif trouble < 0.33:
        speech = sounds.reverberate(rng, speech)
    return speech, talking


def _scene(rng: Generator, plot: str, audio: F32, noises: Sequence[F32]) -> tuple[F32, int, F32]:
    """Samples, their rate, and each frame's stake."""
    if plot == "other" and rng.random() < 0.06:
        speech = _excerpt(rng, audio, 6 * WIDE_RATE_HZ, 1) * log_uniform(rng, 0.02, 0.12)
        samples = sounds.mislabelled(speech, *sounds.MISLABELLINGS[rng.integers(len(sounds.MISLABELLINGS))])
        return samples, RATE_HZ, np.full(round(len(samples) / RATE_HZ / FRAME_S), -_OTHER_STAKE, np.float32)
    turns = {"speech": [True], "other": [False], "turns": [True, False, True, False][rng.integers(2) :]}[plot]
    parts, stakes = [], []
    for is_speech in turns:
        pause = int(log_uniform(rng, 5, 150)) if rng.random() < 0.4 else 0
        count = int(rng.integers(150, 450 if plot == "turns" else 750))
        if is_speech:
            part, stake = _speech(rng, audio, noises, count * _HOP)
        else:
            part, stake = _other_sound(rng, noises, count * _HOP), np.full(count, -_OTHER_STAKE, np.float32)
        parts.append(np.pad(part * log_uniform(rng, 0.02, 0.08), (pause * _HOP, 0)))
        stakes.append(np.pad(stake, (pause, 0)))
    samples = np.concatenate(parts)
    if rng.random() < 0.5:
        samples += log_uniform(rng, 3e-5, 2e-3) * sounds.coloured_noise(rng, len(samples))
    return *simulate(samples, _KINDS[rng.integers(len(_KINDS))], rng, noises), np.concatenate(stakes)


def _examples(noises: Sequence[F32], phones: PhoneModels, job: tuple[int, Recording]) -> list[Example]:
    rng, audio, examples = seeded("gate", job[0]), job[1].audio(_SPEECH_PER_RECORDING_S), []
    for plot in _SCENES:
        samples, rate_hz, stakes = _scene(rng, plot, audio, noises)
        frames = frames_of(samples, rate_hz, phones)[: len(stakes)]
        stakes = stakes[: len(frames)] * np.where(frames.speech, 1, _UNFLAGGED_STAKE * (frames.loud + 0.2))
        if plot == "other":  # A sound that is seldom taken for speech leaks as much in the end.
            stakes *= np.sqrt(len(frames) / 2 / (np.count_nonzero(frames.speech) + 20))
        rows = gate.describe(frames.values)
        # A step's answer is first used on the frame that looks ahead to its end.
        stakes = np.pad(stakes, (gate.LOOK_AHEAD_FRAMES - gate.STEP_FRAMES + 1, 0))[: len(rows) * gate.STEP_FRAMES]
        examples.append(Example(rows.astype(np.float16), stakes.reshape(len(rows), -1).mean(axis=1, dtype=np.float32)))
    return examples


def train_gate(
    recordings: Sequence[Recording], noises: Sequence[F32], phones: PhoneModels, progress: Progress
) -> Arrays:
    """The arrays of a `GateModel`, which holds only with these `phones`. `noises` are at 16 kHz, and may be none."""
    order = seeded("gate").permutation(len(recordings))[:_MOST_RECORDINGS]
    jobs = list(enumerate(recordings[int(index)] for index in np.resize(order, max(len(order), _LEAST_ROUNDS))))
    heard = in_parallel(partial(_examples, noises, phones), jobs, progress("Playing speech and other sounds"))
    with threadpool_limits(1):  # The matrices are too small to share, and the result would depend on the cores.
        examples = [example for each in heard for example in each]
        return fit_network(examples, seeded("gate network"), progress("Training the speech gate"))
