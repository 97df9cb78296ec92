"""Which frames stand above the noise. Thresholds are relative, so gain does not matter down to SILENCE_DB."""

import numpy as np

from earwitness.arrays import F32
from earwitness.dsp.jit import in_place

SILENCE_DB = -85.0
ABOVE_NOISE_DB = 5.0
BELOW_PEAK_DB = 38.0

_PEAK_DECAY_DB = 0.04  # Per frame: 4 dB a second.
_SPANS, _SPAN_FRAMES = 8, 25  # The floor is the least of the last two seconds.
_PEAK, _PREVIOUS, _BEFORE_PREVIOUS, _FIRST_SPAN = range(4)


def new_levels() -> F32:
    levels = np.zeros(_FIRST_SPAN + _SPANS, np.float32)
    levels[:_FIRST_SPAN] = -200
    return levels


@in_place
def follow_levels(energy_db: float, frame_index: int, levels: F32) -> tuple[float, bool, bool]:
    """Take one frame. Return the noise floor in dB, whether the frame is audible at all, and whether it is loud."""
    # The loudest of three frames, so that one dropout does not set the floor.
    held_db = max(energy_db, levels[_PREVIOUS], levels[_BEFORE_PREVIOUS])
    levels[_BEFORE_PREVIOUS], levels[_PREVIOUS] = levels[_PREVIOUS], energy_db
    levels[_PEAK] = max(energy_db, levels[_PEAK] - _PEAK_DECAY_DB)
    if frame_index >= 2:
        span = _FIRST_SPAN + frame_index // _SPAN_FRAMES % _SPANS
        levels[span] = held_db if frame_index % _SPAN_FRAMES == 0 else min(levels[span], held_db)
    noise_db = held_db
    for span in range(_FIRST_SPAN, levels.size):
        noise_db = min(noise_db, levels[span])
    audible = energy_db > max(SILENCE_DB, levels[_PEAK] - BELOW_PEAK_DB)
    return noise_db, audible, audible and energy_db > noise_db + ABOVE_NOISE_DB
