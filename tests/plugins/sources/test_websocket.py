"""The WebSocket source, against stand-ins for Twilio, Asterisk, FreeSWITCH and jambonz."""

import asyncio
import base64
import json
import ssl
import subprocess
from random import Random

import numpy as np
import pytest
from websockets.asyncio.client import connect
from websockets.exceptions import ConnectionClosed, InvalidMessage, InvalidStatus
from websockets.frames import Frame, Opcode

from earwitness.errors import ConfigError, EarwitnessError
from earwitness_plugins.sources.common.refusals import Refusals
from earwitness_plugins.sources.websocket.source import MAX_MESSAGE_BYTES, WebSocketCall
from support.hosts import RecordingHost, running, source_settings, until
from support.peers import (
    TWILIO_STOP,
    cut_at_random,
    damaged,
    free_port,
    mu_law,
    noise,
    pieces,
    twilio_media,
    twilio_start,
    websocket_frame,
    websocket_request,
)
from support.programs import require

TOKEN = "0123456789abcdef"
CODED = bytes(range(160))
PCM = noise(1600)


def run(scenario, **keys):
    port = free_port()

    async def main():
        async with asyncio.timeout(60), running(type="websocket", listen=port, **keys) as host:
            host.outcome = await scenario(host, f"127.0.0.1:{port}")
        return host

    return asyncio.run(main())


async def send(url, messages, **options):
    """Gives the close frame that came back."""
    async with connect(url, proxy=None, **options) as socket:
        assert socket.subprotocol == options.get("subprotocols", [None])[0]
        try:
            for message in messages:
                await socket.send(message)
        except ConnectionClosed:
            pass
    return socket.protocol.close_rcvd


def call(messages, path="/", keys=(), **options):
    return run(lambda _, address: send(f"ws://{address}{path}", messages, **options), **dict(keys))


def open_call(host):
    return WebSocketCall(source_settings(type="websocket"), host, Refusals("websocket", host), ("127.0.0.1", 1), len)


def converse(chunks):
    host = RecordingHost()
    conversation = open_call(host)
    all(conversation.receive(chunk) for chunk in chunks)
    return host


def identity(leg):
    return leg.meta["call_id"], leg.meta["leg"], leg.claim, leg.rate, leg.end


def test_twilio_tracks_are_separate_legs_and_the_claim_is_the_callers():
    media = [twilio_media(CODED, 5), twilio_media(CODED[::-1], 0, "outbound"), twilio_media(CODED, 1020)]
    mark = json.dumps({"event": "mark", "mark": {"name": "x"}})
    caller, callee = call([*twilio_start(["outbound", "inbound"], claim="alice"), *media, mark, TWILIO_STOP]).legs
    assert identity(caller) == ("CA1", "caller", "alice", 8000, "finished")
    assert identity(callee) == ("CA1", "callee", None, 8000, "finished")
    assert np.array_equal(caller.samples, mu_law(CODED * 2))
    assert np.array_equal(callee.samples, mu_law(CODED[::-1]))
    assert (caller.skips, callee.skips) == ([(160, 8000)], [])


@pytest.mark.parametrize(
    ("start", "path"),
    [
        ("MEDIA_START connection_id:c channel:WebSocket/x channel_id:17.1 format:slin16 ptime:20", "/?claim=Zo%C3%AB"),
        (
            '{"event":"MEDIA_START","channel_id":"17.1","format":"slin16","channel_variables":{"claim":"Zoë"}}',
            "/",
        ),
        ("MEDIA_START connection_id:c channel_id:other format:slin16", "/media?claim=Zo%C3%AB&call_id=17.1"),
    ],
)
def test_hears_asterisk(start, path):
    first, *rest = pieces(PCM.tobytes(), 640)
    [leg] = call([start, first, "DTMF_END digit:5", *rest], path, subprotocols=["media"]).legs
    assert identity(leg) == ("17.1", "caller", "Zoë", 16000, "finished")
    assert np.array_equal(leg.samples, PCM)


def test_hears_asterisk_in_g711():
    [leg] = call(["MEDIA_START connection_id:c format:ulaw", CODED]).legs
    assert np.array_equal(leg.samples, mu_law(CODED))


