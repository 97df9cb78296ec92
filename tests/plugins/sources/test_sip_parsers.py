"""SIP, SDP and recording metadata: seeded properties, and the forms that SBCs really send."""

from email import message_from_bytes
from random import Random

import pytest

from earwitness.errors import StreamError
from earwitness_plugins.sources.siprec.message import MAX_MESSAGE_BYTES, Framer, parse_request, write_response
from earwitness_plugins.sources.siprec.metadata import Metadata, Participant
from earwitness_plugins.sources.siprec.sdp import answer_media, parse_offer
from support.peers import cut_at_random, damaged, recording_metadata, sdp_offer, sip_request

INVITE = sip_request("INVITE", sdp=sdp_offer(), metadata=recording_metadata())
COMPACT = {"Via": "v", "From": "f", "To": "t", "Call-ID": "i", "Content-Type": "c", "Content-Length": "l"}


def test_spelling_order_and_folding_of_headers_change_nothing():
    random = Random(1)
    head, _, body = INVITE.partition(b"\r\n\r\n")
    first, *headers = head.decode().split("\r\n")
    for _ in range(100):
        newline, lines = random.choice(["\r\n", "\n"]), [first]
        for name, value in (header.split(": ", 1) for header in random.sample(headers, len(headers))):
            spelling = random.choice([name.upper(), name.lower(), COMPACT.get(name, name)])
            lines.append(spelling + random.choice([":", " :  ", f":{newline}\t"]) + value)
        assert parse_request(newline.join([*lines, "", ""]).encode() + body + b"spare") == parse_request(INVITE)


def test_parts_agree_with_the_email_package():
    random = Random(2)
    for _ in range(100):
        texts = ["x" + "".join(random.choices(["a", "-", "--cu", "\r\n", " "], k=30)) for _ in range(2)]
        request = sip_request("INVITE", sdp=texts[0], metadata=texts[1])
        parts = message_from_bytes(request.partition(b"\r\n")[2]).get_payload()
        assert parse_request(request).parts() == {p.get_content_type(): p.get_payload(decode=True) for p in parts}


def test_messages_do_not_depend_on_how_tcp_cuts_them():
    random = Random(3)
    for _ in range(100):
        messages, framer = random.choices([INVITE, sip_request("BYE")], k=4), Framer()
        stream = b"".join(b"\r\n" * random.randrange(3) + message for message in messages)
        assert [found for piece in cut_at_random(stream, random) for found in framer.push(piece)] == messages


@pytest.mark.parametrize("data", [b"A" * (MAX_MESSAGE_BYTES + 1), sip_request("BYE", Content_Length=10**8)], ids=len)
def test_a_large_message_is_refused_before_it_has_come(data):
    with pytest.raises(StreamError, match="over 65535 bytes"):
        Framer().push(data)


@pytest.mark.parametrize(
    ("via", "port"), [("sbc:5070;branch=1", 5070), ("sbc;branch=1", 5060), ("[::1]:5070", 5070), ("sbc:5070;rport", 99)]
)
def test_a_response_goes_to_the_port_that_via_asks_for(via, port):
    request = parse_request(sip_request("BYE", Via=f"SIP/2.0/UDP {via}, SIP/2.0/UDP proxy:1;rport"))
    assert request.reply_port(99) == port
    expected = f"Via: SIP/2.0/UDP {via.replace('rport', 'rport=99')};received=127.0.0.1, SIP/2.0/UDP proxy:1;rport\r\n"
    assert expected.encode() in write_response(request, ("127.0.0.1", 99), "200 OK", "tag")


def test_an_answer_has_every_line_and_only_offered_formats_that_can_be_decoded():
    random = Random(4)
    names = {"0": "", "8": "", "4": "", "18": "", "96": "opus/48000/2", "97": "AMR/8000", "101": "telephone-event/8000"}
    for _ in range(200):
        kind, offered = random.choice(["audio", "audio", "video"]), random.sample(list(names), random.randint(1, 4))
        maps = "".join(f"\na=rtpmap:{number} {names[number]}" for number in offered if names[number])
        [media] = parse_offer(sdp_offer(f"{kind} 6000 RTP/AVP {' '.join(offered)}{maps}").encode())
        is_usable = kind == "audio" and bool({"0", "8", "18", "96"} & set(offered))
        assert bool(media.formats()) == is_usable
        [answer] = parse_offer("\n".join(answer_media(media, 5000 * is_usable)).encode())
        assert (answer.kind, answer.label, answer.formats()) == (kind, "1", media.formats())
        if is_usable:
            assert answer.direction == "recvonly"
            assert answer.payload_types == [number for number in offered if number not in ("4", "97")]


def test_metadata_names_the_sender_of_each_stream_whether_it_comes_whole_or_in_parts():
    random = Random(5)
    for _ in range(100):
        sent = {name: random.choice(["", "1", "2", "12"]) for name in random.sample("abcde", 3)}
        whole, in_parts = Metadata().updated(recording_metadata(**sent).encode()), Metadata()
        for name, labels in sent.items():
            in_parts = in_parts.updated(recording_metadata(mode="partial", **{name: labels}).encode())
        assert in_parts == whole
        for label in "12":
            assert [each.name for each in whole.talkers(label)] == [n.title() for n in sent if label in sent[n]]


def test_reads_the_draft_format_and_a_departure():
    draft = b"""<recording xmlns="urn:ietf:params:xml:ns:recording" xmlns:x="urn:example:extension">
        <participant id="p"><aor>sip:5@pbx</aor><name>Five</name><send>s</send>
        <extensiondata><x:callingParty>true</x:callingParty></extensiondata></participant>
        <stream id="s"><label>77</label></stream></recording>"""
    departure = b"""<recording><datamode>partial</datamode><participantsessionassoc participant_id="p">
        <disassociate-time>2026-01-01T00:00:00Z</disassociate-time></participantsessionassoc></recording>"""
    metadata = Metadata().updated(draft)
    assert metadata.talkers("77") == [Participant("sip:5@pbx", "Five", is_calling=True)]
    assert metadata.updated(departure).talkers("77") == []


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16-le"])
def test_refuses_entities(encoding):
    with pytest.raises(StreamError, match="no DOCTYPE"):
        Metadata().updated('<!DOCTYPE r [<!ENTITY a "b">]><r>&a;</r>'.encode(encoding))


def test_damage_is_refused_or_gets_a_well_formed_response():
    random, refusal_count = Random(6), 0
    for _ in range(1000):
        try:
            request = parse_request(damaged(INVITE, random))
            parts = request.parts()
            Metadata().updated(parts.get("application/rs-metadata+xml", b"<r/>"))
            offer = parse_offer(parts.get("application/sdp", b""))
            lines = [line for media in offer for line in answer_media(media, 2)]
        except StreamError:
            refusal_count += 1
            continue
        response = write_response(request, ("127.0.0.1", 1), "200 OK", "tag", sdp="\r\n".join(lines))
        assert Framer().push(response) == [response]
    assert 0 < refusal_count < 1000
