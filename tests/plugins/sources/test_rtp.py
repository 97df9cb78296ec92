"""The RTP source on a real socket, with FFmpeg and libbcg729 as peers."""

import asyncio
import ctypes
import socket
import subprocess
from contextlib import ExitStack
from ctypes.util import find_library

import numpy as np
import pytest
import soundfile

from earwitness.errors import ConfigError, DaemonError
from support import rtp
from support.hosts import running, source_settings, until
from support.programs import ffmpeg, free_udp_port, send_rtp
from support.voices import syllables


def receive(send, leg_count=1, **keys):
    """Run the source while `send(port)` runs, and until the legs have gone idle."""
    port = free_udp_port()

    async def scenario():
        async with running(type="rtp", listen=f"127.0.0.1:{port}", idle_after=1, **keys) as host:
            await asyncio.to_thread(send, port)
            await host.ended(leg_count)
        return host

    return asyncio.run(scenario())


def send_packets(datagrams, port, from_host="127.0.0.1"):
    with socket.socket(type=socket.SOCK_DGRAM) as sender:
        sender.bind((from_host, 0))
        for datagram in datagrams:
            sender.sendto(datagram, ("127.0.0.1", port))


def likeness(sent, received):
    """The correlation at the best delay, since codecs have one."""
    sent, received = sent.astype(float), received.astype(float)
    size = sent.size + received.size
    products = np.fft.irfft(np.fft.rfft(received, size) * np.fft.rfft(sent, size).conj())
    return products.max() / np.linalg.norm(sent) / np.linalg.norm(received)


@pytest.mark.parametrize(
    ("codec", "rate", "declared"),
    [
        ("PCMU", 8000, {}),
        ("PCMA", 8000, {}),
        ("G722", 16000, {}),
        ("L16", 44100, {}),
        ("L16", 16000, {"97": "L16/16000"}),
        ("opus", 48000, {"97": "opus/48000/2"}),
    ],
)
def test_hears_ffmpeg(tmp_path, codec, rate, declared):
    sent, path, from_port = syllables(1, rate), tmp_path / "a.wav", free_udp_port()
    soundfile.write(path, sent, rate)
    host = receive(
        lambda port: send_rtp(path, port, codec, rate=rate, speed=10, ssrc=1234, from_port=from_port),
        payload_types=declared,
    )
    [leg] = host.legs
    assert (leg.rate, leg.end, leg.meta["ssrc"], leg.meta["sender"]) == (rate, "idle", 1234, f"127.0.0.1:{from_port}")
    assert (leg.skips, leg.restarts, leg.warnings, set(host.counts)) == ([], [], [], {"rtcp"})
    assert rate <= leg.position <= 1.02 * rate
    assert likeness(sent, leg.samples) > 0.97
    assert np.linalg.norm(leg.samples / 32768) == pytest.approx(np.linalg.norm(sent), rel=0.1)


def test_hears_gsm(tmp_path):
    sent = syllables(1)
    soundfile.write(tmp_path / "a.wav", sent, 8000)
    coded = subprocess.check_output(ffmpeg("-i", tmp_path / "a.wav", "-c:a", "libgsm", "-f", "gsm", "-"))
    [leg] = receive(lambda port: send_packets(rtp.stream(coded, 66, ticks=320, payload_type=3), port)).legs
    assert (leg.position, leg.skips, leg.warnings) == (8000, [], [])
    assert likeness(sent, leg.samples) > 0.9


def through_bcg729(sent):
    """G.729 frames, and what that library decodes them to."""
    library = ctypes.CDLL(find_library("bcg729") or pytest.skip("libbcg729 is not installed"))
    library.initBcg729EncoderChannel.restype = library.initBcg729DecoderChannel.restype = ctypes.c_void_p
    encoder = ctypes.c_void_p(library.initBcg729EncoderChannel(0))
    decoder = ctypes.c_void_p(library.initBcg729DecoderChannel())
    frame, block, coded, decoded = ctypes.create_string_buffer(10), ctypes.create_string_buffer(160), b"", b""
    for samples in (sent * 32767).astype(np.int16).reshape(-1, 80):
        library.bcg729Encoder(encoder, samples.tobytes(), frame, ctypes.byref(ctypes.c_uint8()))
        library.bcg729Decoder(decoder, frame, 10, 0, 0, 0, block)
        coded, decoded = coded + frame.raw, decoded + block.raw
    library.closeBcg729EncoderChannel(encoder)
    library.closeBcg729DecoderChannel(decoder)
    return coded, np.frombuffer(decoded, np.int16)