@pytest.mark.parametrize(
    ("opening", "path"),
    [
        ([json.dumps({"callSid": "7", "sampleRate": 16000, "mixType": "stereo", "metadata": {"claim": 123}})], "/"),
        ([json.dumps({"uuid": "7", "rate": "16k", "mix": "stereo", "claim": "123"})], "/"),
        (["any text at all"], "/?call_id=7&rate=16000&mix=stereo&claim=123"),
        ([], "/?call_id=7&rate=16k&mix=stereo&claim=123"),
    ],
)
def test_hears_jambonz_and_freeswitch_in_stereo_however_it_is_cut(opening, path):
    fragmented, *rest = pieces(PCM.tobytes(), 333)
    caller, callee = call([*opening, pieces(fragmented, 50), *rest], path, subprotocols=["audio.jambonz.org"]).legs
    assert identity(caller) == ("7", "caller", "123", 16000, "finished")
    assert identity(callee) == ("7", "callee", None, 16000, "finished")
    assert np.array_equal(np.column_stack([caller.samples, callee.samples]).ravel(), PCM)


def test_unannounced_audio_is_in_the_configs_codec_and_a_callee_takes_no_claim():
    [leg] = call([PCM.tobytes()], "/?leg=callee&claim=alice", {"codec": "slin16"}).legs
    assert identity(leg)[1:] == ("callee", None, 16000, "finished")


@pytest.mark.parametrize(
    ("messages", "cause"),
    [
        (['{"mixType": "mixed"}', b"\0\0"], "mono or stereo"),
        (['{"sampleRate": 3}', b"\0\0"], "unknown codec"),
        (["MEDIA_START format:speex", b"\0\0"], "unknown codec"),
        (['{"claim": "\\ud800"}', b"\0\0"], "claim must be text"),
        (['{"call_id": "%s"}' % ("x" * 257), b"\0\0"], "256 characters"),
        (['{"a":' * 5000], "not valid JSON"),
        ([twilio_media(CODED, 0)], "before its start"),
        ([*twilio_start(), twilio_media(CODED, 0, "outbound")], "started track"),
        ([*twilio_start(), twilio_media(CODED, 10**400)], "ahead of the clock"),
        ([*twilio_start(), '{"event": "media", "media": {"payload": "#"}}'], "base64"),
    ],
)
def test_a_malformed_peer_is_told_why_and_ends_only_its_own_stream(messages, cause):
    async def scenario(host, address):
        async with connect(f"ws://{address}", proxy=None) as good, connect(f"ws://{address}", proxy=None) as bad:
            await good.send(PCM.tobytes())
            await until(lambda: host.legs)
            for message in messages:
                await bad.send(message)
            await bad.wait_closed()
            await good.send(PCM.tobytes())
        return bad.close_code, bad.close_reason

    host = run(scenario)
    assert host.outcome[0] == 1008
    assert cause in host.outcome[1]
    assert (host.legs[0].position, host.legs[0].end) == (2 * PCM.size, "finished")
    assert all(leg.end == "error" for leg in host.legs[1:])


def test_refuses_a_large_message():
    host = call([b"\0\0", bytes(MAX_MESSAGE_BYTES + 2)])
    assert (host.legs[0].position, host.legs[0].end, host.counts) == (1, "error", {"websocket_malformed": 1})


def test_answers_pings_but_they_keep_no_call_alive():
    async def scenario(host, address):
        async with connect(f"ws://{address}", proxy=None, ping_interval=0.05) as socket:
            await socket.send(PCM.tobytes())
            await (await socket.ping())
            await socket.wait_closed()

    assert run(scenario, idle_after=0.5).legs[0].end == "idle"


def twilio_signature(url, key=TOKEN):
    command = [require("openssl"), "dgst", "-sha1", "-hmac", key, "-binary"]
    return {"X-Twilio-Signature": base64.b64encode(subprocess.check_output(command, input=url.encode())).decode()}


