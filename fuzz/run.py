"""Fuzz the project's parsers with atheris (`pip install atheris`): run.py SECONDS [HARNESS ...].

Each harness gets SECONDS, one after another. What it learns, its log and any input that failed are kept in
build/fuzz/HARNESS/. The exit status is 1 if one failed.
"""

import argparse
import io
import logging
import subprocess
import sys
from contextlib import redirect_stderr
from pathlib import Path

import atheris

ROOT = Path(__file__).resolve().parent.parent
sys.path.insert(0, str(ROOT / "tests"))
logging.disable()
KERNELS = ["earwitness_plugins.sources.rtp.joiner"]  # numba cannot compile instrumented code.

with (
    atheris.instrument_imports(include=["earwitness", "earwitness_plugins"], exclude=KERNELS),
    redirect_stderr(io.StringIO()),
):
    from harnesses import HARNESSES


def fuzz(name, seconds, folder):
    """Ends the process, as libFuzzer always does."""
    function, seeds = HARNESSES[name]
    for number, seed in enumerate(seeds):
        (folder / "inputs" / f"seed-{number}").write_bytes(seed)
    limits = [f"-max_total_time={seconds}", "-timeout=10", "-max_len=8192"]
    atheris.Setup([name, str(folder / "inputs"), f"-artifact_prefix={folder}/", *limits], function)
    atheris.Fuzz()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("seconds", type=int)
    parser.add_argument("names", nargs="*", metavar="harness", help=", ".join(HARNESSES))
    parser.add_argument("--child", action="store_true", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if unknown := set(arguments.names) - set(HARNESSES):
        parser.error(f"there is no harness {unknown.pop()!r}")
    has_failed = False
    for name in arguments.names or HARNESSES:
        folder = ROOT / "build" / "fuzz" / name
        (folder / "inputs").mkdir(parents=True, exist_ok=True)
        if arguments.child:
            fuzz(name, arguments.seconds, folder)
        command = [sys.executable, __file__, "--child", str(arguments.seconds), name]
        with (folder / "log").open("w") as log:
            status = subprocess.run(command, stdout=log, stderr=log).returncode
        last_line = (folder / "log").read_text(errors="replace").splitlines()[-1]
        print(f"{name}: {f'FAILED, see {folder}/log' if status else last_line}", flush=True)
        has_failed |= status != 0
    return has_failed


if __name__ == "__main__":
    sys.exit(main())
