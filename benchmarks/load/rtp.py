"""G.711 RTP, on calls long enough for a stream's memory to fill, and for the embedding to settle."""

from collections.abc import Iterator

from benchmarks.load.batch import HEADER, batch_row
from benchmarks.peer import PeerClock
from benchmarks.run import BUILT_IN, EMBEDDING, Run
from benchmarks.tables import Table


def measure(run: Run) -> Iterator[Table]:
    sizes, peer = run.sizes, PeerClock(run)
    batches = [(BUILT_IN, count, sizes.rtp_seconds) for count in sizes.rtp_calls]
    batches += [(EMBEDDING, sizes.embedding_calls, sizes.call_seconds)] if run.embedding else []
    rows = [
        [f"{system}, {seconds} s calls", *batch_row(run, peer, system, "rtp", count, seconds)]
        for system, count, seconds in batches
    ]
    yield Table("rtp", ["G.711 RTP", *HEADER], rows, peer.note())
