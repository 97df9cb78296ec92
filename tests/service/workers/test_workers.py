import os
import signal
import socket
import time
import urllib.request
from collections import Counter, defaultdict
from contextlib import ExitStack, suppress
from pathlib import Path

import msgpack
import pytest

from earwitness.config import make_config
from earwitness.errors import DaemonError
from earwitness.service.workers import crew
from earwitness.service.workers.ledger import Ledger
from support import outlets, speech
from support.brokers import eventually
from support.calls import AudioSocketCall, RtpCall
from support.daemon import run, serving
from support.peers import CALL_UUID, free_port


def worker_of(stream):
    return stream.split("-")[1]


def result(daemon, op, **keys):
    reply = daemon.ask(op, **keys)
    assert reply["ok"], reply
    return reply["result"]


def workers(daemon):
    return result(daemon, "status")["workers"]


def call_until_both_have(daemon, stack, dial):
    """The `start` of each call."""
    starts = []
    while len({worker_of(start["stream"]) for start in starts}) < 2:
        assert len(starts) < 30
        stack.enter_context(dial())
        starts.append(daemon.until("start"))
    return starts


def is_running(pid):
    with suppress(OSError):
        return Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split()[0] != "Z"
    return False


def assert_numbered_without_gaps(events):
    numbers = defaultdict(list)
    for event in events:
        numbers[event["type"], event["stream"]].append(event["seq"])
    assert all(each == list(range(each[0], each[0] + len(each))) for each in numbers.values())


def test_two_workers_are_one_daemon(verifier, tmp_path):
    port, metrics_port, record = free_port(), free_port(), tmp_path / "events.jsonl"
    sources = [{"type": "audiosocket", "listen": port}, {"type": "file", "path": speech.OWNER, "speed": 50}]
    settings = {"sources": sources, "sinks": [{"type": "jsonl", "path": record}], "metrics_port": metrics_port}
    with serving(workers=2, max_load=1, **settings) as daemon, ExitStack() as calls:
        assert [worker["ready"] for worker in workers(daemon)] == [True, True]
        eventually(lambda: record.exists() and '"reason":"finished"' in record.read_text())
        assert record.read_text().count('"source":"file"') == 1

        assert result(daemon, "claim", speaker="owner", call_id=CALL_UUID)["stream"] is None
        assert "nobody" in daemon.ask("claim", speaker="nobody", call_id="other")["error"]
        assert result(daemon, "status")["waiting_claims"] == 1
        twins = call_until_both_have(daemon, calls, lambda: AudioSocketCall(port, CALL_UUID))
        claimed = {stream["stream"]: stream["speaker"] for stream in result(daemon, "streams")}
        assert claimed == {start["stream"]: "owner" if start is twins[0] else None for start in twins}
        assert f"{len(twins)} streams fit" in daemon.ask("state", call_id=CALL_UUID)["error"]
        assert "no open stream" in daemon.ask("state", stream="gone")["error"]

        for stream in claimed:
            assert result(daemon, "claim", speaker="owner", stream=stream)["speaker"] == "owner"
        eventually(lambda: all(stream["state"] == "accepted" for stream in result(daemon, "streams")))
        result(daemon, "remove", speaker="owner")
        assert {stream["reason"] for stream in result(daemon, "streams")} == {"unknown_speaker"}

        def scrape():
            return urllib.request.urlopen(f"http://127.0.0.1:{metrics_port}/metrics").read().decode()

        eventually(lambda: f'{{name="streams_opened"}} {len(twins) + 1}.0' in scrape())
        assert f"earwitness_streams {len(twins)}.0" in scrape()

        pids = [worker["pid"] for worker in workers(daemon)]
        daemon.process.terminate()
        assert {daemon.until("end", reason="shutdown")["stream"] for _ in twins} == set(claimed)
        assert daemon.process.wait(30) == 0
        assert not any(map(is_running, pids))
        assert len({event["run"] for event in daemon.seen if event["type"] == "heartbeat"}) == 1
        assert_numbered_without_gaps(daemon.seen)
        assert "Traceback" not in daemon.log.read_text()


def fed_watchdog(daemon):
    """Since the last look."""
    daemon.systemd.setblocking(False)
    messages = []
    with suppress(BlockingIOError):
        while True:
            messages.append(daemon.systemd.recv(100))
    return b"WATCHDOG=1" in messages


