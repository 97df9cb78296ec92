"""Simulated rooms, microphones and telephone lines, so that training hears each voice in many ways."""

import io
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Literal, cast

import av
import numpy as np
import soundfile
import soxr
from numpy.random import Generator
from scipy import fft, signal

from earwitness.arrays import F32, Array
from earwitness.dsp.columns import RATE_HZ, WIDE_RATE_HZ

Kind = Literal["microphone", "clean_phone", "handset"]

_LOUDEST = 0.999
_FILTER_S = 0.032
_PACKET_S = 0.02
_NOISE_LOOP_S = 4


def _through_libsndfile(subtype: str, samples: F32) -> F32:
    coded = io.BytesIO()
    soundfile.write(coded, samples, RATE_HZ, subtype, format="WAV")
    coded.seek(0)
    return cast(F32, soundfile.read(coded, dtype="float32")[0])


def _through_ffmpeg(container: str, codec: str, bits_per_s: int, samples: F32, **options: str) -> F32:
    rate_hz = WIDE_RATE_HZ if codec == "g722" else RATE_HZ
    frame = av.AudioFrame.from_ndarray(soxr.resample(samples, RATE_HZ, rate_hz)[None], "flt", "mono")
    frame.sample_rate = rate_hz
    coded = io.BytesIO()
    with av.open(coded, "w", container) as writer:
        stream = cast(av.AudioStream, writer.add_stream(codec, rate_hz, options, layout="mono", bit_rate=bits_per_s))
        writer.mux([*stream.encode(frame), *stream.encode(None)])
    coded.seek(0)
    with av.open(coded, "r", container) as reader:
        resampler = av.AudioResampler("flt", "mono", RATE_HZ, frame_size=RATE_HZ)
        parts = [part for frame in (*reader.decode(audio=0), None) for part in resampler.resample(frame)]
    return np.concatenate([part.to_ndarray()[0] for part in parts], dtype=np.float32)


@dataclass(frozen=True)
class Codec:
    """A way to code and decode 8 kHz audio."""

    round_trip: Callable[[F32], F32]
    weight: float  # How often a handset has it, relative to the others.


_opus = partial(_through_ffmpeg, "ogg", "libopus", compression_level="0", frame_duration="60")

# AMR, G.729, G.723.1 and Speex are left out on purpose: they measure how a model does on lines it never met.
CODECS = {
    "g711-mu": Codec(partial(_through_libsndfile, "ULAW"), 4),
    "g711-a": Codec(partial(_through_libsndfile, "ALAW"), 4),
    "gsm": Codec(partial(_through_libsndfile, "GSM610"), 4),
    "ima-adpcm": Codec(partial(_through_libsndfile, "IMA_ADPCM"), 1),
    "ms-adpcm": Codec(partial(_through_libsndfile, "MS_ADPCM"), 1),
    "nms-adpcm-16k": Codec(partial(_through_libsndfile, "NMS_ADPCM_16"), 0.5),
    "g726-16k": Codec(partial(_through_ffmpeg, "wav", "g726", 16000), 0.5),
    "g726-24k": Codec(partial(_through_ffmpeg, "wav", "g726", 24000), 1),
    "g726-32k": Codec(partial(_through_ffmpeg, "wav", "g726", 32000), 1),
    "g722": Codec(partial(_through_ffmpeg, "wav", "g722", 64000), 0.5),
    "opus-silk-6k": Codec(partial(_opus, 6000, application="voip"), 1.5),
    "opus-silk-9k": Codec(partial(_opus, 9000, application="voip"), 2),
    "opus-celt-12k": Codec(partial(_opus, 12000, application="lowdelay"), 1),
    "mp3-8k": Codec(partial(_through_ffmpeg, "mp3", "libmp3lame", 8000, compression_level="9"), 0.5),
    "mp3-16k": Codec(partial(_through_ffmpeg, "mp3", "libmp3lame", 16000, compression_level="9"), 0.5),
    "aac-12k": Codec(partial(_through_ffmpeg, "mp4", "aac", 12000, aac_coder="fast"), 0.5),
}


