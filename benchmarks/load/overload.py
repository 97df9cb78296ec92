"""RTP calls are added until the daemon refuses them, and then as many again: do those under way suffer?

Capacity is what it takes, at 20 new calls a second, before it refuses half of a second's calls. Refused callers go on
sending, as a tap would.
"""

from collections.abc import Iterator

import numpy as np

from benchmarks.load.listener import Heard, take_latencies_ms
from benchmarks.load.protocols import Rtp
from benchmarks.load.traffic import Traffic, calling
from benchmarks.run import BenchmarkError, Run
from benchmarks.tables import Table

LONGEST_RAMP_S, CALLS_PER_S = 100, 20
HEADER = [
    "",
    "Calls offered",
    "Refused",
    "Under way",
    "Of those, cut off",
    "Load",
    "Packets dropped",
    "p50 ms",
    "p99 ms",
]


def fill_up(traffic: Traffic) -> list[Heard]:
    """The calls that the daemon took."""
    ends = traffic.listener.end_reasons
    for _ in range(LONGEST_RAMP_S):
        refused_before = ends["overloaded"]
        traffic.ramp(iter(traffic.claim, None), CALLS_PER_S, 1)
        if ends["overloaded"] - refused_before >= CALLS_PER_S / 2:
            traffic.play(1)
            return [call.heard for call in traffic.calls if not call.heard.end_reason]
    raise BenchmarkError(f"the daemon took all of {len(traffic.calls)} calls; lower --max-load")


def hold(traffic: Traffic, under_way: list[Heard], seconds: float) -> list[object]:
    traffic.play(seconds)
    return [
        len(traffic.calls),
        traffic.listener.end_reasons["overloaded"],
        len(under_way),
        sum(bool(call.end_reason) for call in under_way),
        f"{traffic.daemon.client.status()['load']:.2f}",
        traffic.daemon.dropped_packets(),
        *(f"{ms:.1f}" for ms in np.percentile(take_latencies_ms(under_way), [50, 99])),
    ]


def measure(run: Run) -> Iterator[Table]:
    system, hold_s, max_load = run.systems[-1], run.sizes.hold_seconds, run.sizes.max_load
    with calling(run, system, Rtp(), 2 * (LONGEST_RAMP_S + hold_s), max_load=max_load) as traffic:
        under_way = fill_up(traffic)
        take_latencies_ms(under_way)
        rows = [["At capacity", *hold(traffic, under_way, hold_s)]]
        more = max(2 * len(under_way) - len(traffic.calls), 1)
        traffic.ramp(iter(traffic.claim, None), more, more / (2 * CALLS_PER_S))
        rows.append(["At twice that", *hold(traffic, under_way, hold_s)])
    yield Table(
        "overload", HEADER, rows, f"{system}, with `max_load: {max_load:g}`. Latency is of the calls under way."
    )
