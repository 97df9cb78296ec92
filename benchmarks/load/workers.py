"""One worker against two, on RTP calls sent as fast as they are scored, which costs the generator little."""

import socket
import time
from collections.abc import Iterator

import numpy as np

from benchmarks.load.listener import Heard
from benchmarks.load.protocols import MESSAGE_S, Rtp
from benchmarks.load.traffic import TICK_S, Call, Traffic, calling
from benchmarks.run import BenchmarkError, Run
from benchmarks.tables import Table

CALLS = 32
_UDP_SEGMENT = 103  # Linux then cuts one write into datagrams.
_BURST_PACKETS, _AHEAD_PACKETS = 25, 50


def race(traffic: Traffic, seconds: float) -> None:
    """Each call is a second ahead at most, so that no packet is dropped."""
    racing: dict[Heard, Call] = {}

    def top_up(heard: Heard) -> None:
        while (call := racing.get(heard)) and (
            call.sent_count + _BURST_PACKETS <= heard.scored_s / MESSAGE_S + _AHEAD_PACKETS
        ):
            call.line.send(b"".join(call.messages[call.sent_count : call.sent_count + _BURST_PACKETS]))
            call.sent_count += _BURST_PACKETS
            if call.sent_count >= call.length:
                del racing[heard]

    deadline = time.monotonic() + seconds
    while time.monotonic() < deadline:
        while len(racing) < CALLS:
            call = traffic.claim()
            call.line.connection.setsockopt(socket.SOL_UDP, _UDP_SEGMENT, len(call.messages[0]))
            racing[call.heard] = call
            top_up(call.heard)
        time.sleep(TICK_S)
        for heard in traffic.listener.news(0):
            top_up(heard)


def clocks(traffic: Traffic) -> list[float]:
    return [time.monotonic(), traffic.listener.scored_s, traffic.daemon.cpu_s(), time.process_time()]


def measure(run: Run) -> Iterator[Table]:
    rows, speeds = [], []
    for count in (1, 2):
        with calling(run, run.systems[-1], Rtp(), run.sizes.call_seconds, workers=count, max_load=1) as traffic:
            before = clocks(traffic)
            race(traffic, run.sizes.hold_seconds)
            elapsed_s, *spent_s = np.subtract(clocks(traffic), before)
            if traffic.daemon.dropped_packets():
                raise BenchmarkError("packets were lost, so the figure is void; raise net.core.rmem_max to 4 MB")
        speed, daemon_share, own_share = np.divide(spent_s, elapsed_s)
        speeds.append(speed)
        rows.append([count, f"{speed:.0f}", f"{speed / speeds[0]:.2f}", f"{daemon_share:.0%}", f"{own_share:.0%}"])
    header = ["Workers", "Seconds of audio a second", "Times one worker", "The daemon's CPU", "The generator's"]
    yield Table("workers", header, rows, f"{run.systems[-1]}, {CALLS} calls at once.")
