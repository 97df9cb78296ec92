"""Every source that a program can feed. The microphone is left out: it needs a sound device, and has one stream."""

from collections.abc import Iterator

from benchmarks.load.batch import HEADER, batch_row
from benchmarks.peer import PeerClock
from benchmarks.run import BUILT_IN, Run
from benchmarks.tables import Table


def measure(run: Run) -> Iterator[Table]:
    sizes, peer = run.sizes, PeerClock(run)
    rows = [
        [f"`{source}`", *batch_row(run, peer, BUILT_IN, source, count, sizes.source_seconds)]
        for source in sizes.sources
        for count in ([1] if source == "stdin" else sizes.source_calls)
    ]
    yield Table("sources", ["Source", *HEADER], rows, f"Calls last {sizes.source_seconds} s. {peer.note()}")
