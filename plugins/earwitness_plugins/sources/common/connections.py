"""Serving a protocol over TCP: who may connect, how many, and for how long they may say nothing."""

import asyncio
import logging
import resource
import socket
import ssl
from abc import ABC, abstractmethod
from collections.abc import Callable
from contextlib import suppress
from itertools import count
from typing import cast

from pydantic import Field

from earwitness.errors import EarwitnessError
from earwitness.pipeline.events import EndReason
from earwitness_plugins.sources.common.listener import ListenerSettings, Sender
from earwitness_plugins.sources.common.refusals import Refusals

OPENING_S = 5.0
"""For a peer to say who it is, and as long again for TLS before that."""
TICK_S = 0.5
_READ_BYTES = 16384  # Then other connections have their turn.
_MOST_FILES = 65536
_LAST_READ_S = 0.01
_BEATS_PER_TICK = 5
_GATHER_BEATS = 3  # Longer than a block.

Send = Callable[[bytes], object]

_log = logging.getLogger(__name__)


class SignalledSettings(ListenerSettings):
    """Where the peer says when a call ends, silence is more likely a hold, and is given longer."""

    idle_after: float = Field(default=300, ge=0.5, le=3600)


class Conversation(ABC):
    """One connection's protocol. It does no I/O but through the `Send` that it is given."""

    is_established = False
    has_news = False
    """Set for each whole message, so that a trickle of bytes keeps nothing alive."""

    @property
    def bytes_wanted(self) -> int:
        """Fewer cannot complete a block of audio, so they need not be read at once."""
        return 1

    @abstractmethod
    def receive(self, data: bytes) -> bool:
        """False once the peer has finished. An `EarwitnessError` ends the connection."""

    @abstractmethod
    def end(self, reason: EndReason, fault: str = "") -> None:
        """Called once, whatever ends the connection."""

    def pass_quiet_tick(self) -> None:  # noqa: B027
        """Called for each `TICK_S` without news."""


def allow_many_sockets() -> None:
    """The usual limit of 1024 open files is a soft one, kept for programs that use select()."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if 0 <= soft < _MOST_FILES:
        resource.setrlimit(resource.RLIMIT_NOFILE, (hard if 0 <= hard < _MOST_FILES else _MOST_FILES, hard))


class TcpListener:
    """Listens on the running loop until closed."""

    def __init__(
        self,
        settings: ListenerSettings,
        refusals: Refusals,
        converse: Callable[[Sender, Send], Conversation],
        tls: ssl.SSLContext | None = None,
    ) -> None:
        self.settings, self.refusals, self.converse, self._tls = settings, refusals, converse, tls
        self.buffer = memoryview(bytearray(_READ_BYTES))  # Each read is used up before the next, so one serves all.
        self.connections: set[_Connection] = set()
        self._opening: set[asyncio.Task[None]] = set()
        self._socket = settings.bind(socket.SOCK_STREAM)
        allow_many_sockets()
        self._duties = [asyncio.create_task(self._accept()), asyncio.create_task(self._keep_time())]

    async def close(self) -> None:
        tasks = [*self._duties, *self._opening]
        for task in tasks:
            task.cancel()
        await asyncio.wait(tasks)
        self._socket.close()
        for connection in self.connections:
            connection.wake_for(1)
        await asyncio.sleep(_LAST_READ_S)
        for connection in list(self.connections):
            connection.end("shutdown")

    async def _accept(self) -> None:
        """Not `create_server`, which would shake hands over TLS before the peer's address could be checked."""
        while True:
            try:
                accepted, sender = await asyncio.get_running_loop().sock_accept(self._socket)
            except OSError as error:
                _log.warning("%s cannot accept a connection: %s", self.settings.type, error.strerror)
                await asyncio.sleep(1)
                continue
            if not self.settings.admits(sender[0]):
                self.refusals.note("not_allowed", sender, "`allow` does not list it")
                accepted.close()
            elif len(self.connections) + len(self._opening) >= self.settings.max_streams:
                self.refusals.note("over_limit", sender, f"`max_streams` is {self.settings.max_streams}")
                accepted.close()
            else:
                self._opening.add(task := asyncio.create_task(self._open(accepted, sender)))
                task.add_done_callback(self._opening.discard)
            await asyncio.sleep(0)  # With connections always waiting, nothing above would let audio in.

    async def _open(self, accepted: socket.socket, sender: Sender) -> None:
        try:
            await asyncio.get_running_loop().connect_accepted_socket(
                lambda: _Connection(self, sender),
                accepted,
                ssl=self._tls,
                ssl_handshake_timeout=OPENING_S if self._tls else None,
                ssl_shutdown_timeout=OPENING_S if self._tls else None,
            )
        except OSError as error:
            self.refusals.note("malformed", sender, f"the handshake failed: {error!r}")

    async def _keep_time(self) -> None:
        for beat in count(1):
            await asyncio.sleep(TICK_S / _BEATS_PER_TICK)
            for connection in list(self.connections):
                connection.unread_beats += 1
                if connection.unread_beats > _GATHER_BEATS:  # It has paused, perhaps after a goodbye.
                    connection.wake_for(1)
                if beat % _BEATS_PER_TICK == 0:
                    connection.tick()