def simulate(audio_16k: F32, kind: Kind, rng: Generator, noises: Sequence[F32], speed: float = 1.0) -> tuple[F32, int]:
    """Play audio at `speed` through a random line, giving its samples and their rate in Hz.

    `noises` are recordings at 16 kHz, and may be none. The line depends on `rng` and never on the audio.
    """
    rate_hz = WIDE_RATE_HZ if kind == "microphone" else RATE_HZ
    samples = soxr.resample(audio_16k, WIDE_RATE_HZ * speed, rate_hz)
    if not samples.any():
        return samples, rate_hz
    if kind == "microphone":
        return _microphone(samples, rng, noises), rate_hz
    if kind == "clean_phone":
        return _clean_phone(samples, rng), rate_hz
    return _handset(samples, rng, noises), rate_hz


def _microphone(samples: F32, rng: Generator, noises: Sequence[F32]) -> F32:
    if rng.random() < 0.4:
        return samples
    gains = _band(rng.uniform(30, 200), rng.uniform(5500, 9000), 2, WIDE_RATE_HZ)
    response = _taps(gains * _coloration(rng, rng.uniform(0, 4), WIDE_RATE_HZ))
    if rng.random() < 0.5:
        response = signal.fftconvolve(response, _room(rng, WIDE_RATE_HZ))
    samples = _filtered(samples, response)
    if rng.random() < 0.6:
        samples = _with_noise(samples, rng.uniform(12, 40), rng, noises, WIDE_RATE_HZ)
    return _at_level(samples, rng.uniform(-38, -18))


def _clean_phone(samples: F32, rng: Generator) -> F32:
    gains = _band(rng.uniform(180, 340), rng.uniform(3300, 3700), int(rng.integers(3, 7)), RATE_HZ)
    samples = _at_level(_filtered(samples, _taps(gains)), rng.uniform(-32, -20))
    return CODECS["g711-mu" if rng.random() < 0.5 else "g711-a"].round_trip(samples)


