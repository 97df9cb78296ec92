"""Two nodes behind HAProxy, with PostgreSQL and NATS, set up with the configs in docs/scaling.md."""

import asyncio
import json
import re
from contextlib import ExitStack, asynccontextmanager, suppress
from pathlib import Path
from types import SimpleNamespace

import nats
import pytest

from earwitness.errors import ConfigError
from support.brokers import Broker, eventually, nats_server
from support.calls import AudioSocketCall
from support.daemon import serving
from support.outlets import configured
from support.peers import free_port
from support.postgres import postgres
from support.programs import require

PAGE = (Path(__file__).parents[2] / "docs" / "scaling.md").read_text()
CONTROL = {"type": "nats", "user": "node", "password": "node-secret", "control_subject": "earwitness-control"}


def from_docs(language):
    return re.search(rf"```{language}\n(.*?)```", PAGE, re.DOTALL)[1]


def haproxy(folder, node_ports):
    ports = iter([port := free_port(), *node_ports])
    config = folder / "haproxy.cfg"
    config.write_text(re.sub(r"[\d.]+:\d+", lambda _: f"127.0.0.1:{next(ports)}", from_docs("haproxy")))
    return Broker([require("haproxy"), "-db", "-f", config], port)


def guarded_nats(folder):
    config = folder / "nats.conf"
    config.write_text(re.sub(r"\$(\w+)_PASSWORD", lambda name: f'"{name[1].lower()}-secret"', from_docs("nats")))
    return nats_server("-c", config)


@asynccontextmanager
async def connected(bus, user):
    async def ignore(_error): ...

    keys = {"user": user, "password": f"{user}-secret", "inbox_prefix": f"_INBOX_{user}", "error_cb": ignore}
    async with await nats.connect(f"nats://127.0.0.1:{bus.port}", allow_reconnect=False, **keys) as client:
        yield client


def replies(bus, op, keys=None, user="ivr", count=1, linger_s=0):
    """That many, and any more that come while it lingers."""

    async def ask():
        async with connected(bus, user) as client:
            inbox, found = await client.subscribe(client.new_inbox()), []
            await client.publish(f"earwitness-control.{op}", json.dumps(keys or {}).encode(), reply=inbox.subject)
            while len(found) < count:
                found.append(json.loads((await inbox.next_msg(60)).data))
            with suppress(TimeoutError):
                while linger_s:
                    found.append(json.loads((await inbox.next_msg(linger_s)).data))
            return found

    return asyncio.run(ask())


def result(bus, op, **keys):
    (reply,) = replies(bus, op, keys)
    assert reply["ok"], reply
    return reply["result"]


def await_scores(bus, streams):
    """Until NATS has carried an accepting score of each stream."""

    async def listen():
        async with connected(bus, "dashboard") as client, asyncio.timeout(60):
            scores, missing = await client.subscribe("earwitness.score.*"), set(streams)
            while missing:
                if (score := json.loads((await scores.next_msg(60)).data))["state"] == "accepted":
                    missing.discard(score["stream"])

    asyncio.run(listen())


def streams_of(node):
    return {stream["meta"]["call_id"]: stream["stream"] for stream in node.ask("streams")["result"]}


def are_on_the_bus(nodes):
    return all(node.ask("status")["result"]["sinks"][0]["connected"] for node in nodes)


@pytest.fixture
def fleet(tmp_path_factory):
    """Each node has two calls. `owner` is enrolled from one on the first, and the others claim to be them."""
    folder, ports = tmp_path_factory.mktemp("fleet"), [free_port(), free_port()]
    with ExitStack() as stack:
        database, bus = stack.enter_context(postgres()), stack.enter_context(guarded_nats(folder))
        sink = CONTROL | {"url": f"nats://127.0.0.1:{bus.port}", "drop_after": 300}
        shared = {"store": database.new_database(), "sinks": [sink]}
        home = {f"XDG_{kind}_HOME": str(folder) for kind in ("CONFIG", "DATA", "STATE")}
        nodes = [
            stack.enter_context(serving(home, sources=[{"type": "audiosocket", "listen": port}], **shared, **more))
            for port, more in zip(ports, ({"max_load": 1}, {"max_load": 1, "workers": 2}), strict=True)
        ]
        front = stack.enter_context(haproxy(folder, ports))
        calls = {call.id: call for call in [stack.enter_context(AudioSocketCall(front.port, speed=4)) for _ in "abcd"]}
        eventually(lambda: are_on_the_bus(nodes) and [len(streams_of(node)) for node in nodes] == [2, 2])
        streams = streams_of(nodes[0]) | streams_of(nodes[1])
        result(bus, "enrol", speaker="owner", call_id=next(iter(streams)), needed_s=13)
        nodes[0].until("enrolment", outcome="stored")
        for call_id, stream in streams.items():
            assert result(bus, "claim", speaker="owner", call_id=call_id)["stream"] == stream
        yield SimpleNamespace(database=database, bus=bus, nodes=nodes, front=front, calls=calls, streams=streams)


