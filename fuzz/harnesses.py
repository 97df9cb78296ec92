"""One harness for each parser that this project wrote. Each takes bytes, and raises only for a real fault.

A harness that takes several messages has them separated by `CUT`. The seeds are valid input to start from.
"""

import asyncio
import json
import tempfile
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

import msgpack

from earwitness.errors import EarwitnessError
from earwitness.inputs.spans import parse_spans
from earwitness.inputs.tables import read_table
from earwitness.inputs.vpa import HIGHEST_RATING, read_sheet
from earwitness_plugins.sources.audiosocket import AudioSocketCall
from earwitness_plugins.sources.common.refusals import Refusals
from earwitness_plugins.sources.push import PushedStreams
from earwitness_plugins.sources.siprec.agent import Agent, Flow
from earwitness_plugins.sources.siprec.message import Framer, parse_request
from earwitness_plugins.sources.siprec.metadata import Metadata
from earwitness_plugins.sources.siprec.sdp import answer_media, parse_offer
from earwitness_plugins.sources.websocket.source import WebSocketCall
from support import peers, rtp
from support.hosts import RecordingHost, source_settings
from support.joining import Twins

CUT = b"<cut>"
SENDER = ("127.0.0.1", 5060)
HARNESSES: dict[str, tuple[Callable[[bytes], None], list[bytes]]] = {}
SETTINGS = {kind: source_settings(type=kind) for kind in ("audiosocket", "websocket", "siprec", "push")}
_FRAGMENTS_PING_AND_GOODBYE = b"".join(bytes([first, 0x80, 0, 0, 0, 0]) for first in (0x02, 0x89, 0x80, 0x88))
_FOLDER = tempfile.TemporaryDirectory()
_LOOP = asyncio.new_event_loop()


def harness(*seeds):
    def register(function):
        HARNESSES[function.__name__] = function, [CUT.join(seed) for seed in seeds]
        return function

    return register


def check_publishable(host):
    for leg in host.legs:
        msgpack.packb([leg.rate, leg.meta, leg.claim, leg.warnings])


def converse(conversation, host, data):
    try:
        all(conversation.receive(chunk) and isinstance(conversation.bytes_wanted, int) for chunk in data.split(CUT))
    except EarwitnessError as error:
        conversation.end("error", str(error))
    else:
        conversation.end("finished")
    check_publishable(host)
    assert all(leg.end for leg in host.legs)


@harness(
    rtp.stream(bytes(60), 20, csrcs=1, extension=1, padding=3),
    rtp.stream(bytes(4000), 200),
    rtp.stream(bytes(40), 2, ticks=1, payload_type=118),
    *(rtp.stream(b"\xd8" * 990, 330, payload_type=number) for number in (3, 9, 11, 13, 18, 107)),
    *(rtp.stream(b"\xd8" * 6600, 330, ticks=ticks, payload_type=number) for number, ticks in ((3, 1600), (18, 2640))),
)
def rtp_datagrams(data):
    """Through a socket and the joiner, which must change nothing."""
    with Twins() as twins:
        for datagram in data.split(CUT) + [b""] * 3:
            twins.send(datagram)
            twins.tick(1 + len(datagram) % 2)
    check_publishable(twins.joined)


@harness([peers.audiosocket_hello(), peers.audiosocket(0x10, bytes(8)), peers.audiosocket(3, b"1") + bytes(3)])
def audiosocket(data):
    host = RecordingHost()
    converse(AudioSocketCall(SETTINGS["audiosocket"], host, SENDER, len), host, data)


@harness(
    *(
        [peers.websocket_request(path, header), peers.websocket_frame(b"\0\0"), _FRAGMENTS_PING_AND_GOODBYE]
        for path, header in [
            ("/?token=0123456789abcdef&rate=16k&mix=stereo&claim=a&leg=caller", "Origin: ws://127.0.0.1"),
            ("/", "Authorization: Basic YTowMTIzNDU2Nzg5YWJjZGVm"),
            ("/", "Origin: http://127.0.0.1"),
            ("/", "X-Twilio-Signature: abcd"),
        ]
    )
)
def websocket_opening(data):
    for settings in (SETTINGS["websocket"], _GUARDED):
        host = RecordingHost()
        converse(WebSocketCall(settings, host, Refusals("websocket", host), SENDER, len), host, data)


_GUARDED = source_settings(
    type="websocket", token="0123456789abcdef", twilio_auth_token="0123456789abcdef", twilio_url="wss://example.com"
)


