"""Events out. A subscriber that falls behind loses events and slows nobody."""

import asyncio
from collections.abc import Iterable, Iterator
from typing import Any, Protocol

import msgpack
import zmq

from earwitness.pipeline.events import Event, from_wire

BACKLOG_EVENTS = 20_000
"""For each subscriber: ten seconds of 500 calls."""

_LINGER_MS = 1000
_INSIDE = "inproc://events"
_MORE, _EVENTS, _POLLIN = int(zmq.SNDMORE), int(zmq.EVENTS), int(zmq.POLLIN)


class Publishes(Protocol):
    def publish(self, events: Iterable[Event]) -> None: ...


class Publisher:
    def __init__(self, context: "zmq.Context[Any]") -> None:
        self.socket = context.socket(zmq.PUB, socket_class=zmq.Socket)
        self.socket.sndhwm, self.socket.linger, self.socket.maxmsgsize = BACKLOG_EVENTS, _LINGER_MS, 4096
        self.socket.bind(_INSIDE)
        self.pack = msgpack.Packer().pack

    def publish(self, events: Iterable[Event]) -> None:
        for event in events:
            self.relay(event.topic, self.pack(event.to_wire()))

    def relay(self, topic: str, packed: bytes) -> None:
        self.socket.send(topic.encode(), _MORE)
        self.socket.send(packed)

    def subscriber(self, types: Iterable[str]) -> "zmq.Socket[bytes]":
        """A socket for a reader in this process, on any one thread. It gets all that is published from now on."""
        socket: zmq.Socket[bytes] = self.socket.context.socket(zmq.SUB, socket_class=zmq.Socket)
        socket.linger = 0
        for name in types:
            socket.subscribe(f"{name}/")
        socket.connect(_INSIDE)
        self.socket.get(_EVENTS)  # Makes the publisher take in the subscriptions now.
        return socket


class Batching:
    """Publishes all the events of a turn of the loop together. Waking ZeroMQ's thread costs more than sending one."""

    def __init__(self, publisher: Publisher) -> None:
        self._publisher = publisher
        self._unsent: list[tuple[str, bytes]] = []

    def publish(self, events: Iterable[Event]) -> None:
        for event in events:
            if not self._unsent:
                asyncio.get_running_loop().call_soon(self.flush)
            self._unsent.append((event.topic, self._publisher.pack(event.to_wire())))

    def flush(self) -> None:
        unsent, self._unsent = self._unsent, []
        for topic, packed in unsent:
            self._publisher.relay(topic, packed)


def waiting_events(subscriber: "zmq.Socket[bytes]") -> Iterator[Event]:
    """At most one backlog's worth, so that the reader gets to do something else."""
    for _ in range(2 * BACKLOG_EVENTS):
        if not int(subscriber.get(_EVENTS)) & _POLLIN:
            return
        subscriber.recv()
        if event := from_wire(msgpack.unpackb(subscriber.recv())):
            yield event
