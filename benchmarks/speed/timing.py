"""What a real command costs."""

import subprocess
import sys
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from benchmarks.load.daemon import COMMAND
from benchmarks.run import BenchmarkError
from benchmarks.speed import stopwatch

HEADER = ["Wall s", "CPU s", "Memory MB"]
_VERDICTS = (1, 3)  # Of `verify`: rejected, and undecided.


class Cost(NamedTuple):
    wall_s: float
    cpu_s: float
    """Of its child processes too."""
    memory_mb: float
    """The peak of its largest process."""

    def cells(self) -> list[str]:
        return [f"{self.wall_s:.2f}", f"{self.cpu_s:.2f}", f"{self.memory_mb:.0f}"]


def _once(arguments: Sequence[object]) -> list[float]:
    command = [sys.executable, "-I", "-S", stopwatch.__file__, *COMMAND, *map(str, arguments)]
    result = subprocess.run(command, capture_output=True, text=True, check=True)
    code, *cost = map(float, result.stdout.split())
    if code and not (arguments[0] == "verify" and code in _VERDICTS and "Traceback" not in result.stderr):
        raise BenchmarkError(f"`{arguments[0]}` exited with {code:.0f}:\n{result.stderr}")
    return cost


def time_command(arguments: Sequence[object], repeats: int = 1) -> Cost:
    """The median."""
    return Cost(*np.median([_once(arguments) for _ in range(repeats)], axis=0))
