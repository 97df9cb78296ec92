"""A SIPREC recording server (a subset of RFC 7866), on one port over both UDP and TCP."""

import asyncio
import socket
from contextlib import suppress
from functools import partial

from earwitness.errors import DaemonError, StreamError
from earwitness.pipeline.events import EndReason
from earwitness.service.source import Source
from earwitness_plugins.sources.common.connections import Conversation, Send, TcpListener
from earwitness_plugins.sources.common.listener import Sender
from earwitness_plugins.sources.common.refusals import Refusals
from earwitness_plugins.sources.siprec.agent import TICK_S, Agent, Flow
from earwitness_plugins.sources.siprec.message import MAX_MESSAGE_BYTES, Framer, parse_request
from earwitness_plugins.sources.siprec.session import SiprecSettings


class SipConnection(Conversation):
    """Sessions outlive it, since their next request may come on another."""

    is_established = True  # An SBC may connect long before its first call.

    def __init__(self, agent: Agent, sender: Sender, send: Send) -> None:
        self._agent, self._flow, self._framer = agent, Flow("tcp", sender, send), Framer()

    def receive(self, data: bytes) -> bool:
        for message in self._framer.push(data):
            self.has_news = True
            if request := parse_request(message):
                self._agent.receive(request, self._flow)
        return True

    def pass_quiet_tick(self) -> None:
        self.has_news = self._flow.sender in self._agent.busy_senders

    def end(self, reason: EndReason, fault: str = "") -> None:
        pass


class SiprecSource(Source[SiprecSettings]):
    settings_type = SiprecSettings

    async def start(self) -> None:
        self._refusals = Refusals(self.settings.type, self.host)
        self._udp = self.settings.bind(socket.SOCK_DGRAM)
        self._agent = Agent(self.settings, self.host, self._refusals)
        try:
            self._tcp = TcpListener(self.settings, self._refusals, partial(SipConnection, self._agent))
        except DaemonError:
            self._agent.close()
            self._udp.close()
            raise
        asyncio.get_running_loop().add_reader(self._udp, self._read_datagram)
        self._tick()

    async def stop(self) -> None:
        asyncio.get_running_loop().remove_reader(self._udp)
        self._ticking.cancel()
        await self._tcp.close()
        self._agent.close()
        self._udp.close()

    def _tick(self) -> None:
        self._ticking = asyncio.get_running_loop().call_later(TICK_S, self._tick)
        self._agent.tick()

    def _read_datagram(self) -> None:
        try:
            datagram, sender = self._udp.recvfrom(MAX_MESSAGE_BYTES)
        except BlockingIOError:
            return
        if not self.settings.admits(sender[0]):
            self._refusals.note("not_allowed", sender, "`allow` does not list it")
            return
        try:
            request = parse_request(datagram)
        except StreamError as error:
            self._refusals.note("malformed", sender, str(error))
            return
        if request:
            # Always to the address that it came from, whatever host its Via names.
            target = sender[0], request.reply_port(sender[1]), *sender[2:]
            self._agent.receive(request, Flow("udp", sender, partial(self._send_datagram, target)))

    def _send_datagram(self, target: Sender, datagram: bytes) -> None:
        with suppress(OSError):  # As if lost on the way: the peer asks again.
            self._udp.sendto(datagram, target)
