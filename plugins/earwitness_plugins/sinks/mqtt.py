"""Events to an MQTT broker, and a sensor that tells Home Assistant who is talking."""

import json
import logging
import socket
import time
from collections.abc import Iterator
from contextlib import AsyncExitStack, contextmanager
from dataclasses import asdict
from importlib.metadata import version
from typing import Annotated, Any, Self
from urllib.parse import urlsplit

import aiomqtt
from pydantic import Field, model_validator

from earwitness.pipeline.events import EVENT_TYPES, Event
from earwitness.service.sink import Sink, as_json
from earwitness_plugins.sinks.broker import BrokerSettings
from earwitness_plugins.sinks.presence import Identity, Presence, slug

_KEEPALIVE_S = 10
_REFRESHES_PER_EXPIRY = 3
_QUIET = logging.Logger(__name__, logging.CRITICAL)  # Each fault is raised too, and logged once from there.

_Topic = Annotated[str, Field(pattern=r"^[\w.-]+(/[\w.-]+)*$", max_length=200)]


class MqttSettings(BrokerSettings):
    plain_scheme, tls_scheme = "mqtt", "mqtts"

    url: str = "mqtt://127.0.0.1:1883"
    topic: _Topic = Field(default_factory=lambda: f"earwitness/{socket.gethostname()}")
    events: list[str] = Field(default_factory=lambda: [n for n in EVENT_TYPES if n not in ("score", "heartbeat")])
    expire_after: int = Field(default=10, ge=3, le=3600)
    discovery: bool = True
    discovery_prefix: _Topic = "homeassistant"

    @model_validator(mode="after")
    def _password_has_a_user(self) -> Self:
        if (self.password or self.password_file) and not self.user:
            raise ValueError("MQTT sends a password only with a `user`")
        return self


class MqttSink(Sink[MqttSettings]):
    settings_type = MqttSettings
    observed_types = ("start", "decision", "match", "end")

    def __init__(self, settings: MqttSettings) -> None:
        super().__init__(settings)
        self._password, self._tls = settings.read_password(), settings.make_tls_context()
        self._status_topic = f"{settings.topic}/status"
        self._presence = Presence()
        self._connection = AsyncExitStack()

    def observe(self, event: Event) -> None:
        self._presence.take(event)

    async def connect(self) -> None:
        self._told: dict[str, Identity] = {}
        self._refresh_at = 0.0
        with self._explaining():
            will = aiomqtt.Will(self._status_topic, "offline", qos=1, retain=True)
            self._client = await self._connection.enter_async_context(self._make_client(will))
        # A broker discards the will at an orderly goodbye.
        self._connection.push_async_callback(self._client.publish, self._status_topic, "offline", qos=1, retain=True)

    async def send(self, event: Event) -> None:
        topic = f"{self.settings.topic}/events/{event.type}/{event.stream}".removesuffix("/")
        with self._explaining():
            await self._client.publish(topic, as_json(event), qos=0 if event.type == "score" else 1)

    async def flush(self) -> None:
        """Heartbeats drive this, so an identity is renewed only while the daemon is really at work."""
        is_due = time.monotonic() >= self._refresh_at
        with self._explaining():
            for place, identity in self._presence.identities().items():
                if place not in self._told and self.settings.discovery:
                    await self._announce(place)
                if is_due or identity != self._told.get(place):
                    state = asdict(identity) | {"expires": round(time.time() + self.settings.expire_after, 3)}
                    await self._client.publish(self._identity_topic(place), json.dumps(state))
                    self._told[place] = identity
            if is_due:
                # Each time, since the will of an earlier connection may come late.
                await self._client.publish(self._status_topic, "online", qos=1, retain=True)
                self._refresh_at = time.monotonic() + self.settings.expire_after / _REFRESHES_PER_EXPIRY

    async def close(self) -> None:
        await self._connection.aclose()

    async def probe(self) -> None:
        with self._explaining():
            async with self._make_client(will=None):
                pass

    def _make_client(self, will: aiomqtt.Will | None) -> aiomqtt.Client:
        address = urlsplit(self.settings.url)
        return aiomqtt.Client(
            str(address.hostname),
            address.port or (8883 if self._tls else 1883),
            username=self.settings.user,
            password=self._password,
            tls_context=self._tls,
            will=will,
            keepalive=_KEEPALIVE_S,
            timeout=_KEEPALIVE_S / 2,
            logger=_QUIET,
            socket_options=[(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)],
        )

    def _identity_topic(self, place: str) -> str:
        return f"{self.settings.topic}/speaker/{slug(place)}"

    async def _announce(self, place: str) -> None:
        node, release = slug(self.settings.topic), version("earwitness")
        sensor: dict[str, Any] = {
            "name": f"{place} speaker",
            "unique_id": f"{node}_{slug(place)}",
            "icon": "mdi:account-voice",
            "state_topic": self._identity_topic(place),
            "value_template": "{{ value_json.speaker or 'nobody' }}",
            "json_attributes_topic": self._identity_topic(place),
            # Without `expires`, or Home Assistant would record each renewal.
            "json_attributes_template": "{{ {'stream': value_json.stream, 'watchlist': value_json.watchlist, "
            "'llr': value_json.llr} | tojson }}",
            "expire_after": self.settings.expire_after,
            "availability_topic": self._status_topic,
            "device": {"identifiers": [node], "name": self.settings.topic.replace("/", " "), "sw_version": release},
            "origin": {"name": "earwitness", "sw_version": release},
        }
        topic = f"{self.settings.discovery_prefix}/sensor/{node}/{slug(place)}/config"
        await self._client.publish(topic, json.dumps(sensor), qos=1, retain=True)

    @contextmanager
    def _explaining(self) -> Iterator[None]:
        try:
            yield
        except aiomqtt.MqttError as error:
            raise ConnectionError(f"{self.settings.url}: {error}") from None
