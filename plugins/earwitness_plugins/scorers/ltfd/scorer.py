"""Voiceprints, tallies and distances from long-term formants."""

import math
from collections.abc import Sequence

import numpy as np

from earwitness.arrays import F32, F64, Arrays
from earwitness.dsp.linear import pack, product
from earwitness.dsp.simd import LANES
from earwitness.pipeline.front.frames import Frames
from earwitness.pipeline.scoring.scorer import Scorer, Tally, Training
from earwitness_plugins.scorers.ltfd.bands import BANDS, NARROW, WIDE, Band, as_windows, vowel_formants
from earwitness_plugins.scorers.ltfd.fitting import SPEAKER_GAUSSIANS, fit_background
from earwitness_plugins.scorers.ltfd.kernels import (
    AXES,
    BACKGROUND_GAUSSIANS,
    LEAST_WINDOWS,
    NARROW_WIDTH,
    TEMPLATE_WIDTH,
    WIDE_WIDTH,
    add_vowels,
    count_windows,
    is_wide,
    score_templates,
    summarise,
)
from earwitness_plugins.scorers.ltfd.mixture import Mixture


class LtfdTally(Tally):
    width = NARROW_WIDTH + WIDE_WIDTH

    def __init__(self, lanes: Sequence[F32], templates: F64, back_end: tuple[F32, F32, F64, F64]) -> None:
        self._narrow_lanes, self._wide_lanes = lanes
        self._arguments = (templates, *back_end)

    def add(self, frames: Frames, sums: F64) -> None:
        add_vowels(frames.values, self._narrow_lanes, self._wide_lanes, sums)

    def score(self, sums: F64, out: F64) -> None:
        score_templates(sums, *self._arguments, out)


class LtfdScorer(Scorer):
    """Compares F1 to F4 when both sides are wideband, and otherwise F1 to F3 of the telephone band.

    A voiceprint has the long-term `means_hz` and `wide_means_hz`, and a `Mixture` for each band. Those of a band in
    which too little was heard are NaN.
    """

    measures = ("ltfd", "ltfd_adapted")
    unfused = ("ltfd_adapted",)  # It adds nothing to the first.
    shares_sums = True

    @classmethod
    def fit(cls, training: Training) -> Arrays:
        return fit_background(training)

    def __init__(self, background: Arrays) -> None:
        self._seeds: dict[Band, Mixture] = {}
        self._lanes = [np.empty((0, LANES), np.float32)] * 2
        self._axes = [np.empty((0, 0, LANES), np.float32)] * 2
        between, typical_windows = np.zeros((2, AXES)), np.zeros(2)
        for i, band in enumerate(BANDS):
            if band.prefix + "axes" in background:
                self._seeds[band] = Mixture.from_arrays(background, band.prefix + "seed_")
                self._lanes[i] = Mixture.from_arrays(background, band.prefix).lanes()
                self._axes[i] = pack(background[band.prefix + "axes"])
                between[i] = background[band.prefix + "between"]
                typical_windows[i] = background[band.prefix + "typical_windows"][0]
        self._back_end = (self._axes[0], self._axes[1], between, typical_windows)

    def enrol(self, frames: Frames) -> Arrays:
        sums = np.zeros(LtfdTally.width)
        self.tally([]).add(frames, sums)
        narrow, wide = sums[:NARROW_WIDTH], sums[NARROW_WIDTH:]
        enough = count_windows(narrow) >= LEAST_WINDOWS, is_wide(count_windows(narrow), count_windows(wide))
        templates, vowels = np.zeros((2, TEMPLATE_WIDTH)), vowel_formants(frames)
        voiceprint: Arrays = {"templates": templates}
        for i, (band, band_sums) in enumerate(zip(BANDS, (narrow, wide), strict=True)):
            means_hz, unknown = np.full(band.formants, np.nan), np.full((SPEAKER_GAUSSIANS, band.formants), np.nan)
            mixture = Mixture(unknown[:, 0], unknown, unknown)
            if enough[i]:
                summary = summarise(band_sums)
                shifts = summary[0, BACKGROUND_GAUSSIANS:][: band.formants * BACKGROUND_GAUSSIANS]
                template = np.hstack([count_windows(band_sums), product(summary, self._axes[i])[0], shifts])
                templates[i, : template.size] = template
                hz = band.measured_hz(vowels)
                means_hz = as_windows(hz).mean(axis=0)
                mixture = self._seeds[band].refitted(hz)
            voiceprint |= {band.prefix + "means_hz": means_hz, **mixture.to_arrays(band.prefix)}
        return voiceprint

    def tally(self, voiceprints: Sequence[Arrays]) -> LtfdTally:
        templates = np.array([voiceprint["templates"] for voiceprint in voiceprints], np.float64)
        return LtfdTally(self._lanes, templates.reshape(-1, 2, TEMPLATE_WIDTH), self._back_end)

    def distance(self, first: Arrays, second: Arrays) -> float:
        wide = _divergence(first, second, WIDE, slice(4))
        return _divergence(first, second, NARROW, slice(3)) if math.isnan(wide) else wide

    def distances(self, first: Arrays, second: Arrays) -> dict[str, float]:
        """F1 to F3 always come from the telephone band, so that any two pairs of voiceprints can be compared."""
        return {
            "ltfd": self.distance(first, second),
            "ltfd_f1_f3": _divergence(first, second, NARROW, slice(3)),
            "ltfd_f1_f4": _divergence(first, second, WIDE, slice(4)),
            **{f"ltfd_f{n + 1}": _divergence(first, second, NARROW, slice(n, n + 1)) for n in range(3)},
            "ltfd_f4": _divergence(first, second, WIDE, slice(3, 4)),
        }


def _divergence(first: Arrays, second: Arrays, band: Band, formants: slice) -> float:
    """Kullback-Leibler both ways, summed."""
    one, other = (Mixture.from_arrays(voiceprint, band.prefix).of(formants) for voiceprint in (first, second))
    if np.isnan(one.weights[0] + other.weights[0]):
        return math.nan
    return one.divergence(other) + other.divergence(one)
