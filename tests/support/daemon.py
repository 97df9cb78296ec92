"""The real commands, and the real daemon with a subscriber and a controller that use nothing but pyzmq."""

import json
import os
import socket
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path

import msgpack
import zmq

COMMAND = [sys.executable, "-m", "earwitness"]
PATIENCE_S = 240  # A first run compiles.


def run(*arguments, **options):
    command = [*COMMAND, *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, timeout=PATIENCE_S, **options)


def one_line_error(result):
    """The message of a command that failed as it should."""
    lines = [line for line in result.stderr.splitlines() if "ompil" not in line]
    assert (result.returncode, len(lines), result.stdout) == (2, 1, ""), result.stderr
    assert lines[0].startswith("error: ")
    return lines[0]


class Daemon:
    def __init__(self, folder, settings, env):
        self.folder, self.config, self.log = folder, folder / "config.yaml", folder / "log"
        self.publish, self.control = f"ipc://{folder}/events", f"ipc://{folder}/control"
        self.config.write_text(json.dumps({"publish": self.publish, "control": self.control} | settings, default=str))
        self.seen = []
        self.context = zmq.Context()
        self._subscriber, self._requester = self.context.socket(zmq.SUB), self.context.socket(zmq.REQ)
        self._subscriber.rcvtimeo = self._requester.rcvtimeo = 30_000
        self._subscriber.subscribe("")
        self._subscriber.connect(self.publish)
        self._requester.connect(self.control)
        self.systemd = socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM)
        self.systemd.bind(str(folder / "notify"))
        self.systemd.settimeout(0.2)
        with self.log.open("w") as log:
            env = os.environ | {"NOTIFY_SOCKET": str(folder / "notify")} | env
            self.process = subprocess.Popen([*COMMAND, "serve", "-c", self.config], stderr=log, env=env)

    def wait_until_ready(self):
        deadline = time.monotonic() + PATIENCE_S
        while self.process.poll() is None and time.monotonic() < deadline:
            try:
                if self.systemd.recv(100) == b"READY=1":
                    return self.until("heartbeat")
            except TimeoutError:
                pass
        raise AssertionError(f"the daemon did not get ready:\n{self.log.read_text()}")

    def until(self, kind, within_s=60, **keys):
        """The next event of that type with those values. Every event read is added to `seen`."""
        deadline = time.monotonic() + within_s
        while time.monotonic() < deadline:
            topic, packed = self._subscriber.recv_multipart()
            self.seen.append(event := msgpack.unpackb(packed))
            assert topic.decode() == f"{event['type']}/{event['stream']}/"
            if event["type"] == kind and keys.items() <= event.items():
                return event
        raise AssertionError(f"no {kind} event with {keys}:\n{self.seen[-3:]}\n{self.log.read_text()}")

    def send(self, packed):
        self._requester.send(packed)
        return msgpack.unpackb(self._requester.recv())

    def ask(self, op, **arguments):
        return self.send(msgpack.packb({"v": 1, "op": op, **arguments}))


@contextmanager
def serving(env=None, **settings):
    # Not pytest's tmp_path, which can be too long for a socket.
    with tempfile.TemporaryDirectory() as folder:
        daemon = Daemon(Path(folder), settings, env or {})
        try:
            daemon.wait_until_ready()
            yield daemon
        finally:
            daemon.process.kill()
            daemon.process.wait()
            daemon.systemd.close()
            daemon.context.destroy(linger=0)
