"""The RTP wire format (RFC 3550), and what its payload types stand for (RFC 3551)."""

from collections.abc import Mapping
from struct import Struct
from typing import Literal

from earwitness_plugins.sources.common.decoder import Codec, parse_codec

MAX_DATAGRAM_BYTES = 20_000  # Room for 200 ms of L16 at 48 kHz.
HEADER_BYTES = 12
PLAIN_FLAGS = 0x80
"""The first byte of a packet of version 2 with no padding, extension or CSRC."""
RTCP_KINDS = range(192, 224)
"""Second bytes that mean RTCP (RFC 5761, section 4)."""

Packet = tuple[int, int, int, int, bytes]
"""SSRC, sequence number, timestamp, payload type and payload. A named tuple would double the cost of parsing."""

Format = Codec | Literal["CN", "telephone-event"]
PayloadTypes = Mapping[int, Format]

_unpack_header = Struct("!BBHII").unpack_from
_PADDED, _EXTENDED, _CSRC_COUNT = 0x20, 0x10, 0x0F


def parse(datagram: bytes) -> Packet | None:
    """None for anything but well-formed RTP."""
    end = len(datagram)
    if not HEADER_BYTES <= end <= MAX_DATAGRAM_BYTES:
        return None
    flags, kind, sequence, timestamp, ssrc = _unpack_header(datagram)
    if kind in RTCP_KINDS:
        return None
    start = HEADER_BYTES
    if flags != PLAIN_FLAGS:
        start += 4 * (flags & _CSRC_COUNT)
        if flags & _EXTENDED:
            start += 4 + 4 * int.from_bytes(datagram[start + 2 : start + 4])
        if flags & _PADDED:
            end -= datagram[-1] or end  # The count includes itself, so zero is invalid.
        if flags >> 6 != 2 or start > end:
            return None
    return ssrc, sequence, timestamp, kind & 0x7F, datagram[start:end]


def is_rtcp(datagram: bytes) -> bool:
    return len(datagram) >= 8 and datagram[0] >> 6 == 2 and datagram[1] in RTCP_KINDS


def sequence_step(later: int, earlier: int) -> int:
    """The signed distance between two sequence numbers, across a wrap."""
    return ((later - earlier + 0x8000) & 0xFFFF) - 0x8000


def timestamp_step(later: int, earlier: int) -> int:
    return ((later - earlier + 0x8000_0000) & 0xFFFF_FFFF) - 0x8000_0000


def parse_format(text: str) -> Format:
    match text.strip().lower().partition("/")[0]:
        case "cn":
            return "CN"
        case "telephone-event":
            return "telephone-event"
    return parse_codec(text)


_STANDARD = {0: "PCMU", 3: "GSM", 8: "PCMA", 9: "G722", 10: "L16/44100/2", 11: "L16/44100", 13: "CN", 18: "G729"}
_ASTERISK = {19: "CN", 101: "telephone-event", 107: "opus", 118: "slin16"}
_USUAL = {number: parse_format(name) for number, name in (_STANDARD | _ASTERISK).items()}
_ASTERISK_SLIN, _ASTERISK_SLIN_BYTES = parse_codec("slin"), 320


def format_of(packet: Packet, declared: PayloadTypes) -> Format | None:
    """What the packet carries, going by the declared types and then by the usual ones."""
    *_, payload_type, payload = packet
    if payload_type in declared:
        return declared[payload_type]
    # Asterisk sends 20 ms at 8 kHz under the types for 44.1 kHz, where that size would be an unheard-of 3.6 ms.
    if payload_type in (10, 11) and len(payload) == _ASTERISK_SLIN_BYTES:
        return _ASTERISK_SLIN
    return _USUAL.get(payload_type)
