"""A stream's voice vector as running sums, and its scores.

The sums are the line's, whose last counts frames, and then the voice vector's.
"""

import numpy as np

from earwitness.arrays import F32, F64, I64, Array
from earwitness.dsp.jit import intp, kernel
from earwitness.dsp.simd import LANES, load, splat, store
from earwitness.pipeline.front.frames import Frames
from earwitness.pipeline.scoring.scorer import Tally
from earwitness_plugins.scorers.mfcc import line
from earwitness_plugins.scorers.mfcc.alignment import statistics
from earwitness_plugins.scorers.mfcc.features import COUNT, FEATURES
from earwitness_plugins.scorers.mfcc.integers import products

LEAST_FRAMES = 10
SHORTLIST_DIMS, BROAD_DIMS = 256, 128
VOICE = line.WIDTH
_FRAMES = VOICE - 1

Matrices = tuple[F32, F32, F32, Array, F32, Array, F32, F32]
"""The arguments of `add` between the frames and the sums."""


@kernel
def centred(heard: I64, totals: F32, centres: F32) -> F32:
    offsets = np.empty((heard.size, FEATURES), np.float32)
    for i in range(heard.size):
        for d in range(0, FEATURES, LANES):
            expected = splat(totals[i, COUNT]) * load(centres, heard[i] * FEATURES + d)
            store(offsets, i * FEATURES + d, load(totals, i * FEATURES + d) - expected)
    return offsets


@kernel
def add(
    values: F32,
    to_sounds: F32,
    densities: F32,
    centres: F32,
    narrowing: Array,
    narrowing_steps: F32,
    projection: Array,
    projection_steps: F32,
    voice_centre: F32,
    sums: F64,
) -> None:
    before = sums[_FRAMES]
    line.add(values, sums)
    frames = sums[_FRAMES] - before
    if frames > 0:
        heard, totals = statistics(values, to_sounds, densities)
        narrowed = products(centred(heard, totals, centres), heard, narrowing, narrowing_steps, intp(False))
        vector, voice = products(narrowed, heard, projection, projection_steps, intp(True))[0], sums[VOICE:]
        for d in range(voice_centre.size):
            voice[d] += vector[d] - frames * voice_centre[d]


@kernel
def _cosine(first: Array, second: Array) -> float:
    match = first_energy = second_energy = 0.0
    for d in range(first.size):
        match += first[d] * second[d]
        first_energy += first[d] ** 2
        second_energy += second[d] ** 2
    return match / np.sqrt(first_energy * second_energy)  # type: ignore[no-any-return]


@kernel
def _cosines(first: Array, second: Array) -> tuple[float, float]:
    """In all dimensions, and in the first BROAD_DIMS, where voices differ most and a line leaves least trace."""
    return _cosine(first, second), _cosine(first[:BROAD_DIMS], second[:BROAD_DIMS])


@kernel
def _score(
    sums: F64, voices: F32, own_spreads: F32, lines: F64, cohort_variances: F32, axes: F64, spreads: F64, out: F64
) -> None:
    """The first measure is the match in cohort standard deviations, averaged over the two sides' cohorts."""
    heard, heard_line = sums[VOICE:].astype(np.float32), line.signature(sums, axes, spreads)
    energy = spread_squared = np.float32(0)
    for d in range(heard.size):
        energy += heard[d] ** 2
        spread_squared += heard[d] ** 2 * cohort_variances[d]
    out[:] = np.nan
    for i in range(len(voices)):
        if sums[_FRAMES] >= LEAST_FRAMES and own_spreads[i] > 0:
            leaning, match = voices[i, 0], np.float32(0)
            for d in range(heard.size):
                match += heard[d] * leaning[d]
            out[i, 0] = 0.5 * match * (1 / np.sqrt(spread_squared) + 1 / (np.sqrt(energy) * own_spreads[i]))
            out[i, 1], out[i, 2] = _cosines(voices[i, 1], heard)
            out[i, 3] = line.likeness(lines[i], heard_line, spreads)


@kernel
def _contrast(earlier: F64, later: F64, axes: F64, spreads: F64) -> tuple[float, float, float]:
    if min(earlier[_FRAMES], later[_FRAMES]) < LEAST_FRAMES:
        return np.nan, np.nan, np.nan
    plain, broad = _cosines(earlier[VOICE:], later[VOICE:])
    likeness = line.likeness(line.signature(earlier, axes, spreads), line.signature(later, axes, spreads), spreads)
    return plain, broad, likeness


def unit(vectors: Array) -> F32:
    return np.asarray(vectors / np.maximum(np.linalg.norm(vectors, axis=-1, keepdims=True), 1e-20), np.float32)


class MfccTally(Tally):
    def __init__(
        self, matrices: Matrices, line_model: tuple[F64, F64], cohort_variances: F32, voices: F32, lines: F64
    ) -> None:
        self._matrices, self._line_model = matrices, line_model
        own_spreads = np.sqrt(voices[:, 0] ** 2 @ cohort_variances)
        self._references = voices, own_spreads, lines, cohort_variances, *line_model
        self.width = VOICE + len(cohort_variances)

    def add(self, frames: Frames, sums: F64) -> None:
        add(frames.values, *self._matrices, sums)

    def score(self, sums: F64, out: F64) -> None:
        _score(sums, *self._references, out)

    def contrast(self, earlier: F64, later: F64) -> tuple[float, ...]:
        return _contrast(earlier, later, *self._line_model)

    def vector(self, sums: F64) -> F32 | None:
        return unit(sums[VOICE:][:SHORTLIST_DIMS]) if sums[_FRAMES] >= LEAST_FRAMES else None
