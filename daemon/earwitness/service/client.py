"""Subscribing to a running daemon, and controlling it. This imports without numba."""

import os
import time
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any, Self

import msgpack
import zmq

from earwitness.config import Config, load_config
from earwitness.errors import DaemonError
from earwitness.pipeline.events import EVENT_TYPES, WIRE_VERSION, Event, Heartbeat, Meta, from_wire
from earwitness.service.sockets.endpoints import is_tcp, prepare_for_tcp
from earwitness.service.sockets.keys import ClientKeys

if TYPE_CHECKING:
    from earwitness.service.pushed import PushedStream

SILENCE_S = 3.5
"""Three missed heartbeats."""


def _push_of(config: Config) -> str | None:
    return next((source.model_dump()["listen"] for source in config.sources if source.type == "push"), None)


def _likely_cause(endpoint: str) -> str:
    keys = ", with this key among its `clients`, and is daemon.key its key" if is_tcp(endpoint) else ""
    return f"is `earwitness serve` running{keys}?"


class Client:
    """Use one from one thread at a time. Endpoints default to those of the user's config.

    A `tcp://` endpoint needs `keys`, which default to those of that config too.

    Methods that take `leg` name a stream by one of `stream=`, `call_id=` or `sender=`, and optionally `leg="callee"`.
    """

    def __init__(
        self,
        publish: str | None = None,
        control: str | None = None,
        timeout_s: float = 10,
        push: str | None = None,
        keys: ClientKeys | None = None,
    ) -> None:
        if publish is None or control is None:
            config = load_config()
            publish, control, push = publish or config.publish, control or config.control, push or _push_of(config)
        self.publish, self.control, self.push, self.timeout_s = publish, control, push, timeout_s
        if keys is None and (is_tcp(publish) or is_tcp(control)):
            keys = ClientKeys.from_config(load_config())
        self._keys = keys
        self._context: zmq.Context[zmq.Socket[bytes]] = zmq.Context()
        self._subscriber: zmq.Socket[bytes] | None = None
        self._topics: set[str] = set()
        self._requester: zmq.Socket[bytes] | None = None

    @classmethod
    def from_config(cls, path: str | os.PathLike[str] | None) -> Self:
        return cls.for_config(load_config(path))

    @classmethod
    def for_config(cls, config: Config, timeout_s: float = 10) -> Self:
        keys = ClientKeys.from_config(config) if config.uses_tcp else None
        return cls(config.publish, config.control, timeout_s, _push_of(config), keys)

    def _connect(self, kind: int, endpoint: str) -> "zmq.Socket[bytes]":
        socket = self._context.socket(kind)
        socket.linger = 0
        try:
            if is_tcp(endpoint) and (keys := self._keys):
                socket.curve_publickey, socket.curve_secretkey = keys.public, keys.secret
                socket.curve_serverkey = keys.daemon
                prepare_for_tcp(socket, endpoint)
            socket.connect(endpoint.replace("tcp://*:", "tcp://127.0.0.1:"))
        except zmq.ZMQError as error:
            socket.close()
            raise DaemonError(f"cannot connect to {endpoint}: {error.strerror}") from None
        return socket

    def _reconnect(self, subscriber: "zmq.Socket[bytes]") -> None:
        """ZeroMQ never tries again once a key was refused, though the daemon may since have been given it."""
        subscriber.close()
        self._subscriber = self._connect(zmq.SUB, self.publish)
        for topic in self._topics:
            self._subscriber.subscribe(topic)

    def subscribe(self, *types: str, stream: str | None = None) -> None:
        """Begin to collect events of these types, or of all, and heartbeats. Earlier ones are not sent again."""
        if unknown := set(types) - set(EVENT_TYPES):
            raise DaemonError(f"there is no event type {unknown.pop()!r}; the types are {', '.join(EVENT_TYPES)}")
        self._subscriber = self._subscriber or self._connect(zmq.SUB, self.publish)
        chosen = [f"{name}/" if stream is None else f"{name}/{stream}/" for name in types or EVENT_TYPES]
        for topic in {f"{Heartbeat.type}/", *chosen} - self._topics:
            self._topics.add(topic)
            self._subscriber.subscribe(topic)

    def receive(self, timeout_s: float) -> Event | None:
        """The next event, or None if none comes in time. Subscribes to everything if nothing was chosen."""
        if self._subscriber is None:
            self.subscribe()
        assert self._subscriber is not None
        deadline = time.monotonic() + timeout_s
        while self._subscriber.poll(max(round((deadline - time.monotonic()) * 1000), 0)):
            if event := from_wire(msgpack.unpackb(self._subscriber.recv_multipart()[1])):
                return event
        return None

    def events(self) -> Iterator[Event]:
        """Events as they come. Raises `DaemonError` if the daemon stops or restarts: every state is then void."""
        run = None
        while event := self.receive(SILENCE_S):
            if isinstance(event, Heartbeat):
                if run not in (None, event.run):
                    raise DaemonError("the daemon restarted")
                run = event.run
            yield event
        if is_tcp(self.publish) and self._subscriber:
            self._reconnect(self._subscriber)
        raise DaemonError(f"no heartbeat from {self.publish}; {_likely_cause(self.publish)}")

    def open(self, rate: int, claim: str | None = None, meta: Meta | None = None) -> "PushedStream":
        """Begin a stream of mono audio at `rate` Hz, through the daemon's `push` source."""
        from earwitness.service.pushed import PushedStream  # Subscribers need no numpy.

        if self.push is None:
            raise DaemonError("nowhere to push to; add `- {type: push}` to the config's sources, or pass `push=`")
        socket = self._connect(zmq.DEALER, self.push)
        return PushedStream(socket, self.push, self.timeout_s, int(rate), claim, meta or {})

    def request(self, op: str, **arguments: Any) -> Any:
        """The result of a control request. A refusal raises `DaemonError`."""
        socket = self._requester or self._connect(zmq.REQ, self.control)
        self._requester = None  # Until it has its reply, a REQ socket is of no further use.
        socket.sndtimeo = socket.rcvtimeo = round(self.timeout_s * 1000)  # Once its key is refused, a send waits too.
        try:
            socket.send(msgpack.packb({"v": WIRE_VERSION, "op": op, **arguments}))
            reply = msgpack.unpackb(socket.recv())
        except zmq.Again:
            socket.close()
            raise DaemonError(f"no answer from {self.control}; {_likely_cause(self.control)}") from None
        self._requester = socket
        if not reply["ok"]:
            raise DaemonError(reply["error"])
        return reply["result"]

    def status(self) -> Any:
        return self.request("status")

    def streams(self) -> Any:
        return self.request("streams")

    def state(self, stream: str | None = None, **leg: str) -> Any:
        return self.request("state", stream=stream, **leg)

    def claim(self, speaker: str | None, stream: str | None = None, **leg: str) -> Any:
        """By `call_id` or `sender`, a claim may come before its call."""
        return self.request("claim", speaker=speaker, stream=stream, **leg)

    def watch(self, watchlists: Sequence[str], stream: str | None = None, **leg: str) -> Any:
        return self.request("watch", watchlists=watchlists, stream=stream, **leg)

    def enrol(self, speaker: str, stream: str | None = None, **options: Any) -> Any:
        """Begin to enrol from a live stream; `enrolment` events tell how it goes."""
        return self.request("enrol", speaker=speaker, stream=stream, **options)

    def speakers(self) -> Any:
        return self.request("speakers")

    def remove(self, speaker: str) -> Any:
        return self.request("remove", speaker=speaker)

    def watchlist(
        self, action: str = "list", watchlist: str | None = None, speakers: Sequence[str] | None = None
    ) -> Any:
        return self.request("watchlist", action=action, watchlist=watchlist, speakers=speakers)

    def close(self) -> None:
        self._context.destroy()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
