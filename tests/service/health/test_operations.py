import json
import logging
import os
import socket
import stat
import subprocess
import sys
import urllib.request
from pathlib import Path

import pytest
from prometheus_client.parser import text_string_to_metric_families
from typer.testing import CliRunner

from earwitness.cli.main import app
from earwitness.config import make_config
from earwitness.service.health import logs
from earwitness.service.health.checkup import examine
from support.brokers import eventually, free_tcp_port
from support.daemon import serving
from support.programs import require
from support.speech import OWNER

FAULTY_PLUGINS = """
import asyncio
from earwitness.config import SinkSettings, SourceSettings
from earwitness.service.sink import Sink
from earwitness.service.source import Source

def fail(*_):
    raise RuntimeError("a faulty plugin")

class FaultySource(Source):
    settings_type = SourceSettings
    async def start(self):
        for _ in range(100):
            asyncio.get_running_loop().call_soon(fail, b"SAMPLES")
    stop = fail

class FaultySink(Sink):
    settings_type = SinkSettings
    connect = send = flush = close = fail
"""


def install_faulty_plugins(folder):
    (folder / "faulty.py").write_text(FAULTY_PLUGINS)
    (about := folder / "faulty-1.dist-info").mkdir()
    (about / "METADATA").write_text("Name: faulty\nVersion: 1\n")
    entries = (f"[earwitness.{kind}s]\nfaulty = faulty:Faulty{kind.title()}\n" for kind in ("source", "sink"))
    (about / "entry_points.txt").write_text("".join(entries))
    return {"PYTHONPATH": str(folder)}


def scrape(port):
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    text = opener.open(f"http://127.0.0.1:{port}/metrics").read().decode()
    assert "owner" not in text
    families = text_string_to_metric_families(text)
    return {(sample.name, *sample.labels.values()): sample.value for family in families for sample in family.samples}


def test_a_call_goes_through_beside_faulty_plugins_and_shows_in_the_metrics_log_and_record(verifier, tmp_path):
    port, record = free_tcp_port(), tmp_path / "events.jsonl"
    settings = {
        "sources": [{"type": "faulty"}, {"type": "file", "path": OWNER, "claim": "owner", "speed": 20}],
        "sinks": [{"type": "faulty"}, {"type": "jsonl", "path": record}],
    }
    with serving(install_faulty_plugins(tmp_path), metrics_port=port, log_format="json", **settings) as daemon:
        eventually(lambda: scrape(port)["earwitness_ends_total", "finished"] == 1)
        eventually(lambda: scrape(port)["earwitness_audio_seconds_total",] == pytest.approx(17, abs=1))
        metrics = scrape(port)
        assert metrics["earwitness_decisions_total", "accepted"] >= 1
        assert (metrics["earwitness_streams",], metrics["earwitness_occurrences_total", "streams_opened"]) == (0, 1)
        assert [metrics["earwitness_sink_connected", *sink] for sink in (("0", "faulty"), ("1", "jsonl"))] == [0, 1]
        assert 0 < metrics["earwitness_busy_ratio", "loop"] <= 1
        daemon.process.terminate()
        assert daemon.process.wait(30) == 0
        log = daemon.log.read_text()

    faults = [line["message"] for line in map(json.loads, log.splitlines()) if "plugin" in line.get("exception", "")]
    assert faults.count("a callback or task failed") == 10
    assert len(set(faults)) == 3
    assert "SAMPLES" not in log
    events = [json.loads(line) for line in record.read_text().splitlines()]
    assert (events[0]["type"], events[-1]["type"], events[-1]["state"]) == ("start", "end", "accepted")
    assert not any(isinstance(value, list) for event in events for value in event.values())  # No samples or vectors.


def test_under_journald_each_line_has_its_priority_and_a_peers_text_makes_none(capfd, monkeypatch):
    status = os.fstat(sys.stderr.fileno())
    monkeypatch.setenv("JOURNAL_STREAM", f"{status.st_dev}:{status.st_ino}")
    monkeypatch.setattr(logging.root, "handlers", [])
    logs.start_logging(make_config({}))
    logging.captureWarnings(False)
    logging.getLogger("earwitness.test").warning("refused %s", "Zoë\n<0>forged")
    logging.getLogger("earwitness.test").error("failed", exc_info=ValueError("why"))
    assert capfd.readouterr().err.splitlines() == ["<4>refused Zoë\\n<0>forged", "<3>failed", "<3>  ValueError: why"]


def doctor(config, **settings):
    if settings:
        config.write_text(json.dumps(settings, default=str))
    result = CliRunner().invoke(app, ["doctor", "-c", str(config), "--json"], catch_exceptions=False)
    report = json.loads(result.stdout)
    assert result.exit_code == (0 if report["ok"] else 2)
    assert all(check["remedy"] for check in report["checks"] if check["status"] != "ok")
    return {check["check"]: check["detail"] for check in report["checks"] if check["status"] == "broken"}


def test_doctor_passes_a_new_install_makes_no_store_and_finds_every_fault_at_once(tmp_path):
    config, store = tmp_path / "config.yaml", tmp_path / "speakers.db"
    assert doctor(config, store=store) == {}
    assert not store.exists()
    assert "unknown key 'stor'" in doctor(config, stor=store)["config"]
    assert "is missing" in doctor(config, store=store, store_key="lost")["store"]

    store.write_bytes(b"not a database" * 100)
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        broken = doctor(
            config,
            store=store,
            model="missing.npz",
            metrics_port=port,
            sources=[{"type": "microphone", "device": "no such thing"}, {"type": "audiosocket", "listen": port}],
            sinks=[{"type": "nats", "url": f"nats://127.0.0.1:{free_tcp_port()}"}],
        )
    assert set(broken) == {"store", "models", "endpoints", "microphone", "audiosocket source", "nats sink"}


@pytest.mark.parametrize(("url", "is_noted"), [("a:b@h/d", True), ("h/d?password=b", True), ("a@h/d", False)])
def test_doctor_notes_a_database_password_that_every_user_can_read(url, is_noted, tmp_path):
    (config := tmp_path / "config.yaml").write_text(f"store: postgresql://{url}")
    config.chmod(0o644)
    assert ("holds a secret" in next(examine(config)).detail) == is_noted


def test_doctor_leaves_a_running_daemon_alone():
    with serving(sources=[{"type": "audiosocket", "listen": free_tcp_port()}], metrics_port=free_tcp_port()) as daemon:
        assert doctor(daemon.config) == {}
        assert stat.S_ISSOCK((daemon.folder / "control").stat().st_mode)


def test_bash_completes_commands_and_options():
    script = """
        eval "$(_EARWITNESS_COMPLETE=source_bash earwitness)"
        try() { COMP_WORDS=("$@"); COMP_CWORD=$(($# - 1)); _earwitness_completion earwitness; echo "${COMPREPLY[*]}"; }
        try earwitness doc; try earwitness keys list --j
    """
    env = os.environ | {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
    assert subprocess.check_output([require("bash"), "-c", script], env=env, text=True).split() == ["doctor", "--json"]
