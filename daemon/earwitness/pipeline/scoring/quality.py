"""How much speech there is, and how good: what fusion allows for, and what rules a decision out."""

import numpy as np

from earwitness.arrays import F32, F64
from earwitness.dsp import columns
from earwitness.dsp.jit import in_place, kernel
from earwitness.pipeline.events import Reason
from earwitness.pipeline.front.frames import Frames

SPEECH_S, WIDE_SHARE, SNR_DB, CLIPPED_SHARE = range(4)
WIDTH = 4
"""Of the sums, and of the quality that `describe` makes of them."""

LEAST_SCORED_S = 0.5
LEAST_DECIDED_S = 1.2

BEST_SNR_DB = 45.0  # A gated line has no floor at all, and is no better for it.
# Of simulated handsets, some of which are overdriven, 0.4% are past the first limit and under 2% past the second.
_NOISY_SNR_DB = 9.7
_CLIPPED_SHARE = 0.2


@in_place
def add(frames: F32, sums: F64) -> None:
    for frame in frames:
        if frame[columns.SPEECH] > 0:
            sums[SPEECH_S] += 1
            sums[WIDE_SHARE] += frame[columns.WIDE]
            sums[SNR_DB] += min(frame[columns.ENERGY_DB] - frame[columns.NOISE_DB], BEST_SNR_DB)
            sums[CLIPPED_SHARE] += frame[columns.CLIPPED]


@kernel
def describe(sums: F64) -> F64:
    quality = np.empty(WIDTH)
    for i in range(WIDTH):
        quality[i] = sums[i] / max(sums[SPEECH_S], 1)
    quality[SPEECH_S] = sums[SPEECH_S] * columns.FRAME_S
    return quality


def quality_of(frames: Frames) -> F64:
    sums = np.zeros(WIDTH)
    add(frames.values, sums)
    return describe(sums)


def fault(quality: F64, lenient: bool = False) -> Reason | None:
    """Why this speech cannot carry a decision. One that already stands gets a `lenient` margin, against flicker."""
    speech_s, _, snr_db, clipped_share = quality.tolist()
    if speech_s < LEAST_SCORED_S:
        return "too_little_speech" if speech_s else "no_speech"
    if clipped_share > _CLIPPED_SHARE * (1.25 if lenient else 1):
        return "clipped"
    if snr_db < _NOISY_SNR_DB - (1 if lenient else 0):
        return "noisy"  # Noise hides most of the speech, so this says more than that there is too little.
    return "too_little_speech" if speech_s < LEAST_DECIDED_S else None
