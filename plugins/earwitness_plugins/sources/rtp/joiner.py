"""Reading UDP sockets in compiled code, and joining each call's packets until its stream can use them.

A call has a lane, which says what packet must come next. One that fits is appended there, and Python hears of the lane
when it is full. Every other datagram goes to Python as it is, so nothing here knows of loss, order or probation.
"""

import select
import socket
from collections.abc import Callable
from functools import lru_cache
from struct import Struct

import numpy as np
from numba import types
from numpy.typing import NDArray

from earwitness.arrays import I64
from earwitness.dsp.jit import kernel
from earwitness_plugins.sources.common.decoder import Codec
from earwitness_plugins.sources.common.listener import Sender
from earwitness_plugins.sources.rtp.packet import HEADER_BYTES, MAX_DATAGRAM_BYTES, PLAIN_FLAGS, RTCP_KINDS

LANE_BYTES = 8192
_TURN_PACKETS = 512  # For each socket. Then the rest of the daemon has its turn.
_FULL_LANE_PACKETS = 12  # What a lane counts for towards that.
_SLOT_COUNT = 1 << 16

# A lane's row, and the kernel's note, both begin with whose packet it is: a socket address, a descriptor and an SSRC.
_ADDRESS_BYTES, _DESCRIPTOR, _SSRC, _IDENTITY_WORDS = 32, 4, 5, 6
_HELD_BYTES, _SEQUENCE, _TIMESTAMP, _PAYLOAD_TYPE, _WANTED_BYTES, _FRAME_BYTES, _FRAME_TICKS, _HEARD = range(6, 14)
_ADDRESS_SIZE, _DATAGRAM_BYTES, _SLOT, _SOCKET, _DATAGRAM_COUNT = range(6, 11)
_ROW_WORDS = 16
_write_expectation = Struct("7q").pack_into

_DONE, _OTHER_DATAGRAM = -1, -2
_POLL_TYPE = np.dtype([("descriptor", np.intc), ("wanted", np.short), ("happened", np.short)])
_FIRST_RTCP_KIND, _LAST_RTCP_KIND = RTCP_KINDS[0], RTCP_KINDS[-1]

# Named symbols, since a kernel that holds a ctypes pointer cannot be cached. Linux's recvmmsg was no faster.
_poll = types.ExternalFunction("poll", types.intc(types.uintp, types.uintp, types.intc))
_recvfrom = types.ExternalFunction(
    "recvfrom", types.intp(types.intc, types.uintp, types.uintp, types.intc, types.uintp, types.uintp)
)
_memcpy = types.ExternalFunction("memcpy", types.uintp(types.uintp, types.uintp, types.uintp))

Receive = Callable[[bytes, Sender], None]


