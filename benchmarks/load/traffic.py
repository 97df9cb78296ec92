"""Calls to the daemon on loopback, in real time, through any source."""

import gc
import itertools
import time
from array import array
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import msgpack
import numpy as np
import zmq

from benchmarks.load.daemon import Daemon, serving
from benchmarks.load.listener import Heard, Listener
from benchmarks.load.protocols import MESSAGE_S, Line, Protocol
from benchmarks.run import BenchmarkError, Run
from benchmarks.speech import callers
from earwitness_plugins.sources.common.connections import allow_many_sockets

_SLOTS = 10  # Calls take turns within each 20 ms, as independent ones would.
TICK_S = MESSAGE_S / _SLOTS
_MOST_STREAMS = 10_000  # So that only the load refuses a call.


@dataclass(eq=False)
class Call:
    speaker: str
    line: Line
    messages: Sequence[Any]
    length: int
    """In messages."""
    sent_count: int = 0
    heard: Heard = field(default_factory=lambda: Heard(None))


class Traffic:
    def __init__(self, daemon: Daemon, context: zmq.Context, protocol: Protocol, voices: dict[str, list[Any]]) -> None:
        self.daemon, self.listener = daemon, Listener(context, daemon.client.publish)
        self._protocol, self._voices = protocol, itertools.cycle(voices.items())
        self._claims, self._unanswered_count = context.socket(zmq.DEALER), 0
        self._claims.connect(daemon.client.control)
        self._slots: list[list[Call]] = [[] for _ in range(_SLOTS)]
        self._sent_at = array("d")  # By tick.
        self._due_at: float | None = None
        self.calls: list[Call] = []
        self.lateness_s = array("f")
        """Of each tick."""

    @property
    def talking_count(self) -> int:
        return sum(map(len, self._slots))

    def claim(self, seconds: float | None = None) -> Call:
        """A call whose true speaker is claimed in advance, as a PBX would. RTP needs no `open` after this."""
        (speaker, messages), line = next(self._voices), self._protocol.line()
        self._claims.send_multipart([b"", msgpack.packb(dict([line.address], op="claim", speaker=speaker))])
        self._unanswered_count += 1
        self._read_answers(0)
        self.calls.append(
            call := Call(speaker, line, messages, round(seconds / MESSAGE_S) if seconds else len(messages))
        )
        self.listener.expect(line.address, call.heard)
        return call

    def open(self, call: Call) -> None:
        """This waits for the daemon, so it is for before any call talks."""
        self._read_answers(30_000)
        self._protocol.open(call.line, self.daemon)

    def _read_answers(self, patience_ms: int) -> None:
        while self._unanswered_count and self._claims.poll(patience_ms):
            self._unanswered_count -= 1
            if not (answer := msgpack.unpackb(self._claims.recv_multipart()[1]))["ok"]:
                raise BenchmarkError(f"a claim was refused: {answer['error']}")

    def talk(self, call: Call) -> None:
        first_tick = len(self._sent_at)
        call.heard.sent_at = partial(self._when_sent, call, first_tick)
        self._slots[first_tick % _SLOTS].append(call)

    def _when_sent(self, call: Call, first_tick: int, index: int) -> float | None:
        """A stream's last score may come only once it has been idle."""
        return self._sent_at[first_tick + index * _SLOTS] if index < call.length - 1 else None

    def hang_up(self) -> None:
        for slot in self._slots:
            for call in slot:
                call.length = call.sent_count
            slot.clear()

    def play(self, seconds: float) -> None:
        """Send in real time, and read events in between."""
        self._due_at = self._due_at or time.monotonic()
        for _ in range(max(round(seconds / TICK_S), 1)):
            slot = self._slots[len(self._sent_at) % _SLOTS]
            self.lateness_s.append(time.monotonic() - self._due_at)
            self._sent_at.append(time.time())
            for call in slot:
                call.line.send(call.messages[call.sent_count])
                call.sent_count += 1
            slot[:] = [call for call in slot if call.sent_count < call.length]
            self._due_at += TICK_S
            self.listener.listen(self._due_at)

    def ramp(self, calls: Iterator[Call], count: int, seconds: float) -> None:
        """Gaps are random, so that the calls' blocks do not fall in step."""
        gaps_s = np.random.default_rng(len(self.calls)).uniform(0, 2 * seconds / count, count)
        for gap_s, call in zip(gaps_s, calls, strict=False):
            self.talk(call)
            self.play(gap_s)


@contextmanager
def subscribing() -> Iterator[zmq.Context]:
    """With no garbage collection, since a pause here would count as the daemon's latency."""
    with ExitStack() as stack:
        stack.callback((context := zmq.Context()).destroy, linger=0)
        gc.disable()
        stack.callback(gc.enable)
        yield context


@contextmanager
def calling(run: Run, system: str, protocol: Protocol, seconds: float, **settings: object) -> Iterator[Traffic]:
    """A daemon with that one source, and calls of up to that length for it."""
    allow_many_sockets()
    voices = {caller.speaker: protocol.messages(caller.call(seconds)) for caller in callers(run)}
    source = protocol.settings() | ({"max_streams": _MOST_STREAMS} if protocol.has_many_calls else {})
    with (
        serving(run, system, sources=[source], max_streams=_MOST_STREAMS, **settings) as daemon,
        subscribing() as context,
    ):
        traffic = Traffic(daemon, context, protocol, voices)
        try:
            yield traffic
        finally:
            for call in traffic.calls:
                call.line.resources.close()
