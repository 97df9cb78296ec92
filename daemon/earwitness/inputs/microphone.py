"""Live audio from a sound card.

Each microphone is recorded by its own child process. PortAudio lists devices once per process, and a refresh ends
every open stream and can hang. A new process sees today's devices, harms no other microphone, and can be killed.
"""

import os
import select
import subprocess
import sys
from typing import Self

import msgpack
import numpy as np

from earwitness.arrays import F32
from earwitness.errors import DeviceError

OPEN_TIMEOUT_S = 15


class Microphone:
    """An open input, at the device's own rate. `device` is an index, a name or part of one; None is the default.

    Opening blocks for a moment, and raises `DeviceError` with the cause.
    """

    name: str
    rate: int

    def __init__(self, device: str | None = None) -> None:
        self._child = subprocess.Popen(
            [sys.executable, "-P", "-m", "earwitness.inputs.capture", *([device] if device else [])],
            bufsize=0,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,  # ALSA complains about every device that it probes.
            process_group=0,  # Ctrl-C is for the parent to handle.
        )
        assert self._child.stdout is not None
        self._pipe = self._child.stdout
        os.set_blocking(self._pipe.fileno(), False)
        self._messages = msgpack.Unpacker()
        self._position = 0
        try:
            self._await_greeting()
        except BaseException:
            self.close()
            raise

    def _await_greeting(self) -> None:
        # Not select.select, which fails on the high descriptor numbers of a busy daemon.
        poller = select.poll()
        poller.register(self._pipe, select.POLLIN)
        while (greeting := next(self._messages, None)) is None:
            if not poller.poll(OPEN_TIMEOUT_S * 1000) or not self._receive():
                raise DeviceError("the sound system does not answer; check that other programs can record")
        if "error" in greeting:
            raise DeviceError(greeting["error"])
        self.name, self.rate = greeting["name"], greeting["rate"]

    def _receive(self) -> bool:
        """Take in what is waiting. False once the child has ended and nothing is left."""
        received = self._pipe.read()
        self._messages.feed(received or b"")
        return received != b""

    def read(self) -> tuple[F32, int]:
        """The mono samples since the last call, and the count of samples lost to overflow. Never blocks.

        Raises `DeviceError` once the device has been mute for `capture.STALL_S`.
        """
        alive = self._receive()
        blocks = list(self._messages)
        if not blocks and not alive:
            raise DeviceError(f"the microphone {self.name!r} stopped sending audio; was it unplugged?")
        samples = np.frombuffer(bytearray().join(block for _, block in blocks), np.float32)
        start = self._position
        if blocks:
            last_position, last_block = blocks[-1]
            self._position = last_position + len(last_block) // samples.itemsize
        # A sound server with its gain turned up goes past full scale.
        return samples.clip(-1, 1), self._position - start - samples.size

    def close(self) -> None:
        self._child.kill()
        self._child.wait()
        self._pipe.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
