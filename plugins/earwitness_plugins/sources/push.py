"""Audio that local programs push over ZeroMQ, as `Client.open` does. Each DEALER socket carries one stream."""

import asyncio
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Annotated, Any, Literal

import msgpack
import numpy as np
import zmq
from pydantic import Field, StrictInt, TypeAdapter, ValidationError, ValidationInfo, field_validator

from earwitness.config import Config, ConfigPath, Settings, SourceSettings, describe_fault
from earwitness.errors import EarwitnessError, StreamError
from earwitness.pipeline.events import WIRE_VERSION, EndReason
from earwitness.samples import HIGHEST_RATE_HZ, LOWEST_RATE_HZ
from earwitness.service.sockets.endpoints import bound
from earwitness.service.source import Host, Leg, Source
from earwitness_plugins.sources.common.tap import MAX_LABEL_CHARS, end_leg
from earwitness_plugins.sources.common.waking import GATHER_S

MAX_MESSAGE_BYTES = 1 << 20
LONGEST_FEED_S = 1
TICK_S = 0.5
_CATCH_UP_S = 0.005
BUSY_STREAMS = 16
_BATCH_MESSAGES = 32  # Then the rest of the daemon has its turn.
_QUEUED_MESSAGES = 64  # For each client.
_SAMPLE_TYPES: dict[str, np.dtype[Any]] = {"int16": np.dtype("<i2"), "float32": np.dtype("<f4")}
_EVENTS, _POLLIN, _MORE = int(zmq.EVENTS), int(zmq.POLLIN), int(zmq.RCVMORE)

_Label = Annotated[str, Field(max_length=MAX_LABEL_CHARS)]
Reply = dict[str, Any]


class PushSettings(SourceSettings):
    listen: str = Field(default_factory=lambda: Config().control.removesuffix("control") + "audio")
    max_streams: int = Field(default=1000, ge=1)
    idle_after: float = Field(default=60, ge=0.5, le=3600)

    @field_validator("listen")
    @classmethod
    def _is_local(cls, endpoint: str, info: ValidationInfo) -> str:
        scheme, _, path = endpoint.partition("://")
        if scheme != "ipc" or not path:
            raise ValueError(f"expected ipc:// and a path, not {endpoint!r}; other machines can use `websocket`")
        return f"ipc://{TypeAdapter(ConfigPath).validate_python(path, context=info.context)}"


class _Open(Settings):
    op: Literal["open"]
    v: int = Field(default=WIRE_VERSION, ge=WIRE_VERSION, le=WIRE_VERSION)
    rate: int = Field(ge=LOWEST_RATE_HZ, le=HIGHEST_RATE_HZ)
    claim: _Label | None = None
    meta: dict[_Label, StrictInt | _Label] = Field(default_factory=dict, max_length=32)


@dataclass(slots=True)
class _Stream:
    leg: Leg
    rate: int
    quiet_s: float = 0


