"""Stand-ins for Asterisk, FreeSWITCH, jambonz, Twilio and an SBC, written from their documentation."""

import base64
import json
import socket
import struct
import uuid

import numpy as np

CALL_UUID = "40325ec2-5efd-4bd3-805f-53576e581d13"


def free_port():
    """A loopback port that is free for both TCP and UDP."""
    while True:
        with socket.socket() as tcp, socket.socket(type=socket.SOCK_DGRAM) as udp:
            tcp.bind(("127.0.0.1", 0))
            try:
                udp.bind(tcp.getsockname())
            except OSError:
                continue
            return tcp.getsockname()[1]


def noise(sample_count, seed=0):
    return np.random.default_rng(seed).integers(-32768, 32768, sample_count).astype("<i2")


def pieces(data, size):
    return [data[first : first + size] for first in range(0, len(data), size)]


def cut_at_random(data, random):
    cuts = sorted(random.randrange(len(data) + 1) for _ in range(random.randrange(40)))
    return [data[first:last] for first, last in zip([0, *cuts], [*cuts, len(data)], strict=True) if last > first]


def damaged(data, random):
    """With a few bytes changed, dropped or repeated."""
    data = bytearray(data)
    for _ in range(random.randint(1, 4)):
        at, span = random.randrange(len(data) + 1), random.randint(1, 12)
        data[at : at + span] = random.choice([b"", random.randbytes(span), data[at : at + span] * 2, b"9" * span])
    return bytes(data)


def mu_law(coded):
    """G.711's expansion, from the standard."""
    code = ~np.frombuffer(coded, np.uint8).astype(int)
    magnitude = (((code & 15) << 3) + 132 << (code >> 4 & 7)) - 132
    return np.where(code & 128, -magnitude, magnitude)


def audiosocket(kind, payload=b""):
    return struct.pack("!BH", kind, len(payload)) + payload


def audiosocket_hello(call_uuid=CALL_UUID):
    return audiosocket(0x01, uuid.UUID(call_uuid).bytes)


def websocket_request(path="/", *headers, host="127.0.0.1"):
    lines = [f"GET {path} HTTP/1.1", f"Host: {host}", "Upgrade: websocket", "Connection: Upgrade", *headers]
    key = base64.b64encode(bytes(16)).decode()
    return "\r\n".join([*lines, f"Sec-WebSocket-Key: {key}", "Sec-WebSocket-Version: 13", "", ""]).encode()


def websocket_frame(message):
    """A whole text or binary message, under a mask of zeros."""
    opcode, data = (1, message.encode()) if isinstance(message, str) else (2, message)
    length = bytes([0x80 | len(data)]) if len(data) < 126 else struct.pack("!BH", 0x80 | 126, len(data))
    return bytes([0x80 | opcode]) + length + bytes(4) + data


def twilio_start(tracks=("inbound",), call_sid="CA1", **parameters):
    form = {"encoding": "audio/x-mulaw", "sampleRate": 8000, "channels": 1}
    start = {"accountSid": "AC1", "streamSid": "MZ1", "callSid": call_sid, "tracks": tracks, "mediaFormat": form}
    return [
        json.dumps({"event": "connected", "protocol": "Call", "version": "1.0.0"}),
        json.dumps({"event": "start", "sequenceNumber": "1", "start": start | {"customParameters": parameters}}),
    ]


def twilio_media(payload, at_ms, track="inbound"):
    media = {"track": track, "chunk": "1", "timestamp": str(at_ms), "payload": base64.b64encode(payload).decode()}
    return json.dumps({"event": "media", "sequenceNumber": "2", "media": media, "streamSid": "MZ1"})


TWILIO_STOP = json.dumps({"event": "stop", "stop": {"accountSid": "AC1", "callSid": "CA1"}, "streamSid": "MZ1"})


def sdp_offer(*media, direction="sendonly"):
    """Each of `media` is what follows `m=`, with any attribute lines. They are labelled from 1."""
    lines = ["v=0", "o=sbc 1 1 IN IP4 127.0.0.1", "s=-", "c=IN IP4 127.0.0.1", "t=0 0"]
    for number, description in enumerate(media or ["audio 6000 RTP/AVP 0", "audio 6002 RTP/AVP 0"], 1):
        lines += [*f"m={description}".splitlines(), f"a={direction}", f"a=label:{number}"]
    return "\r\n".join([*lines, ""])


def recording_metadata(session="call-1", mode="complete", **labels_sent):
    """Each keyword is a participant, with the labels of the streams that they send."""
    labels_sent = labels_sent or {"alice": "1", "agent": "2"}
    elements = [f"<datamode>{mode}</datamode>"]
    elements += [f'<session session_id="s"><sipSessionID>{session}; remote=0</sipSessionID></session>']
    elements += [f'<stream stream_id="s{n}" session_id="s"><label>{n}</label></stream>' for n in "12"]
    for name, labels in labels_sent.items():
        uses = "".join(f"<send>s{n}</send>" if n in labels else f"<recv>s{n}</recv>" for n in "12")
        elements += [
            f'<participant participant_id="{name}"><nameID aor="sip:{name}@example.com">'
            f'<name xml:lang="en">{name.title()}</name></nameID></participant>',
            f'<participantstreamassoc participant_id="{name}">{uses}</participantstreamassoc>',
        ]
    root = '<recording xmlns="urn:ietf:params:xml:ns:recording:1">'
    return "\r\n".join(['<?xml version="1.0" encoding="UTF-8"?>', root, *elements, "</recording>"])


def sip_request(method, cseq=1, *, sdp=None, metadata=None, to_tag=None, call_id="rec-1", **headers):
    """A keyword sets a header, and None leaves a usual one out."""
    parts = {kind: text for kind, text in (("application/sdp", sdp), ("application/rs-metadata+xml", metadata)) if text}
    content_type, body = next(iter(parts.items()), (None, ""))
    if len(parts) > 1:
        content_type = 'multipart/mixed;boundary="cut"'
        body = "".join(f"--cut\r\nContent-Type: {kind}\r\n\r\n{text}\r\n" for kind, text in parts.items()) + "--cut--"
    usual = {
        "Via": f"SIP/2.0/UDP 127.0.0.1:5060;rport;branch=z9hG4bK{cseq}",
        "From": "<sip:sbc@127.0.0.1>;tag=sbc",
        "To": "<sip:recorder@127.0.0.1>" + (f";tag={to_tag}" if to_tag else ""),
        "Call_ID": call_id,
        "CSeq": f"{cseq} {method}",
        "Contact": "<sip:sbc@127.0.0.1>;+sip.src",
        "Require": "siprec",
        "Content_Type": content_type,
        "Content_Length": len(body.encode()),
    }
    lines = [f"{name.replace('_', '-')}: {value}" for name, value in (usual | headers).items() if value is not None]
    return "\r\n".join([f"{method} sip:recorder@127.0.0.1 SIP/2.0", *lines, "", body]).encode()
