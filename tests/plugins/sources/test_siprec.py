"""The SIPREC source, with SIPp as the SBC, and with a stand-in for what SIPp cannot be made to do."""

import asyncio
import re
import socket
import subprocess
from pathlib import Path

import numpy as np
import pytest

from earwitness_plugins.sources.siprec import source as siprec
from support import rtp
from support.hosts import running, until
from support.peers import free_port, mu_law, recording_metadata, sdp_offer, sip_request
from support.programs import require

AUDIO = bytes(range(160)) * 20


class Sbc:
    def __init__(self, port, from_host="127.0.0.1"):
        self.socket, self.server = socket.socket(type=socket.SOCK_DGRAM), ("127.0.0.1", port)
        self.socket.bind((from_host, 0))
        self.socket.setblocking(False)
        self.cseq, self.tag, self.ports, self.sequence = 0, None, [], 0

    async def response(self):
        return (await asyncio.get_running_loop().sock_recv(self.socket, 65535)).decode()

    async def ask(self, method, acknowledge=True, **fields):
        self.cseq += 1
        self.last = sip_request(method, self.cseq, to_tag=self.tag, **fields)
        self.socket.sendto(self.last, self.server)
        while f"CSeq: {self.cseq} " not in (response := await self.response()):
            pass
        if method == "INVITE" and response.startswith("SIP/2.0 200"):
            self.tag = re.search(r"To: .*;tag=(\w+)", response)[1]
            self.ports = [int(port) for port in re.findall(r"m=\w+ (\d+)", response)]
            if acknowledge:
                self.socket.sendto(sip_request("ACK", self.cseq, to_tag=self.tag), self.server)
        return response

    async def invite(self, **fields):
        return await self.ask("INVITE", **{"sdp": sdp_offer(), "metadata": recording_metadata()} | fields)

    async def talk(self, *audio, from_host="127.0.0.1", **fields):
        """From a new port each time. Returns once the source has read it."""
        for port, coded in zip(self.ports, audio or [AUDIO, AUDIO[::-1]], strict=False):
            with socket.socket(type=socket.SOCK_DGRAM) as sender:
                sender.bind((from_host, 0))
                for packet in rtp.stream(coded, sequence=self.sequence, timestamp=160 * self.sequence, **fields):
                    sender.sendto(packet, ("127.0.0.1", port))
            await self.ask("OPTIONS")
        self.sequence += 20


def run(scenario, **keys):
    port = free_port()

    async def main():
        sbc = Sbc(port)
        with sbc.socket:
            async with asyncio.timeout(60), running(type="siprec", listen=port, **keys) as host:
                await scenario(host, sbc)
        return host

    return asyncio.run(main())


def who(host):
    return [(leg.meta["leg"], leg.meta.get("name"), leg.claim, leg.end) for leg in host.legs]


