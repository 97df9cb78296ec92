"""From one call's ordered packets to its leg: audio is decoded, and time without audio is skipped, never filled."""

from collections.abc import Callable
from typing import TYPE_CHECKING

import soxr

from earwitness.errors import AudioError
from earwitness.service.source import Leg
from earwitness_plugins.sources.common.decoder import Codec, make_decoder
from earwitness_plugins.sources.rtp.packet import Packet, PayloadTypes, format_of, timestamp_step

if TYPE_CHECKING:
    from earwitness_plugins.sources.rtp.joiner import Lane

_SHORTEST_GAP_S = 0.002  # Less is a sender's rounding.
_LONGEST_OVERLAP_S = 1.0
_DTMF_BYTES = 4
SKIP_CREDIT_S = 300.0
"""How far skipping may run ahead of the clock. Wild timestamps would otherwise cost hours of events a packet."""


class Playout:
    def __init__(self, leg: Leg, codec: Codec, declared: PayloadTypes, count: Callable[[str], None]) -> None:
        self.leg = leg
        self._rate, self._declared, self._count = codec.rate, declared, count
        self._skip_credit_s = SKIP_CREDIT_S
        self._warned = False
        self._begin(codec)

    def _begin(self, codec: Codec) -> None:
        self.codec, self._decode = codec, make_decoder(codec)
        self._samples_per_tick = codec.rate // codec.clock_hz
        # A stream keeps its first rate, whatever codec the call moves to.
        self._resampler = None if codec.rate == self._rate else soxr.ResampleStream(codec.rate, self._rate, 1, "int16")
        self._payload_type: int | None = None
        self._next_timestamp: int | None = None

    def restart(self) -> None:
        """What follows has its own timestamps, and perhaps its own talker."""
        self._begin(self.codec)
        self.leg.restart()

    def pass_time(self, seconds: float) -> None:
        if self._skip_credit_s < SKIP_CREDIT_S:
            self._skip_credit_s += seconds

    def play(self, packet: Packet) -> None:
        _, _, timestamp, payload_type, payload = packet
        if self.leg.stream_id is None:  # A call that was refused for load must cost little: no decoding, but joining.
            ticks = len(payload) // (self.codec.frame_bytes or 1) * self.codec.frame_ticks
            self._payload_type, self._next_timestamp = payload_type, (timestamp + ticks) & 0xFFFF_FFFF
            return
        if payload_type != self._payload_type and not self._turn_to(packet):
            return
        if timestamp != self._next_timestamp:
            self._move_to(timestamp)
        try:
            samples = self._decode(payload)
        except AudioError as error:
            self._drop("rtp_undecodable", f"dropped a packet that is not {self.codec}: {error}")
            return
        self._next_timestamp = (timestamp + len(samples) // self._samples_per_tick) & 0xFFFF_FFFF
        self.leg.feed(samples if self._resampler is None else self._resampler.resample_chunk(samples))

    def prepare(self, lane: "Lane", sequence: int) -> None:
        """Let the lane join the packets that carry straight on, up to the end of the stream's next block."""
        timestamp, payload_type = self._next_timestamp, self._payload_type
        # The resampler's output depends on how its input is cut.
        if timestamp is not None and payload_type is not None and self.codec.frame_bytes and not self._resampler:
            lane.expect(sequence, timestamp, payload_type, self.codec, self.leg.samples_wanted)

    def play_joined(self, payload: bytes) -> None:
        """What the lane has joined since `prepare`."""
        assert self._next_timestamp is not None
        assert self._payload_type is not None
        self.play((0, 0, self._next_timestamp, self._payload_type, payload))

    def _turn_to(self, packet: Packet) -> bool:
        """Handle a payload type other than the last audio's. True if it is audio too."""
        _, _, timestamp, payload_type, payload = packet
        match format_of(packet, self._declared):
            case Codec() as codec:
                if codec != self.codec:
                    kept = self._next_timestamp if codec.clock_hz == self.codec.clock_hz else None
                    self._begin(codec)
                    self._next_timestamp = kept
                self._payload_type = payload_type
                return True
            case "CN":
                self._move_to(timestamp)
            case None if len(payload) > _DTMF_BYTES:  # Shorter ones are key presses or keep-alives under any number.
                self._drop("rtp_unknown_type", describe_unknown_type(payload_type))
        return False

    def _move_to(self, timestamp: int) -> None:
        if self._next_timestamp is not None:
            gap_s = timestamp_step(timestamp, self._next_timestamp) / self.codec.clock_hz
            if not -_LONGEST_OVERLAP_S <= gap_s <= self._skip_credit_s:
                self.leg.restart()
            elif gap_s >= _SHORTEST_GAP_S:
                self._skip_credit_s -= gap_s
                self.leg.skip(round(gap_s * self._rate))
        self._next_timestamp = timestamp

    def _drop(self, counter: str, message: str) -> None:
        self._count(counter)
        if not self._warned:
            self._warned = True
            self.leg.warn("bad_audio", message)


def describe_unknown_type(payload_type: int) -> str:
    return (
        f"RTP payload type {payload_type} is unknown; name its codec, as in `payload_types: {{{payload_type}: opus}}`"
    )
