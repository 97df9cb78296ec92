"""Joining packets in compiled code must change nothing but the cost. `Twins` holds it to the plain path."""

import socket
from random import Random

import pytest

from earwitness_plugins.sources.rtp import joiner
from support import rtp
from support.joining import Twins
from support.peers import damaged

# Payload type, and the bytes and ticks of 20 ms.
FORMATS = [(0, 160, 160), (8, 160, 160), (9, 160, 160), (3, 33, 160), (18, 20, 160), (118, 640, 320), (10, 3528, 882)]
AMBIGUOUS = (72, 160, 160)  # With the marker set, it reads as RTCP.


def rough_call(random, roughness):
    """Yields what arrives in each 20 ms or more."""
    ssrc, sequence, timestamp = 1, 2**16 - random.randrange(100), 2**32 - random.randrange(20_000)
    (payload_type, size, ticks), late = random.choice([*FORMATS, AMBIGUOUS]), []
    while True:
        mishap, length, fields = random.randrange(round(15 / roughness)), random.choice([1, 1, 1, 2, 5]), {}
        payload = random.randbytes(size * length)
        match mishap:
            case 0:
                payload_type, size, ticks = random.choice(FORMATS)
            case 1:
                ssrc = random.randrange(3)
            case 2:
                sequence += random.choice([1, 2, 150, 30_000])
            case 3:
                timestamp += random.choice([1, -160, 4000, 2**30])
            case 4:
                fields = random.choice([{"csrcs": 10}, {"extension": 9}, {"padding": 40}, {"payload_type": 13}])
            case 5:
                payload = random.choice([b"", payload + b"\0", payload + b"\0\0", payload * 3])
            case 6:
                yield from [[]] * random.choice([5, 20, 60])
        fields = {"payload_type": payload_type, "ssrc": ssrc, "marker": mishap in (7, 8)} | fields
        datagram = rtp.packet(sequence, timestamp, payload, **fields)
        sequence, timestamp = sequence + 1, timestamp + ticks * length
        match mishap:
            case 9:
                late.append(datagram)
            case 10:
                yield [datagram, datagram]
            case 11:
                yield [damaged(datagram[:12], random) + datagram[12:]]
            case 12:
                yield [datagram[: random.randrange(14)], rtp.sender_report(), datagram]
            case 13:
                yield [rtp.packet(sequence - 1, timestamp - ticks * length, payload[::-1], ssrc=7), datagram]
            case _:
                yield [datagram, *late]
                late = []


def feed_count(host):
    return sum(len(leg.blocks) for leg in host.legs)


def test_rough_calls_give_the_same_audio_and_no_block_comes_later():
    spared_feed_count = 0
    for seed in range(24):
        random = Random(seed)
        calls = [rough_call(random, roughness) for roughness in (0.02, 0.1, 0.5)]
        with Twins() as twins:
            for step in range(300):
                for index, call in enumerate(calls):
                    for datagram in next(call):
                        twins.send(datagram, sender=index % (1 + seed % 3))
                twins.tick(step % 5 == 0)
        spared_feed_count += feed_count(twins.plain) - feed_count(twins.joined)
    assert spared_feed_count > 2000


@pytest.mark.parametrize("address", ["127.0.0.1", "::1"])
@pytest.mark.parametrize(("payload_type", "size", "ticks"), FORMATS[:5])
def test_a_clean_call_is_fed_once_a_block(address, payload_type, size, ticks):
    with Twins(address) as twins:
        for index, datagram in enumerate(rtp.stream(bytes(size * 200), size, ticks=ticks, payload_type=payload_type)):
            twins.send(datagram)
            twins.tick(index % 5 == 0)
    assert feed_count(twins.joined) == 17 + 15  # Probation and the packet after it, and then the other blocks.


def test_a_paused_call_hands_over_its_part_of_a_block():
    with Twins() as twins:
        for datagram in rtp.stream(bytes(160 * 20)):
            twins.send(datagram)
        assert twins.joined.legs[0].position == 160 * 17
        twins.tick(4)
        assert twins.joined.legs[0].position == 160 * 20


def test_more_calls_than_slots_are_never_mixed(monkeypatch):
    monkeypatch.setattr(joiner, "_SLOT_COUNT", 32)
    with Twins() as twins:
        for index in range(40):
            for sender in range(min(2 * index + 1, 40)):  # Lanes are added while others hold audio.
                twins.send(rtp.packet(index, 160 * index, bytes([sender]) * 160), sender)
    assert len(twins.joined.legs) == 40


def test_a_flooded_socket_leaves_the_next_its_turn(monkeypatch):
    monkeypatch.setattr(joiner, "_TURN_PACKETS", 3)
    reader, heard = joiner.Joiner(), []
    with socket.socket(type=socket.SOCK_DGRAM) as flooded, socket.socket(type=socket.SOCK_DGRAM) as other:
        for bound, datagrams in ((flooded, [b"a"] * 5), (other, [b"b"])):
            bound.bind(("127.0.0.1", 0))
            bound.setblocking(False)
            reader.add(bound, lambda datagram, _: heard.append(datagram))
            for datagram in datagrams:
                bound.sendto(datagram, bound.getsockname())
        assert (reader.read(), reader.read(), b"".join(heard)) == (False, True, b"aaabaa")
