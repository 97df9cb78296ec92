"""The AudioSocket source, and through it the TCP listener, against a stand-in for Asterisk."""

import asyncio
import socket
import struct
from contextlib import suppress
from random import Random

import numpy as np
import pytest

from earwitness.errors import ConfigError, DaemonError, EarwitnessError
from earwitness_plugins.sources.audiosocket import AudioSocketCall
from earwitness_plugins.sources.common import connections
from support.hosts import RecordingHost, running, source_settings, until
from support.peers import (
    CALL_UUID,
    audiosocket,
    audiosocket_hello,
    cut_at_random,
    damaged,
    free_port,
    mu_law,
    noise,
    pieces,
)

RATES = dict(enumerate([8000, 12000, 16000, 24000, 32000, 44100, 48000, 96000, 192000], 0x10))
SPEECH = audiosocket(0x10, noise(160).tobytes())


def run(scenario, **keys):
    port = free_port()

    async def main():
        writers = []

        async def dial(data=b"", from_host="127.0.0.1"):
            reader, writer = await asyncio.open_connection("127.0.0.1", port, local_addr=(from_host, 0))
            writers.append(writer)
            writer.write(data)
            return reader, writer

        async with asyncio.timeout(60), running(type="audiosocket", listen=port, **keys) as host:
            await scenario(host, dial)
        for writer in writers:
            writer.close()
        return host

    return asyncio.run(main())


async def hung_up(reader):
    with suppress(ConnectionResetError):
        await reader.read()


def converse(chunks, **keys):
    host = RecordingHost()
    call = AudioSocketCall(source_settings(type="audiosocket", **keys), host, ("127.0.0.1", 1), print)
    return host, all(call.receive(chunk) for chunk in chunks)