def _handset(samples: F32, rng: Generator, noises: Sequence[F32]) -> F32:
    if rng.random() < 0.25:
        samples = _filtered(samples, _room(rng, RATE_HZ))
    if rng.random() < 0.85:
        samples = _with_noise(samples, rng.uniform(8, 35), rng, noises, RATE_HZ)
    gains = _band(rng.uniform(80, 450), rng.uniform(3000, 3950), int(rng.integers(2, 8)), RATE_HZ)
    samples = _filtered(samples, _taps(gains * _coloration(rng, rng.uniform(1, 6), RATE_HZ)))
    if rng.random() < 0.35:
        samples = _overdriven(samples, rng)
    weights = np.array([codec.weight for codec in CODECS.values()])
    codec = list(CODECS.values())[rng.choice(len(CODECS), p=weights / weights.sum())]
    # The padding flushes out codecs that keep back an unfinished packet.
    padded = np.pad(_at_level(samples, rng.uniform(-38, -16)), (0, RATE_HZ // 8))
    samples = codec.round_trip(padded)[: len(samples)]
    if rng.random() < 0.15:
        samples = _with_lost_packets(samples, rng)
    return np.clip(samples, -_LOUDEST, _LOUDEST)


def _rms(samples: F32) -> float:
    return max(float(np.sqrt(samples @ samples / len(samples))), 1e-9)


def _at_level(samples: F32, level_db: float) -> F32:
    return cast(F32, np.clip(samples * (10 ** (level_db / 20) / _rms(samples)), -_LOUDEST, _LOUDEST))


def _filtered(samples: F32, response: Array) -> F32:
    return cast(F32, signal.oaconvolve(samples, response.astype(np.float32))[: len(samples)])


def _grid_hz(rate_hz: int) -> Array:
    """Where a filter's gains are given."""
    return cast(Array, np.maximum(np.fft.rfftfreq(round(_FILTER_S * rate_hz), 1 / rate_hz), 1))


def _band(low_hz: float, high_hz: float, order: float, rate_hz: int) -> Array:
    grid_hz = _grid_hz(rate_hz)
    # Anti-aliasing filters make the upper edge much the steeper.
    return np.asarray(((1 + (low_hz / grid_hz) ** (2 * order)) * (1 + (grid_hz / high_hz) ** (8 * order))) ** -0.5)


def _coloration(rng: Generator, spread_db: float, rate_hz: int) -> Array:
    """A transducer's gains: a tilt, broad ripples and a few resonances."""
    place = (_grid_hz(rate_hz) / (rate_hz / 2)) ** rng.uniform(0.5, 1)
    ripples = np.arange(1, 11)[:, None]
    shape = rng.normal(0, 0.75, len(ripples)) @ (np.cos(np.pi * ripples * place) / np.sqrt(1 + (ripples / 4) ** 4))
    for _ in range(rng.integers(4)):
        shape += rng.normal() * np.exp(-(((place - rng.random()) / rng.uniform(0.02, 0.08)) ** 2))
    return np.asarray(10 ** (spread_db * shape / 20))


def _taps(gains: Array) -> Array:
    """The minimum-phase filter with these gains, as transducers and analogue filters roughly are."""
    cepstrum = np.fft.irfft(np.log(np.maximum(gains, 1e-3)))
    cepstrum[1 : len(gains) - 1] *= 2
    cepstrum[len(gains) :] = 0
    return np.fft.irfft(np.exp(np.fft.rfft(cepstrum)))


def _room(rng: Generator, rate_hz: int) -> Array:
    """An impulse response: the direct sound, some early reflections, and a tail whose treble dies first."""
    decay_s, direct_db = rng.uniform(0.15, 0.7), rng.uniform(0, 15)
    time_s = np.arange(int(0.7 * decay_s * rate_hz)) / rate_hz
    bright = rng.standard_normal(len(time_s))
    dull = signal.lfilter([0.5], [1, -0.7], bright)
    echoes = (dull + bright * 10 ** (-2 * time_s / decay_s)) * 10 ** (-3 * time_s / decay_s) * (time_s > 0.006)
    echoes[rng.integers(rate_hz // 1000, rate_hz // 40, 6)] += rng.normal(0, 0.25 * np.linalg.norm(echoes), 6)
    echoes *= 10 ** (-direct_db / 20) / np.linalg.norm(echoes)
    echoes[0] = 1
    return np.asarray(echoes)


def _with_noise(samples: F32, snr_db: float, rng: Generator, noises: Sequence[F32], rate_hz: int) -> F32:
    if noises and rng.random() < 0.6:
        # A random speed makes many noises of a few recordings.
        recording = noises[int(rng.integers(len(noises)))]
        loop = soxr.resample(recording, WIDE_RATE_HZ * rng.uniform(0.7, 1.4), rate_hz, "LQ")
    else:
        loop = _synthetic_noise(rng, rate_hz)
    noise = np.resize(np.roll(loop, rng.integers(len(loop))), len(samples))
    return cast(F32, samples + noise * (_rms(samples) / _rms(loop) * 10 ** (-snr_db / 20)))


def _synthetic_noise(rng: Generator, rate_hz: int) -> F32:
    """From hiss to rumble, steady or swelling, sometimes over mains hum."""
    size = _NOISE_LOOP_S * rate_hz
    bins_hz = np.fft.rfftfreq(size, 1 / rate_hz)
    gains = np.interp(bins_hz, _grid_hz(rate_hz), _coloration(rng, 4, rate_hz)) * (bins_hz + 100) ** -rng.random()
    if rng.random() < 0.2:
        gains[:: _NOISE_LOOP_S * rng.choice([50, 60])][1:9] *= rng.uniform(0, 60, 8)
    noise = fft.irfft(gains * rng.standard_normal(2 * len(gains)).view(np.complex128))
    swell = 1 + rng.random() ** 2 * np.sin(np.linspace(0, 2 * np.pi * rng.integers(1, 16), size, dtype=np.float32))
    return np.asarray(noise * swell, np.float32)


def _overdriven(samples: F32, rng: Generator) -> F32:
    """Hard clipping, or the soft and lopsided kind of a cheap microphone."""
    driven = samples * (rng.uniform(0.1, 0.8) / _rms(samples))
    if rng.random() < 0.3:
        return cast(F32, np.clip(driven, -1, 1))
    bias = np.float32(rng.uniform(0, 0.3))
    return cast(F32, np.tanh(driven + bias) - np.tanh(bias))


def _with_lost_packets(samples: F32, rng: Generator) -> F32:
    """Bursts of loss, each filled with silence or with a fading repeat of the last packet."""
    share, burst, fade = rng.uniform(0.005, 0.04), rng.integers(1, 4), rng.choice([0, 0.7])
    size = round(_PACKET_S * RATE_HZ)
    packets = samples[: len(samples) // size * size].reshape(-1, size)
    # Drawn apart, so that the audio's length does not move `rng`.
    last_heard = np.flatnonzero(np.random.default_rng(rng.integers(1 << 32)).random(len(packets[burst:])) < share)
    for step in range(burst):
        packets[last_heard + step + 1] = fade * packets[last_heard + step]
    return samples
