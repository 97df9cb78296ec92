"""Formants of two 25 ms windows in each frame, 5 ms apart, by selective linear prediction (Makhoul, 1975).

Only the band that holds the formants is modelled, so no pole is spent on the edge of a line's filter. The formants are
the poles that are sharpest and nearest to where formants lie. Nothing is carried from one frame to the next.
"""

import math

import numpy as np

from earwitness.arrays import F32, I64, Array
from earwitness.dsp.columns import FRAME_S, RATE_HZ, WIDE_RATE_HZ
from earwitness.dsp.jit import in_place, intp, kernel
from earwitness.dsp.linear import aligned, pack, product
from earwitness.dsp.simd import LANES, lane_max, load, padded, reverse, splat, spread, store, table

_WINDOW_S = 0.025
_BLUR_HZ = 35
_WIDEST_BIN_HZ = 55
_PRE_EMPHASIS = 0.97
_NARROW_BAND_HZ, _NARROW_ORDER = (100.0, 3500.0), 8
_WIDE_BAND_HZ, _WIDE_ORDER = (0.0, 5000.0), 11
_SILENT_ENERGY = 1e-20
_MOST_ROOT_STEPS = 40
_ROOT_TOLERANCE = 1e-3

_TYPICAL_HZ = np.array([500.0, 1500.0, 2650.0, 3750.0])
_LOWEST_HZ = np.array([180.0, 550.0, 1400.0, 2600.0])
_HIGHEST_HZ = np.array([1200.0, 3100.0, 3900.0, 4950.0])
_COST_PER_SQUARED_HZ = 0.5 / np.array([250.0, 600.0, 450.0, 500.0]) ** 2
_COST_PER_BANDWIDTH_HZ = 1 / 100
_BROADEST_HZ = 900.0


def _band_matrices(rate_hz: int, band_hz: tuple[float, float]) -> tuple[F32, F32, F32]:
    """Three packed matrices.

    The first two window and transform a signal's even and odd parts. The third turns that band's power spectrum into
    the autocorrelation that it would have if stretched to fill the whole spectrum.
    """

    def midpoints(count: int) -> Array:
        return (np.arange(count) + 0.5) / count

    bins = padded(math.ceil((band_hz[1] - band_hz[0]) / _WIDEST_BIN_HZ))
    bin_hz = np.interp(midpoints(bins), (0, 1), band_hz)
    places = midpoints(round(_WINDOW_S * rate_hz / 2))[:, None]
    window = np.exp(-2 * places**2) - math.exp(-2)  # A Gaussian cut at two standard deviations, ending at zero.
    angles = np.pi * _WINDOW_S * places * bin_hz
    # Tapering the lags blurs the harmonics that would attract poles.
    lags = np.arange(LANES)
    taper = np.exp(-0.5 * (np.pi * _BLUR_HZ * lags / (band_hz[1] - band_hz[0])) ** 2)
    to_lags = taper * np.cos(np.pi * np.outer(midpoints(bins), lags))
    return pack(window * np.cos(angles)), pack(window * np.sin(angles)), pack(to_lags)


def _first_guesses(order: int) -> F32:
    """Rows: real parts, imaginary parts, 1 in the lanes that hold a root. Lopsided, so that real roots can be found."""
    used = np.arange(LANES) < order
    guesses = np.where(used, 0.9 * np.exp(2j * np.pi * (np.arange(LANES) + 0.4) / order), 2)
    return aligned(np.array([guesses.real, guesses.imag, used]))


_NARROW_COSINES, _NARROW_SINES, _NARROW_TO_LAGS = _band_matrices(RATE_HZ, _NARROW_BAND_HZ)
_WIDE_COSINES, _WIDE_SINES, _WIDE_TO_LAGS = _band_matrices(WIDE_RATE_HZ, _WIDE_BAND_HZ)
_NARROW_GUESSES, _WIDE_GUESSES = _first_guesses(_NARROW_ORDER), _first_guesses(_WIDE_ORDER)
_IDENTITY = aligned(np.eye(LANES))


