"""The real daemon in a process of its own, and what Linux says of it."""

import os
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from benchmarks.run import BenchmarkError, Run
from benchmarks.speech import enrolled_store
from earwitness import Client

COMMAND = [sys.executable, "-m", "earwitness"]
_PATIENCE_S = 600  # A first start compiles.


class Daemon:
    """Its readings cover its workers too."""

    def __init__(self, process: subprocess.Popen[bytes], client: Client, start_s: float) -> None:
        self.client, self.stdin, self.start_s = client, process.stdin, start_s
        self._pids = [process.pid, *(worker["pid"] for worker in client.status()["workers"])]

    def cpu_s(self) -> float:
        """Of all threads, ended ones too. These are the clocks that clock_getcpuclockid(3) gives."""
        return sum(time.clock_gettime(~pid << 3 | 2) for pid in self._pids)

    def memory_mb(self, field: str = "VmRSS") -> float:
        lines = [line for pid in self._pids for line in Path(f"/proc/{pid}/status").read_text().splitlines()]
        return sum(int(line.split()[1]) for line in lines if line.startswith(field)) * 1024 / 1e6

    def peak_memory_mb(self) -> float:
        return self.memory_mb("VmHWM")

    def descriptors(self) -> list[Path]:
        return [path for pid in self._pids for path in Path(f"/proc/{pid}/fd").iterdir()]

    def dropped_packets(self) -> int:
        """For want of room in its UDP sockets. A stream's `t` counts lost audio too, so it does not show these."""
        own = {os.path.realpath(path).rpartition("/")[2] for path in self.descriptors()}
        sockets = [line.split() for line in Path("/proc/net/udp").read_text().splitlines()[1:]]
        return sum(int(cells[-1]) for cells in sockets if f"socket:[{cells[9]}]" in own)


def _await_ready(process: subprocess.Popen[bytes], systemd: socket.socket, log: Path) -> None:
    deadline = time.monotonic() + _PATIENCE_S
    systemd.settimeout(0.2)
    while process.poll() is None and time.monotonic() < deadline:
        try:
            if systemd.recv(4096) == b"READY=1":
                return
        except TimeoutError:
            pass
    raise BenchmarkError(f"the daemon did not get ready:\n{log.read_text()}")


@contextmanager
def serving(run: Run, system: str, environment: dict[str, str] | None = None, **settings: object) -> Iterator[Daemon]:
    """With every caller enrolled."""
    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(dir=run.scratch)))
        endpoints = {"publish": f"ipc://{folder}/events", "control": f"ipc://{folder}/control"}
        config = run.config(system, folder, store=enrolled_store(run, system), **endpoints, **settings)
        client = stack.enter_context(Client.from_config(config))
        systemd = stack.enter_context(socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM))
        systemd.bind(str(folder / "notify"))
        log, began = stack.enter_context((folder / "log").open("w")), time.monotonic()
        process = subprocess.Popen(
            [*COMMAND, "serve", "-c", config],
            bufsize=0,
            stdin=subprocess.PIPE,
            stderr=log,
            env=os.environ | {"NOTIFY_SOCKET": str(folder / "notify")} | (environment or {}),
        )
        stack.enter_context(process)
        stack.callback(process.kill)
        _await_ready(process, systemd, folder / "log")
        systemd.close()  # Unread, it would fill up.
        yield Daemon(process, client, time.monotonic() - began)
        if process.poll() is not None:
            raise BenchmarkError(f"the daemon died:\n{(folder / 'log').read_text()}")
