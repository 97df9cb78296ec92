"""Training the speaker-independent HMMs: one per phone, merged by confusion to 28 classes, then trained again."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
from sklearn.exceptions import ConvergenceWarning
from sklearn.mixture import GaussianMixture

from earwitness.arrays import F32, I64, Array, Arrays, Bool
from earwitness.dsp import columns, phones
from earwitness.dsp.columns import PHONE_CLASSES, STATES_PER_CLASS, WIDE_RATE_HZ
from earwitness.dsp.gaussians import density_matrix
from earwitness.dsp.phones import PhoneModels
from earwitness.errors import DataError
from earwitness.lab.corpus import Recording, read_wideband
from earwitness.lab.parallel import Progress, in_parallel, seeded
from earwitness.lab.simulation.lines import Kind, simulate
from earwitness.lab.training.alignment import PHONES, VOWELS, align
from earwitness.pipeline.front.frames import Frames
from earwitness.pipeline.front.frontend import frames_of

_SECONDS_PER_SPEAKER = 20
_MOST_SPEAKERS = 500
_FRAMES_PER_STATE = 6000
_CONFUSION_FRAMES = 150_000
_ENTRY_PENALTY = 3.0  # Nats. Frames are not independent, so without it the search splits every phone.
_KINDS: tuple[Kind, ...] = ("microphone", "clean_phone", "handset")


@dataclass(frozen=True)
class _Labelled:
    cepstra: F32
    loud: Bool
    states: I64


def _label(noises: Sequence[F32], aligner: Arrays | None, recording: Recording) -> list[_Labelled]:
    """Label clean audio, by its transcript or else by `aligner`, and measure it through a line."""
    models = PhoneModels.from_arrays(aligner or phones.untrained_arrays())
    transcripts, rng = recording.transcripts(), seeded("phones", recording.key)
    utterances, total_s = [], 0.0
    for file in recording.files if aligner else transcripts:
        audio = read_wideband(file)[: None if aligner is None else _SECONDS_PER_SPEAKER * WIDE_RATE_HZ]
        states = frames_of(audio, WIDE_RATE_HZ, models).state if aligner else align(audio, transcripts[file])
        if states is not None:
            frames = frames_of(*simulate(audio, _KINDS[rng.integers(len(_KINDS))], rng, noises), models)
            frames = Frames(frames.values[: len(states)])
            utterances.append(_Labelled(frames.cepstra.copy(), frames.loud, states[: len(frames)]))
            total_s += len(audio) / WIDE_RATE_HZ
        if total_s >= _SECONDS_PER_SPEAKER:
            break
    return utterances


def _fit_states(speech: _Labelled, state_count: int, mixtures: int) -> Arrays:
    rng, fitted = seeded("states"), []
    loud_rows = np.flatnonzero(speech.loud)
    for state in range(state_count):
        rows = rng.permutation(loud_rows[speech.states[loud_rows] == state])[:_FRAMES_PER_STATE]
        # A few frames of anything keep a rare state's model broad, and an unseen one's possible.
        rows = np.append(rows, rng.choice(loud_rows, max(10 * mixtures - len(rows), 0)))
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            mixture = GaussianMixture(mixtures, covariance_type="diag", max_iter=20, reg_covar=2e-3, random_state=0)
            fitted.append(mixture.fit(speech.cepstra[rows]))

    frame_counts = np.bincount(speech.states, minlength=state_count) + 2
    visits = np.bincount(speech.states[np.flatnonzero(np.diff(speech.states))], minlength=state_count) + 1
    entries = visits.reshape(-1, STATES_PER_CLASS)[:, 0]
    enter = np.repeat(np.log(entries / entries.sum()), STATES_PER_CLASS) - _ENTRY_PENALTY
    return {
        "means": np.array([mixture.means_ for mixture in fitted], np.float32),
        "variances": np.array([mixture.covariances_ for mixture in fitted], np.float32),
        "log_weights": np.log([mixture.weights_ for mixture in fitted], dtype=np.float32),
        "transitions": np.array([np.log1p(-visits / frame_counts), np.log(visits / frame_counts), enter], np.float32),
    }


def _confusions(speech: _Labelled, models: Arrays) -> Array:
    """How many frames of each phone (rows) single-Gaussian `models` recognise as each phone (columns)."""
    rows = np.flatnonzero(speech.loud)
    rows = rows[np.arange(len(rows)) // 300 % -(-len(rows) // _CONFUSION_FRAMES) == 0]  # Runs from all speakers.
    cepstra = speech.cepstra[rows]
    densities = density_matrix(models["means"][:, 0], models["variances"][:, 0], models["log_weights"][:, 0])
    logliks = (np.column_stack([cepstra, cepstra**2, np.ones(len(rows))]) @ densities).astype(np.float32)
    heard = np.array(phones.lagged_states(logliks, models["transitions"]))
    counts = np.zeros((len(PHONES), len(PHONES)))
    said = speech.states[rows[: -phones.LAG_FRAMES]]
    np.add.at(counts, (said // STATES_PER_CLASS, heard[phones.LAG_FRAMES :] // STATES_PER_CLASS), 1)
    return counts


def merge_confused(confusions: Array, families: Sequence[object], class_count: int) -> list[list[int]]:
    """Join classes of one family until `class_count` are left: each time, the two that recognition loses least by."""

    def information(classes: list[list[int]]) -> float:
        members = np.array([np.isin(np.arange(len(confusions)), each) for each in classes], float)
        joint = members @ confusions @ members.T / confusions.sum() + 1e-12
        return float(np.sum(joint * np.log(joint / np.outer(joint.sum(axis=1), joint.sum(axis=0)))))

    classes = [[phone] for phone in range(len(confusions))]
    while len(classes) > class_count:
        options = (
            [*classes[:i], first + second, *classes[i + 1 : j], *classes[j + 1 :]]
            for j, second in enumerate(classes)
            for i, first in enumerate(classes[:j])
            if families[first[0]] == families[second[0]]
        )
        classes = max(options, key=information)
    return classes


def train_phone_models(
    recordings: Sequence[Recording], noises: Sequence[F32], shipped: Arrays | None, progress: Progress
) -> Arrays:
    """Fit on aligned transcripts. A corpus with none is aligned by the `shipped` models, and keeps their classes."""
    transcribed = [recording for recording in recordings if recording.transcripts()]
    aligner = None if transcribed else shipped
    chosen = list({recording.speaker: recording for recording in transcribed or recordings}.values())[:_MOST_SPEAKERS]
    labelled = in_parallel(partial(_label, noises, aligner), chosen, progress("Aligning phones"))
    utterances = [utterance for each in labelled for utterance in each]
    if not any(utterance.loud.any() for utterance in utterances):
        raise DataError("no utterance could be aligned; transcripts must be in English, or else be removed")
    speech = _Labelled(*(np.concatenate(parts) for parts in zip(*(vars(u).values() for u in utterances), strict=True)))

    report = progress("Training phone models")
    if aligner:
        names, is_vowel = aligner["names"], aligner["is_vowel"]
    else:
        confusions = _confusions(speech, _fit_states(speech, STATES_PER_CLASS * len(PHONES), mixtures=1))
        classes = merge_confused(confusions, [(phone == "SIL", phone in VOWELS) for phone in PHONES], PHONE_CLASSES)
        class_of = np.array([next(i for i, c in enumerate(classes) if phone in c) for phone in range(len(PHONES))])
        phone, position = np.divmod(speech.states, STATES_PER_CLASS)
        speech = _Labelled(speech.cepstra, speech.loud, STATES_PER_CLASS * class_of[phone] + position)
        names = np.array(["+".join(PHONES[phone] for phone in members) for members in classes])
        is_vowel = np.array([PHONES[members[0]] in VOWELS for members in classes])
        report(0.3)
    models = _fit_states(speech, columns.STATES, phones.MIXTURES)
    report(1)
    return models | {"names": names, "is_vowel": is_vowel}
