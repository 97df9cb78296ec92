import json
import signal
import socket
import stat
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import msgpack
import pytest

from earwitness import Client
from earwitness.errors import DaemonError
from support import peers
from support.brokers import eventually
from support.daemon import one_line_error, run, serving
from support.programs import free_udp_port, null_sink, send_rtp
from support.rtp import stream as rtp_packets
from support.speech import OWNER, STRANGER, samples, write_wav


def rtp(port, **keys):
    """A call that has been sent stays open, however long a busy machine takes over the next step."""
    return [{"type": "rtp", "listen": f"127.0.0.1:{port}", "idle_after": 300, "forget_after": 300, **keys}]


def test_two_calls_on_one_port_get_their_own_verdicts_and_sigterm_ends_both(verifier):
    port = free_udp_port()
    with serving({"WATCHDOG_USEC": "300000"}, sources=rtp(port, claim="owner")) as daemon, ThreadPoolExecutor() as pool:
        with socket.socket(type=socket.SOCK_DGRAM) as junk:
            junk.sendto(b"not RTP at all", ("127.0.0.1", port))
        for call in [pool.submit(send_rtp, clip, port, speed=10, ssrc=n) for n, clip in ((1, OWNER), (2, STRANGER))]:
            call.result()
        assert sum(n for name, n in daemon.ask("status")["result"]["counters"].items() if "junk" in name) == 1
        assert daemon.systemd.recv(100) == b"WATCHDOG=1"
        assert {stat.S_IMODE((daemon.folder / name).stat().st_mode) for name in ("events", "control")} == {0o600}
        daemon.process.send_signal(signal.SIGTERM)
        ends = [daemon.until("end", reason="shutdown") for _ in range(2)]
        assert daemon.process.wait(30) == 0

    ssrc = {event["stream"]: event["meta"]["ssrc"] for event in daemon.seen if event["type"] == "start"}
    assert {ssrc[end["stream"]]: end["state"] for end in ends} == {1: "accepted", 2: "rejected"}
    for stream in ssrc:
        numbers = [event["seq"] for event in daemon.seen if (event["type"], event["stream"]) == ("score", stream)]
        assert numbers == list(range(len(numbers)))


@pytest.mark.parametrize("workers", [1, 2])
def test_sigterm_within_a_block_loses_no_audio_and_no_event(workers, tmp_path):
    ports, record = {kind: peers.free_port() for kind in ("rtp", "audiosocket", "websocket")}, tmp_path / "events.jsonl"
    messages = {  # 33 of 20 ms each.
        "rtp": rtp_packets(b"\xff" * 160 * 33),
        "audiosocket": [peers.audiosocket(0x10, bytes(320))] * 33,
        "websocket": [peers.websocket_frame(bytes(320))] * 33,
    }
    greetings = {"rtp": b"", "audiosocket": peers.audiosocket_hello(), "websocket": peers.websocket_request()}
    sources = [{"type": kind, "listen": port} for kind, port in ports.items()]
    sinks = [{"type": "jsonl", "path": record}]
    with serving(sources=sources, sinks=sinks, workers=workers) as daemon, ExitStack() as stack:
        lines = {}
        for kind, port in ports.items():
            line = socket.socket(type=socket.SOCK_DGRAM if kind == "rtp" else socket.SOCK_STREAM)
            lines[kind] = stack.enter_context(line)
            if kind != "rtp":
                line.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
            line.connect(("127.0.0.1", port))
            for message in [greetings[kind], *messages[kind][:-1]]:
                line.send(message)
            daemon.until("score", t=0.5)
        for kind, line in lines.items():
            line.send(messages[kind][-1])
        daemon.process.send_signal(signal.SIGTERM)
        assert [daemon.until("end", reason="shutdown")["t"] for _ in lines] == [0.66] * 3
        assert daemon.process.wait(30) == 0
    recorded = [json.loads(line) for line in record.read_text().splitlines()]
    assert recorded == [event for event in daemon.seen if event["type"] != "heartbeat"]


def test_claims_come_early_or_late_and_follow_the_store(verifier):
    port, sender_port = free_udp_port(), free_udp_port()
    with serving(sources=rtp(port)) as daemon, Client.from_config(daemon.config) as client:
        assert client.claim("owner", sender=f"127.0.0.1:{sender_port}")["stream"] is None
        send_rtp(OWNER, port, speed=20, from_port=sender_port)
        first = daemon.until("decision", speaker="owner", state="accepted")["stream"]

        send_rtp(STRANGER, port, speed=20)
        second = daemon.until("start")["stream"]
        with pytest.raises(DaemonError, match="unknown speaker 'stranger'"):
            client.claim("stranger", second)
        verifier.enrol("stranger", [STRANGER])
        assert client.claim("stranger", second)["llr"] > 3  # The state depends on how long ago its audio stopped.
        assert [speaker["name"] for speaker in client.speakers()] == ["owner", "stranger"]

        verifier.remove("stranger")
        daemon.until("warning", stream=second, code="unknown_speaker")
        assert (client.state(second)["llr"], client.state(second)["reason"]) == (None, "unknown_speaker")
        assert [stream["stream"] for stream in client.streams()] == [first, second]


