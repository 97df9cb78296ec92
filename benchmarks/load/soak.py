"""RTP calls that come and go for a long time: does the daemon's memory, or its count of descriptors, grow?"""

import time
from collections.abc import Iterator

import numpy as np

from benchmarks.load.listener import take_latencies_ms
from benchmarks.load.protocols import MESSAGE_S, Rtp
from benchmarks.load.traffic import Traffic, calling
from benchmarks.run import Run
from benchmarks.tables import Table

CALL_S = (20, 110)
READINGS = 6
IDLE_AFTER_S = 10  # The source's default.


def reading(traffic: Traffic) -> list[object]:
    daemon, latencies_ms = traffic.daemon, take_latencies_ms(call.heard for call in traffic.calls)
    return [
        len(traffic.calls),
        f"{daemon.memory_mb():.1f}",
        len(daemon.descriptors()),
        *("" if np.isnan(ms) else f"{ms:.1f}" for ms in np.percentile(latencies_ms, [50, 99, 100])),
    ]


def churn(traffic: Traffic, call_count: int, seconds: float, rng: np.random.Generator) -> None:
    """A port is given up only once its stream has ended, or a new call might get it and carry that stream on."""
    deadline, unfinished = time.monotonic() + seconds, traffic.calls
    while time.monotonic() < deadline:
        if traffic.talking_count < call_count:
            for call in unfinished:
                if call.heard.end_reason and call.sent_count == call.length:
                    call.line.resources.close()
            unfinished = [call for call in unfinished if call.line.connection.fileno() >= 0]
            unfinished.append(traffic.claim(rng.uniform(*CALL_S)))
            traffic.talk(unfinished[-1])
        traffic.play(rng.uniform(0, 2 * MESSAGE_S))


def measure(run: Run) -> Iterator[Table]:
    rng, call_count, step_s = np.random.default_rng(0), run.sizes.soak_calls, 60 * run.sizes.soak_minutes / READINGS
    with calling(run, run.systems[-1], Rtp(), CALL_S[1], max_load=1) as traffic:
        rows = [[0, *reading(traffic)]]
        traffic.ramp(iter(lambda: traffic.claim(rng.uniform(1, CALL_S[1])), None), call_count, step_s / 15)
        for step in range(1, READINGS + 1):
            churn(traffic, call_count, step_s, rng)
            rows.append([f"{step * step_s / 60:.3g}", *reading(traffic)])
        traffic.hang_up()
        traffic.play(IDLE_AFTER_S + 2)
        rows.append(["With all hung up", *reading(traffic)])
        status, ends = traffic.daemon.client.status(), traffic.listener.end_reasons
        note = (
            f"{run.systems[-1]}, {call_count} calls at once, of {CALL_S[0]} to {CALL_S[1]} s. "
            f"{sum(call.heard.was_accepted for call in traffic.calls)} were accepted, and they ended as "
            f"{', '.join(f'`{reason}` ({count})' for reason, count in ends.items())}. "
            f"{traffic.daemon.dropped_packets()} packets were dropped. "
            f"{status['streams']} streams and {status['waiting_claims']} claims were left over."
        )
    yield Table(
        "soak", ["Minute", "Calls so far", "Memory MB", "Descriptors", "p50 ms", "p99 ms", "Worst ms"], rows, note
    )
