"""Running call tables on UDP sockets, and waking the loop for them as seldom as their events allow."""

import asyncio
import math
import selectors
import socket

from earwitness_plugins.sources.common.waking import EARLY_S, GATHER_S
from earwitness_plugins.sources.rtp.calls import TICK_S, CallTable

RECEIVE_BUFFER_BYTES = 16 << 20  # Linux caps this at net.core.rmem_max.
_BUSY_DATAGRAMS = 30  # In a tick: more than the clock would wake the loop for.


class RtpReceiver:
    """Reads its sockets on the running loop until closed."""

    def __init__(self) -> None:
        # Not above, since clients import a source to read its settings, and must not wait for numba.
        from earwitness_plugins.sources.rtp.joiner import Joiner

        self.joiner = Joiner()
        self._tables: dict[socket.socket, CallTable] = {}
        self._selector = selectors.DefaultSelector()  # Its one descriptor stands for all the sockets.
        self._loop = asyncio.get_running_loop()
        self._resting: asyncio.TimerHandle | None = None
        self._counts_at_ticks = 0, 0  # Of datagrams, at the last two.
        self._loop.add_reader(self._selector, self._attend)
        self._ticking = self._loop.call_later(TICK_S, self._tick)

    def add(self, bound: socket.socket, calls: CallTable) -> None:
        """Takes over a bound, non-blocking socket."""
        bound.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, RECEIVE_BUFFER_BYTES)
        self._tables[bound] = calls
        self._selector.register(bound, selectors.EVENT_READ)
        self.joiner.add(bound, calls.receive)

    def remove(self, bound: socket.socket) -> None:
        """Play all that has come on the socket, and close it."""
        self.joiner.read()
        self._tables.pop(bound).flush()
        self._selector.unregister(bound)
        self.joiner.remove(bound)
        bound.close()

    def close(self) -> None:
        for bound in list(self._tables):
            self.remove(bound)
        self._ticking.cancel()
        if self._resting:
            self._resting.cancel()
        self._loop.remove_reader(self._selector)
        self._selector.close()

    def _attend(self) -> None:
        """Read, and then either rest or watch the sockets."""
        began, count_before = self._loop.time(), self.joiner.datagram_count
        rest_s = 0.0
        try:
            if self.joiner.read():
                rest_s = self._rest_s(count_before)
        finally:  # A fault in one call must not leave the sockets unread.
            if rest_s > 0:
                if not self._resting:
                    self._loop.remove_reader(self._selector)
                self._resting = self._loop.call_at(began + rest_s, self._attend)
            elif self._resting:
                self._resting = None
                self._loop.add_reader(self._selector, self._attend)

    def _rest_s(self, count_before: int) -> float:
        count, (older, newer) = self.joiner.datagram_count, self._counts_at_ticks
        if max(newer - older, count - newer) >= _BUSY_DATAGRAMS:
            return GATHER_S if count > count_before else 0
        soonest_s = math.inf
        for calls in self._tables.values():
            if (soonest_s := min(soonest_s, calls.time_to_block_s())) <= EARLY_S:
                return 0
        return 0 if soonest_s == math.inf else soonest_s - EARLY_S

    def _tick(self) -> None:
        self._ticking = self._loop.call_later(TICK_S, self._tick)
        if self._resting:  # New calls cannot wait for a long rest to end.
            self._resting.cancel()
            self._attend()
        self._counts_at_ticks = self._counts_at_ticks[1], self.joiner.datagram_count
        for calls in self._tables.values():
            calls.tick()
