"""Synthetic sounds that are not speech, at 16 kHz. Each maker takes a generator and a sample count."""

import io
from collections.abc import Callable, Iterator
from functools import partial
from typing import SupportsIndex

import numpy as np
import soundfile
import soxr
from numpy.random import Generator
from scipy import signal

from earwitness.arrays import F32, Array
from earwitness.dsp.columns import RATE_HZ, WIDE_RATE_HZ

_TABLE_SIZE = 2048
_CONTROL_SAMPLES = 32  # Slow curves are worked out once in this many samples.
_CALL_PROGRESS_HZ = ((440, 480), (480, 620), (350, 440), (400, 450), (425,), (400,), (450,), (1100,), (2100,), (1400,))
_KEYPAD_ROWS_HZ, _KEYPAD_COLUMNS_HZ = (697, 770, 852, 941), (1209, 1336, 1477, 1633)
_SCALES = ((0, 2, 4, 5, 7, 9, 11), (0, 2, 3, 5, 7, 8, 10), (0, 2, 4, 7, 9), tuple(range(12)))


def log_uniform(rng: Generator, low: float, high: float) -> float:
    return float(low * (high / low) ** rng.random())


def at_unit_level(samples: Array) -> F32:
    return np.asarray(samples / max(float(np.sqrt(np.mean(samples**2))), 1e-9), np.float32)


def _seconds(size: int) -> F32:
    return np.divide(np.arange(size), WIDE_RATE_HZ, dtype=np.float32)


def _white(rng: Generator, size: int) -> F32:
    return rng.random(size, np.float32) - np.float32(0.5)


def _wander(rng: Generator, size: int, turns_per_s: float) -> F32:
    """A random curve of about unit size."""
    count = size // _CONTROL_SAMPLES + 1
    places = np.arange(count) * turns_per_s * _CONTROL_SAMPLES / WIDE_RATE_HZ + rng.random()
    knots = rng.standard_normal(int(places[-1]) + 2)
    return np.repeat(np.interp(places, np.arange(len(knots)), knots).astype(np.float32), _CONTROL_SAMPLES)[:size]


def _timbre(rng: Generator, top_pitch_hz: float) -> F32:
    """One period of a wave whose harmonics do not alias up to this pitch."""
    orders = np.arange(1, int(np.clip(7800 / top_pitch_hz, 1, rng.choice([3, 8, 30, 100]))) + 1)
    gains = orders ** -rng.uniform(0, 2.2) * np.exp(rng.normal(0, rng.choice([0, 0.5, 1]), len(orders)))
    gains[1::2] *= rng.choice([1, 1, 1, 0.05])
    phases = np.exp(2j * np.pi * rng.random(len(orders)) * rng.integers(2))
    return at_unit_level(np.fft.irfft(np.append(0, gains * phases), _TABLE_SIZE))


def _oscillate(timbre: F32, pitch_hz: Array) -> F32:
    places = np.cumsum(pitch_hz * (_TABLE_SIZE / WIDE_RATE_HZ), dtype=np.float64).astype(np.int64)
    return timbre.take(places & (_TABLE_SIZE - 1))


def _sines(pitches_hz: Array | tuple[float, ...], size: int) -> F32:
    return np.asarray(np.sin(np.outer(2 * np.pi * np.array(pitches_hz, np.float32), _seconds(size))).sum(axis=0))


def resonate(rng: Generator, samples: Array, count: SupportsIndex) -> F32:
    """Through the fixed resonances of a body or a throat."""
    for _ in range(count):
        peak = signal.iirpeak(log_uniform(rng, 300, 3500), rng.uniform(2, 10), WIDE_RATE_HZ)
        samples = signal.lfilter(peak[0] + rng.uniform(0.05, 0.4) * peak[1], peak[1], samples)
    return at_unit_level(samples)


def reverberate(rng: Generator, samples: F32) -> F32:
    time_s = _seconds(int(log_uniform(rng, 0.1, 0.8) * WIDE_RATE_HZ))
    echoes = _white(rng, len(time_s)) * np.exp(-5 * time_s / time_s[-1])
    echoes[0] = log_uniform(rng, 0.5, 3) * np.linalg.norm(echoes)
    return at_unit_level(signal.oaconvolve(samples, echoes)[: len(samples)])