def test_hears_every_rate_at_once():
    async def scenario(host, dial):
        for kind, rate in RATES.items():
            frames = [audiosocket(kind, frame) for frame in pieces(noise(rate, kind).tobytes(), rate // 25)]
            await dial(b"".join([audiosocket_hello(), *frames, audiosocket(0)]))
        await host.ended(len(RATES))

    legs = {leg.rate: leg for leg in run(scenario).legs}
    for kind, rate in RATES.items():
        assert np.array_equal(legs[rate].samples, noise(rate, kind))
        assert (legs[rate].end, legs[rate].meta["call_id"], legs[rate].meta["leg"]) == ("finished", CALL_UUID, "caller")


def test_a_busy_port_loses_nothing():
    async def scenario(host, dial):
        writers = [(await dial(audiosocket_hello()))[1] for _ in range(20)]
        for _ in range(20):
            for writer in writers:
                writer.write(SPEECH)
            await asyncio.sleep(0.005)
        for writer in writers:
            writer.write(audiosocket(0))
        await host.ended(len(writers))

    assert {(leg.position, leg.end) for leg in run(scenario).legs} == {(3200, "finished")}


def test_audio_is_read_a_block_at_a_time_and_no_block_waits(monkeypatch):
    monkeypatch.setattr(connections, "TICK_S", 1000)  # So that nothing is read for having waited.

    async def scenario(host, dial):
        _, writer = await dial(audiosocket_hello() + SPEECH)
        await until(lambda: host.legs)
        for count in range(2, 51):
            writer.write(SPEECH)
            await asyncio.sleep(0.001)
            await until(lambda count=count: host.legs[0].position // 2000 == 160 * count // 2000, timeout_s=10)

    assert [block.size for block in run(scenario).legs[0].blocks] == [160, 1920, 1920, 2080, 1920]


@pytest.mark.parametrize(
    ("ending", "reason"), [("goodbye", "finished"), ("close", "finished"), ("reset", "finished"), ("", "shutdown")]
)
def test_part_of_a_block_is_heard_however_the_call_ends(ending, reason):
    async def scenario(host, dial):
        _, writer = await dial(audiosocket_hello() + SPEECH)
        await until(lambda: host.legs)
        writer.write(SPEECH + audiosocket(0) * (ending == "goodbye"))
        if ending == "reset":
            writer.get_extra_info("socket").setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        if ending in ("close", "reset"):
            writer.close()
        await host.ended(bool(ending))

    assert [(leg.position, leg.end) for leg in run(scenario).legs] == [(320, reason)]


def test_the_plain_kind_can_be_declared_another_codec():
    host, _ = converse([audiosocket_hello(), audiosocket(0x10, bytes(range(256)))], codec="ulaw")
    assert np.array_equal(host.legs[0].samples, mu_law(bytes(range(256))))


@pytest.mark.parametrize(
    ("fault", "cause"),
    [
        (b"GET / HTTP/1.1\r\n", "0x47 is no kind"),
        (audiosocket(0xFF, b"\x04"), "error 0x04"),
        (audiosocket_hello(), "second UUID"),
        (audiosocket(0x12, bytes(640)), "rate changed"),
    ],
)
def test_a_malformed_peer_ends_only_its_own_stream(fault, cause):
    async def scenario(host, dial):
        _, good = await dial(audiosocket_hello() + SPEECH)
        await until(lambda: host.legs)
        await hung_up((await dial(audiosocket_hello() + SPEECH + fault))[0])
        good.write(SPEECH)
        good.close()
        await host.ended(2)

    host = run(scenario)
    good, bad = host.legs
    assert (good.end, good.position, bad.end, host.counts) == ("finished", 320, "error", {"audiosocket_malformed": 1})
    assert cause in bad.warnings[0][1]


def test_a_quiet_call_is_sent_silence_and_a_trickle_does_not_keep_it_alive():
    async def scenario(host, dial):
        reader, writer = await dial(audiosocket_hello() + SPEECH)
        assert await reader.readexactly(323) == audiosocket(0x10, bytes(320))
        writer.write(b"\x10\xff\xfe")
        while host.legs[0].end is None:
            writer.write(b"\0")
            await asyncio.sleep(0.05)

    assert run(scenario, idle_after=0.5).legs[0].end == "idle"


def test_a_peer_that_never_begins_is_dropped(monkeypatch):
    monkeypatch.setattr(connections, "OPENING_S", 0.1)

    async def scenario(host, dial):
        await hung_up((await dial(b"\x01"))[0])

    assert run(scenario).counts == {"audiosocket_stalled": 1}


def test_refuses_strangers_and_calls_past_the_limit_until_there_is_room(caplog):
    async def scenario(host, dial):
        await hung_up((await dial(audiosocket_hello() + SPEECH, from_host="127.0.0.2"))[0])
        _, first = await dial(audiosocket_hello() + SPEECH)
        await hung_up((await dial(audiosocket_hello() + SPEECH))[0])
        first.close()
        await host.ended()
        await dial(audiosocket_hello() + SPEECH)
        await until(lambda: len(host.legs) == 2)

    host = run(scenario, allow=["127.0.0.1"], max_streams=1)
    assert host.counts == {"audiosocket_not_allowed": 1, "audiosocket_over_limit": 1}
    assert [leg.end for leg in host.legs] == ["finished", "shutdown"]
    assert "`max_streams` is 1" in caplog.text


def test_needs_an_allow_list_off_loopback_and_a_free_port():
    with pytest.raises(ConfigError, match="other machines can reach"):
        source_settings(type="audiosocket", listen="0.0.0.0:9092")

    async def twice(port):
        async with running(type="audiosocket", listen=port), running(type="audiosocket", listen=port):
            pass

    with pytest.raises(DaemonError, match="the port is in use"):
        asyncio.run(twice(free_port()))


def test_the_audio_does_not_depend_on_how_tcp_cuts_it():
    random = Random(1)
    for seed in range(100):
        audio = noise(2000, seed)
        messages = [audiosocket(0x10, piece) for piece in cut_at_random(audio.tobytes(), random)]
        messages.insert(random.randrange(len(messages)), audiosocket(0x03, b"#"))
        host, goes_on = converse(cut_at_random(b"".join([audiosocket_hello(), *messages, audiosocket(0)]), random))
        assert np.array_equal(host.legs[0].samples, audio)
        assert not goes_on


def test_damage_is_refused_or_heard_but_never_makes_audio_up():
    random, refusal_count = Random(2), 0
    for _ in range(300):
        data = damaged(audiosocket_hello() + audiosocket(0x10, bytes(8)) * 5, random)
        try:
            assert sum(2 * leg.position for leg in converse([data])[0].legs) < len(data)
        except EarwitnessError:
            refusal_count += 1
    assert 0 < refusal_count < 300