@pytest.mark.parametrize("transport", ["u1", "t1"])
def test_records_a_call_from_sipp(tmp_path, transport):
    (tmp_path / "audio.ulaw").write_bytes(AUDIO)

    async def scenario(host, sbc):
        addresses = [f"127.0.0.1:{sbc.server[1]}", "-i", "127.0.0.1", "-mi", "127.0.0.1", "-ci", "127.0.0.1"]
        ports = ["-p", str(free_port()), "-mp", str(free_port() - 2), "-cp", str(free_port())]
        call = ["-sf", Path(__file__).with_name("siprec_call.xml"), "-key", "metadata", recording_metadata()]
        command = [require("sipp"), *addresses, *ports, *call, "-t", transport, "-m", "1", "-nostdin", "-timeout", "30"]
        done = await asyncio.to_thread(subprocess.run, command, cwd=tmp_path, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr

    host = run(scenario)
    [leg] = host.legs
    assert who(host) == [("caller", "Alice", "alice", "finished")]
    assert (leg.meta["call_id"], leg.meta["participant"]) == ("call-1", "sip:alice@example.com")
    assert np.array_equal(leg.samples, mu_law(AUDIO))
    assert len(leg.restarts) == 1


@pytest.mark.parametrize(
    ("metadata", "keys", "expected"),
    [
        (recording_metadata(), {}, [("caller", "Alice"), ("callee", "Agent")]),
        (recording_metadata(alice="2", agent="1"), {}, [("callee", "Agent"), ("caller", "Alice")]),
        (recording_metadata(), {"caller": "last"}, [("callee", "Alice"), ("caller", "Agent")]),
        (recording_metadata(alice="", agent="1"), {}, [("callee", "Agent"), ("caller", None)]),
        (None, {}, [("caller", None), ("callee", None)]),
    ],
)
def test_each_leg_has_its_own_audio_and_participant(metadata, keys, expected):
    async def scenario(host, sbc):
        await sbc.invite(metadata=metadata, X_Earwitness_Claim="alice")
        await sbc.talk()
        assert "200 OK" in await sbc.ask("BYE")
        assert "481" in await sbc.ask("BYE")

    host = run(scenario, **keys)
    assert who(host) == [(role, name, "alice" if role == "caller" else None, "finished") for role, name in expected]
    assert {leg.meta["call_id"] for leg in host.legs} == {"call-1" if metadata else "rec-1"}
    assert np.array_equal(host.legs[0].samples, mu_law(AUDIO))
    assert np.array_equal(host.legs[1].samples, mu_law(AUDIO[::-1]))


def test_a_reinvite_keeps_ports_and_streams_through_hold_a_new_sender_and_a_new_codec():
    async def scenario(host, sbc):
        first = await sbc.invite()
        ports = sbc.ports
        await sbc.talk()
        assert (await sbc.ask("INVITE")).partition("v=0")[2] == first.partition("v=0")[2]
        held = await sbc.ask("INVITE", sdp=sdp_offer(direction="inactive"))
        assert (held.count("a=inactive"), re.search(r"o=\S+ \d+ (\d+)", held)[1]) == (2, "2")
        await sbc.ask("INVITE", sdp=sdp_offer("audio 7000 RTP/AVP 96\na=rtpmap:96 PCMU/8000", "audio 0 RTP/AVP 0"))
        assert sbc.ports == [ports[0], 0]
        await sbc.talk(AUDIO, payload_type=96)

    caller, callee = run(scenario).legs
    assert np.array_equal(caller.samples, mu_law(AUDIO * 2))
    assert (caller.restarts, caller.end, callee.end) == ([len(AUDIO)], "shutdown", "finished")


def test_a_busy_server_loses_nothing():
    async def scenario(host, sbc):
        await sbc.invite(sdp=sdp_offer(*["audio 6000 RTP/AVP 0"] * 16), metadata=None)
        for _ in range(2):
            await sbc.talk(*[AUDIO] * 16)
        await sbc.ask("BYE")

    assert [leg.position for leg in run(scenario).legs] == [2 * len(AUDIO)] * 16


def test_a_transfer_begins_a_new_stream_and_the_next_call_inherits_no_claim():
    async def scenario(host, sbc):
        await sbc.invite(X_Earwitness_Claim="alice")
        await sbc.talk()
        await sbc.ask("UPDATE", metadata=recording_metadata(mode="partial", alice="", mallory="1"))
        await sbc.talk()
        await sbc.ask("UPDATE", metadata=recording_metadata("call-2", bob="1", agent="2"))
        await sbc.talk()
        await sbc.ask("UPDATE", metadata=recording_metadata("call-2", bob="1", carol="1", agent="2"))
        await sbc.talk()

    host = run(scenario)
    assert who(host) == [
        ("caller", "Alice", "alice", "finished"),
        ("callee", "Agent", None, "finished"),
        ("caller", "Mallory", "alice", "finished"),
        ("caller", "Bob", None, "finished"),
        ("callee", "Agent", None, "shutdown"),
    ]
    assert [leg.position // len(AUDIO) for leg in host.legs] == [1, 2, 1, 1, 2]


def test_retransmissions_get_the_same_answer_and_an_unacknowledged_call_ends(monkeypatch):
    monkeypatch.setattr(siprec, "TICK_S", 0.02)

    async def scenario(host, sbc):
        answer = await sbc.invite(acknowledge=False)
        sbc.socket.sendto(sbc.last, sbc.server)
        assert [await sbc.response() for _ in range(11)] == [answer] * 11  # One asked for, and ten by the timer.
        await until(lambda: host.counts["siprec_stalled"])
        assert "481" in await sbc.ask("BYE")

    run(scenario, max_streams=2)


def test_an_acknowledged_call_is_not_answered_again_and_ends_when_idle():
    async def scenario(host, sbc):
        await sbc.invite()
        await sbc.talk()
        await host.ended(2)
        with pytest.raises(BlockingIOError):
            sbc.socket.recv(1)

    assert [leg.end for leg in run(scenario, idle_after=1.5).legs] == ["idle", "idle"]


@pytest.mark.parametrize(
    ("fields", "status"),
    [
        ({"Require": None}, "421"),
        ({"Require": "siprec, 100rel"}, "420"),
        ({"Contact": "<sip:phone@127.0.0.1>"}, "403"),
        ({"sdp": None}, "488"),
        ({"sdp": sdp_offer("audio 6000 RTP/SAVP 0", "audio 6002 RTP/AVP 4")}, "488"),
        ({"sdp": sdp_offer("audio 6000 RTP/AVP 0"), "metadata": recording_metadata(alice="1", agent="1")}, "488"),
        ({"sdp": "m=audio"}, "400"),
        ({"metadata": "<recording>"}, "400"),
        ({"X_Earwitness_Claim": "x" * 257}, "400"),
        ({"sdp": sdp_offer(*["audio 6000 RTP/AVP 0"] * 3)}, "503"),
    ],
)
def test_a_refusal_says_why_and_holds_no_port(fields, status):
    async def scenario(host, sbc):
        refusal = await sbc.invite(**fields)
        assert refusal.startswith(f"SIP/2.0 {status}")
        assert "Warning: 399" in refusal
        assert "200 OK" in await sbc.invite()

    run(scenario, max_streams=2)


def test_a_bad_request_leaves_its_session_as_it_was():
    async def scenario(host, sbc):
        answer = await sbc.invite(Supported="timer", Session_Expires="1800")
        assert "Session-Expires: 1800;refresher=uac" in answer
        sbc.socket.sendto(b"\x80junk", sbc.server)
        assert "400" in await sbc.ask("INVITE", sdp=sdp_offer("audio 0 RTP/AVP 0"), metadata="<")
        assert "405" in await sbc.ask("INFO")
        sbc.cseq = 0
        assert "500" in await sbc.ask("BYE")
        sbc.cseq = 10
        await sbc.talk()

    assert [leg.end for leg in run(scenario).legs] == ["shutdown", "shutdown"]


def test_strangers_reach_neither_sip_nor_rtp():
    async def scenario(host, sbc):
        with Sbc(sbc.server[1], "127.0.0.2").socket as stranger:
            stranger.sendto(sip_request("INVITE", sdp=sdp_offer()), sbc.server)
        await sbc.invite()
        await sbc.talk(AUDIO, from_host="127.0.0.2")

    host = run(scenario, allow=["127.0.0.1"])
    assert (host.legs, host.counts) == ([], {"siprec_not_allowed": 1, "rtp_not_allowed": 20})


def test_advertises_the_address_that_it_is_given():
    async def scenario(host, sbc):
        answer = await sbc.invite()
        assert "c=IN IP4 127.0.0.9" in answer
        assert "<sip:earwitness@127.0.0.9:" in answer

    run(scenario, advertise="127.0.0.9")
