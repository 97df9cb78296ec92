"""One batch of like calls through one source, as a row of figures."""

import itertools
import sys
import time
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks.load.daemon import Daemon, serving
from benchmarks.load.listener import Heard, Listener, take_latencies_ms
from benchmarks.load.protocols import MESSAGE_S, PROTOCOLS
from benchmarks.load.traffic import calling, subscribing
from benchmarks.peer import PeerClock
from benchmarks.run import BUILT_IN, Run
from benchmarks.speech import callers, write_wav
from earwitness.dsp.columns import RATE_HZ
from earwitness_plugins.sources.common.connections import allow_many_sockets

HEADER = ["Calls", "Calls per core", "Times the peer", "p50 ms", "p99 ms", "Memory MB", "Audio scored", "Fell behind"]
_RAMP_SHARE = 1 / 6  # Of a call's length, over which the calls begin.
_SETTLED_S = 0.5  # With no score for this long after the last message, no more will come.
_LATE_GENERATOR_S, _LATE_DAEMON_MS, _LEAST_SCORED = 2 * MESSAGE_S, 500, 0.995


@dataclass(frozen=True)
class Figures:
    calls_per_core: float
    latencies_ms: Sequence[float]  # p50 and p99.
    memory_mb: float
    scored_share: float
    troubles: list[str]


def _figures(
    daemon: Daemon, listener: Listener, calls: dict[Heard, str], seconds: float, cpu_before_s: float
) -> Figures:
    """After the last message. `calls` gives each one's speaker."""
    sent_s, scored_at = len(calls) * seconds, time.monotonic()
    while (before_s := listener.scored_s) < sent_s and time.monotonic() < scored_at + _SETTLED_S:
        listener.listen(time.monotonic() + MESSAGE_S)
        scored_at = time.monotonic() if listener.scored_s > before_s else scored_at
    cpu_s = daemon.cpu_s() - cpu_before_s
    scored_s = min(listener.scored_s, sent_s - MESSAGE_S * daemon.dropped_packets())
    latencies_ms = np.percentile(take_latencies_ms(calls), [50, 99])
    troubles = [] if scored_s >= _LEAST_SCORED * sent_s and latencies_ms[1] < _LATE_DAEMON_MS else ["The daemon"]
    troubles += [f"{count} `{code}` warnings" for code, count in listener.warnings.items()]
    if unclaimed_count := sum(call.scored_s > 0 and call.speaker != speaker for call, speaker in calls.items()):
        troubles.append(f"{unclaimed_count} claims")
    return Figures(scored_s / cpu_s, latencies_ms, daemon.peak_memory_mb(), scored_s / sent_s, troubles)


def _send_calls(run: Run, system: str, source: str, count: int, seconds: float) -> Figures:
    with calling(run, system, PROTOCOLS[source](), seconds, max_load=1) as traffic:
        cpu_before_s, calls = traffic.daemon.cpu_s(), [traffic.claim() for _ in range(count)]
        for call in calls:
            traffic.open(call)
        traffic.ramp(iter(calls), count, _RAMP_SHARE * seconds)
        while traffic.talking_count:
            traffic.play(MESSAGE_S)
        speakers = {call.heard: call.speaker for call in calls}
        figures = _figures(traffic.daemon, traffic.listener, speakers, seconds, cpu_before_s)
        if np.percentile(traffic.lateness_s, 99) > _LATE_GENERATOR_S:
            figures.troubles.append("The generator")
        return figures


def _play_files(run: Run, system: str, count: int, seconds: float) -> Figures:
    """The daemon paces these itself, so a message counts as sent when it is due."""

    def when_due(call: Heard, index: int) -> float:
        return call.started_at + (index + 1) * MESSAGE_S

    allow_many_sockets()
    files = {
        caller.speaker: str(write_wav(caller.folder / "played.wav", caller.call(seconds), RATE_HZ))
        for caller in callers(run)
    }
    lead_s = 2 + count / 100  # For the other sources to start, and this process to subscribe.
    delays_s = lead_s + np.random.default_rng(0).uniform(0, _RAMP_SHARE * seconds, count)
    sources = [
        {"type": "file", "path": path, "claim": speaker, "delay": delay_s}
        for (speaker, path), delay_s in zip(itertools.cycle(files.items()), delays_s.tolist())
    ]
    with serving(run, system, sources=sources, max_load=1, max_streams=count) as daemon, subscribing() as context:
        listener, calls = Listener(context, daemon.client.publish), {}
        for source in sources:
            calls[call := Heard(None)] = source["claim"]
            call.sent_at = partial(when_due, call)
            listener.expect(("path", source["path"]), call)
        due_at = time.monotonic() + delays_s.max() + seconds
        next(listener.news(due_at))
        cpu_before_s = daemon.cpu_s()
        while listener.end_reasons.total() < count and time.monotonic() < due_at:
            listener.listen(time.monotonic() + MESSAGE_S)
        return _figures(daemon, listener, calls, seconds, cpu_before_s)


def _fill_caches(run: Run, _folder: Path) -> None:
    """A daemon that has had to compile keeps the compiler's memory."""
    with serving(run, BUILT_IN, sources=[PROTOCOLS["rtp"]().settings()]):
        pass


def batch_row(run: Run, peer: PeerClock, system: str, source: str, count: int, seconds: float) -> list[object]:
    """The cells under `HEADER`."""
    run.once("compiled", partial(_fill_caches, run))
    batch = partial(_play_files, run, system) if source == "file" else partial(_send_calls, run, system, source)
    found = peer.beside(partial(batch, count, seconds))
    row = [
        count,
        f"{found.calls_per_core:.0f}",
        peer.times(found.calls_per_core),
        *(f"{latency_ms:.1f}" for latency_ms in found.latencies_ms),
        f"{found.memory_mb:.0f}",
        f"{found.scored_share:.1%}",
        ". ".join(found.troubles) or "No",
    ]
    print(system, source, *row, sep="  ", file=sys.stderr)  # The whole table takes minutes.
    return row
