"""Two RTP call tables that get the same datagrams: one through a socket and the joiner, the other one by one."""

import socket
from contextlib import ExitStack

from earwitness_plugins.sources.common.refusals import Refusals
from earwitness_plugins.sources.rtp.calls import CallTable
from earwitness_plugins.sources.rtp.joiner import Joiner
from support.hosts import RecordingHost, source_settings

_SETTINGS = source_settings(type="rtp", idle_after=1, payload_types={72: "PCMU"})


def _story(leg):
    audio = b"".join(block.tobytes() for block in leg.blocks)
    return leg.meta, audio, leg.skips, leg.restarts, leg.warnings, leg.end


def _progress(host):
    return [(leg.position + leg.samples_wanted, leg.end) for leg in host.legs]


class Twins(ExitStack):
    """Fails as soon as the two have not finished the same blocks, and on leaving if they differ in anything."""

    def __init__(self, address="127.0.0.1"):
        super().__init__()
        self.joined, self.plain, self._joiner = RecordingHost(), RecordingHost(), Joiner()
        self._tables = [
            CallTable(_SETTINGS, _SETTINGS.payload_types, host, joiner, Refusals("rtp", host))
            for host, joiner in ((self.joined, self._joiner), (self.plain, Joiner()))
        ]
        self._address, self._senders = address, {}
        self._port = self._bind()
        self._port.setblocking(False)
        self._joiner.add(self._port, self._tables[0].receive)
        self.callback(self._compare)

    def _bind(self):
        family = socket.AF_INET6 if ":" in self._address else socket.AF_INET
        bound = self.enter_context(socket.socket(family, socket.SOCK_DGRAM))
        bound.bind((self._address, 0))
        return bound

    def send(self, datagram, sender=0):
        if sender not in self._senders:
            self._senders[sender] = self._bind()
        count = self._joiner.datagram_count
        self._senders[sender].sendto(datagram, self._port.getsockname())
        while self._joiner.datagram_count == count:
            self._joiner.read()
        self._tables[1].receive(datagram, self._senders[sender].getsockname()[:2])
        assert _progress(self.joined) == _progress(self.plain)

    def tick(self, count=1):
        for table in self._tables * count:
            table.tick()
        assert _progress(self.joined) == _progress(self.plain)

    def _compare(self):
        for table in self._tables:
            table.flush()
        assert list(map(_story, self.joined.legs)) == list(map(_story, self.plain.legs))
        assert self.joined.counts == self.plain.counts