def test_admits_only_a_right_token_or_twilio_signature():
    public = "wss://example.com:8443/tap"
    right = [
        ("/", {"Authorization": f"Bearer {TOKEN}"}),
        ("/", {"Authorization": "Basic " + base64.b64encode(f"pbx:{TOKEN}".encode()).decode()}),
        (f"/?token={TOKEN}", {}),
        ("/tap", twilio_signature(public, TOKEN[::-1])),
        ("/tap", twilio_signature("wss://example.com/tap", TOKEN[::-1])),
        ("/tap", twilio_signature(f"{public}/", TOKEN[::-1])),
    ]
    wrong = [
        ("/", {}),
        ("/?token=%C3%A9", {}),
        ("/", {"Authorization": f"Bearer {TOKEN}0"}),
        ("/", {"Authorization": "Basic a"}),
        ("/tap", twilio_signature(public, TOKEN)),
        ("/tap", twilio_signature("wss://example.com/other", TOKEN[::-1])),
    ]

    async def scenario(host, address):
        for path, headers in right:
            await send(f"ws://{address}{path}", [b"\0\0"], additional_headers=headers)
        for path, headers in wrong:
            with pytest.raises(InvalidStatus, match="403"):
                await send(f"ws://{address}{path}", [b"\0\0"], additional_headers=headers)

    host = run(scenario, token=TOKEN, twilio_auth_token=TOKEN[::-1], twilio_url=public)
    assert (len(host.legs), host.counts) == (len(right), {"websocket_unauthorised": len(wrong)})


@pytest.mark.parametrize(
    ("origin", "dialled", "is_heard"),
    [
        ("https://example.com", "127.0.0.1:8765", False),
        ("http://rebound.example:8765", "rebound.example:8765", False),
        ("http://127.0.0.1.example:8765", "127.0.0.1.example:8765", False),
        ("http://localhost:3000", "localhost:8765", False),
        ("http://127.0.0.1", "127.0.0.1:8765", False),
        ("null", "127.0.0.1:8765", False),
        ("chrome-extension://abc", "127.0.0.1:8765", False),
        ("http://[", "[", False),
        ("http://127.0.0.1", "127.0.0.1", True),  # libwebsockets, as in jambonz.
        ("127.0.0.1", "127.0.0.1", True),
        ("http://[::1]:8765", "[::1]:8765", True),
        ("http://localhost:8765", "localhost:8765", True),
        ("ws://tap.example:8765", "tap.example:8765", True),
    ],
)
def test_no_web_page_is_heard_without_a_credential(origin, dialled, is_heard):
    host = converse([websocket_request("/", f"Origin: {origin}", host=dialled) + websocket_frame(b"\0\0")])
    assert (len(host.legs), host.counts["websocket_unauthorised"]) == (is_heard, not is_heard)


def test_frames_are_read_as_the_library_writes_them():
    random = Random(3)
    for _ in range(30):
        payloads = [random.randbytes(random.choice([0, 2, 124, 126, 320, 65534, 65536])) for _ in range(6)]
        frames = []
        for payload in payloads:
            first, *rest = cut_at_random(payload, random) if payload and random.random() < 0.3 else [payload]
            frames += [Frame(Opcode.BINARY, first, fin=not rest), Frame(Opcode.PING, b"?")]
            frames += [Frame(Opcode.CONT, piece, fin=index == len(rest)) for index, piece in enumerate(rest, 1)]
        data = websocket_request() + b"".join(frame.serialize(mask=True) for frame in frames)
        [leg] = converse([*cut_at_random(data[:200], random), *cut_at_random(data[200:], random)]).legs
        assert leg.samples.tobytes() == b"".join(payloads)


@pytest.mark.parametrize(
    "frames",
    [
        Frame(Opcode.BINARY, b"\0\0").serialize(mask=False),
        Frame(Opcode.BINARY, b"\0\0", fin=False).serialize(mask=True) + websocket_frame(b"\0\0"),
        Frame(Opcode.CONT, b"\0\0").serialize(mask=True),
        b"\xc2" + websocket_frame(b"\0\0")[1:],
        b"\x82\xff" + b"\xff" * 8,
    ],
    ids=["no mask", "amid fragments", "a stray fragment", "a reserved bit", "a huge length"],
)
def test_a_frame_that_breaks_the_protocol_is_refused(frames):
    with pytest.raises(EarwitnessError, match="not valid WebSocket"):
        converse([websocket_request() + frames])


