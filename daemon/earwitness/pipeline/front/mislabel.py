"""Notices audio that was decoded under the wrong label, such as mu-law bytes taken for linear samples.

The samples are turned back into bytes, which are read in each other way. Speech is predictable, so the true reading
has the higher prediction gain and describes the bytes in fewer bits. A wrong reading of real speech, however noisy or
clipped, does not win on both counts.
"""

import numpy as np

from earwitness.arrays import F32, F64, I64, Array
from earwitness.dsp.jit import in_place, kernel

_CAUSES = (
    "mu-law labelled as linear PCM",
    "A-law labelled as linear PCM",
    "A-law labelled as mu-law",
    "mu-law labelled as A-law",
    "16-bit linear PCM labelled as mu-law",
    "16-bit linear PCM labelled as A-law",
    "16-bit linear PCM with its bytes swapped (the wrong endianness)",
)
_LAW_AS_LINEAR, _OTHER_LAW, _LINEAR_AS_LAW, _SWAPPED = 0, 2, 4, 6  # The first three are pairs: mu-law, then A-law.
_PLAUSIBLE, _UNCLEAR = -1, -2

_PROBE_SAMPLES = 256
_PROBES_PER_S, _PROBES_PER_S_IN_DOUBT = 6, 24
_FAINT_BITS = 6.6  # -50 dBFS. Under a wrong label even a pause is louder.
_PLAUSIBLE_GAIN_BITS = 1.5  # 9 dB.
_GAUSSIAN_BITS = 2.05  # The entropy of a Gaussian, above the log2 of its standard deviation.
_LEAST_SAVED_BITS, _LEAST_EXTRA_GAIN_BITS = 0.7, 0.3

# A probe that another reading wins adds a vote to the doubt. Others take 1 off; after an alarm, only plausible ones.
_VOTE, _ALARM_DOUBT, _MOST_DOUBT = 4, 20, 48
_POSITION, _DOUBT, _IS_ALARMED, _VOTES = range(4)


def _g711() -> tuple[F32, F32, Array]:
    """For mu-law and A-law: each code's level, the log2 of its step, and the code of each quarter of a level."""
    code = np.arange(256)
    sign = np.where(code & 0x80, 1, -1)
    exponent, mantissa = np.divmod(np.array([code ^ 0xFF, code ^ 0x55]) & 0x7F, 16)
    step_bits = np.array([exponent[0], np.maximum(exponent[1], 1)]) + 3
    magnitude = (2 * mantissa + 1 + 32 * np.array([code >= 0, exponent[1] > 0])) << (step_bits - 1)
    levels = sign * (magnitude - [[132], [0]])
    codes = np.zeros((2, 1 << 14), np.uint8)
    codes[[[0], [1]], (levels + 32768) >> 2] = code
    return levels.astype(np.float32), step_bits.astype(np.float32), codes


_LEVELS, _STEP_BITS, _CODES = _g711()


@in_place
def _predict(values: F32) -> tuple[float, float]:
    """Log2 of the error of a second-order linear predictor, and its prediction gain in bits.

    The gain is negative if the values zigzag, as two interleaved kinds of byte do and voiced speech does not.
    """
    mean = power = lag_1 = lag_2 = np.float32(0)
    for i in range(values.size):
        mean += values[i]
    mean /= np.float32(values.size)
    for i in range(values.size - 2):
        first, second, third = values[i] - mean, values[i + 1] - mean, values[i + 2] - mean
        power += first * first + np.float32(2) * second * second + third * third
        lag_1 += second * (first + third)
        lag_2 += first * third
    variance = power / 4 + values.size
    reflection_1, correlation_2 = float(lag_1 / 2 / variance), float(lag_2 / variance)
    kept_1 = max(1 - reflection_1**2, 1e-3)
    kept = kept_1 * max(1 - ((correlation_2 - reflection_1**2) / kept_1) ** 2, 0.1)
    return np.log2(variance / values.size * kept) / 2, np.log2(kept) / (2 if lag_1 < 0 < lag_2 else -2)


@in_place
def _read_as_law(codes: Array, law: int, values: F32) -> tuple[float, float]:
    """Bits for each code, less a constant, and the prediction gain."""
    step_bits = np.float32(0)
    for i in range(codes.size):
        values[i] = _LEVELS[law, codes[i]]
        step_bits += _STEP_BITS[law, codes[i]]
    error_bits, gain_bits = _predict(values)
    return error_bits - float(step_bits) / codes.size, gain_bits


@in_place
def _try_under_law(probe: F32, law: int, needed_gain_bits: float, values: F32, codes: Array, saved_bits: F64) -> bool:
    """Other readings of samples that were decoded from G.711. False if these were not."""
    for i in range(probe.size):
        codes[i] = _CODES[law, (int(probe[i]) + 32768) >> 2]
        if _LEVELS[law, codes[i]] != probe[i]:
            return False
    labelled_bits, _ = _read_as_law(codes, law, values)
    bits, gain_bits = _read_as_law(codes, 1 - law, values)
    if gain_bits > needed_gain_bits:
        saved_bits[_OTHER_LAW + law] = labelled_bits - bits
    count = probe.size // 2 - 1
    for high, low in ((0, 1), (1, 0), (1, 2), (2, 1)):  # Either byte order, and the probe may begin within a sample.
        for i in range(count):
            values[i] = 256 * np.int8(codes[2 * i + high]) + codes[2 * i + low]
        bits, gain_bits = _predict(values[:count])
        if gain_bits > needed_gain_bits:
            saved_bits[_LINEAR_AS_LAW + law] = max(saved_bits[_LINEAR_AS_LAW + law], labelled_bits - bits / 2)
    return True