def coloured_noise(rng: Generator, size: int) -> F32:
    """Steady, from hiss to rumble."""
    return at_unit_level(signal.lfilter([1], [1, -(rng.random() ** 0.5)], _white(rng, size)))


def _bursts(rng: Generator, size: int, on_s: float, off_s: float, unevenness: float) -> Iterator[slice]:
    at = 0
    while at < size:
        on, off = (np.array([on_s, off_s]) * np.exp(rng.normal(0, unevenness, 2)) * WIDE_RATE_HZ).astype(int)
        yield slice(at, min(at + on + 1, size))
        at += on + off + 1


def _keyed(
    rng: Generator, size: int, on_s: float, off_s: float, unevenness: float, make: Callable[[int], Array]
) -> F32:
    out = np.zeros(size, np.float32)
    for burst in _bursts(rng, size, on_s, off_s, unevenness):
        out[burst] = make(burst.stop - burst.start)
    return out


def call_progress(rng: Generator, size: int) -> F32:
    """Dial, ringback, busy and fax calling tones."""
    pitches_hz = _CALL_PROGRESS_HZ[rng.integers(len(_CALL_PROGRESS_HZ))]
    on_s, off_s = log_uniform(rng, 0.15, 2.5), log_uniform(rng, 0.1, 2.5)
    return _keyed(rng, size, on_s, off_s, 0, lambda count: _sines(pitches_hz, count))


def dtmf(rng: Generator, size: int) -> F32:
    def key(count: int) -> F32:
        return _sines((rng.choice(_KEYPAD_ROWS_HZ), rng.choice(_KEYPAD_COLUMNS_HZ)), count)

    return _keyed(rng, size, log_uniform(rng, 0.05, 0.4), log_uniform(rng, 0.04, 0.5), rng.uniform(0, 0.4), key)


def beeps(rng: Generator, size: int) -> F32:
    """Tones and buzzers, at one pitch or several."""
    pitches_hz = log_uniform(rng, 70, 2000) * 2 ** rng.uniform(0, 1, rng.integers(1, 6))
    timbre = _timbre(rng, pitches_hz.max())

    def beep(count: int) -> F32:
        return _oscillate(timbre, np.full(count, rng.choice(pitches_hz)))

    return _keyed(rng, size, log_uniform(rng, 0.06, 2), log_uniform(rng, 0.02, 1), rng.uniform(0, 0.5), beep)


def _swelling(rng: Generator, samples: F32) -> F32:
    depth, rate_hz = rng.random(), log_uniform(rng, 0.3, 8)
    if rng.random() < 0.5:
        return samples * (1 + np.float32(depth) * _sines((rate_hz,), len(samples)))
    return np.asarray(samples * np.exp(1.5 * depth * _wander(rng, len(samples), rate_hz)))


def hum(rng: Generator, size: int) -> F32:
    """Mains hum, buzzing and engines."""
    pitch_hz = float(rng.choice([50, 60, 100, 120, log_uniform(rng, 30, 300), log_uniform(rng, 70, 300)]))
    revving = np.exp(rng.choice([0, 0.02, 0.1, 0.3]) * _wander(rng, size, log_uniform(rng, 0.5, 4)))
    drone = _oscillate(_timbre(rng, pitch_hz), pitch_hz * revving) + log_uniform(rng, 0.01, 3) * _white(rng, size)
    return _swelling(rng, resonate(rng, drone, rng.integers(4)))


def sweeps(rng: Generator, size: int) -> F32:
    """Sirens, whistles and test sweeps."""
    turns = _seconds(size) * log_uniform(rng, 0.1, 6)
    shape = (turns % 1, 1 - turns % 1, abs(turns % 2 - 1), np.sin(np.pi * turns) ** 2)[rng.integers(4)]
    pitch_hz = log_uniform(rng, 80, 1000) * log_uniform(rng, 1.1, 7) ** shape
    return _swelling(rng, _oscillate(_timbre(rng, pitch_hz.max()), pitch_hz))


