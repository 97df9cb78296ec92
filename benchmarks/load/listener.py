"""A subscriber that follows each call's events."""

import math
import time
from array import array
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field

import msgpack
import numpy as np
import zmq

from benchmarks.load.protocols import MESSAGE_SAMPLES
from benchmarks.run import BenchmarkError
from earwitness.arrays import Array
from earwitness.dsp.columns import RATE_HZ

_PROBATION_S = 0.5  # The daemon holds an RTP sender's first packets back on purpose.


@dataclass(eq=False)
class Heard:
    """What the daemon has said of one call."""

    sent_at: Callable[[int], float | None] | None
    """The Unix time at which the nth message went, or None if a score on it says nothing of latency."""
    started_at: float | None = None
    scored_s: float = 0
    speaker: str | None = None
    was_accepted: bool = False
    end_reason: str | None = None
    latencies_s: array = field(default_factory=lambda: array("f"))


def take_latencies_ms(calls: Iterable[Heard]) -> Array:
    """Since they were last taken. It is one NaN if there are none."""
    taken = array("f")
    for call in calls:
        taken += call.latencies_s
        del call.latencies_s[:]
    return 1000 * np.array(taken or [np.nan])


class Listener:
    def __init__(self, context: zmq.Context, endpoint: str) -> None:
        self._events = context.socket(zmq.SUB)
        self._events.rcvhwm = 0
        self._events.subscribe("")
        self._events.connect(endpoint)
        self._expected: dict[tuple[str, str], list[Heard]] = defaultdict(list)
        self._by_stream: dict[str, Heard] = {}
        self.scored_s = 0.0
        self.end_reasons: Counter[str] = Counter()
        self.warnings: Counter[str] = Counter()
        if not self._events.poll(10_000):
            raise BenchmarkError("the daemon sent no heartbeat")

    def expect(self, address: tuple[str, str], call: Heard) -> None:
        """`address` is a key and value of the stream's meta."""
        self._expected[address].append(call)

    def news(self, until: float) -> Iterator[Heard]:
        """The call of each event, up to that time of `time.monotonic` and then while any are waiting."""
        while self._events.poll(max(math.ceil(1000 * (until - time.monotonic()) - 0.25), 0)):
            self._events.recv()
            if call := self._note(msgpack.unpackb(self._events.recv())):
                yield call

    def listen(self, until: float) -> None:
        for _ in self.news(until):
            pass

    def _note(self, event: dict) -> Heard | None:
        kind = event["type"]
        if kind == "start" and (calls := next(filter(None, map(self._expected.get, event["meta"].items())), None)):
            calls[0].started_at = event["time"]
            self._by_stream[event["stream"]] = calls.pop(0)
        if (call := self._by_stream.get(event["stream"])) is None:
            return None
        if kind == "score":
            self._note_score(call, event)
        elif kind == "warning":
            self.warnings[event["code"]] += 1
        elif kind == "end":
            call.end_reason = event["reason"]
            self.end_reasons[event["reason"]] += 1
            del self._by_stream[event["stream"]]
        return call

    def _note_score(self, call: Heard, event: dict) -> None:
        t = event["t"]
        self.scored_s += t - call.scored_s
        call.scored_s, call.speaker = t, event["speaker"]
        call.was_accepted |= event["state"] == "accepted"
        completing = math.ceil(round(t * RATE_HZ) / MESSAGE_SAMPLES) - 1
        if t > _PROBATION_S and call.sent_at and (sent_at := call.sent_at(completing)):
            call.latencies_s.append(time.time() - sent_at)