@in_place
def _try_under_linear(
    probe: F32, labelled_bits: float, needed_gain_bits: float, values: F32, codes: Array, saved_bits: F64
) -> None:
    """Other readings of samples that were taken as linear."""
    for first_shift, second_shift in ((0, 8), (8, 0), (8, -1)):  # Either byte order, and then 8-bit samples.
        for i in range(probe.size // 2):
            if second_shift < 0:
                codes[2 * i], codes[2 * i + 1] = np.int32(probe[2 * i]) >> 8, np.int32(probe[2 * i + 1]) >> 8
            else:
                codes[2 * i], codes[2 * i + 1] = np.int32(probe[i]) >> first_shift, np.int32(probe[i]) >> second_shift
        for law in range(2):
            bits, gain_bits = _read_as_law(codes, law, values)
            other_byte_bits = 8 if second_shift < 0 else bits + _GAUSSIAN_BITS
            if gain_bits > needed_gain_bits:
                saved = labelled_bits - bits - other_byte_bits
                saved_bits[_LAW_AS_LINEAR + law] = max(saved_bits[_LAW_AS_LINEAR + law], saved)
    for i in range(probe.size):
        values[i] = 256 * np.int8(np.int32(probe[i])) + np.uint8(np.int32(probe[i]) >> 8)
    bits, gain_bits = _predict(values)
    if gain_bits > needed_gain_bits:
        saved_bits[_SWAPPED] = labelled_bits - bits


@in_place
def _is_clipped(probe: F32) -> bool:
    """Then the same few bytes repeat, and any reading of them may look predictable."""
    lowest = highest = probe[0]
    for sample in probe:
        lowest, highest = min(lowest, sample), max(highest, sample)
    count = 0
    for sample in probe:
        count += sample in (lowest, highest)
    return count > probe.size // 3


@kernel
def _judge(probe: F32) -> int:
    """The cause that best explains these whole 16-bit samples, or a negative verdict."""
    error_bits, gain_bits = _predict(probe)
    if error_bits + abs(gain_bits) < _FAINT_BITS:
        return _UNCLEAR
    if gain_bits > _PLAUSIBLE_GAIN_BITS:
        return _PLAUSIBLE
    values, codes = np.empty(probe.size, np.float32), np.empty(probe.size, np.uint8)
    saved_bits, needed_gain_bits = np.zeros(len(_CAUSES)), abs(gain_bits) + _LEAST_EXTRA_GAIN_BITS
    is_g711 = False
    for law in range(2):
        is_g711 |= _try_under_law(probe, law, needed_gain_bits, values, codes, saved_bits)
    if not (is_g711 or _is_clipped(probe)):
        _try_under_linear(probe, error_bits, needed_gain_bits, values, codes, saved_bits)
    best, most_saved = _UNCLEAR, _LEAST_SAVED_BITS
    for cause in range(saved_bits.size):
        if saved_bits[cause] > most_saved:
            best, most_saved = cause, saved_bits[cause]
    return best


@kernel
def _listen(samples: F32, rate: int, probe: F32, state: I64) -> bool:
    """`state[_POSITION]` counts from the start of the next probe, so it is negative between probes."""
    at, was_alarmed = 0, state[_IS_ALARMED] > 0
    while at < samples.size:
        position = state[_POSITION]
        count = min(samples.size - at, -position if position < 0 else probe.size - position)
        for i in range(count if position >= 0 else 0):
            probe[position + i] = min(max(np.rint(samples[at + i] * np.float32(32768)), -32768), 32767)
        at += count
        state[_POSITION] += count
        if state[_POSITION] < probe.size:
            continue
        verdict = _judge(probe)
        if verdict >= 0:
            state[_VOTES + verdict] += 1
            state[_DOUBT] = min(state[_DOUBT] + _VOTE, _MOST_DOUBT)
        elif verdict == _PLAUSIBLE or not state[_IS_ALARMED]:
            state[_DOUBT] = max(state[_DOUBT] - 1, 0)
        if state[_DOUBT] >= _ALARM_DOUBT or state[_DOUBT] == 0:
            state[_IS_ALARMED] = state[_DOUBT] > 0
        was_alarmed |= state[_IS_ALARMED] > 0
        state[_POSITION] = min(probe.size - rate // (_PROBES_PER_S_IN_DOUBT if state[_DOUBT] else _PROBES_PER_S), 0)
    return bool(was_alarmed)


class LabelCheck:
    """One stream's check, on its samples as they were decoded, before any resampling."""

    def __init__(self, rate: int) -> None:
        self._state = np.zeros(_VOTES + len(_CAUSES), np.int64)
        self._arguments = (int(rate), np.zeros(_PROBE_SAMPLES, np.float32), self._state)

    def is_wrong(self, samples: F32) -> bool:
        """Take the next samples, and say whether any of them seem mislabelled."""
        return _listen(samples, *self._arguments)

    @property
    def message(self) -> str:
        return f"the audio seems to be {_CAUSES[self._state[_VOTES:].argmax()]}; correct the format that it is given as"
