"""What the figures were measured on."""

import os
import platform
from importlib.metadata import distributions
from pathlib import Path

from llvmlite import binding

from benchmarks.tables import Table

_LIBRARIES = ("numpy", "numba", "onnxruntime", "av", "soxr", "pyzmq")
_VECTOR_UNITS = {"avx512f": "AVX-512", "avx2": "AVX2", "neon": "NEON"}


def cpu_name() -> str:
    """A virtual machine may not name its model, so LLVM's name for the core is given too."""
    lines = Path("/proc/cpuinfo").read_text().splitlines()
    model = next((line.partition(":")[2].strip() for line in lines if "model name" in line), platform.machine())
    features = binding.get_host_cpu_features()
    widest = [name for flag, name in _VECTOR_UNITS.items() if features.get(flag)][:1]
    return f"{model} ({', '.join([binding.get_host_cpu_name(), *widest])})"


def describe_machine() -> Table:
    versions = {each.name.lower(): each.version for each in distributions()}
    libraries = ", ".join(f"{name} {versions[name]}" for name in _LIBRARIES if name in versions)
    limits = ", ".join(f"`{name}={value}`" for name, value in sorted(os.environ.items()) if "_NUM_THREADS" in name)
    row = [cpu_name(), len(os.sched_getaffinity(0)), platform.python_version(), libraries, limits]
    return Table("machine", ["CPU", "Cores", "Python", "Libraries", "Thread limits"], [row])
