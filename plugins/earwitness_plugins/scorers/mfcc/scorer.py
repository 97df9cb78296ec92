"""The scorer's life: fitting, enrolment, and the distance between speakers."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

import numpy as np

from earwitness.arrays import F32, Arrays
from earwitness.dsp import columns
from earwitness.pipeline.front.frames import Frames
from earwitness.pipeline.scoring.scorer import Scorer, Take, Tally, Training
from earwitness_plugins.scorers.mfcc import line, tally
from earwitness_plugins.scorers.mfcc.alignment import statistics
from earwitness_plugins.scorers.mfcc.features import COUNT, FEATURES
from earwitness_plugins.scorers.mfcc.integers import in_tiles, quantised
from earwitness_plugins.scorers.mfcc.mixture import fit_mixture, pack_mixture
from earwitness_plugins.scorers.mfcc.projection import fit_projection
from earwitness_plugins.scorers.mfcc.tally import LEAST_FRAMES, SHORTLIST_DIMS, VOICE, MfccTally, centred, unit

GAUSSIANS = 64
_RELEVANCE_FRAMES = 16
_CENTRING_TAKES = 2000
_MOST_COHORT_VOICES = 2500

# A voiceprint leans away from the cohort's nearest voices: adaptive score normalisation, at no cost to a stream.
_NEIGHBOUR_SHARE, _LEAN = 0.08, 0.5


class MfccScorer(Scorer):
    """French and others' 60 cepstral coefficients, against a shared background mixture.

    `mfcc_plain` and `mfcc_broad` are bare cosines, which a shared line sways less. `mfcc_line` is no evidence by
    itself: it is how alike the two lines sound.
    """

    measures = ("mfcc", "mfcc_plain", "mfcc_broad", "mfcc_line")
    contrasts = measures[1:]
    unfused = line_measures = ("mfcc_line",)
    shares_sums = True
    has_vector = True

    @classmethod
    def fit(cls, training: Training) -> Arrays:
        takes, gaussians = training.takes, training.gaussians or GAUSSIANS
        mixture = fit_mixture(takes, gaussians)
        packed = pack_mixture(mixture)

        def shares(take: Take) -> F32:
            """Neighbouring frames say much the same, so every second one will do."""
            heard, totals = statistics(take.frames[::2].values, *packed)
            dense = np.zeros((gaussians, FEATURES), np.float32)
            dense[heard] = totals / max(totals[:, COUNT].sum(), 1)
            return dense

        totals = np.zeros((gaussians, FEATURES), np.float32)
        for take in takes[:: len(takes) // _CENTRING_TAKES + 1]:
            totals += shares(take)
        centres = (totals / np.maximum(totals[:, COUNT, None], 1e-6)).astype(np.float32)
        by_voice, passes = defaultdict(list), iter((0, 0.5))
        for take in takes:
            by_voice[take.voice].append(take)

        def voices() -> Iterator[F32]:
            start = next(passes)
            for done, own in enumerate(by_voice.values()):
                yield np.array([centred(np.arange(gaussians), shares(take), centres) for take in own])
                training.report(start + 0.45 * done / len(by_voice))

        projection, cohort = fit_projection(voices, gaussians)
        cohort = unit(cohort[:: len(cohort) // _MOST_COHORT_VOICES + 1])
        return {**mixture, **projection, **line.fit_lines(takes), "centres": centres, "cohort": quantised(cohort)[0]}

    def __init__(self, background: Arrays) -> None:
        self._matrices = (
            *pack_mixture(background),
            background["centres"],
            in_tiles(background["narrowing"]),
            background["narrowing_steps"],
            in_tiles(background["projection"]),
            background["projection_steps"],
            background["voice_centre"],
        )
        self._line_model = background["line_axes"], background["line_spreads"]
        self._cohort = unit(background["cohort"].astype(np.float32))
        self._cohort_variances = np.mean(self._cohort**2, axis=0)
        self._weights = background["weights"]
        self._spreads = np.sqrt(background["mfcc_variances"])

    def enrol(self, frames: Frames) -> Arrays:
        sums = np.zeros(VOICE + len(self._cohort_variances))
        tally.add(frames.values, *self._matrices, sums)
        plain = unit(sums[VOICE:])
        neighbours = np.argsort(self._cohort @ plain)[-max(round(_NEIGHBOUR_SHARE * len(self._cohort)), 1) :]
        voice = unit(plain - _LEAN * self._cohort[neighbours].mean(axis=0)) * (sums[VOICE - 1] >= LEAST_FRAMES)

        to_sounds, densities, centres = self._matrices[:3]
        heard, totals = statistics(frames.values, to_sounds, densities)
        shifts = np.zeros_like(centres)
        shifts[heard] = centred(heard, totals, centres) / (totals[:, COUNT, None] + _RELEVANCE_FRAMES)
        return {
            "voice": np.stack([voice, plain]),
            "vector": unit(voice[:SHORTLIST_DIMS]),
            "line": line.signature(sums, *self._line_model),
            "shifts": (shifts[:, : columns.MFCC_SIZE] / self._spreads).astype(np.float16),
        }

    def tally(self, voiceprints: Sequence[Arrays]) -> Tally:
        voices = np.array([each["voice"] for each in voiceprints], np.float32).reshape(-1, 2, self._cohort.shape[1])
        lines = np.array([each["line"] for each in voiceprints]).reshape(-1, line.SIGNATURE)
        return MfccTally(self._matrices, self._line_model, self._cohort_variances, voices, lines)

    def distance(self, first: Arrays, second: Arrays) -> float:
        """The symmetric KL divergence of the two adapted mixtures, taken Gaussian by matching Gaussian."""
        return float(self._weights @ np.sum((first["shifts"].astype(float) - second["shifts"]) ** 2, axis=1))