def test_hears_g729_and_passes_over_its_silence_frames():
    coded, decoded = through_bcg729(syllables(1))
    packets = rtp.stream(coded, 20, ticks=160, payload_type=18)
    packets[-1] += b"\x34\x40"
    packets.append(rtp.packet(50, 8800, b"\x34\x40", payload_type=18))
    [leg] = receive(lambda port: send_packets(packets, port)).legs
    assert (leg.samples.size, leg.skips, leg.warnings) == (8000, [(8000, 800)], [])
    assert likeness(decoded, leg.samples) > 0.97


def test_many_calls_share_a_port_with_junk():
    def send(port):
        with ExitStack() as stack:
            senders = [stack.enter_context(socket.socket(type=socket.SOCK_DGRAM)) for _ in range(20)]
            for index in range(10):
                for level, sender in enumerate(senders):
                    sender.sendto(rtp.packet(index, 160 * index, bytes([level]) * 160), ("127.0.0.1", port))
        send_packets([b"", b"hello", b"\xff" * 200, rtp.packet(0, 0, bytes(30_000))], port)

    host = receive(send, 20)
    assert [(leg.position, np.unique(leg.samples).size) for leg in host.legs] == [(1600, 1)] * 20
    assert len({leg.samples[0] for leg in host.legs}) == 20
    assert host.counts == {"rtp_junk": 4}


def test_only_allowed_senders_are_heard(caplog):
    def send(port):
        send_packets(rtp.stream(bytes(3200)), port, "127.0.0.3")
        send_packets(rtp.stream(bytes(3200)), port, "127.0.0.2")

    host = receive(send, allow="127.0.0.2")
    assert [leg.meta["sender"].split(":")[0] for leg in host.legs] == ["127.0.0.2"]
    assert host.counts == {"rtp_not_allowed": 20}
    assert caplog.text.count("`allow` does not list it") == 1


def test_stopping_plays_what_is_held_and_frees_the_port():
    port, packets = free_udp_port(), rtp.stream(bytes(160 * 22))

    async def scenario():
        async with running(type="rtp", listen=port) as host:
            send_packets(packets[:20] + packets[21:], port)
            await until(lambda: host.legs)
        assert host.legs[0].position == 160 * 22

    asyncio.run(scenario())
    asyncio.run(scenario())


def test_a_port_in_use_is_one_clear_line():
    port = free_udp_port()

    async def scenario():
        async with running(type="rtp", listen=port), running(type="rtp", listen=port):
            pass

    with pytest.raises(DaemonError, match=rf"^rtp cannot listen on 127.0.0.1:{port}: the port is in use; [^\n]+$"):
        asyncio.run(scenario())


@pytest.mark.parametrize(
    ("keys", "listen"),
    [
        ({}, "127.0.0.1:4000"),
        ({"listen": "5004"}, "127.0.0.1:5004"),
        ({"listen": "localhost:5004"}, "127.0.0.1:5004"),
        ({"listen": "[::1]:5004"}, "[::1]:5004"),
        ({"listen": "0.0.0.0:5004", "allow": ["192.0.2.7/24", "2001:db8::1"]}, "0.0.0.0:5004"),
    ],
)
def test_addresses_as_people_write_them(keys, listen):
    assert source_settings(type="rtp", **keys).listen == listen


@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        ({"listen": "0.0.0.0:4000"}, "other machines can reach"),
        ({"listen": "[::]:4000"}, "other machines can reach"),
        ({"listen": "127.0.0.1"}, "an IP address and a port"),
        ({"listen": "127.0.0.1:70000"}, "an IP address and a port"),
        ({"allow": ["pbx"]}, "'pbx' does not appear to be"),
        ({"payload_types": {"96": "speex"}}, "unknown codec 'speex'"),
        ({"payload_types": {"96": "L16"}}, "L16 with a rate"),
        ({"payload_types": {"96": "PCMU/16000"}}, "unknown codec"),
        ({"payload_types": {"200": "opus"}}, "127"),
    ],
)
def test_bad_settings_name_the_cause(keys, cause):
    with pytest.raises(ConfigError, match=cause):
        source_settings(type="rtp", **keys)
