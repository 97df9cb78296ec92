"""What counts as valid samples."""

import numpy as np

from earwitness.arrays import F32, I16, Array
from earwitness.errors import AudioError

LOWEST_RATE_HZ, HIGHEST_RATE_HZ = 1000, 768_000
_LARGEST_SAMPLE = 16.0  # Decoders and filters overshoot 1 a little; integers passed as floats overshoot by far more.
INT16_SCALE = np.float32(1 / 32768)


def check_rate(rate: int, origin: str = "") -> None:
    if not isinstance(rate, int | np.integer) or not LOWEST_RATE_HZ <= rate <= HIGHEST_RATE_HZ:
        raise AudioError(
            f"{origin}the sample rate must be a whole number of Hz from {LOWEST_RATE_HZ} to {HIGHEST_RATE_HZ}, "
            f"not {rate!r}"
        )


def checked(samples: Array, origin: str = "") -> I16 | F32:
    """Mono int16 as it is, and floating-point samples as contiguous float32."""
    samples = np.asarray(samples)
    if samples.ndim != 1:
        raise AudioError(f"{origin}expected mono samples in one dimension, not an array of shape {samples.shape}")
    if samples.dtype == np.int16:
        return samples
    if samples.dtype.kind != "f":
        raise AudioError(f"{origin}expected int16 or float32 samples, not {samples.dtype}")
    peak = abs(samples).max(initial=0)
    if not peak <= _LARGEST_SAMPLE:
        fault = f"reach {peak:.0f}, but floats must lie in [-1, 1]" if np.isfinite(peak) else "include NaN or infinity"
        raise AudioError(f"{origin}the samples {fault}")
    return np.require(samples, np.float32, ["C", "W"])


def as_float(samples: Array, origin: str = "") -> F32:
    return scaled(checked(samples, origin))


def scaled(samples: Array) -> F32:
    """Checked samples as float32."""
    if samples.dtype == np.int16:
        samples = samples.astype(np.float32)
        samples *= INT16_SCALE
    return samples


def as_int16(samples: F32) -> I16:
    return np.clip(np.rint(samples * 32768), -32768, 32767).astype(np.int16)