def assert_no_call_was_dropped(fleet):
    await_scores(fleet.bus, fleet.streams.values())
    assert streams_of(fleet.nodes[0]) | streams_of(fleet.nodes[1]) == fleet.streams
    assert not any(call.was_cut_off for call in fleet.calls.values())


def a_speaker_enrolled_through_one_node_is_verified_on_the_other(fleet):
    assert fleet.nodes[1].until("decision", state="accepted")["speaker"] == "owner"
    await_scores(fleet.bus, streams_of(fleet.nodes[1]).values())


def each_request_is_answered_by_the_nodes_that_it_concerns(fleet):
    def answers(count, op, **keys):
        return replies(fleet.bus, op, keys, count=count, linger_s=0.5)

    assert len({reply["result"]["run"] for reply in answers(2, "status")}) == 2
    assert len(answers(1, "state", call_id=next(iter(fleet.streams)))) == len(answers(1, "speakers")) == 1
    assert answers(0, "claim", speaker="owner", call_id="yet to come") == []
    assert [node.ask("status")["result"]["waiting_claims"] for node in fleet.nodes] == [0, 0]
    assert "call_id" in replies(fleet.bus, "state", {"sender": "127.0.0.1"})[0]["error"]
    assert "map" in replies(fleet.bus, "state", ["stream"])[0]["error"]


def a_listeners_credentials_give_no_control(fleet):
    assert replies(fleet.bus, "status", user="dashboard")[0]["ok"]
    assert replies(fleet.bus, "remove", {"speaker": "owner"}, user="dashboard", count=0, linger_s=1) == []
    assert not replies(fleet.bus, "status", {"op": "remove", "speaker": "owner"}, user="dashboard")[0]["ok"]
    assert "owner" in [speaker["name"] for speaker in result(fleet.bus, "speakers")]


def restarting_postgresql_and_nats_drops_no_call_and_no_acknowledged_enrolment(fleet):
    node, stream = fleet.nodes[1], next(iter(streams_of(fleet.nodes[1]).values()))

    def begin(name):
        return node.ask("enrol", speaker=name, stream=stream, needed_s=13)["ok"]

    def outcome(name):
        while (event := node.until("enrolment", speaker=name))["outcome"] == "gathering":
            pass
        return event["outcome"]

    assert begin("before")
    fleet.bus.kill()
    assert outcome("before") == "stored"
    assert begin("during")
    fleet.database.stop()
    fleet.bus.start()
    assert outcome("during") == "refused"
    assert_no_call_was_dropped(fleet)

    fleet.database.start()
    eventually(lambda: begin("after"))
    assert outcome("after") == "stored"
    assert {speaker["name"] for speaker in fleet.nodes[0].ask("speakers")["result"]} == {"owner", "before", "after"}
    assert {speaker["name"] for speaker in result(fleet.bus, "speakers")} == {"owner", "before", "after"}
    assert_no_call_was_dropped(fleet)
    assert [node.ask("status")["result"]["sinks"][0]["dropped"] for node in fleet.nodes] == [0, 0]


def killing_a_node_loses_only_its_own_calls(fleet):
    doomed, survivor = fleet.nodes
    lost, kept = streams_of(doomed), streams_of(survivor)
    doomed.process.kill()
    eventually(lambda: all(fleet.calls[call_id].was_cut_off for call_id in lost))
    with AudioSocketCall(fleet.front.port) as newcomer:
        eventually(lambda: newcomer.id in streams_of(survivor))
        assert result(fleet.bus, "claim", speaker="owner", call_id=newcomer.id)["speaker"] == "owner"
    await_scores(fleet.bus, kept.values())
    assert not any(fleet.calls[call_id].was_cut_off for call_id in kept)


def test_a_fleet_at_work(fleet):
    """One test, since each step leaves its mark on the fleet, and parallel runs change the order of tests."""
    a_speaker_enrolled_through_one_node_is_verified_on_the_other(fleet)
    each_request_is_answered_by_the_nodes_that_it_concerns(fleet)
    a_listeners_credentials_give_no_control(fleet)
    restarting_postgresql_and_nats_drops_no_call_and_no_acknowledged_enrolment(fleet)
    killing_a_node_loses_only_its_own_calls(fleet)


def test_control_is_never_open_to_everybody():
    with pytest.raises(ConfigError, match="needs a password"):
        configured(type="nats", control_subject="earwitness-control")
    with pytest.raises(ConfigError, match="outside"):
        configured(**CONTROL | {"control_subject": "earwitness.control"})
    with nats_server() as open_server, pytest.raises(ConnectionError, match="lets anybody in"):
        asyncio.run(configured(**CONTROL, url=f"nats://127.0.0.1:{open_server.port}").probe())
