"""The long-term distributions of pitch and formants, as a phonetician reads them."""

from dataclasses import dataclass

import numpy as np
from scipy.ndimage import gaussian_filter1d

from earwitness.arrays import Array
from earwitness.pipeline.front.frames import Frames

_LEAST_VALUES = 20
_BINS = 160


@dataclass(frozen=True)
class Distribution:
    count: int
    mean_hz: float
    median_hz: float
    sd_hz: float
    p5_hz: float
    p95_hz: float
    density: list[float]  # Smoothed, per hertz, at equal steps over the parameter's `range_hz`.


@dataclass(frozen=True)
class Parameter:
    range_hz: tuple[float, float]
    known: Distribution
    questioned: Distribution


def measure_vowels(known: Frames, questioned: Frames, wideband: bool) -> dict[str, Parameter]:
    """`f0`, `f1` and so on, without those that either side has too little of. Both are measured in the same band."""
    sides = [_vowel_values_hz(frames, wideband) for frames in (known, questioned)]
    return {
        f"f{number}": _parameter(*values)
        for number, values in enumerate(zip(*sides, strict=True))
        if min(map(len, values)) >= _LEAST_VALUES
    }


def _vowel_values_hz(frames: Frames, wideband: bool) -> list[Array]:
    formants_hz = (frames.wide_formants_hz if wideband else frames.formants_hz)[frames.vowel]
    columns = [frames.pitch_hz[frames.vowel], *formants_hz.reshape(-1, formants_hz.shape[-1]).T]
    return [column[column > 0].astype(np.float64) for column in columns]


def _parameter(known_hz: Array, questioned_hz: Array) -> Parameter:
    ends_hz = np.array([np.quantile(hz, (0.005, 0.995)) for hz in (known_hz, questioned_hz)])
    margin_hz = 0.1 * np.ptp(ends_hz) + 5
    range_hz = round(max(ends_hz.min() - margin_hz, 0)), round(ends_hz.max() + margin_hz)
    return Parameter(range_hz, _distribution(known_hz, range_hz), _distribution(questioned_hz, range_hz))


def _distribution(hz: Array, range_hz: tuple[float, float]) -> Distribution:
    p5, p25, median, p75, p95 = np.percentile(hz, (5, 25, 50, 75, 95)).tolist()
    step_hz = (range_hz[1] - range_hz[0]) / (_BINS - 1)
    counts, _ = np.histogram(hz, _BINS, (range_hz[0] - step_hz / 2, range_hz[1] + step_hz / 2))
    bandwidth_hz = max(0.9 * min(hz.std(), (p75 - p25) / 1.34) * hz.size**-0.2, step_hz)  # Silverman's rule.
    density = gaussian_filter1d(counts / (hz.size * step_hz), bandwidth_hz / step_hz, mode="constant")
    figures = (round(float(each), 1) for each in (hz.mean(), median, hz.std(ddof=1), p5, p95))
    mean, median, sd, p5, p95 = figures
    return Distribution(hz.size, mean, median, sd, p5, p95, density.round(6).tolist())
