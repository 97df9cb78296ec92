"""Scores from the prosodic statistics: the paper's three, and two that fusion can use better."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from earwitness.arrays import F64, Arrays
from earwitness.dsp.jit import in_place, intp, kernel
from earwitness.errors import DataError
from earwitness.pipeline.front.frames import Frames
from earwitness.pipeline.scoring.scorer import Scorer, Tally, Training
from earwitness.published import BEST_STATISTICS
from earwitness_plugins.scorers.prosody import statistics
from earwitness_plugins.scorers.prosody.statistics import COUNT, NAMES

_PAPER_DIMS, _FULL_DIMS = 3, 7
_DIMS = _PAPER_DIMS + _FULL_DIMS

_QUANTILES = np.array([0.1, 0.25, 0.5, 0.75, 0.9])
_FEATURES = COUNT + 2 + _QUANTILES.size + 1  # The statistics, the iterated pitch, the quantiles, and a constant.
_TYPICAL_VOWEL_FRAMES = 400
_MOST_TAKES = 6000

# A point: both discriminant projections, then these.
_MEAN, _VARIANCE, _SPREAD = range(_DIMS, _DIMS + 3)
_POINT = _DIMS + 3


@in_place
def _features(sums: F64, out: F64) -> bool:
    """The statistics on scales where they are roughly Gaussian, as discriminant analysis assumes."""
    mean, variance = statistics.iterated_pitch(sums)
    if np.isnan(mean) or not statistics.describe(sums, out):
        return False
    for at in range(0, 24, 4):
        out[at + 1], out[at + 2], out[at + 3] = np.log(out[at + 1]), np.arcsinh(out[at + 2]), np.log(out[at + 3])
    out[0], out[24], out[25] = np.log(out[0]), np.log(out[24]), np.log(out[25] + 10)
    out[COUNT], out[COUNT + 1], out[-1] = mean, variance, 1
    statistics.period_quantiles(sums, _QUANTILES, out[COUNT + 2 :])
    for at in range(COUNT, _FEATURES - 1):
        out[at] = np.log(out[at])
    return True


@kernel
def _point(sums: F64, projection: F64) -> F64:
    """NaN if there is too little voiced speech."""
    features, point = np.empty(_FEATURES), np.full(_POINT, np.nan)
    if _features(sums, features):
        for dim in range(_DIMS):
            total = 0.0
            for at in range(_FEATURES):
                total += projection[dim, at] * features[at]
            point[dim] = total
        point[_MEAN], point[_VARIANCE] = np.exp(features[COUNT]), np.exp(features[COUNT + 1])
        vowel_frames = 0.0
        for i in range(statistics.BINS):
            vowel_frames += sums[i]
        point[_SPREAD] = 0.6 + 0.4 * _TYPICAL_VOWEL_FRAMES / vowel_frames  # Within-speaker variance.
    return point


@in_place
def _same_speaker(first: F64, second: F64, between: F64, start: int, stop: int) -> float:
    """A two-covariance log-likelihood ratio, compressed because the real tails are heavier than a Gaussian's."""
    total = 0.0
    for dim in range(start, stop):
        gain = between[dim] / (between[dim] + first[_SPREAD])
        same, other = gain * first[_SPREAD] + second[_SPREAD], between[dim] + second[_SPREAD]
        total += np.log(other / same) + second[dim] ** 2 / other - (second[dim] - gain * first[dim]) ** 2 / same
    return 2 * np.arcsinh(total / 4)  # type: ignore[no-any-return]


@in_place
def _divergence(first: F64, second: F64) -> float:
    """As printed: 1 for identical distributions."""
    gap = (first[_MEAN] - second[_MEAN]) ** 2
    return (gap + first[_VARIANCE]) / second[_VARIANCE] + (gap + second[_VARIANCE]) / first[_VARIANCE] - 1  # type: ignore[no-any-return]


@kernel
def _score(sums: F64, projection: F64, between: F64, enrolled: F64, out: F64) -> None:
    heard = _point(sums, projection)
    for row in range(len(enrolled)):
        known = enrolled[row]
        out[row, 0] = _same_speaker(known, heard, between, intp(0), intp(_PAPER_DIMS))
        out[row, 1] = _same_speaker(known, heard, between, intp(_PAPER_DIMS), intp(_DIMS))
        out[row, 2] = (heard[_MEAN] - known[_MEAN]) ** 2 / known[_VARIANCE]
        out[row, 3] = _divergence(known, heard)