def test_a_stuck_worker_is_replaced_and_only_its_calls_end(verifier):
    port = free_port()
    sources = [{"type": "rtp", "listen": port, "claim": "owner"}]
    with serving(workers=2, max_load=1, sources=sources) as daemon, ExitStack() as calls:
        starts = call_until_both_have(daemon, calls, lambda: RtpCall(port, speed=2))
        lost = {start["stream"]: start["meta"]["sender"] for start in starts if worker_of(start["stream"]) == "1"}
        eventually(lambda: all(stream["state"] == "accepted" for stream in result(daemon, "streams")))
        stuck, sound = (worker["pid"] for worker in workers(daemon))
        assert fed_watchdog(daemon)

        os.kill(stuck, signal.SIGSTOP)
        ends = [daemon.until("end") for _ in lost]
        assert {(end["stream"], end["reason"], end["state"]) for end in ends} == {
            (stream, "error", "undecided") for stream in lost
        }
        resumed = [daemon.until("start") for _ in lost]
        assert {start["meta"]["sender"] for start in resumed} == set(lost.values())
        assert {worker_of(start["stream"]) for start in resumed} == {"3"}
        assert Counter(event["type"] for event in daemon.seen)["end"] == len(lost)
        assert_numbered_without_gaps(daemon.seen)
        assert result(daemon, "status")["counters"]["workers_lost"] == 1

        replacement = eventually(lambda: all(each["ready"] for each in workers(daemon)) and workers(daemon))[0]["pid"]
        assert workers(daemon)[1]["pid"] == sound
        fed_watchdog(daemon)
        eventually(lambda: fed_watchdog(daemon))
        os.kill(sound, signal.SIGSTOP)
        try:  # Heartbeats go on, and the watchdog goes hungry.
            eventually(lambda: not (fed_watchdog(daemon), beats(daemon, 2), fed_watchdog(daemon))[2])
            assert is_running(sound)
        finally:
            os.kill(sound, signal.SIGCONT)

        daemon.process.kill()
        eventually(lambda: not is_running(sound) and not is_running(replacement))


def beats(daemon, count):
    """Wait for that many heartbeats that are yet to be sent."""
    since = time.time()
    while count:
        count -= daemon.until("heartbeat")["time"] > since


def test_a_source_that_cannot_start_stops_the_daemon(tmp_path):
    config = tmp_path / "config.yaml"
    config.write_text("workers: 2\nsources: [{type: file, path: missing.wav}]")
    failure = run("serve", "-c", config)
    assert failure.returncode == 2
    assert "missing.wav" in failure.stderr.splitlines()[-1]
    assert "Traceback" not in failure.stderr


def test_listeners_are_shared_with_no_other_daemon_and_other_sources_are_dealt_out():
    kinds = ("rtp", "siprec", "websocket", "audiosocket")
    sources = [{"type": kind, "listen": free_port()} for kind in kinds] + [{"type": "push"}, {"type": "microphone"}]
    config = make_config({"workers": 2, "sources": sources})
    with ExitStack() as stack:
        first, second = crew.deal_sources(config, stack)
        assert [source.type for source in first.sources] == [*kinds, "microphone"]
        assert [source.type for source in second.sources] == ["rtp", "websocket", "audiosocket", "push"]
        one, other = (hand.sources[0].bind(socket.SOCK_DGRAM) for hand in (first, second))
        assert one is not other
        assert one.getsockname() == other.getsockname()
        with pytest.raises(DaemonError, match="in use"):
            crew.deal_sources(config, stack)


def test_a_dead_workers_streams_end_as_failed_ones_do():
    ledger = Ledger()
    for event in (outlets.start("a"), outlets.start("b"), outlets.decision(4, stream="a"), outlets.end("b")):
        ledger.note(event.type, event.stream, msgpack.packb(event.to_wire()))
    warning, decision, end = ledger.end_all()
    assert (warning.code, warning.seq) == ("internal_error", 0)
    assert (decision.state, decision.seq) == ("undecided", 5)
    assert (end.stream, end.reason, end.state, end.t) == ("a", "error", "undecided", 1.5)
    assert not ledger