class _Connection(asyncio.BufferedProtocol):
    def __init__(self, listener: TcpListener, sender: Sender) -> None:
        self._listener, self._sender = listener, sender
        self._has_ended = False
        self._low_water_bytes = 1
        self.unread_beats = 0
        self._age_s = self._quiet_s = 0.0  # In ticks, so that the daemon's own delay is not held against the peer.

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self._transport = cast(asyncio.Transport, transport)
        self._socket = transport.get_extra_info("socket")
        self._conversation = self._listener.converse(self._sender, self._send)
        self._listener.connections.add(self)

    def get_buffer(self, sizehint: int) -> memoryview:
        return self._listener.buffer

    def buffer_updated(self, nbytes: int) -> None:
        try:
            if not self._has_ended and not self._conversation.receive(self._listener.buffer[:nbytes].tobytes()):
                self.end("finished")
        except EarwitnessError as error:
            self._refuse("malformed", str(error))
        self.unread_beats = 0
        self.wake_for(1 if self._has_ended else min(max(self._conversation.bytes_wanted, 1), _READ_BYTES))

    def wake_for(self, byte_count: int) -> None:
        """Have the kernel gather that many bytes before it wakes the loop. A hang-up always does."""
        if byte_count != self._low_water_bytes:
            self._low_water_bytes = byte_count
            with suppress(OSError):  # The transport has closed the socket, and will say so next.
                self._socket.setsockopt(socket.SOL_SOCKET, socket.SO_RCVLOWAT, byte_count)

    def connection_lost(self, exc: Exception | None) -> None:
        # A peer that hangs up with our last bytes unread causes a reset.
        self.end("finished" if exc is None or isinstance(exc, ConnectionError) else "error")

    def pause_writing(self) -> None:
        self._transport.abort()  # The peer provokes replies and does not read them.

    def tick(self) -> None:
        conversation = self._conversation
        self._age_s += TICK_S
        if not conversation.has_news:
            conversation.pass_quiet_tick()
        self._quiet_s = 0 if conversation.has_news else self._quiet_s + TICK_S
        conversation.has_news = False
        if not conversation.is_established and self._age_s > OPENING_S:
            self._refuse("stalled", f"it had not begun after {OPENING_S:.0f} s")
        elif self._quiet_s > self._listener.settings.idle_after:
            self.end("idle")

    def end(self, reason: EndReason, fault: str = "") -> None:
        if not self._has_ended:
            self._conversation.end(reason, fault)
            self._has_ended = True
            self._listener.connections.discard(self)
            if self._transport.get_write_buffer_size():
                self._transport.abort()  # `close` would wait for as long as the peer does not read.
            else:
                self._transport.close()

    def _send(self, data: bytes) -> None:
        if not self._has_ended and not self._transport.is_closing():
            self._transport.write(data)

    def _refuse(self, kind: str, cause: str) -> None:
        self._listener.refusals.note(kind, self._sender, cause)
        self.end("error", cause)