def modem(rng: Generator, size: int) -> F32:
    """Frequency and phase keying, in bursts."""

    def burst(count: int) -> Array:
        symbol_size = WIDE_RATE_HZ // rng.choice([45, 300, 600, 1200, 2400])
        symbols = np.repeat(rng.integers(4, size=count // symbol_size + 1), symbol_size)[:count]
        radians = np.full(count, 2 * np.pi * rng.choice([1080, 1200, 1750, 1800, 2400]) / WIDE_RATE_HZ)
        if rng.random() < 0.5:
            return np.asarray(np.sin(np.cumsum(radians * (0.94 + 0.12 * (symbols % 2)))))
        return np.asarray(np.sin(np.cumsum(radians) + np.pi / 2 * symbols))

    return _keyed(rng, size, log_uniform(rng, 0.3, 2), log_uniform(rng, 0.05, 0.5), 0.5, burst)


def hiss(rng: Generator, size: int) -> F32:
    """Gusts of noise, with or without resonances."""
    return _swelling(rng, resonate(rng, coloured_noise(rng, size), rng.integers(4)))


def cries(rng: Generator, size: int) -> F32:
    """Barks, howls and wails: arches of pitch through a throat that barely moves."""
    pitch_hz, roughness, breath = log_uniform(rng, 230, 1000), log_uniform(rng, 0.002, 0.06), log_uniform(rng, 0.03, 3)
    timbre, arch, fade = _timbre(rng, 1.5 * pitch_hz), rng.uniform(0, 0.6), rng.uniform(0, 4)

    def cry(count: int) -> Array:
        place = np.linspace(0, 1, count, dtype=np.float32)
        rise = np.sqrt(abs(np.sin(np.pi * place ** rng.uniform(0.4, 1.2))))
        bend = arch * (rise - 0.7) + 0.06 * _wander(rng, count, 5) + roughness * _wander(rng, count, 150)
        voice = _oscillate(timbre, pitch_hz * np.exp(bend)) + breath * _white(rng, count)
        return np.asarray(voice * rise * np.exp(0.4 * _wander(rng, count, 6) - fade * place))

    calls = _keyed(rng, size, log_uniform(rng, 0.1, 1.5), log_uniform(rng, 0.08, 0.8), 0.4, cry)
    return resonate(rng, calls, rng.integers(1, 4))


def coughs(rng: Generator, size: int) -> F32:
    """Coughs, sneezes and woofs: a blast of air, and some rough voice as it dies away."""
    pitch_hz, roughness = log_uniform(rng, 140, 550), log_uniform(rng, 0.01, 0.08)
    timbre, fall, fade = _timbre(rng, 1.5 * pitch_hz), rng.uniform(0, 0.6), rng.uniform(1.5, 6)

    def cough(count: int) -> Array:
        place = np.linspace(0, 1, count, dtype=np.float32)
        voice = _oscillate(timbre, pitch_hz * np.exp(fall * (0.5 - place) + roughness * _wander(rng, count, 120)))
        air = resonate(rng, _white(rng, count), 2) * np.exp(-rng.uniform(0, 8) * place)
        blast = resonate(rng, voice, 2) * np.minimum(place / rng.uniform(0.02, 0.6), 1) + log_uniform(rng, 0.3, 3) * air
        return np.asarray(blast * np.minimum(30 * place, 1) * np.exp(-fade * place))

    return _keyed(rng, size, log_uniform(rng, 0.15, 0.7), log_uniform(rng, 0.1, 1), 0.3, cough)


def _part(rng: Generator, size: int, beat_s: float, notes_hz: Array, voices: int) -> F32:
    """One instrument, playing single notes or chords."""
    timbres = _timbre(rng, notes_hz[-1]), _timbre(rng, notes_hz[-1])
    attack_s, decay_s, legato = (
        log_uniform(rng, 0.002, 0.12),
        log_uniform(rng, 0.08, 4),
        rng.choice([0.6, 0.9, 1, 1, 2]),
    )
    time_s = _seconds(min(size, 3 * WIDE_RATE_HZ))
    vibrato = 1 + rng.choice([0, 0, 0.004, 0.012, 0.03]) * np.sin(2 * np.pi * rng.uniform(4, 7.5) * time_s)
    vibrato *= 1 + rng.choice([0, 0, 0, -0.06, 0.03]) * np.exp(-time_s / 0.06)
    envelope = np.minimum(time_s / attack_s, 1) * np.exp(-time_s / decay_s)
    envelopes = envelope, envelope * rng.choice([0, 1, 3]).item() * np.exp(-time_s / log_uniform(rng, 0.03, 0.5))
    played: dict[int, Array] = {}
    out, at, degree = np.zeros(size, np.float32), 0, int(rng.integers(len(notes_hz)))
    lengths = rng.choice([0.5, 1, 1, 2], 3) * beat_s * WIDE_RATE_HZ
    longest = int(lengths.max() * legato)
    while at < size:
        length, degree = lengths[rng.integers(3)], degree + int(rng.integers(-3, 4))
        count = min(int(length * legato), len(time_s), size - at)
        release = np.minimum(time_s[:count][::-1] / 0.015, 1) * rng.uniform(0.5, 1)
        for note in [(degree + 2 * voice) % len(notes_hz) for voice in range(voices if rng.random() < 0.9 else 0)]:
            if note not in played:
                waves = (_oscillate(timbre, notes_hz[note] * vibrato[:longest]) for timbre in timbres)
                played[note] = np.sum([w * e[:longest] for w, e in zip(waves, envelopes, strict=True)], axis=0)
            out[at : at + count] += played[note][:count] * release
        at += int(length)
    return resonate(rng, out, rng.integers(3))


def _drums(rng: Generator, size: int, beat_s: float) -> F32:
    time_s, out = _seconds(WIDE_RATE_HZ // 3), np.zeros(size, np.float32)
    for _ in range(3):
        skin = np.sin(2 * np.pi * np.cumsum(log_uniform(rng, 50, 300) * (1 + np.exp(-time_s / 0.03))) / WIDE_RATE_HZ)
        hit = rng.random() * skin + rng.random() * resonate(rng, _white(rng, len(time_s)), 1)
        hit *= np.exp(-time_s / log_uniform(rng, 0.01, 0.15))
        starts = np.arange(0, size, beat_s * WIDE_RATE_HZ / 2).astype(int)
        for at in starts[np.resize(rng.random(8) < 0.45, len(starts))]:
            out[at : at + len(hit)] += hit[: size - at]
    return at_unit_level(out)


def music(rng: Generator, size: int) -> F32:
    """Some or all of a tune, chords, a bass and drums."""
    scale, beat_s = np.array(_SCALES[rng.integers(len(_SCALES))]), log_uniform(rng, 0.2, 0.8)
    notes_hz = log_uniform(rng, 90, 360) * 2 ** (np.append(scale, scale + 12) / 12)
    players = (
        partial(_part, rng, size, beat_s, notes_hz * rng.choice([1, 1, 2]), 1),
        partial(_part, rng, size, rng.choice([1, 2]) * beat_s, notes_hz, 3),
        partial(_part, rng, size, beat_s, notes_hz / 3, 1),
        partial(_drums, rng, size, beat_s),
    )
    playing = rng.choice(len(players), rng.choice([1, 1, 2, 2, 3, 4]), replace=False, p=[0.35, 0.2, 0.2, 0.25])
    return np.asarray(sum(log_uniform(rng, 0.25, 1) * players[player]() for player in playing))


MAKERS = (call_progress, dtmf, beeps, hum, sweeps, modem, hiss, cries, coughs, music)

MISLABELLINGS = (
    ("ULAW", "PCM_16", "LITTLE"),
    ("ALAW", "PCM_16", "LITTLE"),
    ("ALAW", "ULAW", "LITTLE"),
    ("ULAW", "ALAW", "LITTLE"),
    ("PCM_16", "ULAW", "LITTLE"),
    ("PCM_16", "PCM_16", "BIG"),
)
"""What was sent, and the coding and byte order that it is read with."""


def mislabelled(speech_16k: F32, sent: str, read: str, endian: str) -> F32:
    """Speech as a receiver hears it that is wrong about its coding, at 8 kHz."""
    coded = io.BytesIO()
    samples = np.clip(soxr.resample(speech_16k, WIDE_RATE_HZ, RATE_HZ), -0.999, 0.999)
    soundfile.write(coded, samples, RATE_HZ, sent, "LITTLE", "RAW")
    coded.seek(0)
    layout = {"samplerate": RATE_HZ, "channels": 1, "format": "RAW", "subtype": read, "endian": endian}
    return np.asarray(soundfile.read(coded, dtype="float32", **layout)[0])
