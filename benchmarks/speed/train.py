"""`earwitness train` on a small corpus and a larger one."""

from collections.abc import Iterator

from benchmarks.run import Run
from benchmarks.speed.subsets import link_subset
from benchmarks.speed.timing import HEADER, time_command
from benchmarks.tables import Table


def measure(run: Run) -> Iterator[Table]:
    rows, noise = [], ["--noise", run.noise] if run.noise else []
    for count in run.sizes.train_speakers:
        corpus = run.scratch / f"train-{count}"
        described = link_subset(run, corpus, count)
        rows.append([described, *time_command(["train", corpus, "-o", corpus.with_suffix(".npz"), *noise]).cells()])
    yield Table("train", ["`train` on", *HEADER], rows)
