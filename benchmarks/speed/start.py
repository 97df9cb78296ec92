"""How soon the daemon is ready, and what it costs with no calls."""

import time
from collections.abc import Iterator
from functools import partial

import numpy as np

from benchmarks.load.daemon import serving
from benchmarks.load.protocols import Rtp
from benchmarks.run import BUILT_IN, Run
from benchmarks.speed.timing import time_command
from benchmarks.tables import Table


def start_s(run: Run, system: str, environment: dict[str, str] | None = None) -> float:
    with serving(run, system, environment, sources=[Rtp().settings()]) as daemon:
        return daemon.start_s


def idle(run: Run, system: str) -> list[str]:
    with serving(run, system, sources=[Rtp().settings()]) as daemon:
        time.sleep(1)
        before_s = daemon.cpu_s()
        time.sleep(run.sizes.idle_seconds)
        return [f"{(daemon.cpu_s() - before_s) / run.sizes.idle_seconds:.2%}", f"{daemon.memory_mb():.0f} MB"]


def median_s(times_s: list[float]) -> str:
    return f"{np.median(times_s):.2f} s" if times_s else ""


def column(run: Run, system: str) -> list[str]:
    resting, start = idle(run, system), partial(start_s, run, system)  # The first start also fills the caches.
    warm_s = [start() for _ in range(run.sizes.repeats)]
    if system != BUILT_IN:
        return ["", "", median_s(warm_s), *resting]
    cold_s = [start({"NUMBA_CACHE_DIR": str(run.scratch / f"cold-{at}")}) for at in range(run.sizes.cold_starts)]
    return [
        median_s([time_command(["--help"], run.sizes.repeats).wall_s]),
        median_s(cold_s),
        median_s(warm_s),
        *resting,
    ]


def measure(run: Run) -> Iterator[Table]:
    titles = ["`--help`", "Cold start to READY, which compiles", "Warm start to READY", "Idle CPU", "Idle memory"]
    rows = list(zip(titles, *(column(run, system) for system in run.systems), strict=True))
    note = f"The daemon has one `rtp` source. `--help` and the warm start are medians of {run.sizes.repeats}."
    yield Table("start", ["", *run.systems], rows, note)