@in_place
def _fold(audio: F32, centres: I64, half: int, even: F32, odd: F32) -> None:
    """Pre-emphasised sums and differences about the points a quarter of a frame before and after each centre."""
    shift, width, emphasis = round(half * FRAME_S / _WINDOW_S), even.shape[1], splat(_PRE_EMPHASIS)
    for row in range(len(even)):
        middle = centres[row // 2] - shift // 2 + row % 2 * shift
        for first in range(0, half, LANES):
            i = min(first, half - LANES)
            after = load(audio, middle + i) - emphasis * load(audio, middle + i - 1)
            before = reverse(load(audio, middle - i - LANES) - emphasis * load(audio, middle - i - LANES - 1))
            store(even, row * width + i, after + before)
            store(odd, row * width + i, after - before)


@kernel
def _band_autocorrelations(audio: F32, centres: I64, cosines: F32, sines: F32, to_lags: F32) -> F32:
    """(2 * centres, LANES)."""
    half = cosines.shape[1]
    even, odd = np.empty((2 * centres.size, half), np.float32), np.empty((2 * centres.size, half), np.float32)
    _fold(audio, centres, half, even, odd)
    spectra, imaginaries = product(even, cosines), product(odd, sines)
    for at in range(0, spectra.size, LANES):
        real, imaginary = load(spectra, at), load(imaginaries, at)
        store(spectra, at, real * real + imaginary * imaginary)
    return product(spectra, to_lags)


@in_place
def predictor(autocorrelation: F32, out: F32) -> bool:
    """Levinson's recursion: fill `out` with the prediction error filter, leading 1 first. False if it is unstable."""
    out[0] = 1
    error = autocorrelation[0] * np.float32(1.00001)  # A floor 50 dB down, for a pure tone.
    for order in range(1, out.size):
        residue = np.float32(0)
        for k in range(order):
            residue += out[k] * autocorrelation[order - k]
        reflection = -residue / error
        if not abs(reflection) < 1:
            return False
        for k in range(1, order // 2 + 1):
            low, high = out[k], out[order - k]
            out[k], out[order - k] = low + reflection * high, high + reflection * low
        out[order] = reflection
        error += reflection * residue
    return True


@in_place
def polish_roots(polynomial: F32, roots: F32) -> bool:
    """Move guesses to a monic polynomial's roots, one to a lane (Durand and Kerner). False if it fails."""
    real, imag, used = load(roots, 0), load(roots, LANES), load(roots, 2 * LANES)
    for _ in range(_MOST_ROOT_STEPS):
        value_re = gaps_re = splat(1)
        value_im = gaps_im = splat(0)
        for k in range(polynomial.size - 1):
            value_re, value_im = (
                value_re * real + (spread(polynomial, k + 1) - value_im * imag),
                value_re * imag + value_im * real,
            )
            gap_re, gap_im = real - spread(roots, k) + load(_IDENTITY, k * LANES), imag - spread(roots, LANES + k)
            gaps_re, gaps_im = gaps_re * gap_re - gaps_im * gap_im, gaps_re * gap_im + gaps_im * gap_re
        scale = used / (gaps_re * gaps_re + gaps_im * gaps_im + splat(1e-30))
        step_re = (value_re * gaps_re + value_im * gaps_im) * scale
        step_im = (value_im * gaps_re - value_re * gaps_im) * scale
        real, imag = real - step_re, imag - step_im
        store(roots, 0, real)
        store(roots, LANES, imag)
        if lane_max(step_re * step_re + step_im * step_im) < _ROOT_TOLERANCE**2:
            return True
    return False


@in_place
def _choose(roots: F32, band_hz: tuple[float, float], poles: F32, best: F32, out: F32) -> None:
    """Give the formants the rising sequence of poles that costs least. `poles` and `best` are scratch."""
    hz_per_radian = (band_hz[1] - band_hz[0]) / math.pi
    count = 0
    for k in range(len(poles)):
        real, imag = roots[0, k], roots[1, k]
        if imag > 10 * _ROOT_TOLERANCE:
            radius = math.sqrt(real * real + imag * imag)
            hz = band_hz[0] + hz_per_radian * math.acos(min(max(real / radius, np.float32(-1)), np.float32(1)))
            bandwidth_hz = -2 * hz_per_radian * math.log(radius)
            if bandwidth_hz < _BROADEST_HZ:
                at = count
                while at and poles[at - 1, 0] > hz:
                    poles[at, 0], poles[at, 1] = poles[at - 1, 0], poles[at - 1, 1]
                    at -= 1
                poles[at, 0], poles[at, 1] = hz, bandwidth_hz
                count += 1
    # Row n is the best choice of the first n formants among the poles so far: its cost, then its frequencies.
    for n in range(1, len(best)):
        best[n, 0] = np.inf
    for pole in range(count):
        hz, bandwidth_hz = poles[pole, 0], poles[pole, 1]
        for n in range(out.size - 1, -1, -1):
            cost = best[n, 0] + _COST_PER_SQUARED_HZ[n] * (hz - _TYPICAL_HZ[n]) ** 2
            cost += _COST_PER_BANDWIDTH_HZ * bandwidth_hz
            if _LOWEST_HZ[n] < hz < _HIGHEST_HZ[n] and cost < best[n + 1, 0]:
                for earlier in range(1, n + 1):
                    best[n + 1, earlier] = best[n, earlier]
                best[n + 1, 0], best[n + 1, n + 1] = cost, hz
    if best[out.size, 0] < np.inf:
        for n in range(out.size):
            out[n] = best[out.size, n + 1]


@in_place
def _solve(
    autocorrelations: F32, guesses: F32, band_hz: tuple[float, float], scratch: tuple[F32, F32, F32, F32], out: F32
) -> None:
    polynomial, roots, poles, best = scratch
    solved = False
    for row in range(len(out)):
        real, imag = load(guesses, 0), load(guesses, LANES)
        if solved and row % 2:
            # A frame's second window starts from the roots of its first, turned a little to stay lopsided.
            real, imag = load(roots, 0), load(roots, LANES)
            real, imag = real - splat(0.01) * imag, imag + splat(0.01) * real
        store(roots, 0, real)
        store(roots, LANES, imag)
        lags = autocorrelations[row]
        solved = lags[0] > _SILENT_ENERGY and predictor(lags, polynomial) and polish_roots(polynomial, roots)
        if solved:
            _choose(roots, band_hz, poles, best, out[row])


@kernel
def _measure(autocorrelations: F32, order: int, guesses: F32, band_hz: tuple[float, float], count: int) -> F32:
    out = np.zeros((len(autocorrelations), count), np.float32)
    poles, best = np.empty((order, 2), np.float32), np.zeros((count + 1, count + 1), np.float32)
    _solve(autocorrelations, guesses, band_hz, (np.empty(order + 1, np.float32), guesses.copy(), poles, best), out)
    return out.reshape(-1, 2 * count)


@kernel
def narrow_formants(audio_8k: F32, centres: I64) -> F32:
    """(centres, 2 * 3): F1 to F3 in Hz, twice; zeros where there is no plausible set. Reads 15.2 ms either side."""
    autocorrelations = _band_autocorrelations(
        audio_8k, centres, table(_NARROW_COSINES), table(_NARROW_SINES), table(_NARROW_TO_LAGS)
    )
    return _measure(autocorrelations, intp(_NARROW_ORDER), _NARROW_GUESSES, _NARROW_BAND_HZ, intp(3))


@kernel
def wide_formants(audio_16k: F32, centres: I64) -> F32:
    """(centres, 2 * 4): F1 to F4, likewise."""
    autocorrelations = _band_autocorrelations(
        audio_16k, centres, table(_WIDE_COSINES), table(_WIDE_SINES), table(_WIDE_TO_LAGS)
    )
    return _measure(autocorrelations, intp(_WIDE_ORDER), _WIDE_GUESSES, _WIDE_BAND_HZ, intp(4))
