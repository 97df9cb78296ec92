import asyncio
import json
import signal

import jinja2
import pytest

from earwitness.pipeline.events import Match
from earwitness_plugins.sinks.presence import Identity, Presence, slug
from support.brokers import eventually, mosquitto, mqtt_messages
from support.daemon import serving
from support.outlets import configured, decision, end, heartbeat, running, start
from support.speech import OWNER


def until(messages, topic_part, payload_part=b""):
    return next(message for message in messages if topic_part in message.topic and payload_part in message.payload)


def rendered(template, message):
    return jinja2.Template(template).render(value_json=json.loads(message.payload))


def test_home_assistant_learns_of_a_sensor_whose_identity_expires_and_is_never_retained(tmp_path):
    with mosquitto(tmp_path) as broker, mqtt_messages(broker.port, lambda: publish(heartbeat())) as messages:
        sink = configured(type="mqtt", url=f"mqtt://127.0.0.1:{broker.port}", topic="ears/hall", expire_after=3)
        with running(sink) as (publish, _):
            assert until(messages, "ears/hall/status", b"online").retain
            publish(start(source="microphone", device="USB #1/+ (hw:1,0)"))
            discovery = until(messages, "homeassistant/sensor/")
            sensor = json.loads(discovery.payload)
            assert discovery.retain
            assert (sensor["expire_after"], sensor["availability_topic"]) == (3, "ears/hall/status")

            publish(accepted := decision(speaker='Zoë "Z"'))
            event = until(messages, "ears/hall/events/decision/a-1")
            assert (json.loads(event.payload), event.retain) == (accepted.to_wire(), False)
            identity = until(messages, sensor["state_topic"], b"Zo")
            assert (rendered(sensor["value_template"], identity), identity.retain) == ('Zoë "Z"', False)
            assert json.loads(rendered(sensor["json_attributes_template"], identity))["llr"] == 5.5

            renewed = until(messages, sensor["state_topic"], b"Zo")
            assert json.loads(renewed.payload)["expires"] > json.loads(identity.payload)["expires"]
            publish(end())
            assert rendered(sensor["value_template"], until(messages, sensor["state_topic"], b'r": null')) == "nobody"
        with mqtt_messages(broker.port) as later:
            assert until(later, "ears/hall/status", b"offline").retain


def test_a_talker_who_left_during_an_outage_is_not_reported_after_it(tmp_path):
    with mosquitto(tmp_path) as broker:
        sink = configured(type="mqtt", url=f"mqtt://127.0.0.1:{broker.port}", expire_after=3, backlog=1)
        with running(sink) as (publish, outlet):
            publish(start(), decision())
            eventually(lambda: outlet.sent_count)
            broker.kill()
            publish(decision(1, "undecided"), start("a-2"), start("a-3"))
            eventually(lambda: not outlet.is_connected)
            broker.start()
            with mqtt_messages(broker.port, lambda: publish(heartbeat())) as messages:
                assert json.loads(until(messages, "/speaker/rtp").payload)["speaker"] is None


def test_a_daemon_names_the_talker_and_its_will_says_when_it_is_killed(verifier, tmp_path):
    with mosquitto(tmp_path) as broker, mqtt_messages(broker.port) as messages:
        sinks = [{"type": "mqtt", "url": f"mqtt://127.0.0.1:{broker.port}"}]
        with serving(sinks=sinks, sources=[{"type": "file", "path": OWNER, "claim": "owner", "speed": 5}]) as daemon:
            until(messages, "/speaker/file", b'"owner"')
            daemon.process.send_signal(signal.SIGKILL)
            assert until(messages, "/status", b"offline").retain


def test_a_refusal_names_its_cause(tmp_path):
    with mosquitto(tmp_path, "allow_anonymous false") as broker, pytest.raises(ConnectionError, match="authorized"):
        asyncio.run(configured(type="mqtt", url=f"mqtt://127.0.0.1:{broker.port}").probe())


def test_presence_falls_back_to_whoever_is_still_recognised():
    presence = Presence()
    for event in (start("a"), start("b"), decision(stream="a", speaker="ann"), decision(state="rejected", stream="b")):
        presence.take(event)
    presence.take(Match(stream="b", seq=0, t=1, watchlist="family", speaker="bo", llr=7))
    assert presence.identities() == {"rtp": Identity("bo", "b", "family", 7)}
    presence.take(end("b"))
    assert presence.identities()["rtp"].speaker == "ann"
    presence.take(decision(1, "undecided", "ann", "a"))
    assert presence.identities() == {"rtp": Identity()}
    assert len({slug(name) for name in ("usb", "USB", "usb#", "麦", "克")}) == 5
