"""Telephone codecs: their names, and payloads to mono int16."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any

import av
import numpy as np

from earwitness.arrays import I16
from earwitness.errors import AudioError

Decoder = Callable[[bytes], I16]
"""Decodes one stream's payloads, in order. Silence markers give no samples; damage raises `AudioError`."""


@dataclass(frozen=True)
class Codec:
    name: str
    rate: int  # Of the decoded samples.
    clock_hz: int  # Of RTP timestamps.
    channels: int = 1

    @cached_property
    def frame_bytes(self) -> int:
        """Payloads of whole frames decode the same when joined. Zero for Opus, whose packets cannot be."""
        return {"GSM": 33, "G729": 10, "opus": 0, "L16": 2, "L16LE": 2}.get(self.name, 1) * self.channels

    @cached_property
    def frame_ticks(self) -> int:
        return {"GSM": 160, "G729": 80}.get(self.name, 1)

    @cached_property
    def frame_samples(self) -> int:
        return self.frame_ticks * self.rate // self.clock_hz

    def __str__(self) -> str:
        return f"{self.name}/{self.clock_hz}" + (f"/{self.channels}" if self.channels > 1 else "")


_FIXED = {
    codec.name.lower(): codec
    for codec in (
        Codec("PCMU", 8000, 8000),
        Codec("PCMA", 8000, 8000),
        Codec("G722", 16000, 8000),  # RFC 3551 keeps an old mistake in this clock.
        Codec("G729", 8000, 8000),
        Codec("GSM", 8000, 8000),
        Codec("opus", 48000, 48000),
    )
}
_ASTERISK_NAMES = {"ulaw": "pcmu", "alaw": "pcma", "slin": "l16/8000", "slin44": "l16/44100"} | {
    f"slin{khz}": f"l16/{khz}000" for khz in (12, 16, 24, 32, 48, 96, 192)
}


def parse_codec(text: str) -> Codec:
    """A codec as SDP names it ("PCMU", "L16/16000", "opus/48000/2") or as Asterisk does ("ulaw", "slin16")."""
    spelling = text.strip().lower().replace(".", "")
    name, *numbers = _ASTERISK_NAMES.get(spelling, spelling).split("/")
    if name in _FIXED and numbers[:1] in ([], [str(_FIXED[name].clock_hz)]):
        return _FIXED[name]
    if name in ("l16", "l16le") and numbers and numbers[0].isdecimal() and numbers[1:] in ([], ["1"], ["2"]):
        rate, channels = int(numbers[0]), 2 if numbers[1:] == ["2"] else 1
        if 8000 <= rate <= 192_000:
            return Codec(name.upper(), rate, rate, channels)
    raise ValueError(
        f"unknown codec {text!r}; expected PCMU, PCMA, G722, G729, GSM, opus, or L16 with a rate, such as L16/16000"
    )


def make_decoder(codec: Codec) -> Decoder:
    match codec.name:
        case "PCMU" | "PCMA":
            # A table is several times faster than a call into FFmpeg.
            look_up, as_array, byte = _G711[codec.name].take, np.frombuffer, np.dtype(np.uint8)
            return lambda payload: look_up(as_array(payload, byte))
        case "L16" | "L16LE":
            return partial(_linear, np.dtype(">i2" if codec.name == "L16" else "<i2"), codec.channels)
        case "G729":
            # A last frame of two bytes describes the silence that follows.
            decode = _ffmpeg("g729", codec.rate, codec.frame_bytes)
            return lambda payload: decode(payload[:-2] if len(payload) % 10 == 2 else payload)
        case "GSM":
            return _ffmpeg("gsm", codec.rate, codec.frame_bytes)
        case "opus":
            # Up to two bytes mark silence, for which the decoder would invent audio.
            decode = _ffmpeg("libopus", codec.rate)
            return lambda payload: decode(payload if len(payload) > 2 else b"")
        case _:
            return _ffmpeg("g722", codec.rate)


def _check_whole_frames(payload: bytes, frame_bytes: int) -> None:
    if len(payload) % frame_bytes:
        raise AudioError(f"{len(payload)} bytes are not whole frames of {frame_bytes}")


def _linear(sample_type: np.dtype[Any], channels: int, payload: bytes) -> I16:
    _check_whole_frames(payload, 2 * channels)
    samples = np.frombuffer(payload, sample_type)
    return (samples if channels == 1 else samples.reshape(-1, channels).mean(axis=1)).astype(np.int16)


def _ffmpeg(name: str, rate: int, frame_bytes: int = 1) -> Decoder:
    context: Any = av.CodecContext.create(name, "r")
    context.sample_rate, context.layout, context.thread_count = rate, "mono", 1

    def decode(payload: bytes) -> I16:
        _check_whole_frames(payload, frame_bytes)
        try:
            frames = context.decode(av.Packet(payload)) if payload else []  # An empty packet would end the stream.
        except av.FFmpegError:
            raise AudioError("the codec cannot decode it") from None
        # Each of these decoders gives int16.
        return np.frombuffer(b"".join(memoryview(f.planes[0])[: 2 * f.samples] for f in frames), np.int16).copy()

    return decode


_G711 = {name: _ffmpeg(law, 8000)(bytes(range(256))) for name, law in (("PCMU", "pcm_mulaw"), ("PCMA", "pcm_alaw"))}