@harness(
    [text.encode() for text in (*peers.twilio_start(claim="a"), peers.twilio_media(b"abc", 500), peers.TWILIO_STOP)],
    [b"MEDIA_START connection_id:c format:slin16", bytes(8), b"DTMF_END digit:1"],
    [
        json.dumps({"uuid": "c", "sampleRate": 8000, "mixType": "stereo", "metadata": {"claim": 1}}).encode(),
        bytes(8),
    ],
)
def websocket_messages(data):
    """A message that begins with a zero byte is sent as binary."""
    host = RecordingHost()
    messages = (each if each.startswith(b"\0") else each.decode(errors="ignore") for each in data.split(CUT))
    stream = peers.websocket_request() + b"".join(map(peers.websocket_frame, messages))
    converse(WebSocketCall(SETTINGS["websocket"], host, Refusals("websocket", host), SENDER, len), host, stream)


@harness(
    [peers.sip_request("OPTIONS"), peers.sip_request("CANCEL")],
    [
        peers.sip_request("INVITE", sdp=peers.sdp_offer(), metadata=peers.recording_metadata(), k="timer", x=90),
        peers.sip_request("ACK", to_tag="TAG"),
        peers.sip_request("UPDATE", 2, to_tag="TAG", sdp=peers.sdp_offer("audio 2 RTP/AVP 8", direction="inactive")),
        peers.sip_request("BYE", 3, to_tag="TAG"),
    ],
)
def sip(data):
    """As datagrams, with `TAG` standing for the server's tag, and then as a TCP stream."""

    async def serve():
        host, responses, tag = RecordingHost(), [], b"TAG"
        agent = Agent(SETTINGS["siprec"], host, Refusals("siprec", host))
        for datagram in data.split(CUT):
            try:
                request = parse_request(datagram.replace(b"TAG", tag))
            except EarwitnessError:
                continue
            if request:
                assert 0 < request.reply_port(SENDER[1]) < 1 << 16
                agent.receive(request, Flow("udp", SENDER, responses.append))
                agent.tick()
                tag = b"".join(responses[:1]).partition(b"\r\nCall-ID")[0].rpartition(b";tag=")[2]
        agent.close()

    _LOOP.run_until_complete(serve())
    with suppress(EarwitnessError):
        framer = Framer()
        in_pieces = [message for piece in data.split(CUT) for message in framer.push(piece)]
        assert in_pieces == Framer().push(b"".join(data.split(CUT)))


@harness([peers.sdp_offer("audio 2 RTP/AVP 0 96\na=rtpmap:96 L16/16000/2\na=fmtp:96 x", "video 4 RTP/AVP 31").encode()])
def sdp(data):
    with suppress(EarwitnessError):
        for media in parse_offer(data):
            answer = "\r\n".join(answer_media(media, 2 * bool(media.formats())))
            assert len(parse_offer(answer.encode())) == 1


@harness([peers.recording_metadata().encode(), peers.recording_metadata(mode="partial", bob="12").encode()])
def siprec_metadata(data):
    metadata = Metadata()
    for document in data.split(CUT):
        with suppress(EarwitnessError):
            metadata = metadata.updated(document)
    msgpack.packb([metadata.call_id, *([talker.aor, talker.name] for talker in metadata.talkers("1"))])


@harness(
    map(
        msgpack.packb,
        [
            {"op": "open", "v": 1, "rate": 8000, "claim": "a", "meta": {"call_id": "c", "n": 1}},
            {"op": "feed", "int16": bytes(4)},
            {"op": "feed", "float32": bytes(4)},
            {"op": "sync"},
            {"op": "close"},
        ],
    )
)
def push(data):
    host = RecordingHost()
    streams = PushedStreams(SETTINGS["push"], host)
    for message in data.split(CUT):
        streams.receive(b"client", message)
        msgpack.packb(streams.take_replies())
    check_publishable(host)


@harness([b'Title\n\nSpeaker;Path;x\r\n"a;b";c.wav;\n'], ["speaker\tpath\na\tb\n".encode("utf-16")])
def table(data):
    path = Path(_FOLDER.name, "table")
    path.write_bytes(data)
    with suppress(EarwitnessError):
        assert all(row["speaker"] and row["path"] for row in read_table(path, ["speaker", "path"]))


@harness(
    [b'"ooTextFile"\n"TextGrid"\n0 9 <exists> 2\n"TextTier" "p" 0 9 1 4 "x"\n"IntervalTier" "t" 0 9 1 1 2.5 "A"\n']
)
def textgrid(data):
    path = Path(_FOLDER.name, "a.TextGrid")
    path.write_bytes(data)
    with suppress(EarwitnessError):
        assert parse_spans(f"{path}:t")


@harness([b"Title\nspeaker,lips,close jaw,notes\na,1,0,x\nb,0,6,\n"], [b";a;b\nlip rounding;1;2,0\nnasal;0;3\n"])
def vpa_sheet(data):
    path = Path(_FOLDER.name, "sheet.csv")
    path.write_bytes(data)
    with suppress(EarwitnessError):
        assert all(0 <= rating <= HIGHEST_RATING for each in read_sheet(path).values() for rating in each.values())