@kernel
def _read(
    polls: NDArray[np.void],
    first: int,
    moment: int,
    note: I64,
    datagram: NDArray[np.uint8],
    slots: NDArray[np.int32],
    rows: I64,
    audio: NDArray[np.uint8],
) -> int:
    """Read the sockets from `first` on, until a lane is full (its index), a datagram fits none, or all are empty.

    With a negative `first`, begin by asking which have datagrams. Every slot holds a valid lane, though perhaps another
    call's: two calls that share a slot take it from each other, which costs only time.
    """
    if first < 0:
        _poll(polls.ctypes.data, polls.size, 0)
    for index in range(max(first, 0), polls.size):
        descriptor = polls[index]["descriptor"]
        while polls[index]["happened"]:
            note[_ADDRESS_SIZE] = _ADDRESS_BYTES << 32 | _ADDRESS_BYTES  # A 32-bit length, in either byte order.
            size_address = note.ctypes.data + np.uintp(8 * _ADDRESS_SIZE)
            size = _recvfrom(descriptor, datagram.ctypes.data, datagram.size, 0, note.ctypes.data, size_address)
            if size < 0:
                break
            note[_DESCRIPTOR], note[_DATAGRAM_BYTES], note[_SOCKET] = descriptor, size, index
            note[_DATAGRAM_COUNT] += 1
            sequence = np.int64(datagram[2]) << 8 | np.int64(datagram[3])
            timestamp = ssrc = np.int64(0)
            for byte in range(4):
                timestamp = timestamp << 8 | np.int64(datagram[4 + byte])
                ssrc = ssrc << 8 | np.int64(datagram[8 + byte])
            note[_SSRC], mixed = ssrc, 0
            for word in range(_IDENTITY_WORDS):
                mixed = (mixed ^ (mixed >> 32) ^ note[word]) * 0x2545_F491_4F6C_DD1D
            note[_SLOT] = (mixed >> 48) & (slots.size - 1)

            lane = np.int64(slots[note[_SLOT]])
            row, kind, payload_bytes = rows[lane], datagram[1], size - HEADER_BYTES
            held_bytes = row[_HELD_BYTES]
            fits = (
                held_bytes < row[_WANTED_BYTES]
                and 0 < payload_bytes <= LANE_BYTES - held_bytes
                and payload_bytes % row[_FRAME_BYTES] == 0
                and datagram[0] == PLAIN_FLAGS
                and not _FIRST_RTCP_KIND <= kind <= _LAST_RTCP_KIND
                and kind & 0x7F == row[_PAYLOAD_TYPE]
                and sequence == row[_SEQUENCE]
                and timestamp == row[_TIMESTAMP]
            )
            for word in range(_IDENTITY_WORDS):
                fits &= row[word] == note[word]
            if not fits:
                return _OTHER_DATAGRAM
            room = audio.ctypes.data + np.uintp(lane * LANE_BYTES + held_bytes)
            _memcpy(room, datagram.ctypes.data + np.uintp(HEADER_BYTES), payload_bytes)
            row[_HELD_BYTES], row[_HEARD] = held_bytes + payload_bytes, moment
            row[_SEQUENCE] = (sequence + 1) & 0xFFFF
            row[_TIMESTAMP] = (timestamp + payload_bytes // row[_FRAME_BYTES] * row[_FRAME_TICKS]) & 0xFFFF_FFFF
            if row[_HELD_BYTES] >= row[_WANTED_BYTES]:
                return int(lane)
    return _DONE


@lru_cache(4096)
def _parse_address(family: int, address: bytes) -> Sender:
    host = address[8:24] if family == socket.AF_INET6 else address[4:8]
    return socket.inet_ntop(family, host), int.from_bytes(address[2:4])


class Joiner:
    """Its sockets are non-blocking, and all of one address family."""

    def __init__(self) -> None:
        self.moment = 0
        """Advanced by whoever needs to know which packets came before now. A lane keeps its last packet's."""
        self._sockets: list[tuple[int, Receive]] = []  # With each one's address family.
        self._polls = np.zeros(0, _POLL_TYPE)
        self._note, self._datagram = np.zeros(_ROW_WORDS, np.int64), np.zeros(MAX_DATAGRAM_BYTES + 1, np.uint8)
        self._noted = self._note.data
        self._slots = np.zeros(_SLOT_COUNT, np.int32)
        self._rows, self._audio = np.zeros((0, _ROW_WORDS), np.int64), np.zeros((0, LANE_BYTES), np.uint8)
        self._on_full: dict[int, Callable[[], None]] = {}
        self._spare_lanes: list[int] = []
        self._grow()
        self.read()  # Loads the kernel.

    @property
    def datagram_count(self) -> int:
        return self._noted[_DATAGRAM_COUNT]

    def add(self, bound: socket.socket, receive: Receive) -> None:
        self._sockets.append((bound.family, receive))
        self._polls = np.append(self._polls, np.array([(bound.fileno(), select.POLLIN, 0)], _POLL_TYPE))

    def remove(self, bound: socket.socket) -> None:
        [index] = np.flatnonzero(self._polls["descriptor"] == bound.fileno())
        del self._sockets[index]
        self._polls = np.delete(self._polls, index)

    def read(self) -> bool:
        """Give each socket a turn. True if that emptied them all."""
        first, packet_count, is_empty, noted = -1, 0, True, self._noted
        while True:
            lane = _read(
                self._polls, first, self.moment, self._note, self._datagram, self._slots, self._rows, self._audio
            )
            if lane == _DONE:
                return is_empty
            if noted[_SOCKET] != first:
                first, packet_count = noted[_SOCKET], 0
            if lane == _OTHER_DATAGRAM:
                packet_count += 1
                family, receive = self._sockets[first]
                sender = _parse_address(family, noted[: _ADDRESS_BYTES // 8].tobytes())
                receive(self._datagram.data[: noted[_DATAGRAM_BYTES]].tobytes(), sender)
            else:
                packet_count += _FULL_LANE_PACKETS
                self._on_full[lane]()
            if packet_count >= _TURN_PACKETS:
                first, packet_count, is_empty = first + 1, 0, False

    def new_lane(self, on_full: Callable[[], None]) -> "Lane":
        if not self._spare_lanes:
            self._grow()
        self._on_full[index := self._spare_lanes.pop()] = on_full
        return Lane(self, index)

    def _grow(self) -> None:
        count = len(self._rows)
        added = max(count, 16)
        self._rows = np.pad(self._rows, ((0, added), (0, 0)))
        self._audio = np.pad(self._audio, ((0, added), (0, 0)))
        self._words, self._bytes = self._rows.reshape(-1).data, self._audio.reshape(-1).data  # Faster to index.
        self._spare_lanes += reversed(range(count, count + added))


class Lane:
    """Joins packets only between `expect` and `take`."""

    __slots__ = ("_audio_at", "_index", "_joiner", "_row_at")

    def __init__(self, joiner: Joiner, index: int) -> None:
        self._joiner, self._index, self._row_at, self._audio_at = joiner, index, index * _ROW_WORDS, index * LANE_BYTES

    @property
    def heard(self) -> int:
        """The joiner's `moment` at the call's last packet."""
        return self._joiner._words[self._row_at + _HEARD]

    @heard.setter
    def heard(self, moment: int) -> None:
        self._joiner._words[self._row_at + _HEARD] = moment

    @property
    def missing_ticks(self) -> int:
        """Of RTP's clock, until it is full. Zero unless it is joining."""
        held_bytes, *_, wanted_bytes, frame_bytes, frame_ticks = self._joiner._words[
            self._row_at + _HELD_BYTES : self._row_at + _HEARD
        ]
        return wanted_bytes and (wanted_bytes - held_bytes) // frame_bytes * frame_ticks

    def follow(self) -> None:
        """Belong to the socket, sender and SSRC of the datagram that is being received."""
        joiner = self._joiner
        joiner._words[self._row_at : self._row_at + _IDENTITY_WORDS] = joiner._noted[:_IDENTITY_WORDS]
        joiner._slots[joiner._noted[_SLOT]] = self._index

    def expect(self, sequence: int, timestamp: int, payload_type: int, codec: Codec, sample_count: int) -> None:
        """Join the run that begins with such a packet, until it has that many samples. The lane must be empty."""
        wanted_bytes = -(-sample_count // codec.frame_samples) * codec.frame_bytes
        _write_expectation(
            self._joiner._words,
            8 * (self._row_at + _HELD_BYTES),
            *(0, sequence, timestamp, payload_type, wanted_bytes, codec.frame_bytes, codec.frame_ticks),
        )

    def take(self) -> tuple[bytes, int]:
        """The joined payloads, and if there are any, the sequence number that follows them."""
        words, at = self._joiner._words, self._row_at
        payload = self._joiner._bytes[self._audio_at : self._audio_at + words[at + _HELD_BYTES]].tobytes()
        words[at + _HELD_BYTES] = words[at + _WANTED_BYTES] = 0
        return payload, words[at + _SEQUENCE]

    def close(self) -> None:
        self.take()
        del self._joiner._on_full[self._index]
        self._joiner._spare_lanes.append(self._index)
