"""RTP packets, built from the RFC and independently of the receiver."""

import struct


def packet(sequence, timestamp, payload, *, payload_type=0, ssrc=1, marker=False, csrcs=0, extension=None, padding=0):
    """`csrcs` is a count, `extension` a length in words, and `padding` a length in bytes."""
    flags = 0x80 | bool(padding) << 5 | (extension is not None) << 4 | csrcs
    header = struct.pack("!BBHII", flags, marker << 7 | payload_type, sequence % 2**16, timestamp % 2**32, ssrc)
    header += b"csrc" * csrcs
    if extension is not None:
        header += struct.pack("!HH", 0xBEDE, extension) + b"word" * extension
    return header + payload + (bytes(padding - 1) + bytes([padding]) if padding else b"")


def stream(audio, size=160, *, ticks=None, sequence=0, timestamp=0, **fields):
    """Coded audio in packets of `size` bytes, each `ticks` long (by default one tick a byte)."""
    return [
        packet(sequence + index, timestamp + index * (ticks or size), audio[first : first + size], **fields)
        for index, first in enumerate(range(0, len(audio), size))
    ]


def sender_report(ssrc=1):
    return struct.pack("!BBHI", 0x80, 200, 6, ssrc) + bytes(20)
