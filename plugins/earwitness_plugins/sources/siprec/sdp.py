"""Reading an SDP offer, and answering it as a receiver (RFC 3264)."""

import re
from contextlib import suppress
from dataclasses import dataclass, field

from earwitness.errors import StreamError
from earwitness_plugins.sources.common.decoder import Codec
from earwitness_plugins.sources.rtp.packet import Format, format_of, parse_format

MAX_MEDIA_LINES = 16
_MEDIA_LINE = re.compile(r"m=(\S+) +([0-9]{1,5})(?:/[0-9]+)? +(\S+) +(\S.*)")
_DIRECTIONS = ("sendrecv", "sendonly", "recvonly", "inactive")
_FIRST_DYNAMIC_TYPE = 96


@dataclass
class Media:
    kind: str
    port: int
    transport: str
    payload_types: list[str]
    direction: str
    label: str | None = None
    encodings: dict[str, str] = field(default_factory=dict)  # From a=rtpmap.
    parameters: dict[str, str] = field(default_factory=dict)  # From a=fmtp.

    @property
    def is_sending(self) -> bool:
        return self.direction in ("sendrecv", "sendonly")

    def formats(self) -> dict[int, Format]:
        """Those that can be received, in the order offered. Empty unless one of them is audio."""
        if self.kind != "audio" or not self.port or self.transport not in ("RTP/AVP", "RTP/AVPF"):
            return {}
        formats = {}
        for name in self.payload_types:
            with suppress(ValueError):
                if not 0 <= (number := int(name)) < 128:
                    continue
                if name in self.encodings:
                    formats[number] = parse_format(self.encodings[name])
                elif number < _FIRST_DYNAMIC_TYPE and (static := format_of((0, 0, 0, number, b""), {})):
                    formats[number] = static
        return formats if any(isinstance(found, Codec) for found in formats.values()) else {}


def parse_offer(body: bytes) -> list[Media]:
    offer: list[Media] = []
    session_direction = "sendrecv"
    for line in body.decode(errors="replace").splitlines():
        line = line.strip()
        if line.startswith("m="):
            if not (found := _MEDIA_LINE.fullmatch(line)):
                raise StreamError(f"the SDP line {line[:40]!r} is malformed")
            if len(offer) == MAX_MEDIA_LINES:
                raise StreamError(f"the SDP has over {MAX_MEDIA_LINES} media lines")
            offer.append(Media(found[1], int(found[2]), found[3], found[4].split()[:128], session_direction))
        elif line.startswith("a="):
            name, _, value = line[2:].partition(":")
            payload_type, _, detail = value.strip().partition(" ")
            if not offer:
                session_direction = name if name in _DIRECTIONS else session_direction
            elif name in _DIRECTIONS:
                offer[-1].direction = name
            elif name == "label":
                offer[-1].label = value.strip()
            elif name == "rtpmap":
                offer[-1].encodings[payload_type] = detail.strip()
            elif name == "fmtp":
                offer[-1].parameters[payload_type] = detail.strip()
    return offer


def answer_media(media: Media, port: int) -> list[str]:
    """Port 0 refuses the line. Every usable format is accepted, so that the sender never has to transcode."""
    kept = [str(number) for number in media.formats()] if port else []
    lines = [f"m={media.kind} {port} {media.transport} {' '.join(kept or media.payload_types[:1])}"]
    for name in kept:
        lines += [f"a=rtpmap:{name} {media.encodings[name]}"] if name in media.encodings else []
        lines += [f"a=fmtp:{name} {media.parameters[name]}"] if name in media.parameters else []
    lines += ["a=recvonly" if media.is_sending else "a=inactive"] if port else []
    return lines + ([f"a=label:{media.label}"] if media.label else [])


def write_answer(address: str, session_id: int, version: int, media_lines: list[str]) -> str:
    where = f"IN {'IP6' if ':' in address else 'IP4'} {address}"
    session = ["v=0", f"o=earwitness {session_id} {version} {where}", "s=-", f"c={where}", "t=0 0"]
    return "\r\n".join([*session, *media_lines, ""])