class PushedStreams:
    """What each message does. No I/O: the caller brings messages and ticks, and takes the replies."""

    def __init__(self, settings: PushSettings, host: Host) -> None:
        self._settings, self._host = settings, host
        self._streams: dict[bytes, _Stream] = {}  # By routing id.
        self.owed: dict[bytes, tuple[Reply, Leg | None]] = {}
        """Replies, each to be sent once its leg has caught up."""

    def __len__(self) -> int:
        return len(self._streams)

    def receive(self, client: bytes, packed: bytes) -> None:
        try:
            self._take(client, packed)
        except EarwitnessError as error:
            self._host.count("push_refused")
            self._end(client, "error", str(error))
            self.owed[client] = {"ok": False, "error": str(error)}, None

    def take_replies(self) -> list[tuple[bytes, Reply]]:
        due = [client for client, (_, leg) in self.owed.items() if leg is None or not leg.is_behind]
        return [(client, self.owed.pop(client)[0]) for client in due]

    def tick(self) -> None:
        for client, stream in list(self._streams.items()):
            stream.quiet_s = 0 if client in self.owed else stream.quiet_s + TICK_S
            if stream.quiet_s > self._settings.idle_after:
                self._end(client, "idle")

    def _take(self, client: bytes, packed: bytes) -> None:
        try:
            message = msgpack.unpackb(packed)
            op = message["op"]
        except (ValueError, TypeError, KeyError):
            raise StreamError("a message must be one msgpack map, such as {op: open, rate: 8000}") from None
        if op == "open":
            self._open(client, message)
            return
        stream = self._streams.get(client)
        if stream is None or stream.leg.stream_id is None:
            raise StreamError(f"the stream is not open; one ends after {self._settings.idle_after:g} s without audio")
        stream.quiet_s = 0
        if op == "feed":
            _feed(stream, message)
        elif op in ("sync", "close"):
            self.owed[client] = {"ok": True, "result": None, "wanted": stream.leg.samples_wanted}, stream.leg
            if op == "close":
                self._end(client, "finished")
        else:
            raise StreamError("unknown op; the ops are open, feed, sync and close")

    def _open(self, client: bytes, message: dict[str, Any]) -> None:
        try:
            request = _Open.model_validate(message)
        except ValidationError as error:
            raise StreamError(f"open: {describe_fault(error)}") from None
        if client in self._streams:
            raise StreamError("each stream needs its own socket")
        if len(self._streams) >= self._settings.max_streams:
            raise StreamError(f"the push source's `max_streams` is {self._settings.max_streams}")
        leg = self._host.open(request.rate, request.meta, request.claim)
        if leg.stream_id is None:
            raise StreamError("the daemon has no room for another stream; see `max_streams`")
        self._streams[client] = _Stream(leg, request.rate)
        self.owed[client] = {"ok": True, "result": leg.stream_id, "wanted": leg.samples_wanted}, None

    def _end(self, client: bytes, reason: EndReason, fault: str = "") -> None:
        if stream := self._streams.pop(client, None):
            end_leg(stream.leg, reason, fault)


def _feed(stream: _Stream, message: dict[str, Any]) -> None:
    name = "int16" if "int16" in message else "float32"
    data, sample_type = message.get(name), _SAMPLE_TYPES[name]
    if not isinstance(data, bytes) or len(data) % sample_type.itemsize:
        raise StreamError("feed needs whole samples, as bytes under the key int16 or float32")
    if len(data) > LONGEST_FEED_S * stream.rate * sample_type.itemsize:
        raise StreamError(f"a message may hold {LONGEST_FEED_S} s of audio at most")
    stream.leg.feed(np.frombuffer(data, sample_type))


class PushSource(Source[PushSettings]):
    settings_type = PushSettings

    async def start(self) -> None:
        self._streams, self._loop = PushedStreams(self.settings, self.host), asyncio.get_running_loop()
        with ExitStack() as stack:
            context: zmq.Context[zmq.Socket[bytes]] = zmq.Context()
            stack.callback(context.destroy)
            self._socket = socket = context.socket(zmq.ROUTER)
            socket.linger, socket.maxmsgsize, socket.rcvhwm = 0, MAX_MESSAGE_BYTES, _QUEUED_MESSAGES
            stack.enter_context(bound(socket, self.settings.listen, self.host.group))
            stack.callback(self._loop.remove_reader, socket.fileno())
            self._stack = stack.pop_all()
        self._again = self._loop.call_soon(self._watch)
        self._tick()

    async def stop(self) -> None:
        self._again.cancel()
        self._ticking.cancel()
        self._stack.close()

    def _watch(self) -> None:
        self._loop.add_reader(self._socket.fileno(), self._attend)
        self._attend()

    def _attend(self) -> None:
        """The socket's descriptor signals only changes, so this has to end by looking, or else come back."""
        socket, streams = self._socket, self._streams
        self._again.cancel()
        for message_count in range(_BATCH_MESSAGES):
            if not int(socket.get(_EVENTS)) & _POLLIN:
                if message_count and len(streams) >= BUSY_STREAMS:
                    self._reply()
                    self._loop.remove_reader(socket.fileno())
                    self._again = self._loop.call_later(GATHER_S, self._watch)
                elif streams.owed:
                    self._again = self._loop.call_later(0 if self._reply() else _CATCH_UP_S, self._attend)
                return
            client, message = socket.recv(), socket.recv()
            while socket.get(_MORE):
                socket.recv()
                message = b""
            streams.receive(client, message)
        self._reply()
        self._again = self._loop.call_soon(self._attend)

    def _reply(self) -> bool:
        replies = self._streams.take_replies()
        for client, reply in replies:
            self._socket.send(client, zmq.SNDMORE)
            self._socket.send(msgpack.packb(reply))
        return bool(replies)

    def _tick(self) -> None:
        self._ticking = self._loop.call_later(TICK_S, self._tick)
        self._streams.tick()
