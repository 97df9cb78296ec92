"""One call's legs, fed from audio that arrives whole and in order: what the sources without RTP share."""

from dataclasses import replace
from typing import Annotated

import numpy as np
from pydantic import PlainSerializer, PlainValidator

from earwitness.errors import StreamError
from earwitness.pipeline.events import EndReason, Meta
from earwitness.service.source import Host, Leg
from earwitness_plugins.sources.common.decoder import Codec, make_decoder, parse_codec

MAX_LABEL_CHARS = 256
ROLES = ("caller", "callee")
_PCM = np.dtype("<i2")


def parse_raw_codec(name: object) -> Codec:
    """Outside RTP, linear audio has its low byte first."""
    codec = parse_codec(str(name))
    return replace(codec, name="L16LE") if codec.name == "L16" else codec


RawCodec = Annotated[Codec, PlainValidator(parse_raw_codec), PlainSerializer(str)]


def label(value: object, what: str) -> str:
    """A peer's text, fit to be published."""
    text = str(value).strip() if type(value) in (str, int) else None
    if text is None or len(text) > MAX_LABEL_CHARS or text.encode(errors="replace").decode() != text:
        raise StreamError(f"{what} must be text of {MAX_LABEL_CHARS} characters at most")
    return text


def open_leg(host: Host, rate: int, meta: Meta, role: str, claim: str | None) -> Leg:
    """A call's own claim is about its caller."""
    return host.open(rate, meta | {"leg": role}, claim if role == "caller" else None)


def end_leg(leg: Leg, reason: EndReason, fault: str = "") -> None:
    if fault:
        leg.warn("bad_audio", fault)
    leg.close(reason)


class Tap:
    """One leg, or two if the audio is linear stereo. `roles` names them in the order of the channels."""

    def __init__(
        self, host: Host, codec: Codec, meta: Meta, claim: str | None = None, roles: tuple[str, ...] = ROLES
    ) -> None:
        meta = meta | {"codec": str(replace(codec, channels=1))}
        self.legs = [open_leg(host, codec.rate, meta, role, claim) for role in roles[: codec.channels]]
        self._codec, self._decode = codec, None if codec.name == "L16LE" else make_decoder(codec)
        self._unfed = bytearray()

    @property
    def bytes_wanted(self) -> int:
        """Of audio, until the next block is whole. Ask after `flush`."""
        codec = self._codec
        sample_count = min(leg.samples_wanted for leg in self.legs)
        return sample_count * codec.frame_bytes // codec.frame_samples - len(self._unfed)

    def add(self, payload: bytes) -> None:
        """Keep audio for `flush`. Linear audio may be cut anywhere; other codecs raise `AudioError` if it is."""
        frame_bytes = self._codec.frame_bytes
        if self._decode is None or (frame_bytes and len(payload) % frame_bytes == 0):
            self._unfed += payload
        else:
            self.flush()
            self.legs[0].feed(self._decode(payload))

    def flush(self) -> None:
        """Feed all the whole frames at once."""
        if not self._unfed:
            return
        whole = len(self._unfed) - len(self._unfed) % self._codec.frame_bytes
        payload = bytes(self._unfed[:whole])
        del self._unfed[:whole]
        samples = self._decode(payload) if self._decode else np.frombuffer(payload, _PCM)
        for channel, leg in enumerate(self.legs):
            leg.feed(samples[channel :: len(self.legs)])

    def end(self, reason: EndReason, fault: str = "") -> None:
        for leg in self.legs:
            end_leg(leg, reason, fault)