@kernel
def _contrast(earlier: F64, later: F64, projection: F64, between: F64) -> float:
    first, second = _point(earlier, projection), _point(later, projection)
    return _same_speaker(first, second, between, intp(_PAPER_DIMS), intp(_DIMS))


def _sums_of(frames: Frames) -> F64:
    sums = np.zeros(statistics.WIDTH)
    statistics.add(frames[:].values, statistics.new_run(), sums)
    return sums


def _discriminants(voices: list[F64], chosen: Sequence[int], dims: int) -> tuple[F64, F64]:
    """Rows that make the within-speaker covariance of the `chosen` features the identity, and each one's between."""
    centres = np.array([voice[:, chosen].mean(axis=0) for voice in voices])
    within = np.cov(np.vstack([voice[:, chosen] - centre for voice, centre in zip(voices, centres, strict=True)]).T)
    whitener = np.linalg.inv(np.linalg.cholesky(within + np.diag(0.02 * np.diag(within) + 1e-9)))
    between, axes = np.linalg.eigh(whitener @ np.cov(centres.T) @ whitener.T)
    rows = np.zeros((dims, _FEATURES))
    rows[:, chosen] = axes[:, ::-1][:, :dims].T @ whitener
    rows[:, -1] = -rows[:, chosen] @ centres.mean(axis=0)
    return rows, np.maximum(between[::-1][:dims], 1e-3)


class _Tally(Tally):
    width = statistics.WIDTH

    def __init__(self, projection: F64, between: F64, enrolled: F64) -> None:
        self._projection, self._between, self._enrolled = projection, between, enrolled
        self._run = statistics.new_run()

    def add(self, frames: Frames, sums: F64) -> None:
        statistics.add(frames.values, self._run, sums)

    def score(self, sums: F64, out: F64) -> None:
        _score(sums, self._projection, self._between, self._enrolled, out)

    def contrast(self, earlier: F64, later: F64) -> tuple[float, ...]:
        return (_contrast(earlier, later, self._projection, self._between),)


class ProsodyScorer(Scorer):
    """`prosody` is the paper's seven statistics through LDA to three; `prosody_full` does the same with all of them.

    For reports, a voiceprint has `statistics` (named by the background's `names`), `lda` and `pitch` (the period's
    mean and variance).
    """

    measures = ("prosody", "prosody_full", "pitch_euclidean", "pitch_divergence")
    unfused = ("pitch_euclidean", "pitch_divergence")
    contrasts = ("prosody",)
    shares_sums = True

    @classmethod
    def fit(cls, training: Training) -> Arrays:
        recordings = defaultdict(set)
        for take in training.takes:
            recordings[take.speaker].add(take.recording)
        # Only separate recordings show how much one speaker's prosody really varies.
        returning = {speaker for speaker, names in recordings.items() if len(names) > 1}
        takes = [take for take in training.takes if take.speaker in returning or len(returning) < 10]
        by_voice = defaultdict(list)
        for take in takes[:: len(takes) // _MOST_TAKES + 1]:
            if _features(_sums_of(take.frames), features := np.empty(_FEATURES)):
                by_voice[take.voice].append(features)
        voices = [np.array(rows) for rows in by_voice.values() if len(rows) > 1]
        if len(voices) < 2:
            raise DataError("the corpus has too little voiced speech to fit the scorer 'prosody'")
        paper = _discriminants(voices, [NAMES.index(name) for name in BEST_STATISTICS], _PAPER_DIMS)
        full = _discriminants(voices, list(range(_FEATURES - 1)), _FULL_DIMS)
        projection, between = (np.concatenate(pair) for pair in zip(paper, full, strict=True))
        return {"projection": projection, "between": between, "names": np.array(NAMES)}

    def __init__(self, background: Arrays) -> None:
        self._projection, self._between = np.array(background["projection"]), np.array(background["between"])

    def enrol(self, frames: Frames) -> Arrays:
        sums, described = _sums_of(frames), np.empty(COUNT)
        if not statistics.describe(sums, described):
            described[:] = np.nan
        point = _point(sums, self._projection)
        return {"point": point, "statistics": described, "lda": point[:_PAPER_DIMS], "pitch": point[_MEAN:_SPREAD]}

    def tally(self, voiceprints: Sequence[Arrays]) -> Tally:
        enrolled = np.array([voiceprint["point"] for voiceprint in voiceprints]).reshape(-1, _POINT)
        return _Tally(self._projection, self._between, enrolled)

    def distance(self, first: Arrays, second: Arrays) -> float:
        return _divergence(np.array(first["point"]), np.array(second["point"])) - 1
