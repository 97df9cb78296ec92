import asyncio
import subprocess

import pytest

from support.brokers import eventually, nats_messages, nats_server
from support.outlets import configured, decision, heartbeat, running
from support.programs import require


def test_events_arrive_as_json_and_those_of_an_outage_follow_it():
    with nats_server() as server:
        sink = configured(type="nats", url=f"nats://127.0.0.1:{server.port}", subject="site.a")
        with running(sink) as (publish, outlet):
            with nats_messages(server.port) as messages:
                publish(first := decision(), heartbeat())
                assert next(messages) == ("site.a.decision.a-1", first.to_wire())
                assert next(messages)[0] == "site.a.heartbeat"
            eventually(lambda: outlet.sent_count == 2)

            server.kill()
            publish(*(decision(seq) for seq in range(1, 600)))
            eventually(lambda: not outlet.is_connected)
            reconnect, sink.connect = sink.connect, _refuse  # Until the subscriber is back, as NATS keeps nothing.
            server.start()
            with nats_messages(server.port) as messages:
                sink.connect = reconnect
                assert [next(messages)[1]["seq"] for _ in range(599)] == list(range(1, 600))
            assert outlet.dropped_count == 0


async def _refuse():
    raise ConnectionRefusedError


def probe(**keys):
    asyncio.run(configured(type="nats", **keys).probe())


def test_a_password_is_used_and_never_shown(tmp_path):
    (tmp_path / "password").write_bytes(b"open sesame\r\n")
    with nats_server("--user", "ear", "--pass", "open sesame") as server:
        url = f"nats://127.0.0.1:{server.port}"
        probe(url=url, user="ear", password_file=tmp_path / "password")
        with pytest.raises(ConnectionError, match="Authorization") as refusal:
            probe(url=url, user="ear", password="open barley")
        assert "barley" not in str(refusal.value)


def test_tls_is_verified_and_never_given_up(tmp_path):
    key, certificate = tmp_path / "key.pem", tmp_path / "certificate.pem"
    request = (
        "req -x509 -nodes -newkey ec -pkeyopt ec_paramgen_curve:P-256 -subj /CN=a -addext subjectAltName=IP:127.0.0.1"
    )
    subprocess.run([require("openssl"), *request.split(), "-keyout", key, "-out", certificate], capture_output=True)
    with nats_server("--tls", "--tlscert", certificate, "--tlskey", key) as server:
        probe(url=f"tls://127.0.0.1:{server.port}", ca_file=certificate)
        with pytest.raises(ConnectionError, match="certificate"):
            probe(url=f"tls://127.0.0.1:{server.port}")
    with nats_server() as server, pytest.raises(ConnectionError, match="secure"):
        probe(url=f"tls://127.0.0.1:{server.port}", ca_file=certificate)
