"""A recording session's audio: a UDP port for each media line, and a stream for each talker on it."""

import socket
from itertools import cycle, islice

from earwitness.errors import DaemonError
from earwitness.pipeline.events import EndReason, Meta
from earwitness.service.source import Host, Leg
from earwitness_plugins.sources.common.listener import ListenerSettings, Sender, join_address, split_address
from earwitness_plugins.sources.common.refusals import Refusals
from earwitness_plugins.sources.common.tap import open_leg
from earwitness_plugins.sources.rtp.calls import CallTable
from earwitness_plugins.sources.rtp.packet import Format
from earwitness_plugins.sources.rtp.receiver import RtpReceiver

_MOST_TRIES = 64


class Ports:
    """Hands out the even ports in turn, so that one call's last packets do not reach the next call."""

    def __init__(self, settings: ListenerSettings, host: Host, first: int, last: int) -> None:
        self._settings = settings
        self.receiver, self.refusals = RtpReceiver(), Refusals("rtp", host)
        self._turns = cycle(range(first + first % 2, last + 1, 2))
        self._capacity = min(settings.max_streams, last // 2 - (first - 1) // 2)
        self.in_use: set[int] = set()

    def bind(self) -> socket.socket:
        if len(self.in_use) < self._capacity:
            address = split_address(self._settings.listen)[0]
            for port in islice((port for port in self._turns if port not in self.in_use), _MOST_TRIES):
                try:
                    there = self._settings.model_copy(update={"listen": join_address(address, port)})
                    bound = there.bind(socket.SOCK_DGRAM)
                except (DaemonError, OSError):
                    continue
                self.in_use.add(port)
                return bound
        raise DaemonError("there is no room for another stream; see `max_streams` and `rtp_ports`")


class Track(CallTable):
    """One media line. Its port names the leg, so packets count as one sender's wherever they come from.

    It is also the host of its own call table, and adds what the signalling knows to each stream that opens.
    """

    def __init__(self, settings: ListenerSettings, host: Host, ports: Ports) -> None:
        self._socket = ports.bind()
        self.port: int = self._socket.getsockname()[1]
        self.formats: dict[int, Format] = {}
        self._daemon, self._ports = host, ports
        self._talker: tuple[Meta, str] | None = None
        self._claim: str | None = None
        self._first_sender: Sender = ()
        self._last_sender: Sender = ()
        # The session decides when a leg has been idle for too long: one side may well be silent throughout a hold.
        alone = settings.model_copy(update={"max_streams": 1, "idle_after": float("inf")})
        super().__init__(alone, self.formats, self, ports.receiver.joiner, ports.refusals)
        ports.receiver.add(self._socket, self)

    def assign(self, talker: tuple[Meta, str] | None, claim: str | None) -> None:
        """Say whose audio this is, by meta and role. A change ends the stream, and None drops what follows."""
        if (talker, claim) != (self._talker, self._claim):
            self._joiner.read()  # What has come so far is the last talker's.
            self.end_calls("finished")
            self._talker, self._claim = talker, claim

    def hold(self) -> None:
        self._joiner.read()
        self.flush()
        for call in self._calls.values():
            call.playout.leg.restart()

    def close(self, reason: EndReason) -> None:
        self._ports.receiver.remove(self._socket)
        self.end_calls(reason)
        self._ports.in_use.discard(self.port)

    def receive(self, datagram: bytes, sender: Sender) -> None:
        if sender != self._last_sender:
            if not self._settings.admits(sender[0]):
                super().receive(datagram, sender)  # Which refuses it, and says why.
                return
            self._first_sender, self._last_sender = self._first_sender or sender, sender
        self.has_news = True
        if self._talker:
            super().receive(datagram, self._first_sender)

    @property
    def group(self) -> str | None:
        return self._daemon.group

    def open(self, rate: int, meta: Meta, claim: str | None = None) -> Leg:
        assert self._talker is not None
        known, role = self._talker
        return open_leg(self._daemon, rate, meta | known, role, self._claim)

    def count(self, name: str) -> None:
        self._daemon.count(name)