@pytest.mark.parametrize(
    "messages",
    [
        ["MEDIA_START format:slin", *[bytes(320)] * 100],
        ['{"mix": "stereo", "rate": "16k"}', *[bytes(1280)] * 100],
        ["MEDIA_START format:g722", *[bytes(160)] * 100],
        [*twilio_start(), *(twilio_media(CODED, 20 * index) for index in range(100))],
    ],
    ids=["mono", "stereo", "g722", "twilio"],
)
def test_waiting_for_the_bytes_wanted_delays_no_block_and_spares_most_reads(messages):
    eager, lazy = RecordingHost(), RecordingHost()
    calls, waiting = [open_call(host) for host in (eager, lazy)], b""
    for data in [websocket_request(), *map(websocket_frame, messages)]:
        calls[0].receive(data)
        if len(waiting := waiting + data) >= calls[1].bytes_wanted:
            calls[1].receive(waiting)
            waiting = b""
        assert len({tuple(leg.position + leg.samples_wanted for leg in host.legs) for host in (eager, lazy)}) == 1
    assert len(lazy.legs[0].blocks) <= 1 + 12  # For 8 blocks. Frame headers can bring a read forward.


def test_off_loopback_needs_a_credential_or_an_allow_list():
    assert source_settings(type="websocket", listen="0.0.0.0:8765", token=TOKEN)
    for keys, cause in [
        ({"listen": "0.0.0.0:8765"}, "other machines can reach"),
        ({"token": "hunter2"}, "16 characters"),
        ({"twilio_auth_token": TOKEN}, "go together"),
    ]:
        with pytest.raises(ConfigError, match=cause) as refusal:
            source_settings(type="websocket", **keys)
        assert "hunter2" not in str(refusal.value)


def test_tls(tmp_path):
    certificate, key = tmp_path / "certificate.pem", tmp_path / "key.pem"
    make = ["req", "-x509", "-nodes", "-newkey", "ed25519", "-subj", "/CN=tap", "-out", certificate, "-keyout", key]
    subprocess.run([require("openssl"), *make, "-addext", "subjectAltName=IP:127.0.0.1"], check=True)
    audio = noise(50_000)

    async def scenario(host, address):
        with pytest.raises((InvalidMessage, OSError)):
            await send(f"ws://{address}", [])
        messages = [audio[:100].tobytes(), audio[100:].tobytes()]
        await send(f"wss://{address}", messages, ssl=ssl.create_default_context(cafile=certificate))

    [leg] = run(scenario, certificate=certificate, private_key=key).legs
    assert np.array_equal(leg.samples, audio)
    with pytest.raises(ConfigError, match="unencrypted key"):
        run(scenario, certificate=certificate)


def test_the_audio_does_not_depend_on_how_tcp_cuts_it():
    random = Random(1)
    for _ in range(50):
        payloads = [random.randbytes(8 * random.randint(1, 40)) for _ in range(8)]
        messages = [*twilio_start(), *(twilio_media(payload, 0) for payload in payloads)]
        host = converse(cut_at_random(websocket_request() + b"".join(map(websocket_frame, messages)), random))
        assert np.array_equal(host.legs[0].samples, mu_law(b"".join(payloads)))


def test_damaged_messages_are_refused_or_give_meta_that_can_be_published():
    random, refusal_count = Random(2), 0
    jambonz = [json.dumps({"callSid": "7", "sampleRate": 16000, "mixType": "stereo"}), bytes(8)]
    for _ in range(400):
        messages = list(random.choice([[*twilio_start(claim="a"), twilio_media(b"abc", 20)], jambonz]))
        at = random.choice([at for at, message in enumerate(messages) if isinstance(message, str)])
        messages[at] = damaged(messages[at].encode(), random).decode(errors="ignore")
        try:
            for leg in converse([websocket_request(), *map(websocket_frame, messages)]).legs:
                assert 0 <= len(leg.meta["call_id"].encode()) <= 1024
                assert leg.rate >= 8000
        except EarwitnessError:
            refusal_count += 1
    assert 0 < refusal_count < 400