def test_a_stalled_call_is_no_longer_accepted_and_then_ends(verifier):
    port = free_udp_port()
    with serving(sources=rtp(port, claim="owner", forget_after=1, idle_after=3)) as daemon:
        send_rtp(OWNER, port, speed=20)
        daemon.until("decision", state="accepted")
        daemon.until("decision", state="undecided", reason="talker_gone")
        assert daemon.until("end", reason="idle")["state"] == "undecided"


def test_a_speaker_is_enrolled_from_a_call_and_a_watchlist_made_meanwhile_is_searched(verifier, tmp_path):
    port, sender_port = free_udp_port(), free_udp_port()
    with serving(sources=rtp(port, watchlists=["known"])) as daemon, Client.from_config(daemon.config) as client:
        greeting = write_wav(tmp_path / "a.wav", samples(STRANGER, seconds=1))
        send_rtp(greeting, port, speed=20, from_port=sender_port)
        # Speech gathered from the greeting would be refused at the next sender's new SSRC.
        stream = daemon.until("score", t=1.0)["stream"]
        client.enrol("stranger", stream)
        send_rtp(STRANGER, port, speed=20, from_port=sender_port)
        eventually(lambda: verifier.store.find("stranger"))
        send_rtp(greeting, port, from_port=sender_port)  # The call goes on, however long the storing took.
        daemon.until("enrolment", outcome="stored")
        assert client.watchlist("add", "known", ["owner", "stranger"]) == {"known": ["owner", "stranger"]}
        assert list(client.watch(["known"], stream)["matches"]) == ["known"]
        send_rtp(OWNER, port, speed=20)
        assert daemon.until("match", speaker="owner")["stream"] != stream


def test_bad_requests_and_rivals_are_refused_and_the_daemon_goes_on():
    port = free_udp_port()
    with serving(sources=rtp(port)) as daemon:
        for packed in (b"", b"\xc1", msgpack.packb([1]), msgpack.packb({1: 2}), b"\x91" * 5000):
            assert "msgpack map" in daemon.send(packed)["error"]
        assert "version" in daemon.ask("status", v=2)["error"]
        assert "the ops are" in daemon.ask("dance")["error"]
        assert "did you mean 'speaker'" in daemon.ask("claim", speeker="a")["error"]
        assert "no open stream" in daemon.ask("state", stream="a")["error"]
        assert "another earwitness daemon" in one_line_error(run("serve", "-c", daemon.config))
        (rival := daemon.folder / "rival.yaml").write_text(
            f"{{publish: ipc://a, control: ipc://b, sources: {rtp(port)}}}"
        )
        assert "in use" in one_line_error(run("serve", "-c", rival))
        assert daemon.ask("status")["result"]["run"] == daemon.until("heartbeat")["run"]


def test_a_microphone_is_heard_by_the_daemon_and_by_verify(verifier):
    with null_sink() as sink, serving(sink.variables, sources=[{"type": "microphone", "claim": "owner"}]) as daemon:
        command = [sys.executable, "-m", "earwitness", "verify", "owner", "--mic"]
        with subprocess.Popen(command, env=sink.env, stderr=subprocess.PIPE, text=True) as verify:
            assert any("Listening" in line for line in verify.stderr)
            sink.play(OWNER)
            assert verify.wait(60) == 0
        daemon.until("decision", state="accepted")
        daemon.until("decision", state="undecided", reason="talker_gone")


def test_a_signal_ends_a_start_that_takes_long_and_the_default_config_imports_nothing_optional(tmp_path):
    script = """if True:
        import sys, time
        from earwitness import Verifier
        from earwitness.cli.main import main

        def rebuild_for_long(verifier, *_):
            verifier.speakers()
            print(*sys.modules, flush=True)
            while True:
                time.sleep(0.01)

        Verifier.rebuild_voiceprints = rebuild_for_long
        main()
    """
    command = [sys.executable, "-c", script, "serve", "-c", "/dev/stdin"]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as daemon:
        try:
            with daemon.stdin:  # A pipe can be read only once.
                daemon.stdin.write(f"store: {tmp_path}/speakers.db")
            modules = set(daemon.stdout.readline().split())
            daemon.send_signal(signal.SIGINT)
            assert daemon.wait(30) == 0
        finally:
            daemon.kill()
    optional = {"prometheus_client", "cryptography", "psycopg", "zmq.auth", "earwitness.service.workers"}
    assert ("sqlalchemy" in modules, modules & optional) == (True, set())
    assert (tmp_path / "speakers.db").exists()


def test_the_client_needs_no_numba_and_says_when_nobody_answers():
    script = "import sys; from earwitness import Client; Client(); assert 'numba' not in sys.modules"
    subprocess.run([sys.executable, "-c", script], check=True)
    with Client("ipc://nowhere", "ipc://nowhere", timeout_s=0.05) as client, pytest.raises(DaemonError, match="serve"):
        client.status()
